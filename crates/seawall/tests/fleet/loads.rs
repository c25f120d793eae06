//! Promise 1: one load across instances.

use crate::fleet::*;

everywhere!(
    callers_in_four_instances_share_one_load,
    an_absent_key_is_loaded_once_for_all,
    a_load_longer_than_its_lease_keeps_it,
    a_cancelled_holder_is_replaced_at_once,
    a_holder_that_vanishes_is_replaced_within_three_seconds,
    instances_that_waited_for_a_failed_load_do_not_retry_it,
    overlapping_batches_load_each_key_once,
);

async fn callers_in_four_instances_share_one_load(fleet: Fleet) {
    let mut members = vec![fleet.witness().await];
    for _ in 0..3 {
        members.push(fleet.join().await);
    }
    for (key, tagged) in [(1, Tagged::Not), (2, Tagged::Declared), (3, Tagged::Learnt)] {
        let read = |at: usize| {
            let member = members[at % 4].clone();
            tokio::spawn(async move { member.read_as(tagged, key, || member.db.row(key)).await })
        };
        assert_eq!(results((0..200).map(read).collect()).await, vec![Ok(Some(1)); 200]);
        assert_eq!(fleet.db.queries(), key as usize, "{tagged:?}");
    }
}

async fn an_absent_key_is_loaded_once_for_all(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    assert_eq!(a.read(404).await, Ok(None));
    let answer = b.report(404).await;
    assert_eq!((answer.value, answer.source, fleet.db.queries()), (None, Source::Remote, 1));
}

async fn a_load_longer_than_its_lease_keeps_it(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    let held = a.hold(Tagged::Declared, 1).await;
    let follower = b.start(async |b| b.read_tagged(1).await).await;
    sleep(4 * SECOND).await;
    let waiter = a.start(async |a| a.read_tagged(1).await).await;
    assert_eq!(held.finish().await, Ok(Some(1)));
    assert_eq!(results(vec![follower, waiter]).await, [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!(fleet.db.queries(), 1);
}

async fn a_cancelled_holder_is_replaced_at_once(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    let held = a.hold(Tagged::Not, 1).await;
    let follower = b.start_read(1).await;
    held.task.abort();
    let (row, waited) = timed(follower).await;
    assert_eq!(row.unwrap(), Ok(Some(1)));
    assert!(waited < SECOND, "{waited:?}");
}

async fn a_holder_that_vanishes_is_replaced_within_three_seconds(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    let held = a.hold(Tagged::Not, 1).await;
    a.network.set(|faults| faults.down = true);
    fleet.db.write(1, 2);
    let (row, waited) = timed(b.read(1)).await;
    assert_eq!(row, Ok(Some(2)));
    assert!(waited > SECOND / 2 && waited < 3 * SECOND, "{waited:?}");

    a.network.heal();
    sleep(SECOND).await;
    assert_eq!(held.finish().await, Ok(Some(1)));
    assert_eq!(fleet.witness().await.cached(1).await, Some(2), "a lost lease fills nothing");
    assert_eq!(a.read(1).await, Ok(Some(2)));
}

async fn instances_that_waited_for_a_failed_load_do_not_retry_it(fleet: Fleet) {
    let ((a, b), c) = (fleet.pair().await, fleet.join().await);
    fleet.db.set_down(true);
    let held = a.hold(Tagged::Not, 1).await;
    let followers = vec![b.start_read(1).await, b.start_read(1).await, c.start_read(1).await];
    sleep(300 * MS).await;
    assert_eq!(held.finish().await, down());
    assert_eq!(results(followers).await, vec![Err(Error::FailedElsewhere); 3]);
    assert_eq!(fleet.db.queries(), 1);

    fleet.db.set_down(false);
    assert_eq!(b.read(1).await, Ok(Some(1)), "a new read tries again at once");
}

async fn overlapping_batches_load_each_key_once(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    let asked = std::sync::Mutex::new(Vec::new());
    let load = |keys: Vec<u32>| {
        asked.lock().unwrap().extend(keys.clone());
        fleet.db.rows(keys, LATENCY)
    };
    let (up, down): (Vec<u32>, Vec<u32>) = ((0..300).collect(), (50..350).rev().collect());
    let (up, down) =
        tokio::join!(a.cache.entries(&up).or_load(load), b.cache.entries(&down).or_load(load));
    assert_eq!(up.unwrap().iter().flatten().count(), 100);
    assert_eq!(down.unwrap().iter().flatten().count(), 50);
    let mut asked = asked.into_inner().unwrap();
    asked.sort();
    assert_eq!(asked, Vec::from_iter(0..350));
}

#[tokio::test(start_paused = true)]
async fn a_follower_is_woken_as_the_load_lands_or_polls_soon_after() {
    for (fleet, lag) in [(Fleet::channel(), Duration::ZERO), (Fleet::no_channel(), 8 * MS)] {
        let (a, b) = fleet.pair().await;
        let _leader = a.start_read(1).await;
        sleep(MS).await;
        let (_, waited) = timed(b.read(1)).await;
        assert!(waited <= LATENCY + lag, "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_still_shares_a_load() {
    let fleet = Fleet::channel();
    let a = fleet.join_with(|cache| cache.ttl(Duration::ZERO)).await;
    let b = fleet.join_with(|cache| cache.ttl(Duration::ZERO)).await;
    assert_eq!(tokio::join!(a.read(1), b.read(1)), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(fleet.db.queries(), 1);
    b.read(1).await.unwrap();
    assert_eq!(fleet.db.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_queues_at_its_bulkhead_lets_another_instance_load() {
    let fleet = Fleet::channel();
    let (wall, b) = (fleet.wall().await, fleet.join().await);
    wall.origin("db").max_loads(1).max_wait(SECOND).build().unwrap();
    let a = World::on(&wall, "rows", |cache| cache.origin("db"));
    let _busy = a.start(async |a| a.read_after(2, 10 * SECOND).await).await;
    sleep(MS).await;
    let (helped, refused) = (a.start_read(1).await, a.start_read(3).await);
    sleep(MS).await;
    let (row, waited) = timed(b.read(1)).await;
    assert!(row == Ok(Some(1)) && waited < SECOND / 2, "{waited:?}");
    assert_eq!(results(vec![helped, refused]).await, [Ok(Some(1)), Err(Error::Overloaded)]);
}

#[tokio::test(start_paused = true)]
async fn nested_loads_work_with_a_bulkhead_of_one_and_a_cycle_is_an_error() {
    let wall = Fleet::channel().wall().await;
    wall.origin("db").max_loads(1).build().unwrap();
    let a = World::on(&wall, "rows", |cache| cache.origin("db"));
    let outer = a.start(async |a| {
        let load = || async {
            sleep(LATENCY).await;
            a.read(2).await
        };
        a.cache.get_or_load(&1, load).await.map(plain)
    });
    let outer = outer.await;
    sleep(MS).await;
    // It takes the inner key's lease, and queues for the permit that the outer load holds.
    let (inner, waited) = timed(a.read(2)).await;
    assert_eq!((inner, outer.await.unwrap()), (Ok(Some(1)), Ok(Some(1))));
    assert!(waited < 5 * LATENCY, "{waited:?}");

    let own = a.cache.get_or_load(&3, || a.read(3)).await;
    assert_eq!(own, Err(Error::Origin(Arc::new(Error::Cycle))));
}

#[tokio::test(start_paused = true)]
async fn get_neither_waits_for_a_load_nor_gets_in_its_way() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let held = a.hold(Tagged::Not, 1).await;
    assert_eq!(
        timed(async { (a.cached(1).await, b.cached(1).await) }).await,
        ((None, None), Duration::ZERO)
    );
    held.finish().await.unwrap();
    assert_eq!(b.cached(1).await, Some(1));
    assert!(b.is_local(1));

    let (cached, read) = tokio::join!(b.cached(2), b.read(2));
    assert_eq!((cached, read, fleet.db.queries()), (None, Ok(Some(1)), 2));
}

#[tokio::test(start_paused = true)]
async fn full_bulkheads_do_not_deadlock_through_each_others_leases() {
    let fleet = Fleet::channel();
    let mut tasks = Vec::new();
    for (own, others) in [(1, 2), (2, 1)] {
        let wall = fleet.wall().await;
        wall.origin("db").max_loads(1).build().unwrap();
        let world = World::on(&wall, "rows", |cache| cache.origin("db"));
        let outer = async move |world: World| {
            let load = || async {
                sleep(LATENCY).await;
                world.read(others).await
            };
            world.cache.get_or_load(&(10 + own), load).await.map(plain).map_err(|_| Error::Cycle)
        };
        tasks.push(world.start(outer).await);
        sleep(MS).await;
        tasks.push(world.start_read(own).await);
    }
    let (rows, took) = timed(results(tasks)).await;
    assert!(rows == vec![Ok(Some(1)); 4] && took < SECOND, "{rows:?} after {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_batch_does_not_hold_up_a_key_that_another_instance_loads() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let _other = b.start_read(2).await;
    sleep(MS).await;
    let batch = a
        .start(async |a| a.cache.entries(&[1, 2]).or_load(|keys| a.db.rows(keys, 9 * SECOND)).await)
        .await;
    let (row, waited) = timed(a.read(2)).await;
    assert!(row == Ok(Some(1)) && waited <= LATENCY, "{waited:?}");
    assert_eq!(
        (batch.await.unwrap().unwrap().iter().flatten().count(), fleet.db.queries()),
        (2, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_holder_fails_no_read_however_short_the_origins_limits() {
    let fleet = Fleet::channel();
    let (wall, dead) = (fleet.wall().await, fleet.join().await);
    wall.origin("db").deadline(2 * LATENCY).max_wait(MS).build().unwrap();
    let a = World::on(&wall, "rows", |cache| cache.origin("db"));
    let _held = dead.hold(Tagged::Not, 1).await;
    dead.network.set(|faults| faults.down = true);
    assert_eq!(tokio::join!(a.read(1), a.read(1)), (Ok(Some(1)), Ok(Some(1))));
}

#[tokio::test(start_paused = true)]
async fn instances_with_long_queues_do_not_pass_a_lease_round_for_ever() {
    let (fleet, mut worlds) = (Fleet::channel(), Vec::new());
    for instance in 0..2 {
        let wall = fleet.wall().await;
        wall.origin("db").max_loads(1).build().unwrap();
        let world = World::on(&wall, "rows", |cache| cache.origin("db"));
        for first in (1..=8).map(|caller| (instance * 8 + caller) * 1000) {
            let keep_busy = async move |world: World| {
                for key in first.. {
                    world.read(key).await.unwrap();
                }
            };
            world.start(keep_busy).await;
        }
        worlds.push(world);
    }
    sleep(SECOND + 7 * MS).await;
    let (rows, took) = timed(async { tokio::join!(worlds[0].read(1), worlds[1].read(1)) }).await;
    assert!(rows == (Ok(Some(1)), Ok(Some(1))) && took < 2 * SECOND, "{rows:?} after {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_soon_finds_a_value_whose_load_was_too_brief_to_announce() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let held = a.hold(Tagged::Not, 1).await;
    let began = Instant::now();
    let waiter = tokio::spawn(async move { b.read(1).await });
    sleep(3 * MS).await;
    held.finish().await.unwrap();
    assert_eq!((waiter.await.unwrap(), fleet.db.queries()), (Ok(Some(1)), 1));
    assert!(began.elapsed() <= 6 * MS, "{:?}", began.elapsed());
}
