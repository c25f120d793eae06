//! Promises 4 and 5: no invalidation is lost, and no read fails.

use seawall::testing::{Faults, FaultyStore, MemoryStore};

use crate::fleet::*;

const OUTAGES: [fn(&mut Faults); 3] = [
    |faults| faults.down = true,
    |faults| faults.frozen = true,
    |faults| faults.delay = Some(80 * MS..=80 * MS),
];

#[tokio::test(start_paused = true)]
async fn an_outage_costs_one_deadline_and_then_nothing() {
    for (outage, remote_only) in OUTAGES.into_iter().flat_map(|one| [(one, false), (one, true)]) {
        let fleet = Fleet::channel();
        let a = if remote_only { fleet.witness().await } else { fleet.join().await };
        a.network.set(outage);
        let (row, took) = timed(a.read_tagged(1)).await;
        assert!(row == Ok(Some(1)) && took <= LATENCY + DEADLINE, "{took:?}");
        for key in 2..50 {
            assert_eq!(timed(a.read_tagged(key)).await, (Ok(Some(1)), LATENCY));
            assert_eq!(timed(a.cached(key + 1)).await, (None, Duration::ZERO));
        }
        assert!(a.wall.remote_status().unwrap().nodes[0].fault.is_some());
        assert_eq!(a.cache.stats().remote_faults, 97);

        a.network.heal();
        sleep(SECOND).await;
        a.read(60).await.unwrap();
        assert_eq!(fleet.witness().await.cached(60).await, Some(1), "it recovers by itself");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_at_any_step_of_a_read_costs_one_deadline() {
    for (stall, is_cached) in (0..140).step_by(5).flat_map(|stall| [(stall, false), (stall, true)])
    {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        if is_cached {
            b.read_with(Tagged::Learnt, 1).await.unwrap();
        }
        a.network.set(|faults| faults.delay = Some(5 * MS..=5 * MS));
        let member = a.clone();
        let read =
            tokio::spawn(
                async move { member.read_as(Tagged::Learnt, 1, || member.db.row(1)).await },
            );
        sleep(stall * MS).await;
        a.network.set(|faults| faults.frozen = true);
        let (row, took) = timed(read).await;
        assert!(row.unwrap() == Ok(Some(1)) && took <= DEADLINE + LATENCY, "{stall}: {took:?}");

        // Nor does a lease that the server takes late hold anyone up.
        a.network.heal();
        sleep(DEADLINE).await;
        let (_, took) = timed(b.read(1)).await;
        assert!(took <= LATENCY, "{stall}: {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_hot_key_is_loaded_about_once_a_bound_and_only_one_caller_waits() {
    let fleet = Fleet::channel();
    let a = fleet.join().await;
    a.network.set(|faults| faults.down = true);
    a.read(1).await.unwrap();
    let mut reads = Vec::new();
    for _ in 0..1000 {
        reads.push(a.start(async |a| timed(a.read(1)).await.1).await);
        sleep(10 * MS).await;
    }
    let waited = results(reads).await.into_iter().filter(|took| !took.is_zero()).count();
    assert!((10..=14).contains(&waited) && fleet.db.queries() == waited + 1, "{waited}");
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_late_caller_does_not_share_a_load_older_than_the_bound() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    a.network.set(|faults| faults.down = true);
    let held = a.hold(Tagged::Not, 1).await;
    let early = a.start_read(1).await;
    Invalidation::Key.apply(&b).await;
    bound_passes().await;
    let late = a.start_read(1).await;
    held.finish().await.unwrap();
    assert_eq!(results(vec![early, late]).await, [Ok(Some(1)), Ok(Some(2))]);
}

async fn invalidate(member: &Member, invalidation: Invalidation) -> Result<(), Error> {
    member.db.write(1, 2);
    match invalidation {
        Invalidation::Key => member.cache.invalidate(&1).await,
        Invalidation::Set => member.cache.set(&1, 2).await,
        Invalidation::Tag => member.wall.invalidate_tag("row:1").await,
        Invalidation::Clear => member.cache.clear().await,
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_invalidation_holds_here_is_reported_and_is_applied_later() {
    for (outage, invalidation) in
        OUTAGES.into_iter().flat_map(|one| Invalidation::ALL.map(|other| (one, other)))
    {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        b.read_tagged(1).await.unwrap();
        a.network.set(outage);
        let (result, took) = timed(invalidate(&a, invalidation)).await;
        assert!(result == Err(Error::Queued) && took <= DEADLINE, "{invalidation:?}: {took:?}");
        assert!(matches!(a.wall.shutdown().await, Err(Error::Unapplied(keys)) if !keys.is_empty()));
        assert!(a.wall.remote_status().unwrap().queued > 0);

        a.network.heal();
        for _ in 0..1000 {
            assert_ne!(a.cached(1).await, Some(1), "{invalidation:?}");
            sleep(MS).await;
        }
        assert_eq!(a.wall.shutdown().await, Ok(()));
        assert_eq!(b.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_an_invalidation_does_not_lose_it() {
    for invalidation in Invalidation::ALL {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        b.read_tagged(1).await.unwrap();
        a.network.set(|faults| faults.loss = 1.0);
        assert!(tokio::time::timeout(MS, invalidate(&a, invalidation)).await.is_err());
        a.network.heal();
        sleep(SECOND).await;
        assert_eq!(b.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_arrives_long_after_it_was_given_up_stores_nothing() {
    let fleet = Fleet::channel();
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    a.read(1).await.unwrap();
    a.network.set(|faults| faults.delay = Some(10 * SECOND..=10 * SECOND));
    assert_eq!(a.cache.set(&1, 2).await, Err(Error::Queued));
    a.network.heal();
    sleep(5 * SECOND).await;
    a.cache.invalidate(&1).await.unwrap();
    sleep(6 * SECOND).await;
    assert_eq!(witness.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_overflows_invalidates_more_broadly() {
    let fleet = Fleet::channel();
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    let long = |number: u32| format!("{number:0>2000}");
    let texts: Cache<String, u32> = a.wall.cache("texts").build().unwrap();
    texts.set(&long(0), 1).await.unwrap();
    a.cache.entry(&1).tags(|| vec![long(0)]).set(1).await.unwrap();
    a.read(2).await.unwrap();

    a.network.set(|faults| faults.down = true);
    for number in 0..60_000 {
        assert_eq!(texts.invalidate(&long(number)).await, Err(Error::Queued));
        assert!(number >= 15_000 || a.wall.invalidate_tag(long(number)).await.is_err());
    }
    assert!(a.wall.remote_status().unwrap().queued < 50_000);
    a.network.heal();
    sleep(SECOND).await;
    a.wall.shutdown().await.unwrap();
    let texts: Cache<String, u32> = witness.wall.cache("texts").build().unwrap();
    assert_eq!(texts.get(&long(0)).await, Ok(None));
    assert_eq!((witness.cached(1).await, witness.cached(2).await), (None, Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_full_server_takes_invalidations_and_leaves_the_local_tier_its_ttl() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    b.read(1).await.unwrap();
    a.network.set(|faults| faults.full = true);
    b.network.set(|faults| faults.full = true);
    assert!(
        matches!(invalidate(&a, Invalidation::Set).await, Err(Error::NotStored(why)) if why.contains("full"))
    );
    sleep(MS).await;
    assert_eq!(b.read(1).await, Ok(Some(2)));
    sleep(10 * BOUND).await;
    assert!(b.is_local(1));
    a.cache.invalidate(&1).await.unwrap();
    sleep(MS).await;
    assert!(!b.is_local(1));
}

#[tokio::test(start_paused = true)]
async fn an_instance_starts_while_the_store_is_down_and_uses_it_later() {
    for outage in &OUTAGES[..2] {
        let fleet = Fleet::channel();
        let network = FaultyStore::new(fleet.store.clone(), 0);
        network.set(outage);
        let a = World::on(
            &fleet.builder().connect_to(Arc::new(network.clone())).await.unwrap(),
            "rows",
            |cache| cache,
        );
        assert_eq!(timed(a.read(1)).await, (Ok(Some(1)), LATENCY));
        network.heal();
        sleep(SECOND).await;
        a.read(2).await.unwrap();
        assert_eq!(fleet.witness().await.cached(2).await, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_restart_keeps_entries_and_repeats_the_invalidations_since_the_snapshot() {
    for invalidation in Invalidation::ALL {
        let fleet = Fleet::on(MemoryStore::new().with_warm_restart(60 * SECOND));
        let (a, witness) = (fleet.join().await, fleet.witness().await);
        a.read_tagged(1).await.unwrap();
        a.read(2).await.unwrap();
        fleet.memory().save();
        invalidation.apply(&a).await;
        sleep(30 * SECOND).await;
        fleet.memory().restart();
        assert_ne!(a.cached(1).await, Some(1), "{invalidation:?}");
        sleep(SECOND).await;
        assert_eq!(witness.cached(1).await, None, "{invalidation:?}");
        assert_eq!(witness.cached(2).await.is_some(), invalidation != Invalidation::Clear);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_dropped_leaves_no_task_behind() {
    let fleet = Fleet::three_nodes();
    let a = fleet.join().await;
    a.read_tagged(1).await.unwrap();
    a.network.set(|faults| faults.down = true);
    assert_eq!(a.cache.invalidate(&1).await, Err(Error::Queued));
    drop(a);
    sleep(5 * SECOND).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn writes_in_an_outage_leave_no_tasks_behind() {
    let a = Fleet::channel().join().await;
    a.network.set(|faults| faults.down = true);
    for row in 0..1000 {
        assert_eq!(a.cache.set(&1, row).await, Err(Error::Queued));
    }
    assert!(tokio::runtime::Handle::current().metrics().num_alive_tasks() < 10);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_answers_only_probes_costs_a_read_one_deadline() {
    let a = Fleet::channel().join().await;
    let held = a.hold(Tagged::Learnt, 1).await;
    a.network.set(|faults| faults.loss = 1.0);
    assert_eq!(timed(held.finish()).await, (Ok(Some(1)), DEADLINE));
}

#[tokio::test(start_paused = true)]
async fn a_lease_from_before_an_outage_holds_nobody_up_after_it() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let _held = a.hold(Tagged::Not, 1).await;
    [&a, &b].iter().for_each(|member| member.network.set(|faults| faults.down = true));
    sleep(300 * MS).await;
    b.network.heal();
    sleep(600 * MS).await;
    assert_eq!(timed(b.read(1)).await, (Ok(Some(1)), LATENCY));
    assert_eq!(fleet.witness().await.cached(1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_is_waiting_when_the_breaker_opens_goes_on_at_once() {
    let a = Fleet::channel().join().await;
    a.network.set(|faults| faults.frozen = true);
    let later = async {
        sleep(DEADLINE - 10 * MS).await;
        timed(a.cached(2)).await.1
    };
    let (_, waited) = tokio::join!(a.cached(1), later);
    assert!(waited <= 12 * MS, "{waited:?}");
}
