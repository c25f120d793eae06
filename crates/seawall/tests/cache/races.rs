//! Invalidation against loads.

use crate::world::*;

async fn start_tagged(world: &World) -> JoinHandle<Read> {
    world.start(async |world| world.read_tagged(1).await).await
}

#[tokio::test(start_paused = true)]
async fn load_started_before_an_invalidation_is_not_stored() {
    for invalidation in Invalidation::ALL {
        let world = World::new();
        let early = start_tagged(&world).await;
        invalidation.apply(&world).await;
        assert_eq!(early.await.unwrap(), Ok(Some(1)));
        assert_eq!(world.cached(1).await, invalidation.leaves(), "{invalidation:?}");
        assert_eq!(world.read_tagged(1).await, Ok(Some(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn read_begun_after_an_invalidation_does_not_wait_for_the_older_load() {
    for invalidation in Invalidation::ALL {
        let world = World::new();
        let slow = async |world: World| {
            let entry = world.cache.entry(&1).tags(|| vec!["row:1".into()]);
            entry.or_load(|| world.db.row_after(1, 10 * SECOND)).await
        };
        let early = world.start(slow).await;
        invalidation.apply(&world).await;
        let (late, took) = timed(world.read(1)).await;
        assert!(late == Ok(Some(2)) && took <= LATENCY, "{invalidation:?}");

        early.await.unwrap().unwrap();
        assert_eq!(world.cached(1).await, Some(2), "the older load ended last");
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_from_before_an_invalidation_are_answered_without_another_load() {
    for invalidation in Invalidation::ALL {
        let world = World::new();
        let reads = vec![start_tagged(&world).await, start_tagged(&world).await];
        invalidation.apply(&world).await;
        assert_eq!(results(reads).await, [Ok(Some(1)), Ok(Some(1))]);
        assert_eq!(world.db.queries(), 1, "{invalidation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn refresh_started_before_an_invalidation_is_void() {
    for invalidation in Invalidation::ALL {
        let world = World::new();
        world.read_tagged(1).await.unwrap();
        sleep(TTL - SECOND).await;
        let refresh = start_tagged(&world).await;
        assert_eq!(world.db.queries(), 2);
        invalidation.apply(&world).await;
        refresh.await.unwrap().unwrap();
        assert_eq!(world.cached(1).await, invalidation.leaves(), "{invalidation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_not_served_as_stale() {
    for invalidation in [Invalidation::Key, Invalidation::Tag, Invalidation::Clear] {
        for during_the_load in [false, true] {
            let world = World::with(|cache| cache.stale_if_error(TTL).stale_while_revalidate(TTL));
            world.read_tagged(1).await.unwrap();
            sleep(TTL).await;
            world.db.set_down(true);
            if !during_the_load {
                invalidation.apply(&world).await;
            }
            let read = start_tagged(&world).await;
            if during_the_load {
                invalidation.apply(&world).await;
            }
            assert_eq!(read.await.unwrap(), down(), "{invalidation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_absence_is_invalidated_like_a_value() {
    for invalidation in Invalidation::ALL {
        for load_has_ended in [false, true] {
            let world = World::new();
            world.db.write(1, None);
            let early = start_tagged(&world).await;
            if load_has_ended {
                sleep(2 * LATENCY).await;
            }
            invalidation.apply(&world).await;
            assert_eq!(early.await.unwrap(), Ok(None));
            assert_eq!(world.read_tagged(1).await, Ok(Some(2)), "{invalidation:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn invalidating_one_key_or_cache_leaves_the_others() {
    let world = World::new();
    let other = World::on(&world.wall, "other", |cache| cache);
    let reads = vec![world.start_read(2).await, other.start_read(1).await];
    world.cache.invalidate(&1).await.unwrap();
    world.wall.invalidate_tag("unused").await.unwrap();
    results(reads).await;
    assert_eq!(world.cached(2).await, Some(1));
    world.cache.clear().await.unwrap();
    world.wall.sweep();
    assert_eq!((world.cached(2).await, other.cached(1).await), (None, Some(1)));
}
