//! Tags and `clear`.

use std::sync::{Arc, Mutex};

use crate::world::*;

/// Reads key 1 with a loader that adds the tag `row:1` when it is done.
async fn read_learning(world: World) -> Option<u32> {
    let loader = async || Ok::<_, Down>(Loaded::from(world.db.row(1).await?).tag("row:1"));
    plain(world.cache.entry(&1).read(loader).await.unwrap().value)
}

#[tokio::test(start_paused = true)]
async fn a_tag_reaches_its_entries_in_every_cache_and_no_others() {
    let world = World::new();
    let (other, elsewhere) = (World::on(&world.wall, "other", |cache| cache), World::new());
    for (world, key) in [(&world, 1), (&world, 2), (&other, 1), (&elsewhere, 1)] {
        world.read_tagged(key).await.unwrap();
    }
    world.wall.invalidate_tag("row:1").await.unwrap();
    assert_eq!((world.cached(1).await, other.cached(1).await), (None, None));
    assert_eq!((world.cached(2).await, elsewhere.cached(1).await), (Some(1), Some(1)));

    // The sweep vouches for key 2, which must not put it beyond the next invalidation.
    world.wall.sweep();
    world.wall.invalidate_tag("all").await.unwrap();
    assert_eq!(world.cached(2).await, None);
    world.read_tagged(2).await.unwrap();
    assert_eq!(world.cached(2).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_the_loader_adds_invalidates_its_entry() {
    let world = World::new();
    read_learning(world.clone()).await;
    Invalidation::Tag.apply(&world).await;
    assert_eq!(read_learning(world).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_tag_invalidated_before_the_loader_adds_it_voids_the_load_and_later_waiters() {
    let world = World::new();
    let leader = world.start(read_learning).await;
    let before = world.start(read_learning).await;
    Invalidation::Tag.apply(&world).await;
    let after = world.start(read_learning).await;
    assert_eq!(results(vec![leader, before, after]).await, [Some(1), Some(1), Some(2)]);
    assert_eq!(world.cached(1).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn other_tags_invalidated_during_a_load_do_not_void_it() {
    let world = World::new();
    let leader = world.start(read_learning).await;
    for other in 0..50_000 {
        world.wall.invalidate_tag(format!("other:{}", other % 5000)).await.unwrap();
    }
    let waiter = world.start(read_learning).await;
    results(vec![leader, waiter]).await;
    assert_eq!((world.cached(1).await, world.db.queries()), (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_is_not_lost_among_more_than_can_be_remembered() {
    let world = World::new();
    let leader = world.start(read_learning).await;
    Invalidation::Tag.apply(&world).await;
    for other in 0..40_000 {
        world.wall.invalidate_tag(format!("other:{other}")).await.unwrap();
    }
    leader.await.unwrap();
    assert_eq!(world.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_plain_set_stays_within_reach_of_the_tags_that_reads_declare() {
    for read_in_between in [false, true] {
        let world = World::new();
        world.cache.set(&1, 7).await.unwrap();
        world.wall.invalidate_tag("unrelated").await.unwrap();
        if read_in_between {
            assert_eq!(world.read_tagged(1).await, Ok(Some(7)));
        }
        Invalidation::Tag.apply(&world).await;
        world.wall.sweep();
        assert_eq!(world.read_tagged(1).await, Ok(Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_declares_tags_trusts_no_load_that_did_not() {
    let world = World::new();
    let untagged = world.start_read(1).await;
    Invalidation::Tag.apply(&world).await;
    assert_eq!(world.read_tagged(1).await, Ok(Some(2)));
    assert_eq!(untagged.await.unwrap(), Ok(Some(1)));

    let only_its_own = async || Ok::<_, Down>(Loaded::new(7).tag("own"));
    world.cache.entry(&3).read(only_its_own).await.unwrap();
    world.cache.entry(&4).set(Loaded::new(7).tag("own")).await.unwrap();
    for key in [3, 4] {
        world.wall.invalidate_tag(format!("row:{key}")).await.unwrap();
        assert_eq!(world.read_tagged(key).await, Ok(Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_set_keeps_the_tags_of_the_entry_it_replaces() {
    let world = World::new();
    read_learning(world.clone()).await;
    world.cache.set(&1, 7).await.unwrap();
    assert_eq!(world.cached(1).await, Some(7));
    world.wall.invalidate_tag("row:1").await.unwrap();
    assert_eq!(world.cached(1).await, None);

    world.cache.set(&1, 8).await.unwrap();
    assert_eq!(world.cached(1).await, Some(8), "but not those that are void");
}

#[tokio::test(start_paused = true)]
async fn set_takes_tags() {
    let world = World::new();
    world.cache.entry(&1).tags(|| vec!["a".into()]).set(7).await.unwrap();
    world.cache.entry(&2).set(Loaded::new(7).tag("a")).await.unwrap();
    assert_eq!((world.cached(1).await, world.cached(2).await), (Some(7), Some(7)));
    world.wall.invalidate_tag("a").await.unwrap();
    assert_eq!((world.cached(1).await, world.cached(2).await), (None, None));
}

#[tokio::test(start_paused = true)]
async fn invalidated_entries_are_reclaimed_unread_and_announced() {
    let removed = Arc::new(Mutex::new(Vec::new()));
    let log = removed.clone();
    let listener = move |key, _, cause| log.lock().unwrap().push((key, cause));
    let world = World::with(|cache| cache.on_removal(listener));
    for key in [1, 2, 404] {
        world.read_tagged(key).await.unwrap();
    }
    world.wall.invalidate_tag("row:1").await.unwrap();
    world.wall.sweep();
    assert_eq!(*removed.lock().unwrap(), [(1, Cause::Invalidated)]);

    world.cache.clear().await.unwrap();
    world.wall.shutdown().await.unwrap();
    assert_eq!(removed.lock().unwrap()[1..], [(2, Cause::Invalidated)]);
    assert_eq!((world.cache.stats().entries, world.cache.stats().absent_entries), (0, 0));
}

#[tokio::test]
async fn the_sweeper_thread_frees_what_clear_invalidated() {
    let cache: Cache<u32, u32> = Seawall::local().cache("rows").build().unwrap();
    let value = Arc::new(7);
    cache.entry(&1).set(Loaded::shared(value.clone())).await.unwrap();
    cache.clear().await.unwrap();
    let began = Instant::now();
    while Arc::strong_count(&value) > 1 {
        assert!(began.elapsed() < 20 * SECOND);
        sleep(10 * MS).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_may_have_100_000_tags_and_no_more() {
    let world = World::new();
    for (key, count, expected) in [(1, 100_000, Ok(())), (2, 100_001, Err(Error::TooManyTags))] {
        let names = || (0..count).map(|tag: u32| tag.to_string()).collect::<Vec<_>>();
        let declared = world.cache.entry(&key).tags(names).or_load(|| world.db.row(key)).await;
        let adds = async || Ok(names().into_iter().fold(Loaded::new(1), Loaded::tag));
        let added = world.cache.entry(&(key + 10)).read(adds).await;
        let set = world.cache.entry(&key).tags(names).set(1).await;
        assert_eq!(set.is_ok(), expected.is_ok());
        assert_eq!([declared.map(drop), added.map(drop)], [expected.clone(), expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn declared_tags_reach_a_value_that_another_load_or_a_set_supplied() {
    for by_set in [false, true] {
        let world = World::new();
        if !by_set {
            world.start_read(1).await;
        }
        let declaring = world.start(async |world| world.read_tagged(1).await).await;
        if by_set {
            world.cache.set(&1, 1).await.unwrap();
        }
        declaring.await.unwrap().unwrap();
        assert_eq!(world.cached(1).await, Some(1));
        world.wall.invalidate_tag("row:1").await.unwrap();
        assert_eq!(world.cached(1).await, None, "by set: {by_set}");
    }
}

#[tokio::test(start_paused = true)]
async fn invalidating_every_tag_voids_a_load_that_has_yet_to_learn_its_own() {
    let world = World::new();
    world.read_tagged(2).await.unwrap();
    world.read(3).await.unwrap();
    let leader = world.start(read_learning).await;
    world.wall.admin().invalidate_every_tag().await.unwrap();
    results(vec![leader]).await;
    assert_eq!(
        [world.cached(1).await, world.cached(2).await, world.cached(3).await],
        [None, None, Some(1)]
    );
}
