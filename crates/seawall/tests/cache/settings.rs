//! What builders accept and refuse.

use crate::world::*;

#[track_caller]
fn assert_refused<T>(built: Result<T, Error>, mentions: &[&str]) {
    let message = built.err().expect("a refusal").to_string();
    assert!(mentions.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn contradictory_settings_are_refused_by_name() {
    let wall = Seawall::local();
    let cache = || wall.cache::<u32, u32>("rows");
    assert_refused(cache().capacity(1).max_bytes(1, |_, _| 1).build(), &["rows", "max_bytes"]);
    assert_refused(cache().idle(Duration::ZERO).build(), &["rows", "idle"]);
    for jitter in [-0.1, 1.0, f32::NAN] {
        assert_refused(cache().jitter(jitter).build(), &["rows", "jitter"]);
    }
    assert_refused(wall.cache::<u32, u32>("").build(), &["name"]);

    assert_refused(wall.origin("db").max_loads(0).build(), &["db", "max_loads"]);
    assert_refused(wall.origin("db").deadline(Duration::ZERO).build(), &["db", "deadline"]);
    for (failures, loads) in [(0, 0), (0, 5), (6, 5), (1, 129)] {
        assert_refused(wall.origin("db").break_after(failures, loads).build(), &["break_after"]);
    }
    cache().origin("db").build().unwrap();
    assert_refused(wall.origin("db").build(), &["db", "before the caches"]);
}

#[tokio::test]
async fn one_name_is_one_cache() {
    let wall = Seawall::local();
    let [one, other] = [(); 2].map(|()| wall.cache::<u32, u32>("rows").build().unwrap());
    one.set(&1, 7).await.unwrap();
    assert_eq!(other.peek(&1, |row| *row), Some(7));
    assert_refused(wall.cache::<u32, u32>("rows").ttl(TTL).build(), &["rows", "other settings"]);

    drop((one, other));
    assert_refused(wall.cache::<u32, String>("rows").build(), &["(u32, u32)", "String"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_can_keep_nothing_still_shares_loads() {
    let keep_nothing: [fn(Settings) -> Settings; 3] =
        [|c| c.ttl(Duration::ZERO), |c| c.capacity(0), |c| c.max_bytes(0, |_, _| 0)];
    for settings in keep_nothing {
        let world = World::with(settings);
        for (round, key) in [(1, 1), (2, 1), (3, 404), (4, 404)] {
            results(world.start_reads([key; 5]).await).await;
            assert_eq!(world.db.queries(), round);
        }
        world.cache.set(&1, 7).await.unwrap();
        assert_eq!((world.cached(1).await, world.cache.stats().entries), (None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_of_one_keeps_the_latest_key() {
    let world = World::with(|cache| cache.capacity(1));
    for key in [1, 1, 2, 2, 1, 1] {
        world.read(key).await.unwrap();
    }
    assert_eq!((world.db.queries(), world.cache.stats().entries), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_value_over_the_budget_does_not_leave_the_old_one() {
    let world = World::with(|cache| cache.max_bytes(100, |_, row| *row as usize));
    world.cache.set(&1, 100).await.unwrap();
    assert_eq!(world.cache.stats().weight, 100);
    world.cache.set(&1, 101).await.unwrap();
    assert_eq!(world.cached(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn every_setting_at_its_largest_works() {
    let (wall, ever) = (paused_wall(), Duration::MAX);
    let origin = wall.origin("db").max_loads(1).max_queued(usize::MAX).break_after(128, 128);
    origin.max_wait(ever).deadline(ever).cool_down(ever).build().unwrap();
    wall.origin("wide").max_loads(usize::MAX).build().unwrap();
    let world = World::on(&wall, "rows", |cache| {
        let cache = cache.origin("db").capacity(usize::MAX).jitter(0.99).idle(ever);
        cache.ttl(ever).absent_ttl(ever).stale_while_revalidate(ever).stale_if_error(ever)
    });
    for _ in 0..2 {
        let reads = results(world.start_reads([1, 1, 404]).await).await;
        assert_eq!((reads, world.db.queries()), (vec![Ok(Some(1)), Ok(Some(1)), Ok(None)], 2));
        sleep(365 * 86_400 * SECOND).await;
        wall.sweep();
    }
}
