//! Caches in which nothing expires.

use futures_util::stream;

use super::*;

everywhere!(and [embedded]
    a_refresh_replaces_the_value_with_no_gap,
    a_change_during_an_active_refresh_causes_another,
);
everywhere!(a_reader_with_no_loader_follows_the_publisher_and_finds_no_gap);

async fn reader(fleet: &Fleet) -> Cache<u32, u32> {
    fleet.wall().await.cache("rows").active().build().unwrap()
}

/// Reads key 0 until it is at `version`.
async fn follow(rows: &Cache<u32, u32>, version: u32) {
    let began = Instant::now();
    while plain(rows.get(&0).await.unwrap()).expect("there is no gap") != version {
        assert!(began.elapsed() < 30 * SECOND, "version {version} never came");
        sleep(MS).await;
    }
}

async fn a_refresh_replaces_the_value_with_no_gap(fleet: Fleet) {
    let table = Table::of(1);
    let rows =
        table.cache_with(&fleet.wall().await, |cache| cache.active().refresh_delay(500 * MS));
    load(&rows, 0).await.unwrap();
    table.write([0], 2);
    table.state().latency = 100 * MS;
    rows.refresh(&0).await.unwrap();
    let meanwhile = rows.read(&0).await.unwrap();
    assert_eq!((plain(meanwhile.value), meanwhile.stale), (Some(1), true));
    follow(&rows, 2).await;
    rows.refreshed().await;
    assert_eq!((rows.read(&0).await.unwrap().stale, table.queries()), (false, 2));
}

async fn a_change_during_an_active_refresh_causes_another(fleet: Fleet) {
    let table = Table::of(1);
    let rows = table.cache_with(&fleet.wall().await, |cache| cache.active());
    load(&rows, 0).await.unwrap();
    table.state().latency = 300 * MS;
    for version in [2, 3] {
        table.write([0], version);
        rows.refresh(&0).await.unwrap();
        table.asked(version as usize).await;
    }
    rows.refreshed().await;
    sleep(400 * MS).await;
    assert_eq!(cached(&rows, [0]).await, [Some(3)]);
}

async fn a_reader_with_no_loader_follows_the_publisher_and_finds_no_gap(fleet: Fleet) {
    let (table, reader) = (Table::of(1), reader(&fleet).await);
    let (wall, network) = fleet.faulty_wall().await;
    let publisher = table.cache_with(&wall, |cache| cache.active());
    load(&publisher, 0).await.unwrap();
    network.set(|faults| faults.delay = Some(10 * MS..=10 * MS));

    table.write([0], 2);
    tokio::join!(follow(&reader, 2), publisher.refresh(&0)).1.unwrap();
    let cold = fleet.wall().await.cache("rows").active().remote_only().build().unwrap();
    tokio::join!(follow(&reader, 3), follow(&cold, 3), publisher.set(&0, 3)).2.unwrap();
}

#[tokio::test(start_paused = true)]
async fn nothing_expires_even_while_its_refreshes_fail() {
    let (table, wall) = (Table::of(1), paused_wall());
    let rows = table.cache_with(&wall, |cache| cache.refresh_every(10 * SECOND));
    load(&rows, 0).await.unwrap();
    table.state().is_down = true;
    sleep(600 * SECOND).await;
    wall.sweep();
    assert_eq!((rows.peek(&0, |row| *row), rows.read(&0).await.unwrap().stale), (Some(1), true));
    assert!(table.queries() < 150, "{}", table.queries());
}

#[tokio::test(start_paused = true)]
async fn a_schedule_loads_what_is_held_once_a_period_read_or_not() {
    let table = Table::of(10);
    let rows = table.cache_with(&paused_wall(), |cache| cache.refresh_every(10 * SECOND));
    rush(&rows, 0..5).await;
    for version in 2..6 {
        table.write(0..10, version);
        sleep(10 * SECOND).await;
        assert_eq!(cached(&rows, [0, 4, 5]).await, [Some(version), Some(version), None]);
    }
    assert!(table.queries() <= 6, "{}", table.queries());
}

#[tokio::test(start_paused = true)]
async fn loads_that_outlast_the_period_run_one_at_a_time_and_each_lands() {
    let table = Table::of(1);
    let rows = table.cache_with(&paused_wall(), |cache| cache.refresh_every(SECOND));
    table.state().latency = 5 * SECOND;
    load(&rows, 0).await.unwrap();
    for version in 2..5 {
        table.write([0], version);
        follow(&rows, version).await;
        assert_eq!(table.queries(), version as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn publishers_on_a_schedule_share_the_work_and_restore_what_the_server_lost() {
    for fleet in [Fleet::channel(), Fleet::no_channel()] {
        let (table, reader, period) = (Table::of(200), reader(&fleet).await, 10 * SECOND);
        let walls = [fleet.wall().await, fleet.wall().await];
        let _publishers = walls
            .each_ref()
            .map(|wall| table.cache_with(wall, |cache| table.listed(cache).refresh_every(period)));
        walls[0].ready().await;
        assert_eq!((cached(&reader, 0..200).await, table.keys_loaded()), (vec![Some(1); 200], 200));

        table.write(0..201, 2);
        sleep(period + BOUND).await;
        assert_eq!((cached(&reader, 0..201).await, table.keys_loaded()), (vec![Some(2); 201], 401));

        fleet.memory().restart();
        sleep(period + BOUND).await;
        assert_eq!(cached(&reader, 0..201).await, [Some(2); 201]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_is_published_after_an_outage_at_any_point_of_it() {
    for after in [0, 50, 150] {
        let (fleet, table) = (Fleet::channel(), Table::of(1));
        let ((wall, network), reader) = (fleet.faulty_wall().await, reader(&fleet).await);
        let publisher = table.cache_with(&wall, |cache| cache.active());
        load(&publisher, 0).await.unwrap();
        follow(&reader, 1).await;
        table.write([0], 2);
        table.state().latency = 100 * MS;
        let outage = async {
            sleep(after * MS).await;
            network.set(|faults| faults.down = true);
            sleep(5 * SECOND).await;
            network.heal();
        };
        let _or_queued = tokio::join!(outage, publisher.refresh(&0));
        publisher.refreshed().await;
        sleep(BOUND).await;
        assert_eq!(cached(&reader, [0]).await, [Some(2)], "down after {after} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_is_retried_and_shutdown_reports_it() {
    for fleet in [Fleet::embedded(), Fleet::channel()] {
        let (table, wall) = (Table::of(1), fleet.wall().await);
        let rows = table.cache_with(&wall, |cache| cache.active());
        load(&rows, 0).await.unwrap();
        sleep(1000 * SECOND).await;
        table.write([0], 2);
        table.state().is_down = true;
        rows.refresh(&0).await.unwrap();
        assert_eq!(wall.shutdown().await, Err(Error::Unloaded(1)));
        assert_eq!(rows.last_error(), down().err());
        table.state().is_down = false;
        assert!(timed(follow(&rows, 2)).await.1 < 3 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_still_takes_an_active_value_away() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let (rows, reader) =
        (table.cache_with(&fleet.wall().await, |cache| cache.active()), reader(&fleet).await);
    load(&rows, 0).await.unwrap();
    follow(&reader, 1).await;
    rows.invalidate(&0).await.unwrap();
    bound_passes().await;
    assert_eq!(cached(&reader, [0]).await, [None]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_changes_faster_than_it_loads_still_moves_on() {
    for fleet in [Fleet::embedded(), Fleet::channel(), Fleet::no_channel()] {
        for latency in [30 * MS, 3 * SECOND] {
            let table = Table::of(1);
            let rows = table.cache_with(&fleet.wall().await, |cache| cache.active());
            rows.set(&0, 1).await.unwrap();
            table.state().latency = latency;
            for version in 2..=1000 {
                table.write([0], version);
                rows.refresh(&0).await.unwrap();
                sleep(20 * MS).await;
            }
            assert!(cached(&rows, [0]).await[0] > Some(500), "{latency:?}");
            rows.refreshed().await;
            assert_eq!(cached(&rows, [0]).await, [Some(1000)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_schedule_keeps_warmed_keys_current_that_the_local_tier_has_lost() {
    let (fleet, table) = (Fleet::channel(), Table::of(200));
    let ((wall, network), reader) = (fleet.faulty_wall().await, reader(&fleet).await);
    let publisher = table.cache_with(&wall, |cache| cache.refresh_every(10 * SECOND).capacity(50));
    publisher.warm(stream::iter(0..200)).await.unwrap();
    network.set(|faults| faults.down = true);
    sleep(3 * SECOND).await;
    network.heal();
    table.write(0..200, 2);
    sleep(10 * SECOND).await;
    assert_eq!(cached(&reader, 0..200).await, [Some(2); 200]);
}

#[tokio::test(start_paused = true)]
async fn a_tag_refreshes_published_keys_that_the_local_tier_did_not_hold() {
    let (fleet, table) = (Fleet::channel(), Table::of(200));
    let (wall, reader) = (fleet.wall().await, reader(&fleet).await);
    let publisher = table.cache_with(&wall, |cache| cache.active().capacity(20));
    publisher.warm(stream::iter(0..200)).await.unwrap();
    table.write(0..200, 2);
    wall.refresh_tag("hundred:0").await.unwrap();
    publisher.refreshed().await;
    assert_eq!(cached(&reader, 0..200).await, [[Some(2); 100], [Some(1); 100]].concat());
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_the_queue_of_a_cache_that_has_been_dropped() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let wall = fleet.wall().await;
    let publisher = table.cache_with(&wall, |cache| cache.active());
    publisher.set(&0, 0).await.unwrap();
    publisher.refresh(&0).await.unwrap();
    drop(publisher);
    wall.shutdown().await.unwrap();
    assert_eq!(cached(&reader(&fleet).await, [0]).await, [Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_is_published_once_a_full_server_has_room() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let (wall, network) = fleet.faulty_wall().await;
    let publisher = table.cache_with(&wall, |cache| cache.active());
    publisher.set(&0, 0).await.unwrap();
    network.set(|faults| faults.full = true);
    publisher.refresh(&0).await.unwrap();
    sleep(5 * SECOND).await;
    network.heal();
    publisher.refreshed().await;
    assert_eq!(cached(&reader(&fleet).await, [0]).await, [Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn reads_of_changed_keys_do_not_take_the_origin_over_its_rate() {
    let (table, wall, keys) = (Table::of(1000), paused_wall(), Vec::from_iter(0..1000));
    wall.origin("rows").background_rate(500).build().unwrap();
    let rows = table.cache_with(&wall, |cache| cache.active());
    rows.entries(&keys).set([0; 1000]).await.unwrap();
    for _ in 0..10 {
        rows.refresh_all(&keys).await.unwrap();
        rows.load_all(&keys).await.unwrap();
        sleep(20 * MS).await;
    }
    rows.refreshed().await;
    assert!(table.peak_rate() <= 500 && table.keys_loaded() == 1000, "{}", table.keys_loaded());
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_misses_does_not_starve_the_schedule() {
    let (table, wall) = (Table::of(1), paused_wall());
    wall.origin("rows").background_rate(100).build().unwrap();
    let rows = table.cache_with(&wall, |cache| cache.refresh_every(5 * SECOND));
    load(&rows, 0).await.unwrap();
    for key in 1..20_000 {
        rows.get_or_queue(&key).await.unwrap();
    }
    table.write([0], 2);
    assert!(timed(follow(&rows, 2)).await.1 <= 5 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_schedule_waits_quietly_for_a_load_in_another_instance() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let (wall, network) = fleet.faulty_wall().await;
    network.set(|faults| faults.delay = Some(MS..=MS));
    let rows = table.cache_with(&wall, |cache| cache.refresh_every(SECOND));
    load(&rows, 0).await.unwrap();
    fleet.memory().evict(|key| key == "seawall:rows:0");
    let _held = fleet.join().await.hold(Tagged::Not, 0).await;
    sleep(5 * SECOND).await;
    assert!(network.round_trips() < 200, "{}", network.round_trips());
}
