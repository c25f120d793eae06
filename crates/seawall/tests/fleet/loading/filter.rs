//! The guard against floods of absent ids.

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const NEW: u32 = 1_000_000;

everywhere!(and [embedded] absent_ids_are_refused_and_existing_ones_never, its_own_writes_announce_new_rows);
everywhere!(a_row_that_an_instance_with_no_filter_announces_is_never_hidden);

async fn filtered(table: &Table, wall: &Seawall) -> Rows {
    let rows = table.cache_with(wall, |cache| table.listed(cache).filter(HOUR));
    wall.ready().await;
    assert!(rows.progress().filtering);
    rows
}

async fn is_refused(rows: &Rows, key: u32) -> bool {
    rows.read(&key).await.unwrap().source == Source::Filter
}

async fn absent_ids_are_refused_and_existing_ones_never(fleet: Fleet) {
    let table = Table::of(500);
    let rows = filtered(&table, &fleet.wall().await).await;
    assert!(rush(&rows, NEW..NEW + 3000).await.iter().all(|read| *read == Ok(None)));
    assert!(table.keys_loaded() <= 30, "{}", table.keys_loaded());
    assert_eq!(rows.progress().filtered as usize + table.keys_loaded(), 3000);
    assert_eq!(rows.load_all(&Vec::from_iter(0..600)).await.unwrap().iter().flatten().count(), 500);
}

/// Creates a row by each kind of write, and reads it at once.
async fn announce_each_way(table: &Table, writer: &Cache<u32, u32>, reader: &Rows) {
    let mut keys = NEW..;
    for way in 0..5 {
        let mut key = keys.next().unwrap();
        while !is_refused(reader, key).await {
            key = keys.next().unwrap();
        }
        let create = || table.write([key], 1);
        if way != 2 {
            create();
        }
        match way {
            0 => writer.invalidate(&key).await.unwrap(),
            1 => writer.set(&key, 1).await.unwrap(),
            2 => {
                let write = async || {
                    create();
                    Ok::<_, Down>(Some(1))
                };
                writer.update(&key, write).await.unwrap();
            }
            3 => writer.entries(&[key]).invalidate().await.unwrap(),
            _ => writer.clear().await.unwrap(),
        }
        assert_eq!(load(reader, key).await, Ok(Some(1)), "way {way}");
    }
}

async fn its_own_writes_announce_new_rows(fleet: Fleet) {
    let table = Table::of(100);
    let rows = filtered(&table, &fleet.wall().await).await;
    announce_each_way(&table, &rows, &rows).await;
}

async fn a_row_that_an_instance_with_no_filter_announces_is_never_hidden(fleet: Fleet) {
    let table = Table::of(100);
    let rows = filtered(&table, &fleet.wall().await).await;
    announce_each_way(&table, &fleet.join().await.cache, &rows).await;
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_created_behind_a_running_listing_is_not_hidden() {
    for fleet in [Fleet::embedded(), Fleet::no_channel()] {
        let (table, wall) = (Table::of(6400), fleet.wall().await);
        table.state().rows.remove(&5);
        let rows = table.cache_with(&wall, |cache| table.listed(cache).filter(HOUR));
        let writer =
            if fleet.is_embedded { Cache::clone(&rows) } else { fleet.join().await.cache.clone() };
        sleep(50 * MS).await;
        table.write([5], 1);
        writer.invalidate(&5).await.unwrap();
        assert!(!wall.is_ready());
        wall.ready().await;
        assert_eq!(load(&rows, 5).await, Ok(Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_whose_update_spans_a_rebuild_is_not_hidden() {
    for fleet in [Fleet::embedded(), Fleet::no_channel()] {
        let (table, wall) = (Table::of(10), fleet.wall().await);
        let rows = table.cache_with(&wall, |cache| table.listed(cache).filter(2 * SECOND).ttl(MS));
        let writer = if fleet.is_embedded {
            Cache::clone(&rows)
        } else {
            fleet.join_with(|cache| cache.ttl(MS)).await.cache.clone()
        };
        let write = async || {
            sleep(5 * SECOND).await;
            table.write([NEW], 1);
            Ok::<_, Down>(Some(1))
        };
        writer.update(&NEW, write).await.unwrap();
        sleep(10 * MS).await;
        assert_eq!(load(&rows, NEW).await, Ok(Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn when_announcements_may_have_been_missed_everything_passes_until_a_rebuild() {
    for mishap in ["evicted", "restarted", "overrun", "full"] {
        let (fleet, table) = (Fleet::no_channel(), Table::of(100));
        let (rows, writer) = (filtered(&table, &fleet.wall().await).await, fleet.join().await);
        table.write(NEW..NEW + 10, 1);
        writer.network.set(|faults| faults.full = mishap == "full");
        writer.cache.entries(&Vec::from_iter(NEW..NEW + 10)).invalidate().await.unwrap();
        match mishap {
            "evicted" => fleet.memory().evict(|key| key.contains("!journal")),
            "restarted" => fleet.memory().restart(),
            "overrun" => {
                writer.cache.entries(&Vec::from_iter(0..10_000)).invalidate().await.unwrap()
            }
            _ => {}
        }
        assert_eq!(rush(&rows, NEW..NEW + 10).await, vec![Ok(Some(1)); 10], "{mishap}");
        sleep(5 * SECOND).await;
        assert!(rows.progress().filtering, "{mishap}");
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_everything_passes_and_a_queued_invalidation_announces_later() {
    let (fleet, table) = (Fleet::channel(), Table::of(100));
    let ((wall, network), writer) = (fleet.faulty_wall().await, fleet.join().await);
    let rows = filtered(&table, &wall).await;
    [&network, &writer.network].iter().for_each(|network| network.set(|faults| faults.down = true));
    table.write([NEW, NEW + 1], 1);
    assert_eq!(writer.cache.entries(&[NEW, NEW + 1]).invalidate().await, Err(Error::Queued));
    assert_eq!(load(&rows, NEW).await, Ok(Some(1)));
    [&network, &writer.network].iter().for_each(|network| network.heal());
    sleep(BOUND).await;
    assert_eq!(load(&rows, NEW + 1).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn writers_that_race_for_the_journals_lose_no_announcement() {
    let (fleet, table) = (Fleet::three_nodes(), Table::of(100));
    let (rows, mut tasks) = (filtered(&table, &fleet.wall().await).await, Vec::new());
    table.write(NEW..NEW + 400, 1);
    for nth in 0..4 {
        let writer = fleet.join().await;
        writer.network.set(|faults| faults.delay = Some(MS..=5 * MS));
        for key in (NEW + nth..NEW + 400).step_by(4) {
            let (writer, rows) = (writer.clone(), rows.clone());
            tasks.push(tokio::spawn(async move {
                writer.cache.invalidate(&key).await.unwrap();
                load(&rows, key).await
            }));
        }
    }
    assert_eq!(results(tasks).await, vec![Ok(Some(1)); 400]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_nobody_announces_appears_at_the_next_rebuild() {
    let table = Table::of(1);
    let rows = filtered(&table, &paused_wall()).await;
    table.write([NEW], 1);
    assert!(is_refused(&rows, NEW).await);
    sleep(HOUR + SECOND).await;
    assert_eq!(load(&rows, NEW).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_fails_partway_makes_no_filter() {
    let (table, wall) = (Table::of(10), paused_wall());
    let page = async |after: Option<u32>| after.map_or(Ok(vec![0, 1]), |_| Err("no such table"));
    let rows = table.cache_with(&wall, |cache| cache.origin_keys(page).filter(HOUR));
    wall.ready().await;
    assert_eq!((load(&rows, 5).await, rows.progress().filtering), (Ok(Some(1)), false));
    assert_eq!(rows.last_error(), Some(Error::Unlisted("the origin failed: no such table".into())));
}

#[tokio::test(start_paused = true)]
async fn a_journal_is_these_bytes() {
    let (fleet, table) = (Fleet::no_channel(), Table::of(1));
    let rows = filtered(&table, &fleet.wall().await).await;
    rows.invalidate(&42).await.unwrap();
    let mark = crc32fast::hash(b"seawall:rows:42");
    let journal = &fleet.memory().contents()[&format!("seawall:rows:!journal:{}", mark % 16)];
    assert_eq!(
        (&journal[8..16], &journal[24..]),
        (&1_u64.to_le_bytes()[..], &mark.to_le_bytes()[..])
    );
}

#[tokio::test(start_paused = true)]
async fn an_instances_concurrent_writes_do_not_put_the_filter_in_doubt() {
    let (fleet, table) = (Fleet::channel(), Table::of(100));
    let (rows, writer) = (filtered(&table, &fleet.wall().await).await, fleet.join().await);
    writer.network.set(|faults| faults.delay = Some(3 * MS..=5 * MS));
    table.write(NEW..NEW + 2000, 1);
    let write = |key| {
        let writer = writer.clone();
        tokio::spawn(async move { writer.cache.invalidate(&key).await.unwrap() })
    };
    assert!(timed(results((NEW..NEW + 2000).map(write).collect())).await.1 < 200 * MS);
    assert_eq!(
        rows.load_all(&Vec::from_iter(NEW..NEW + 2000)).await.unwrap().iter().flatten().count(),
        2000
    );
    assert!(rows.progress().filtering);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_modify_has_made_is_not_hidden() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let rows = filtered(&table, &fleet.wall().await).await;
    fleet.join().await.cache.modify(&NEW, |_| 5).await.unwrap();
    assert_eq!(load(&rows, NEW).await, Ok(Some(5)));
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_is_cut_off_from_one_node_hides_no_row_that_it_reports_as_applied() {
    let (fleet, table) = (Fleet::three_nodes(), Table::of(1));
    let (rows, writer) = (filtered(&table, &fleet.wall().await).await, fleet.join().await);
    writer.network.set(|faults| (faults.down, faults.node) = (true, Some("memory-0".into())));
    let mut applied = 0;
    for key in NEW..NEW + 90 {
        table.write([key], 1);
        if writer.cache.invalidate(&key).await.is_ok() {
            applied += 1;
            assert_eq!(load(&rows, key).await, Ok(Some(1)));
        }
    }
    assert!(applied > 50, "{applied}");
}
