//! The bulkhead and the breaker.

use seawall::BreakerState::{Closed, HalfOpen, Open};
use seawall::Origin;

use crate::world::*;

/// A world whose breaker has just opened, and whose database is back.
async fn tripped() -> (World, Origin) {
    let (world, origin) = World::guarded(|origin| origin);
    world.db.set_down(true);
    for key in 0..10 {
        assert_eq!(origin.stats().breaker, Closed);
        assert_eq!(world.read(key).await, down());
    }
    world.db.set_down(false);
    (world, origin)
}

#[tokio::test(start_paused = true)]
async fn caches_of_one_origin_share_its_bulkhead_and_the_excess_waits() {
    let (world, origin) = World::guarded(|origin| origin.max_loads(4));
    let other = World::on(&world.wall, "other", |cache| cache.origin("db"));
    let mut reads = world.start_reads(0..6).await;
    reads.extend(other.start_reads(0..6).await);
    assert_eq!((origin.stats().running, origin.stats().queued), (4, 8));
    assert_eq!((world.db.queries(), other.db.queries()), (4, 0));
    let (reads, took) = timed(results(reads)).await;
    assert!(reads.iter().all(Result::is_ok) && took == 3 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn the_wait_and_the_queue_are_bounded() {
    let (world, origin) =
        World::guarded(|origin| origin.max_loads(1).max_queued(1).max_wait(SECOND));
    world.start(async |world| world.read_after(1, 10 * SECOND).await).await;
    let queued = world.start_reads([2, 2]).await;
    assert_eq!(timed(world.read(3)).await, (Err(Error::Overloaded), Duration::ZERO));
    assert_eq!(timed(results(queued)).await, (vec![Err(Error::Overloaded); 2], SECOND));

    world.start_read(4).await.abort();
    settle().await;
    assert_eq!((origin.stats().queued, origin.stats().breaker), (0, Closed));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_does_not_queue_at_a_full_bulkhead() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    world.read(1).await.unwrap();
    sleep(TTL - SECOND).await;
    world.start_read(2).await;
    assert_eq!(timed(world.read(1)).await, (Ok(Some(1)), Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_hung_origin_does_not_starve_another() {
    let world = World::new();
    let other = World::on(&world.wall, "other", |cache| cache);
    for key in 0..200 {
        world.start(async move |world| world.read_after(key, 1000 * SECOND).await).await;
    }
    assert_eq!(world.db.queries(), 64);
    assert_eq!(timed(other.read(1)).await, (Ok(Some(1)), LATENCY));
    sleep(30 * SECOND).await;
    assert_eq!(
        (world.read(999).await, other.read(2).await),
        (Err(Error::BreakerOpen), Ok(Some(1)))
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_at_once_until_a_single_probe_succeeds() {
    let (world, origin) = tripped().await;
    assert_eq!(timed(world.read(1)).await, (Err(Error::BreakerOpen), Duration::ZERO));
    assert_eq!((origin.stats().breaker, world.db.queries()), (Open, 10));

    sleep(5 * SECOND).await;
    assert_eq!(origin.stats().breaker, HalfOpen);
    let reads = results(world.start_reads([1, 2]).await).await;
    assert_eq!(reads, [Ok(Some(1)), Err(Error::BreakerOpen)]);
    assert_eq!((origin.stats().breaker, world.read(2).await), (Closed, Ok(Some(1))));
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_opens_the_breaker_again_and_a_cancelled_one_makes_way() {
    let (world, origin) = tripped().await;
    sleep(5 * SECOND).await;
    world.db.set_down(true);
    assert_eq!((world.read(1).await, origin.stats().breaker), (down(), Open));

    sleep(5 * SECOND).await;
    world.db.set_down(false);
    world.start_read(1).await.abort();
    settle().await;
    assert_eq!((world.read(2).await, origin.stats().breaker), (Ok(Some(1)), Closed));
}

#[tokio::test(start_paused = true)]
async fn a_load_from_before_the_breaker_opened_is_no_probe() {
    let (world, origin) = World::guarded(|origin| origin.break_after(1, 1).cool_down(SECOND));
    let old = world.start(async |world| world.read_after(1, 2 * SECOND).await).await;
    world.cache.get_or_load(&2, || async { Err(Down) }).await.unwrap_err();
    sleep(SECOND).await;
    world.start(async |world| world.read_after(3, 10 * SECOND).await).await;
    old.await.unwrap().unwrap();
    assert_eq!(origin.stats().breaker, HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn scattered_failures_do_not_open_the_breaker() {
    let (world, origin) = World::guarded(|origin| origin);
    for key in 0..300 {
        world.db.set_down(key % 3 == 0);
        assert_ne!(world.read(key).await, Err(Error::BreakerOpen));
    }
    assert_eq!(origin.stats().breaker, Closed);
}

#[tokio::test(start_paused = true)]
async fn ignored_errors_reach_the_caller_but_not_the_breaker() {
    let ignore = |status: &u16| *status < 500;
    let (world, origin) = World::guarded(|origin| origin.break_after(1, 1).ignore_errors(ignore));
    for (status, breaker) in [(403_u16, Closed), (503, Open)] {
        let read = world.cache.get_or_load(&1, || async move { Err(status) }).await;
        assert_eq!((read, origin.stats().breaker), (Err(Error::Origin(status.into())), breaker));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_counts_as_a_failure() {
    let (world, origin) = World::guarded(|origin| origin.break_after(1, 1));
    let panics = async || -> Result<Option<u32>, Down> { panic!("the loader's own bug") };
    world.start(async move |world| world.cache.get_or_load(&1, panics).await).await;
    assert_eq!(origin.stats().breaker, Open);
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_an_open_breaker() {
    let (world, _) = tripped().await;
    let world = World::on(&world.wall, "stale", |c| c.origin("db").ttl(SECOND).stale_if_error(TTL));
    world.cache.set(&1, 7).await.unwrap();
    sleep(SECOND).await;
    assert_eq!((world.read(1).await, world.db.queries()), (Ok(Some(7)), 0));
}
