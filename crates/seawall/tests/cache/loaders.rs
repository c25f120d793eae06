//! Flights, and loaders that fail, hang, panic or are cancelled.

use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::poll;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_on_a_cold_key_share_one_load() {
    let world = World::new();
    let reads = results(world.start_reads(repeat_n(1, 1000)).await).await;
    assert!(reads.iter().all(|read| *read == Ok(Some(1))));
    let stats = world.cache.stats();
    assert_eq!((world.db.queries(), stats.loads, stats.misses), (1, 1, 1000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn callers_on_many_threads_share_one_load_per_key() {
    let cache: Cache<u32, u32> = Seawall::local().cache("rows").build().unwrap();
    let loads = Arc::new(AtomicUsize::new(0));
    let caller = |_| {
        let (cache, loads) = (cache.clone(), loads.clone());
        tokio::spawn(async move {
            for key in 0..100 {
                let loader = async || {
                    loads.fetch_add(1, SeqCst);
                    tokio::task::yield_now().await;
                    Ok::<_, Down>(Some(key))
                };
                assert_eq!(cache.get_or_load(&key, loader).await.map(plain), Ok(Some(key)));
            }
        })
    };
    results((0..1000).map(caller).collect()).await;
    assert_eq!(loads.load(SeqCst), 100);
}

#[tokio::test(start_paused = true)]
async fn every_waiter_gets_the_one_error_and_it_is_not_cached() {
    let world = World::new();
    world.db.set_down(true);
    let reads = results(world.start_reads(repeat_n(1, 10)).await).await;
    assert!(reads.iter().all(|read| *read == down()) && world.db.queries() == 1);
    world.db.set_down(false);
    assert_eq!(world.read(1).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_with_another_error_type_runs_its_own_loader() {
    let world = World::new();
    world.db.set_down(true);
    let leader = world.start_read(1).await;
    let waiter = world.cache.get_or_load(&1, || async { Err("mine") }).await;
    assert_eq!((leader.await.unwrap(), waiter), (down(), Err(Error::Origin(Arc::new("mine")))));
}

#[tokio::test(start_paused = true)]
async fn one_waiter_takes_over_from_a_cancelled_leader() {
    let (world, origin) = World::guarded(|origin| origin);
    let leader = world.start_read(1).await;
    let waiters = world.start_reads(repeat_n(1, 10)).await;
    leader.abort();
    let (reads, took) = timed(results(waiters)).await;
    assert!(reads.iter().all(|read| *read == Ok(Some(1))));
    assert_eq!((world.db.queries(), took, origin.stats().running), (2, LATENCY, 0));
}

#[tokio::test(start_paused = true)]
async fn the_newest_waiter_takes_over_so_older_ones_can_time_out_harmlessly() {
    let world = World::new();
    let mut reads = world.start_reads(repeat_n(1, 10)).await;
    let newest = reads.pop().unwrap();
    for read in reads {
        read.abort();
        settle().await;
    }
    assert_eq!((newest.await.unwrap(), world.db.queries()), (Ok(Some(1)), 2));
}

#[tokio::test(start_paused = true)]
async fn an_heir_that_is_cancelled_before_it_runs_passes_the_flight_on() {
    let world = World::new();
    let [mut leader, mut heir] = [1, 1].map(|key| Box::pin(world.read(key)));
    assert!(poll!(&mut leader).is_pending());
    let waiter = world.start_read(1).await;
    assert!(poll!(&mut heir).is_pending());
    drop(leader);
    drop(heir);
    assert_eq!(timed(async { waiter.await.unwrap() }).await, (Ok(Some(1)), LATENCY));
}

#[tokio::test(start_paused = true)]
async fn one_waiter_takes_over_from_a_loader_that_panics() {
    let (world, origin) = World::guarded(|origin| origin);
    let panics = async || -> Result<Option<u32>, Down> {
        sleep(MS).await;
        panic!("the loader's own bug")
    };
    let leader = world.start(async move |world| world.cache.get_or_load(&1, panics).await).await;
    let reads = results(world.start_reads(repeat_n(1, 10)).await).await;
    assert!(leader.await.unwrap_err().is_panic());
    assert!(reads.iter().all(|read| *read == Ok(Some(1))));
    assert_eq!((world.db.queries(), origin.stats().running), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn waiters_are_answered_if_the_weigher_panics() {
    let world = World::with(|cache| cache.max_bytes(100, |_, _| panic!("the weigher's own bug")));
    let (leader, waiter) = (world.start_read(1).await, world.start_read(1).await);
    assert!(leader.await.unwrap_err().is_panic());
    assert_eq!(waiter.await.unwrap(), Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_cannot_be_stored_still_answers_and_frees_the_key() {
    let world = World::with(|cache| cache.max_bytes(100, |_, _| 101));
    assert_eq!(results(world.start_reads([1, 1]).await).await, [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!((world.cached(1).await, world.db.queries()), (None, 1));
    assert_eq!(timed(world.read(1)).await, (Ok(Some(1)), LATENCY));
}

#[tokio::test(start_paused = true)]
async fn a_hanging_loader_is_dropped_at_the_deadline_and_the_key_is_free() {
    let (world, origin) = World::guarded(|origin| origin.deadline(SECOND));
    let held = Arc::new(());
    let inside = held.clone();
    let hangs = async move || -> Result<Option<u32>, Down> {
        let _inside = inside;
        std::future::pending().await
    };
    let leader = world.start(async |world| world.cache.get_or_load(&1, hangs).await).await;
    assert_eq!(timed(world.read(1)).await, (Err(Error::TimedOut), SECOND));
    assert_eq!(leader.await.unwrap(), Err(Error::TimedOut));
    assert_eq!((Arc::strong_count(&held), origin.stats().running), (1, 0));
    assert_eq!(world.read(1).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_never_polled_again_does_not_hold_the_key_for_ever() {
    let (world, _) = World::guarded(|origin| origin.deadline(SECOND).max_wait(SECOND));
    let mut stuck = Box::pin(world.read(1));
    assert!(poll!(&mut stuck).is_pending());
    assert_eq!(timed(world.read(1)).await, (Err(Error::TimedOut), 2 * SECOND));
    world.db.write(1, 2);
    assert_eq!(world.read(1).await, Ok(Some(2)));
    stuck.await.unwrap();
    assert_eq!(world.cached(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn waiters_on_one_key_are_bounded() {
    let world = World::new();
    let mut reads: Vec<_> = (0..=100_000).map(|_| Box::pin(world.read(1))).collect();
    for read in &mut reads {
        assert!(poll!(read).is_pending());
    }
    assert_eq!(world.read(1).await, Err(Error::Overloaded));
}
