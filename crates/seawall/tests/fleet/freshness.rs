//! TTLs, refreshes and stale policies across instances.

use crate::fleet::*;

fn fleets() -> [Fleet; 2] {
    [Fleet::channel(), Fleet::no_channel()]
}

#[tokio::test(start_paused = true)]
async fn a_promoted_entry_keeps_its_age_and_expires_with_the_original() {
    for fleet in fleets() {
        let a = fleet.join().await;
        a.read(1).await.unwrap();
        sleep(TTL / 2).await;
        let b = fleet.join().await;
        for source in [Source::Remote, Source::Local] {
            let answer = b.report(1).await;
            assert_eq!((answer.source, answer.age.as_secs(), answer.stale), (source, 50, false));
        }
        sleep(TTL / 2 - 10 * MS).await;
        assert_eq!(b.cached(1).await, Some(1));
        sleep(10 * MS).await;
        assert_eq!(b.cached(1).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn one_caller_in_the_fleet_refreshes_a_hot_key_and_no_other_waits() {
    for fleet in fleets() {
        let ttl = |cache: Settings| cache.ttl(5 * SECOND);
        let members = [
            fleet.join_with(ttl).await,
            fleet.join_with(ttl).await,
            fleet.join_with(|cache| ttl(cache).remote_only()).await,
        ];
        members[0].read(1).await.unwrap();
        let mut reads = Vec::new();
        for turn in 0..2100 {
            reads.push(members[turn % 3].start(async |one| timed(one.read(1)).await.1).await);
            sleep(10 * MS).await;
        }
        let waited = results(reads).await.into_iter().filter(|took| !took.is_zero()).count();
        assert_eq!((waited, fleet.db.queries()), (5, 6));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_find_a_stale_entry_in_the_remote_tier_are_served_while_one_refreshes() {
    for (fleet, remote_only) in fleets().into_iter().zip([false, true]) {
        let stale = |cache: Settings| cache.stale_while_revalidate(TTL);
        fleet.join_with(stale).await.read(1).await.unwrap();
        sleep(TTL + SECOND).await;
        fleet.db.write(1, 2);
        let b = fleet
            .join_with(|cache| if remote_only { stale(cache).remote_only() } else { stale(cache) })
            .await;
        let reads =
            (0..10).map(|_| b.clone()).map(|b| tokio::spawn(async move { b.report(1).await }));
        let answers = results(reads.collect()).await;
        assert_eq!(
            answers.iter().filter(|one| one.stale && plain(one.value.clone()) == Some(1)).count(),
            9
        );
        assert_eq!((b.read(1).await, fleet.db.queries()), (Ok(Some(2)), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_in_the_remote_tier_is_served_if_the_origin_fails() {
    for fleet in fleets() {
        let stale = |cache: Settings| cache.stale_if_error(TTL);
        fleet.join_with(stale).await.read(1).await.unwrap();
        sleep(TTL + SECOND).await;
        fleet.db.set_down(true);
        let (b, c) = (
            fleet.join_with(stale).await,
            fleet.join_with(|cache| stale(cache).remote_only()).await,
        );
        let (first, second) = tokio::join!(b.report(1), c.report(1));
        assert!(first.stale && second.stale && c.report(1).await.stale && b.report(1).await.stale);
        assert_eq!(fleet.db.queries(), 2, "the origin is then left alone for a while");
        sleep(TTL).await;
        assert_eq!((b.read(1).await, c.read(1).await), (down(), down()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_whose_holder_vanishes_is_taken_over() {
    for fleet in fleets() {
        let forever = |cache: Settings| cache.stale_while_revalidate(Duration::MAX);
        let (a, b) = (fleet.join_with(forever).await, fleet.join_with(forever).await);
        a.read(1).await.unwrap();
        sleep(2 * TTL).await;
        let _held = a.hold(Tagged::Not, 1).await;
        a.network.set(|faults| faults.down = true);
        fleet.db.write(1, 2);
        assert_eq!(timed(b.read(1)).await, (Ok(Some(1)), Duration::ZERO));
        sleep(3 * SECOND).await;
        assert_eq!(b.read(1).await, Ok(Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_refresh_leaves_the_value() {
    let fleet = Fleet::channel();
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    a.read(1).await.unwrap();
    sleep(TTL * 9 / 10).await;
    a.hold(Tagged::Not, 1).await.task.abort();
    sleep(MS).await;
    assert_eq!(witness.cached(1).await, Some(1));
    assert_eq!(witness.report(1).await.source, Source::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_whose_entry_goes_before_it_meets_a_full_bulkhead_queues_like_any_load() {
    let fleet = Fleet::channel();
    let network = seawall::testing::FaultyStore::new(fleet.store.clone(), 0);
    let wall = fleet.builder().connect_to(Arc::new(network.clone())).await.unwrap();
    wall.origin("db").max_loads(1).build().unwrap();
    let a = World::on(&wall, "rows", |cache| cache.origin("db"));
    a.read(1).await.unwrap();
    sleep(TTL * 9 / 10).await;
    let _busy = a.start(async |a| a.read_after(2, SECOND).await).await;
    sleep(MS).await;

    network.set(|faults| faults.delay = Some(10 * MS..=10 * MS));
    let refresh = a.start_read(1).await;
    sleep(25 * MS).await;
    Invalidation::Key.apply(&a).await;
    assert_eq!(refresh.await.unwrap(), Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn with_no_local_tier_and_a_full_server_a_value_that_is_due_is_just_served() {
    let fleet = Fleet::channel();
    let a = fleet.witness().await;
    a.read(1).await.unwrap();
    sleep(TTL * 9 / 10).await;
    a.network.set(|faults| faults.full = true);
    assert_eq!((timed(a.read(1)).await, fleet.db.queries()), ((Ok(Some(1)), Duration::ZERO), 1));
}
