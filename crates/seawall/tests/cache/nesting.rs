//! Loaders that read caches.

use futures_util::future::try_join_all;

use crate::world::*;

type Nested = Result<Option<u32>, Error<Error<Down>>>;

/// Reads `outer`, whose loader waits for `first` and then reads `inner`.
async fn nested(world: &World, outer: u32, first: Duration, inner: u32) -> Nested {
    let loader = async || {
        sleep(first).await;
        world.read_tagged(inner).await
    };
    world.cache.get_or_load(&outer, loader).await.map(plain)
}

#[tokio::test(start_paused = true)]
async fn a_loader_reads_another_key_through_a_bulkhead_of_one() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    assert_eq!(timed(nested(&world, 50, MS, 1)).await, (Ok(Some(1)), MS + LATENCY));
}

#[tokio::test(start_paused = true)]
async fn nested_loads_do_not_multiply_the_bulkhead() {
    let (world, _) = World::guarded(|origin| origin.max_loads(2));
    let fan_out = async || try_join_all((1..=10).map(|key| world.read(key))).await.map(|_| Some(0));
    let (read, took) = timed(world.cache.get_or_load(&50, fan_out)).await;
    assert!(read.is_ok() && took >= 5 * LATENCY, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_nested_read_overtakes_a_leader_that_is_queueing_for_its_permit() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    let outer = world.start(async |world| nested(&world, 50, MS, 1).await).await;
    let queued = world.start_reads([1, 1]).await;
    assert_eq!(timed(async { outer.await.unwrap() }).await, (Ok(Some(1)), MS + LATENCY));
    assert_eq!(results(queued).await, [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!(world.db.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_reads_its_own_key_gets_a_prompt_error() {
    let world = World::new();
    let (read, took) = timed(nested(&world, 1, MS, 1)).await;
    assert_eq!((read, took), (Err(Error::Origin(Error::Cycle.into())), MS));

    let by_way_of_2 = world.cache.get_or_load(&1, || nested(&world, 2, MS, 1)).await;
    assert_eq!(by_way_of_2, Err(Error::Origin(Error::Origin(Error::Cycle.into()).into())));
    assert_eq!(world.read(1).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn an_entry_inherits_the_tags_of_what_its_loader_read() {
    for inner in ["loaded", "hit", "shared", "absent"] {
        let world = World::new();
        match inner {
            "hit" => drop(world.read_tagged(1).await),
            "shared" => drop(world.start(async |world| world.read_tagged(1).await).await),
            "absent" => world.db.write(1, None),
            _ => {}
        }
        nested(&world, 50, MS, 1).await.unwrap();
        Invalidation::Tag.apply(&world).await;
        assert_eq!(nested(&world, 50, MS, 1).await, Ok(Some(2)), "{inner}");
    }
}

#[tokio::test(start_paused = true)]
async fn tags_pass_through_peek_across_caches_and_up_several_levels() {
    let world = World::new();
    let pages = World::on(&world.wall, "pages", |cache| cache).cache;
    world.read_tagged(1).await.unwrap();
    let peek = async || Ok::<_, Down>(world.cache.peek(&1, |row| *row));
    let page = async || pages.get_or_load(&1, peek).await.map(plain);
    pages.get_or_load(&2, page).await.unwrap();
    assert_eq!(pages.peek(&2, |page| *page), Some(1));
    world.wall.invalidate_tag("row:1").await.unwrap();
    assert_eq!(pages.peek(&2, |page| *page), None);
}

#[tokio::test(start_paused = true)]
async fn an_inherited_tag_invalidated_during_the_outer_load_voids_it() {
    let world = World::new();
    let slow = async |world: World| {
        let loader = async || {
            let row = world.read_tagged(1).await;
            sleep(10 * SECOND).await;
            row
        };
        world.cache.get_or_load(&50, loader).await
    };
    let early = world.start(slow).await;
    sleep(SECOND).await;
    Invalidation::Tag.apply(&world).await;
    assert_eq!(timed(nested(&world, 50, MS, 1)).await, (Ok(Some(2)), MS + LATENCY));
    early.await.unwrap().unwrap();
    assert_eq!(world.cached(50).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_probe_may_make_nested_loads() {
    let (world, origin) = World::guarded(|origin| origin.break_after(1, 1).cool_down(SECOND));
    world.db.set_down(true);
    world.read(1).await.unwrap_err();
    world.db.set_down(false);
    sleep(SECOND).await;
    assert_eq!(nested(&world, 50, MS, 1).await, Ok(Some(1)));
    assert_eq!(origin.stats().breaker, seawall::BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_nested_read_overtakes_even_while_its_sibling_has_the_permit() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    let fan_out = async |world: World| {
        let loader = async || {
            sleep(MS).await;
            try_join_all([1, 2].map(|key| world.read(key))).await.map(|_| Some(0))
        };
        world.cache.get_or_load(&50, loader).await.is_ok()
    };
    let outer = world.start(fan_out).await;
    let queued = world.start_read(2).await;
    assert_eq!(timed(async { outer.await.unwrap() }).await, (true, MS + 2 * LATENCY));
    assert_eq!((queued.await.unwrap(), world.db.queries()), (Ok(Some(1)), 2));
}

#[tokio::test(start_paused = true)]
async fn a_nested_failure_counts_even_if_its_loader_tolerates_it() {
    let (world, origin) = World::guarded(|origin| origin.break_after(1, 2));
    world.db.set_down(true);
    let tolerant = async || Ok::<_, Down>(world.read(1).await.unwrap_or(Some(0)));
    world.cache.get_or_load(&50, tolerant).await.unwrap();
    assert_eq!(origin.stats().breaker, seawall::BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn the_entries_of_a_large_batch_share_their_inherited_tags() {
    let (world, keys) = (World::with(|cache| cache.capacity(50_000)), Vec::from_iter(0..20_000));
    let pages = World::on(&world.wall, "pages", |cache| cache.capacity(50_000)).cache;
    let rows = async |keys: Vec<u32>| {
        let tagged = world.cache.entries(&keys).tags(|key| vec![format!("row:{key}")]);
        tagged.or_load(|keys| world.db.rows(keys, MS)).await?;
        Ok::<_, Error<Down>>(keys.into_iter().map(|key| (key, key)))
    };
    pages.entries(&keys).or_load(rows).await.unwrap();
    for (tag, left) in [("unrelated", 20_000), ("row:19999", 0)] {
        world.wall.invalidate_tag(tag).await.unwrap();
        world.wall.sweep();
        assert_eq!(pages.stats().entries, left);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_leader_is_answered_as_soon_as_the_value_lands() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    let lingers = async |world: World| {
        let loader = async || {
            sleep(MS).await;
            let row = world.read(1).await;
            sleep(10 * SECOND).await;
            row
        };
        world.cache.get_or_load(&50, loader).await
    };
    world.start(lingers).await;
    assert_eq!(timed(world.read(1)).await, (Ok(Some(1)), MS + LATENCY));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_overtaken_again_and_again_gets_its_turn() {
    let (world, _) = World::guarded(|origin| origin.max_loads(1));
    let traffic = async |world: World| {
        let reads = (0..40).map(async |key| {
            sleep(key * LATENCY).await;
            nested(&world, 1000 + key, MS, key).await
        });
        try_join_all(reads).await.is_ok()
    };
    let traffic = world.start(traffic).await;
    let keys = Vec::from_iter(0..40);
    let batch = world.cache.entries(&keys).or_load(|keys| world.db.rows(keys, LATENCY));
    let (values, took) = timed(batch).await;
    assert!(values.is_ok() && took <= MS + 2 * LATENCY, "{took:?}");
    assert!(traffic.await.unwrap());
}
