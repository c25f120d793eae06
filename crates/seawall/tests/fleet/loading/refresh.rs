//! The queue of changed keys.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

everywhere!(and [embedded]
    a_changed_key_is_invalid_at_once_and_loaded_with_no_read,
    a_change_during_a_refresh_causes_another,
    a_tag_refreshes_the_keys_that_carried_it,
);
everywhere!(instances_that_queue_the_same_keys_load_each_once);

async fn a_changed_key_is_invalid_at_once_and_loaded_with_no_read(fleet: Fleet) {
    let table = Table::of(1);
    let rows = table.cache_with(&fleet.wall().await, |cache| cache.refresh_delay(500 * MS));
    load(&rows, 0).await.unwrap();
    table.write([0], 2);
    for _ in 0..10 {
        rows.refresh(&0).await.unwrap();
    }
    assert_eq!((cached(&rows, [0]).await, rows.progress().queued), (vec![None], 1));
    rows.refreshed().await;
    assert_eq!((cached(&rows, [0]).await, table.queries()), (vec![Some(2)], 2));
}

async fn a_change_during_a_refresh_causes_another(fleet: Fleet) {
    let table = Table::of(1);
    table.state().latency = 500 * MS;
    let rows = table.cache(&fleet.wall().await);
    rows.refresh(&0).await.unwrap();
    table.asked(1).await;
    table.write([0], 2);
    rows.refresh(&0).await.unwrap();
    table.asked(2).await;
    table.write([0], 3);
    rows.invalidate(&0).await.unwrap();
    rows.refreshed().await;
    assert_eq!(cached(&rows, [0]).await, [Some(3)]);
}

async fn a_tag_refreshes_the_keys_that_carried_it(fleet: Fleet) {
    let (table, wall) = (Table::of(200), fleet.wall().await);
    let rows = table.cache(&wall);
    rows.load_all(&Vec::from_iter(50..150)).await.unwrap();
    table.write(0..200, 2);
    for _ in 0..3 {
        wall.refresh_tag("hundred:0").await.unwrap();
    }
    rows.refreshed().await;
    assert_eq!(cached(&rows, [49, 50, 99, 100]).await, [None, Some(2), Some(2), Some(1)]);
    assert!((150..=200).contains(&table.keys_loaded()), "{}", table.keys_loaded());
}

async fn instances_that_queue_the_same_keys_load_each_once(fleet: Fleet) {
    let (table, keys) = (Table::of(300), Vec::from_iter(0..300));
    let mut all = Vec::new();
    for _ in 0..3 {
        all.push(table.cache_with(&fleet.wall().await, |cache| cache.refresh_delay(SECOND)));
    }
    for _ in 0..2 {
        join_all(all.iter().map(|rows| rows.refresh_all(&keys))).await;
    }
    join_all(all.iter().map(Rows::refreshed)).await;
    assert_eq!((cached(&all[0], 0..300).await, table.keys_loaded()), (vec![Some(1); 300], 300));
}

#[tokio::test(start_paused = true)]
async fn instances_share_one_rate_and_use_nearly_all_of_it() {
    for instances in [1, 4, 24] {
        let (fleet, table) = (Fleet::channel(), Table::of(12_000));
        let (mut all, keys) = (Vec::new(), Vec::from_iter(0..12_000));
        for _ in 0..instances {
            let wall = fleet.wall().await;
            wall.origin("rows").background_rate(2000).build().unwrap();
            all.push(table.cache(&wall));
        }
        for (rows, share) in all.iter().zip(keys.chunks(12_000 / instances)) {
            rows.refresh_all(share).await.unwrap();
        }
        let (_, took) = timed(join_all(all.iter().map(Rows::refreshed))).await;
        assert!(table.peak_rate() <= 2000 && took < 6800 * MS, "{} in {took:?}", table.peak_rate());
        assert_eq!(table.keys_loaded(), 12_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_is_retried_ever_more_rarely_until_it_is_back() {
    let table = Table::of(1);
    let rows = table.cache_with(&paused_wall(), |cache| cache.ttl(1000 * SECOND));
    table.state().is_down = true;
    rows.refresh(&0).await.unwrap();
    sleep(60 * SECOND).await;
    assert!((8..=14).contains(&table.queries()), "{}", table.queries());
    assert_eq!(rows.last_error(), down().err());
    table.state().is_down = false;
    assert!(timed(rows.refreshed()).await.1 <= 10 * SECOND);
    assert_eq!(cached(&rows, [0]).await, [Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn one_bad_key_does_not_keep_its_batch_from_being_loaded() {
    let table = Table::of(100);
    table.state().poisoned.insert(13);
    let rows = table.cache(&paused_wall());
    rows.refresh_all(&Vec::from_iter(0..100)).await.unwrap();
    sleep(2 * SECOND).await;
    assert_eq!(
        (cached(&rows, 0..100).await.iter().flatten().count(), rows.progress().queued),
        (99, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_says_so_and_still_invalidates() {
    let table = Table::of(10);
    let rows = table.cache_with(&paused_wall(), |cache| cache.queue_capacity(4));
    rush(&rows, 0..10).await;
    assert_eq!(rows.refresh_all(&Vec::from_iter(0..10)).await, Err(Error::QueueFull));
    assert_eq!(cached(&rows, 0..10).await, [None; 10]);
    assert_eq!((rows.progress().queued, rows.progress().dropped), (4, 6));
}

#[tokio::test(start_paused = true)]
async fn an_active_key_that_never_stops_changing_is_still_loaded() {
    let table = Table::of(1);
    let rows = table.cache_with(&paused_wall(), |cache| cache.active());
    for _ in 0..100 {
        rows.refresh(&0).await.unwrap();
        sleep(50 * MS).await;
    }
    assert_eq!(table.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_is_cancelled_is_still_made() {
    let (fleet, table) = (Fleet::channel(), Table::of(1));
    let rows = table.cache(&fleet.wall().await);
    load(&rows, 0).await.unwrap();
    table.write([0], 2);
    assert!(rows.refresh(&0).now_or_never().is_none());
    rows.refreshed().await;
    assert_eq!(fleet.witness().await.cached(0).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn background_loads_leave_most_of_the_bulkhead_to_callers() {
    let (table, wall) = (Table::of(2000), paused_wall());
    let origin = wall.origin("rows").max_loads(8).build().unwrap();
    table.state().latency = SECOND;
    let rows = table.cache(&wall);
    rows.refresh_all(&Vec::from_iter(0..1000)).await.unwrap();
    sleep(900 * MS).await;
    assert_eq!(origin.stats().running, 2);
    assert_eq!(timed(load(&rows, 1999)).await.1, SECOND);
}

#[tokio::test(start_paused = true)]
async fn keys_that_always_fail_do_not_keep_the_breaker_open() {
    let table = Table::of(1000);
    table.state().poisoned.extend(0..50);
    let rows = table.cache(&paused_wall());
    rows.refresh_all(&Vec::from_iter(0..50)).await.unwrap();
    for key in 100..400 {
        sleep(SECOND).await;
        assert_eq!(load(&rows, key).await, Ok(Some(1)));
    }
}
