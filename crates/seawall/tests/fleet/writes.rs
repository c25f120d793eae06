//! `set`, `update` and `modify`.

use tokio::sync::oneshot;

use crate::fleet::*;

everywhere!(
    a_plain_set_keeps_the_tags_of_the_remote_entry,
    an_update_is_read_everywhere_without_a_load,
    of_two_updates_the_cache_never_keeps_the_one_that_committed_first,
    modify_loses_no_increment,
);

async fn a_plain_set_keeps_the_tags_of_the_remote_entry(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    a.read_tagged(1).await.unwrap();
    b.cache.set(&1, 7).await.unwrap();
    assert_eq!((witness.read_tagged(1).await, b.is_local(1)), (Ok(Some(7)), true));
    Invalidation::Tag.apply(&b).await;
    assert_eq!((witness.cached(1).await, b.cached(1).await), (None, None));
}

/// Commits `row` when told to, and returns when told again.
async fn start_update(
    world: &World,
    row: u32,
) -> (oneshot::Sender<()>, oneshot::Sender<()>, JoinHandle<Read>) {
    let [(started, has_started), (commit, may_commit), (finish, may_finish)] =
        [(); 3].map(|()| oneshot::channel());
    let world = world.clone();
    let task = tokio::spawn(async move {
        let write = || async {
            started.send(()).unwrap();
            may_commit.await.unwrap();
            world.db.write(1, row);
            may_finish.await.map_or(Err(Down), |()| Ok(Some(row)))
        };
        world.cache.update(&1, write).await.map(plain)
    });
    has_started.await.unwrap();
    (commit, finish, task)
}

async fn an_update_is_read_everywhere_without_a_load(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    a.read_tagged(1).await.unwrap();
    let (commit, finish, update) = start_update(&a, 2).await;
    let readers = vec![a.start_read(1).await, b.start_read(1).await];
    [commit, finish].into_iter().for_each(|gate| gate.send(()).unwrap());
    assert_eq!(update.await.unwrap(), Ok(Some(2)));
    assert_eq!(results(readers).await, [Ok(Some(2)), Ok(Some(2))]);
    assert_eq!((b.read_tagged(1).await, fleet.db.queries()), (Ok(Some(2)), 1));
}

/// Every order of two commits and two returns.
async fn race_updates(a: &World, b: &World, witness: &World) {
    for (commits_first, returns_first) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut updates = Vec::new();
        for (world, row) in [(a, 10), (b, 11)] {
            let (commit, finish, task) = start_update(world, row).await;
            updates.push((Some(commit), Some((finish, task))));
        }
        for at in [commits_first, 1 - commits_first] {
            updates[at].0.take().unwrap().send(()).unwrap();
            settle().await;
        }
        for at in [returns_first, 1 - returns_first] {
            let (finish, task) = updates[at].1.take().unwrap();
            finish.send(()).unwrap();
            task.await.unwrap().unwrap();
        }
        assert_eq!(witness.read(1).await, Ok(Some(11 - commits_first as u32)));
    }
}

async fn of_two_updates_the_cache_never_keeps_the_one_that_committed_first(fleet: Fleet) {
    let ((a, b), witness) = (fleet.pair().await, fleet.witness().await);
    race_updates(&a, &b, &witness).await;
    race_updates(&a, &a, &a).await;
}

async fn count_to_200(members: [World; 2]) {
    let add = |at: usize| {
        let cache = members[at % 2].cache.clone();
        tokio::spawn(async move {
            *cache.modify(&1, |count| count.map_or(1, |count| count + 1)).await.unwrap()
        })
    };
    let mut counts = results((0..200).map(add).collect()).await;
    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=200));
}

async fn modify_loses_no_increment(fleet: Fleet) {
    let (a, b) = fleet.pair().await;
    count_to_200([World::clone(&a), World::clone(&b)]).await;
    assert_eq!(a.cached(1).await, Some(200));
    assert_eq!(*a.cache.modify(&1, |_| 0).await.unwrap(), 0);
    assert_eq!(a.cached(1).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn update_and_modify_are_as_safe_without_a_remote_tier() {
    let alone = World::on(&Seawall::local(), "rows", |cache| cache);
    count_to_200([alone.clone(), alone.clone()]).await;
}

#[tokio::test(start_paused = true)]
async fn updates_race_safely_without_a_remote_tier() {
    let alone = World::new();
    race_updates(&alone, &alone, &alone).await;

    alone.read_tagged(2).await.unwrap();
    alone.cache.update(&2, || async { Ok::<_, Down>(Some(5)) }).await.unwrap();
    assert_eq!(alone.read_tagged(2).await, Ok(Some(5)));
    alone.wall.invalidate_tag("row:2").await.unwrap();
    assert_eq!(alone.cached(2).await, None);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_fails_or_is_cancelled_after_its_commit_invalidates() {
    for is_cancelled in [false, true] {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        let (commit, finish, update) = start_update(&a, 2).await;
        fleet.memory().evict(|key| key == "seawall:rows:1");
        assert_eq!(b.read(1).await, Ok(Some(1)));
        commit.send(()).unwrap();
        settle().await;
        if is_cancelled {
            update.abort();
        } else {
            drop(finish);
            assert_eq!(update.await.unwrap(), down());
        }
        sleep(MS).await;
        assert_eq!((b.read(1).await, a.read(1).await), (Ok(Some(2)), Ok(Some(2))));
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_an_update_writes_and_modify_does_not() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    b.read(1).await.unwrap();
    a.network.set(|faults| faults.down = true);
    let (commit, finish, update) = start_update(&a, 2).await;
    [commit, finish].into_iter().for_each(|gate| gate.send(()).unwrap());
    assert_eq!(update.await.unwrap(), Err(Error::Queued));
    assert!(matches!(a.cache.modify(&2, |_| unreachable!()).await, Err(Error::Unavailable(_))));
    a.network.heal();
    sleep(SECOND).await;
    assert_eq!(b.read(1).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn modify_waits_for_a_load_and_keeps_its_tags() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let _load = a.start(async |a| a.read_tagged(1).await).await;
    sleep(MS).await;
    assert_eq!(*b.cache.modify(&1, |row| row.unwrap() + 10).await.unwrap(), 11);
    sleep(MS).await;
    assert_eq!(a.read_tagged(1).await, Ok(Some(11)));
    a.wall.invalidate_tag("all").await.unwrap();
    assert_eq!(a.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn concurrent_sets_leave_every_instance_with_the_same_value() {
    for seed in 0..50 {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        a.network.set(|faults| faults.delay = Some(MS..=MS * (1 + seed % 7)));
        b.network.set(|faults| faults.delay = Some(MS..=MS * (1 + seed / 7)));
        assert_eq!(
            tokio::join!(a.cache.set(&1, 1), b.cache.set(&1, 2), a.cache.set(&1, 3)),
            (Ok(()), Ok(()), Ok(()))
        );
        sleep(DEADLINE).await;
        let winner = fleet.witness().await.cached(1).await;
        assert!(winner.is_some());
        assert_eq!((a.cached(1).await, b.cached(1).await), (winner, winner));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_too_few_values_only_invalidates() {
    let a = Fleet::channel().join().await;
    a.read(1).await.unwrap();
    let result = a.cache.entries(&[1, 2]).set([7]).await;
    assert!(matches!(result, Err(Error::Invalid(why)) if why.contains("2 keys were given 1")));
    assert_eq!(a.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_overtaken_by_a_later_write_of_its_instance_stores_nothing() {
    for invalidation in [Invalidation::Key, Invalidation::Set] {
        let fleet = Fleet::channel();
        let (a, b) = fleet.pair().await;
        a.network.set(|faults| faults.delay = Some(20 * MS..=20 * MS));
        let earlier = a.start(async |a| a.cache.set(&1, 1).await).await;
        a.network.heal();
        invalidation.apply(&a).await;
        earlier.await.unwrap().unwrap();
        assert_eq!((a.read(1).await, b.read(1).await), (Ok(Some(2)), Ok(Some(2))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_set_keeps_the_tags_of_the_update_that_it_interrupts() {
    let fleet = Fleet::channel();
    let (a, b) = fleet.pair().await;
    let write = || async { a.db.row(1).await };
    let update = a.cache.entry(&1).tags(|| vec!["row:1".into()]).update(write);
    let interruption = async {
        sleep(MS).await;
        b.cache.set(&1, 7).await.unwrap();
        b.wall.invalidate_tag("row:1").await.unwrap();
        b.cached(1).await
    };
    assert_eq!(tokio::join!(update, interruption).1, None);
}
