//! Reads of many keys.

use std::sync::Mutex;

use crate::world::*;

/// The values, and the keys of each call of the loader.
async fn read_many(
    world: World,
    keys: Vec<u32>,
) -> (Result<Vec<Option<u32>>, Error<Down>>, Vec<Vec<u32>>) {
    let calls = Mutex::new(Vec::new());
    let loader = |keys: Vec<u32>| {
        calls.lock().unwrap().push(keys.clone());
        world.db.rows(keys, LATENCY)
    };
    let entries = world.cache.entries(&keys).tags(|key| vec![format!("row:{key}")]);
    let values = entries.or_load(loader).await;
    (values.map(|values| values.into_iter().map(plain).collect()), calls.into_inner().unwrap())
}

#[tokio::test(start_paused = true)]
async fn one_load_gets_each_missing_key_once_and_answers_come_in_order() {
    let world = World::new();
    world.cache.set(&2, 20).await.unwrap();
    world.db.write(3, 30);
    let keys = vec![3, 2, 404, 3, 1];
    let values = Ok(vec![Some(30), Some(20), None, Some(30), Some(1)]);
    assert_eq!(
        read_many(world.clone(), keys.clone()).await,
        (values.clone(), vec![vec![3, 404, 1]])
    );
    assert_eq!(read_many(world.clone(), keys).await, (values, vec![]));
    assert_eq!(read_many(world, vec![]).await, (Ok(vec![]), vec![]));
}

#[tokio::test(start_paused = true)]
async fn batches_and_single_reads_share_flights() {
    let world = World::new();
    let single = world.start_read(1).await;
    let first = world.start(|world| read_many(world, vec![1, 2, 3])).await;
    let second = world.start(|world| read_many(world, vec![4, 3, 2])).await;
    assert_eq!(timed(world.read(4)).await, (Ok(Some(1)), LATENCY));
    assert_eq!(first.await.unwrap(), (Ok(vec![Some(1); 3]), vec![vec![2, 3]]));
    assert_eq!(second.await.unwrap(), (Ok(vec![Some(1); 3]), vec![vec![4]]));
    assert_eq!((single.await.unwrap(), world.db.queries()), (Ok(Some(1)), 3));
}

#[tokio::test(start_paused = true)]
async fn the_keys_of_a_cancelled_batch_are_taken_over_in_one_load() {
    let world = World::new();
    let cancelled = world.start(|world| read_many(world, vec![1, 2, 3])).await;
    let waiting = world.start(|world| read_many(world, vec![1, 2, 3])).await;
    cancelled.abort();
    assert_eq!(waiting.await.unwrap(), (Ok(vec![Some(1); 3]), vec![vec![1, 2, 3]]));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_voids_only_its_own_key_of_a_batch() {
    for invalidation in [Invalidation::Key, Invalidation::Set, Invalidation::Tag] {
        let world = World::new();
        let batch = world.start(|world| read_many(world, vec![1, 2])).await;
        invalidation.apply(&world).await;
        batch.await.unwrap().0.unwrap();
        assert_eq!(
            (world.cached(1).await, world.cached(2).await),
            (invalidation.leaves(), Some(1))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_fails_its_waiters_unless_they_have_stale_values() {
    let world = World::with(|cache| cache.stale_if_error(TTL));
    read_many(world.clone(), vec![1, 2]).await.0.unwrap();
    sleep(TTL).await;
    world.db.set_down(true);
    let batch = world.start(|world| read_many(world, vec![1, 3, 4])).await;
    assert_eq!(results(world.start_reads([1, 4]).await).await, [Ok(Some(1)), down()]);
    assert!(batch.await.unwrap().0.is_err() && world.db.queries() == 2);
    assert_eq!(read_many(world, vec![1, 2]).await.0, Ok(vec![Some(1); 2]));
}

#[tokio::test(start_paused = true)]
async fn rows_that_were_not_asked_for_are_not_stored() {
    let world = World::new();
    let generous = async |_| Ok::<_, Down>([(1, Loaded::new(10).tag("a")), (2, Loaded::new(20))]);
    let answers = world.cache.entries(&[1]).read(generous).await.unwrap();
    assert_eq!((answers[0].source, world.cached(2).await), (Source::Origin, None));
    world.wall.invalidate_tag("a").await.unwrap();
    assert_eq!(world.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_batch_far_larger_than_the_cache_is_one_load() {
    let world = World::with(|cache| cache.capacity(10));
    let (values, calls) = read_many(world, (0..50_000).collect()).await;
    assert_eq!((values.unwrap().iter().flatten().count(), calls.len()), (100, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_repeated_key_is_never_taken_for_absent_amid_invalidations() {
    let cache: Cache<u32, u32> = Seawall::local().cache("rows").build().unwrap();
    let other = cache.clone();
    let invalidations = tokio::spawn(async move {
        for _ in 0..100_000 {
            other.invalidate(&1).await.unwrap();
        }
    });
    while !invalidations.is_finished() {
        let loader = async |keys: Vec<u32>| Ok::<_, Down>(keys.into_iter().map(|key| (key, key)));
        let values = cache.entries(&[1; 20]).or_load(loader).await.unwrap();
        assert!(values.iter().all(Option::is_some));
    }
}
