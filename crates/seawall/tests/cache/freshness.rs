//! TTLs, refreshes, stale values and absences.

use crate::world::*;

/// A world with key 1 loaded `age` ago, whose row has since gone to version 2.
async fn aged(age: Duration, settings: impl FnOnce(Settings) -> Settings) -> World {
    let world = World::with(settings);
    world.read(1).await.unwrap();
    world.db.write(1, 2);
    sleep(age).await;
    world
}

/// Reads key 1 every `step` for `span`, each time from a new task. Returns the loads that were
/// started, and the reads that had to wait.
async fn keep_reading(
    world: &World,
    step: Duration,
    span: Duration,
    latency: Duration,
) -> (usize, usize) {
    let (began, before, mut waited) = (Instant::now(), world.db.queries(), 0);
    while began.elapsed() < span {
        let read = world.start(async move |world| world.read_after(1, latency).await).await;
        waited += usize::from(!read.is_finished());
        sleep(step).await;
    }
    (world.db.queries() - before, waited)
}

#[tokio::test(start_paused = true)]
async fn a_value_is_not_served_at_its_ttl() {
    let world = aged(TTL - MS, |cache| cache).await;
    assert_eq!((world.cached(1).await, world.cache.peek(&1, |row| *row)), (Some(1), Some(1)));
    sleep(MS).await;
    assert_eq!((world.cached(1).await, world.cache.peek(&1, |row| *row)), (None, None));
    assert_eq!(results(world.start_reads([1, 1]).await).await, [Ok(Some(2)), Ok(Some(2))]);
}

#[tokio::test(start_paused = true)]
async fn one_caller_waits_each_time_a_hot_key_nears_its_ttl() {
    let cache = paused_wall().cache("rows").ttl(SECOND).build().unwrap();
    let world = World { cache, ..World::new() };
    world.read(1).await.unwrap();
    let (loads, waited) = keep_reading(&world, 2 * MS, 10 * SECOND, LATENCY).await;
    assert!((10..=14).contains(&loads) && waited == loads, "{loads} loads, {waited} waited");
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_is_refreshed_early_enough_to_land() {
    let world = World::with(|cache| cache.ttl(SECOND));
    world.read_after(1, 400 * MS).await.unwrap();
    let (loads, waited) = keep_reading(&world, 10 * MS, 10 * SECOND, 400 * MS).await;
    assert!(loads >= 10 && waited == loads, "{loads} loads, {waited} waited");
}

#[tokio::test(start_paused = true)]
async fn refreshes_slower_than_the_ttl_run_one_at_a_time_and_each_lands() {
    let world = World::with(|cache| cache.ttl(SECOND).stale_while_revalidate(Duration::MAX));
    world.read(1).await.unwrap();
    sleep(SECOND).await;
    let (loads, waited) = keep_reading(&world, 100 * MS, 35 * SECOND, 3 * SECOND).await;
    assert!((9..=10).contains(&loads) && waited == loads, "{loads} loads, {waited} waited");
    sleep(3 * SECOND).await;
    assert_eq!(world.cache.stats().loads as usize, loads + 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_refresh_leaves_the_next_read_to_refresh() {
    let world = aged(TTL - SECOND, |cache| cache).await;
    world.start_read(1).await.abort();
    settle().await;
    assert_eq!(world.read(1).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_never_ends_does_not_keep_the_old_value() {
    let world = aged(TTL - SECOND, |cache| cache).await;
    let refresh = world.start(async |world| world.read_after(1, 1000 * SECOND).await).await;
    assert_eq!(timed(world.read(1)).await, (Ok(Some(1)), Duration::ZERO));
    sleep(SECOND).await;
    assert_eq!(world.cached(1).await, None);
    assert_eq!(world.read(1).await, Err(Error::TimedOut));
    assert_eq!(refresh.await.unwrap(), Err(Error::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_serves_the_value_while_it_is_fresh_and_no_longer() {
    let world = aged(TTL - 100 * MS, |cache| cache).await;
    world.db.set_down(true);
    assert_eq!(world.read(1).await, Ok(Some(1)));
    sleep(LATENCY).await;
    assert_eq!(world.read(1).await, down());
}

#[tokio::test(start_paused = true)]
async fn failed_refreshes_back_off_and_recover() {
    let (world, _) = World::guarded(|origin| origin.break_after(128, 128));
    let world = World::on(&world.wall, "stale", |c| c.origin("db").ttl(SECOND).stale_if_error(TTL));
    world.read(1).await.unwrap();
    world.db.write(1, 2);
    world.db.set_down(true);
    let (loads, _) = keep_reading(&world, 10 * MS, 30 * SECOND, MS).await;
    assert!((6..=10).contains(&loads), "{loads} loads");

    world.db.set_down(false);
    sleep(10 * SECOND).await;
    assert_eq!(world.read(1).await, Ok(Some(2)));
}

#[tokio::test(start_paused = true)]
async fn stale_while_revalidate_serves_the_others_within_its_window() {
    let world = aged(TTL + SECOND, |cache| cache.stale_while_revalidate(10 * SECOND)).await;
    let refresh = world.start_read(1).await;
    let other = world.report(1).await;
    assert_eq!((plain(other.value), other.stale, other.age), (Some(1), true, TTL + SECOND));
    assert_eq!(world.cached(1).await, None, "`get` takes only what is fresh");
    assert_eq!((refresh.await.unwrap(), world.cache.stats().stale), (Ok(Some(2)), 1));

    world.db.write(1, 3);
    sleep(TTL + 10 * SECOND).await;
    assert_eq!(results(world.start_reads([1, 1]).await).await, [Ok(Some(3)), Ok(Some(3))]);
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_serves_only_on_failure_and_within_its_window() {
    let settings = |cache: Settings| cache.stale_if_error(10 * SECOND);
    let healthy = aged(TTL, settings).await;
    assert_eq!(results(healthy.start_reads([1, 1]).await).await, [Ok(Some(2)), Ok(Some(2))]);

    let world = aged(TTL, settings).await;
    world.db.set_down(true);
    assert_eq!(results(world.start_reads([1, 1]).await).await, [Ok(Some(1)), Ok(Some(1))]);
    sleep(10 * SECOND).await;
    assert_eq!(world.read(1).await, down());
}

#[tokio::test(start_paused = true)]
async fn with_logical_expiry_a_value_is_never_dropped_for_its_age() {
    let world =
        aged(365 * 86_400 * SECOND, |cache| cache.stale_while_revalidate(Duration::MAX)).await;
    world.wall.sweep();
    assert_eq!(results(world.start_reads([1, 1]).await).await, [Ok(Some(2)), Ok(Some(1))]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_row_ends_its_stale_value() {
    let world = aged(TTL, |cache| cache.stale_if_error(Duration::MAX)).await;
    world.db.write(1, None);
    assert_eq!(world.read(1).await, Ok(None));
    sleep(TTL).await;
    world.db.set_down(true);
    assert_eq!(world.read(1).await, down());
}

#[tokio::test(start_paused = true)]
async fn jitter_only_shortens_and_spreads_expiry_by_default() {
    let cache: Cache<u32, u32> = paused_wall().cache("rows").ttl(TTL).build().unwrap();
    for key in 0..1000 {
        cache.set(&key, key).await.unwrap();
    }
    let fresh = || (0..1000).filter(|key| cache.peek(key, |_| ()).is_some()).count();
    sleep(90 * SECOND - MS).await;
    assert_eq!(fresh(), 1000);
    sleep(5 * SECOND).await;
    assert!((400..600).contains(&fresh()));
    sleep(5 * SECOND + MS).await;
    assert_eq!(fresh(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_absence_is_cached_briefly() {
    let world = World::new();
    for _ in 0..100 {
        assert_eq!(world.read(404).await, Ok(None));
    }
    assert_eq!((world.db.queries(), world.cache.stats().hits), (1, 99));
    world.db.write(404, 1);
    sleep(10 * SECOND).await;
    assert_eq!(world.read(404).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_absent_keys_is_bounded_and_evicts_no_value() {
    let world = World::with(|cache| cache.capacity(10));
    results(world.start_reads(0..10).await).await;
    for key in 1000..31_000 {
        world.cache.get_or_load(&key, || async { Ok::<_, Down>(None) }).await.unwrap();
    }
    let stats = world.cache.stats();
    assert_eq!((stats.entries, stats.evictions, stats.absent_entries), (10, 0, 10_000));
}

#[tokio::test(start_paused = true)]
async fn a_loader_sets_its_entrys_ttl() {
    let world = World::new();
    for (key, ttl) in [(1, SECOND), (2, 2 * TTL)] {
        let loader = async || Ok::<_, Down>(Loaded::new(7).ttl(ttl));
        world.cache.entry(&key).read(loader).await.unwrap();
    }
    sleep(SECOND).await;
    assert_eq!(world.cached(1).await, None);
    sleep(TTL).await;
    assert_eq!(world.cached(2).await, Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_read_reports_its_source_and_age() {
    let world = World::new();
    let (leader, waiter) = tokio::join!(biased; world.report(1), world.report(1));
    sleep(SECOND).await;
    let reports = [leader, waiter, world.report(1).await].map(|a| (a.source, a.age, a.stale));
    let now = Duration::ZERO;
    let expected = [(Source::Origin, now), (Source::Flight, now), (Source::Local, SECOND)];
    assert_eq!(reports, expected.map(|(source, age)| (source, age, false)));
}

#[tokio::test(start_paused = true)]
async fn an_unread_entry_expires_when_idle() {
    let world = aged(9 * SECOND, |cache| cache.idle(10 * SECOND)).await;
    assert_eq!(world.read(1).await, Ok(Some(1)));
    sleep(9 * SECOND).await;
    assert_eq!(world.read(1).await, Ok(Some(1)));
    sleep(10 * SECOND).await;
    assert_eq!(world.read(1).await, Ok(Some(2)));
}
