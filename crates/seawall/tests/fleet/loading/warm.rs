//! Warm-ups, readiness, and the list of hot keys.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::*;

everywhere!(and [embedded] an_instance_is_ready_once_its_keys_are_warm, hot_keys_are_saved_and_warmed_again);
everywhere!(instances_that_start_together_load_each_key_once);

async fn an_instance_is_ready_once_its_keys_are_warm(fleet: Fleet) {
    let (table, wall) = (Table::of(250), fleet.wall().await);
    let rows = table.cache(&wall);
    load(&rows, 0).await.unwrap();
    let warming = rows.warm(stream::iter(0..300));
    assert!(!wall.is_ready());
    let warming = tokio::spawn(warming);
    wall.ready().await;
    assert_eq!((rows.progress().warmed, table.keys_loaded(), table.queries()), (300, 300, 4));
    assert_eq!(cached(&rows, [249, 250]).await, [Some(1), None]);
    assert_eq!(warming.await.unwrap(), Ok(300));
}

async fn instances_that_start_together_load_each_key_once(fleet: Fleet) {
    let (table, mut all) = (Table::of(500), Vec::new());
    for _ in 0..3 {
        all.push(table.cache(&fleet.wall().await));
    }
    assert_eq!(
        join_all(all.iter().map(|rows| rows.warm(stream::iter(0..500)))).await,
        vec![Ok(500); 3]
    );
    assert_eq!(table.keys_loaded(), 500);
}

async fn hot_keys_are_saved_and_warmed_again(fleet: Fleet) {
    let (table, folder) = (Table::of(10), tempfile::tempdir().unwrap());
    let file = folder.path().join("state/rows.keys");
    let start = async || {
        let wall = fleet.wall().await;
        let rows = table.cache_with(&wall, |cache| cache.hot_keys(&file));
        wall.ready().await;
        (wall, rows)
    };
    let (wall, rows) = start().await;
    table.write([4, 7], 987_654);
    for key in [4, 7, 404] {
        load(&rows, key).await.unwrap();
    }
    wall.shutdown().await.unwrap();
    // A stored format: what a release has saved must open in every later one.
    let saved = std::fs::read_to_string(&file).unwrap();
    assert!(matches!(
        saved.strip_prefix("# seawall hot keys, format 1\n"),
        Some("4\n7\n" | "7\n4\n")
    ));
    assert_eq!(std::fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);

    let (_, rows) = start().await;
    assert_eq!(
        [4, 5, 7].map(|key| rows.peek(&key, |row| *row)),
        [Some(987_654), None, Some(987_654)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_holds_its_rate_and_reads_its_stream_only_a_little_ahead() {
    for (rate, batch_size, count) in [(10_000, 100, 50_000), (500, 1, 2500), (3, 100, 60)] {
        for fleet in [Fleet::embedded(), Fleet::channel()] {
            let count = if fleet.is_embedded { count } else { count.min(20_000) };
            let (table, wall, ahead) = (Table::of(count), fleet.wall().await, AtomicUsize::new(0));
            wall.origin("rows").background_rate(rate).build().unwrap();
            let rows = table.cache_with(&wall, |cache| cache.batch_size(batch_size));
            let note = |key: &u32| {
                _ = ahead.fetch_max(*key as usize - rows.progress().warmed as usize, SeqCst)
            };
            let (_, took) = timed(rows.warm(stream::iter(0..count).inspect(note))).await;
            let achieved = f64::from(count) / took.as_secs_f64() / f64::from(rate);
            assert!(
                achieved > 0.9 && table.peak_rate() <= rate as usize,
                "{rate}: {achieved}, {}",
                table.peak_rate()
            );
            assert!(ahead.load(SeqCst) <= 3400);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_cached_already_cost_none_of_the_rate() {
    let (fleet, table) = (Fleet::channel(), Table::of(5000));
    table.cache(&fleet.wall().await).warm(stream::iter(0..5000)).await.unwrap();
    let late = table.cache(&fleet.wall().await);
    assert!(timed(late.warm(stream::iter(0..5000))).await.1 < 100 * MS);
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_does_not_starve_changed_keys() {
    let table = Table::of(100_000);
    let rows = table.cache(&paused_wall());
    let warming = tokio::spawn(rows.warm(stream::iter(1000..100_000)));
    sleep(SECOND).await;
    rows.refresh_all(&Vec::from_iter(0..1000)).await.unwrap();
    assert!(timed(rows.refreshed()).await.1 < SECOND);
    warming.abort();
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_goes_on_past_a_bad_key_and_then_reports_it() {
    let (table, wall) = (Table::of(300), paused_wall());
    table.state().poisoned.insert(13);
    let rows = table.cache(&wall);
    assert_eq!(rows.warm(stream::iter(0..300)).await, Err(Error::Unloaded(1)));
    assert_eq!(
        (rows.progress().warmed, rows.last_error(), wall.is_ready()),
        (299, down().err(), true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_waits_out_an_origin_that_is_down() {
    let (table, wall) = (Table::of(10_000), paused_wall());
    table.state().is_down = true;
    let rows = table.cache(&wall);
    let warming = tokio::spawn(rows.warm(stream::iter(0..10_000)));
    sleep(60 * SECOND).await;
    assert!(!wall.is_ready() && table.queries() < 40, "{}", table.queries());
    table.state().is_down = false;
    assert_eq!(warming.await.unwrap(), Ok(10_000));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_ends_the_warm_up_with_its_cause() {
    let rows = Table::of(10).cache(&paused_wall());
    let warmed = rows.warm(stream::iter([Ok(1), Err("the cursor closed"), Ok(2)])).await;
    assert_eq!(warmed, Err(Error::Unlisted("the cursor closed".into())));
    assert_eq!(cached(&rows, [1, 2]).await, [Some(1), None]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_was_edited_or_damaged_warms_what_it_can() {
    let (table, folder) = (Table::of(10), tempfile::tempdir().unwrap());
    let file = folder.path().join("rows.keys");
    std::fs::write(&file, "\u{feff}1\r\n\r\n 2 \r\nsecret\r\n3").unwrap();
    let wall = paused_wall();
    let rows = table.cache_with(&wall, |cache| cache.hot_keys(&file));
    wall.ready().await;
    assert_eq!(cached(&rows, 0..4).await, [None, Some(1), Some(1), Some(1)]);
    assert!(
        rows.last_error().is_some_and(
            |error| matches!(error, Error::Unlisted(cause) if cause.contains("line 4"))
        )
    );
}

#[tokio::test(start_paused = true)]
async fn hot_keys_are_saved_when_the_cache_is_dropped_but_never_while_half_warmed() {
    let (table, folder) = (Table::of(1000), tempfile::tempdir().unwrap());
    let file = folder.path().join("rows.keys");
    let lines = || std::fs::read_to_string(&file).unwrap().lines().count();
    let wall = paused_wall();
    let rows = table.cache_with(&wall, |cache| cache.hot_keys(&file));
    wall.ready().await;
    rush(&rows, 0..1000).await;
    drop(rows);
    assert_eq!(lines(), 1001);

    let wall = paused_wall();
    let rows = table.cache_with(&wall, |cache| cache.hot_keys(&file));
    until(|| rows.progress().warmed > 0).await;
    wall.shutdown().await.unwrap();
    assert_eq!((wall.is_ready(), lines()), (false, 1001));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_cannot_be_written_is_an_error_of_shutdown() {
    let (wall, folder) = (paused_wall(), tempfile::tempdir().unwrap());
    let rows = Table::of(1).cache_with(&wall, |cache| cache.hot_keys(folder.path()));
    wall.ready().await;
    load(&rows, 0).await.unwrap();
    assert!(matches!(wall.shutdown().await, Err(Error::NotSaved(_))));
}

#[tokio::test(start_paused = true)]
async fn the_hottest_keys_come_first() {
    let (wall, file) = (paused_wall(), tempfile::NamedTempFile::new().unwrap());
    let rows = Table::of(5000).cache_with(&wall, |cache| cache.hot_keys(file.path()));
    wall.ready().await;
    rows.load_all(&Vec::from_iter(0..5000)).await.unwrap();
    rows.load_all(&[1234; 3]).await.unwrap();
    wall.shutdown().await.unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap().lines().nth(1), Some("1234"));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_encoded_is_left_out_of_a_warm_up() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Id(u32);
    impl serde::Serialize for Id {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            if self.0 == 13 {
                Err(serde::ser::Error::custom("unlucky"))
            } else {
                self.0.serialize(to)
            }
        }
    }
    let loader = async |ids: Vec<Id>| Ok::<_, Down>(ids.into_iter().map(|id| (id, 1)));
    let rows: LoadingCache<Id, u32, Down> =
        Fleet::channel().wall().await.cache("rows").build_with(Batched(loader)).unwrap();
    assert_eq!(rows.warm(stream::iter(0..100).map(Id)).await, Err(Error::Unloaded(1)));
}
