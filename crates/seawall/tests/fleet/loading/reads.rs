//! Gathered misses, background refresh, and reads that do not wait.

use super::*;

everywhere!(and [embedded]
    a_thousand_misses_share_few_queries,
    one_callers_bad_key_fails_no_other,
    load_all_splits_its_misses_into_batches,
    a_read_that_does_not_wait_queues_its_miss,
    a_gathered_load_that_an_invalidation_overtakes_is_not_stored,
);

async fn a_thousand_misses_share_few_queries(fleet: Fleet) {
    let table = Table::of(500);
    let rows = table.cache_with(&fleet.wall().await, |cache| cache.gather(100 * MS));
    let expected = Vec::from_iter((0..1000).map(|key| Ok((key < 500).then_some(1))));
    assert_eq!(rush(&rows, 0..1000).await, expected);
    // By the real clock it depends on the machine's load, and the drills have the target.
    assert!(table.queries() <= if fleet.is_in_memory() { 15 } else { 100 }, "{}", table.queries());
    assert!(table.state().queries.iter().all(|(_, keys)| keys.len() <= 100));
    assert_eq!(rush(&rows, 0..1000).await, expected);
    assert_eq!(table.keys_loaded(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_gives_each_caller_the_one_error() {
    for fleet in all_in_memory() {
        let table = Table::of(10);
        table.state().is_down = true;
        table.state().latency = 200 * MS;
        let rows = table.cache(&fleet.wall().await);
        assert!(rush(&rows, (0..30).map(|nth| nth % 10)).await.iter().all(|read| *read == down()));
        assert!(table.queries() <= 5 && table.keys_loaded() <= 20, "{}", table.queries());
    }
}

async fn one_callers_bad_key_fails_no_other(fleet: Fleet) {
    let table = Table::of(100);
    table.state().poisoned.extend([13, 77]);
    let rows = table.cache(&fleet.wall().await);
    let expected = Vec::from_iter(
        (0..100).map(|key| if key == 13 || key == 77 { down() } else { Ok(Some(1)) }),
    );
    assert_eq!(rush(&rows, 0..100).await, expected);
}

async fn load_all_splits_its_misses_into_batches(fleet: Fleet) {
    let table = Table::of(200);
    let rows = table.cache(&fleet.wall().await);
    rows.set(&0, 7).await.unwrap();
    let keys = Vec::from_iter((0..251).chain([3]));
    let found = Vec::from_iter(rows.load_all(&keys).await.unwrap().into_iter().map(plain));
    assert_eq!((found[0], found[199], found[200], found[251]), (Some(7), Some(1), None, Some(1)));
    assert_eq!((table.queries(), table.keys_loaded()), (3, 250));
}

async fn a_read_that_does_not_wait_queues_its_miss(fleet: Fleet) {
    let table = Table::of(1);
    table.state().latency = 200 * MS;
    let rows = table.cache(&fleet.wall().await);
    for key in [0, 1, 0, 1] {
        assert!(rows.get_or_queue(&key).await.unwrap().is_none());
    }
    until(|| rows.progress().queued == 0).await;
    for (key, row) in [(0, Some(1)), (1, None)] {
        assert_eq!(plain(rows.get_or_queue(&key).await.unwrap().unwrap().value), row);
    }
    assert_eq!(table.keys_loaded(), 2);
}

async fn a_gathered_load_that_an_invalidation_overtakes_is_not_stored(fleet: Fleet) {
    let table = Table::of(10);
    table.state().latency = 200 * MS;
    let rows = table.cache(&fleet.wall().await);
    let overtake = async {
        until(|| table.keys_loaded() == 10).await;
        table.write([3], 2);
        rows.invalidate(&3).await.unwrap();
        load(&rows, 3).await
    };
    assert_eq!(tokio::join!(rush(&rows, 0..10), overtake).1, Ok(Some(2)));
    assert_eq!(cached(&rows, [2, 3]).await, [Some(1), Some(2)]);
}

fn all_in_memory() -> [Fleet; 3] {
    [Fleet::embedded(), Fleet::channel(), Fleet::no_channel()]
}

#[tokio::test(start_paused = true)]
async fn no_caller_waits_for_a_hot_key_over_twenty_ttls() {
    let tiers: [fn(Settings) -> Settings; 2] = [|cache| cache, |cache| cache.remote_only()];
    for (nth, tiers) in tiers.into_iter().enumerate() {
        for fleet in all_in_memory().into_iter().skip(nth) {
            let (table, ttl) = (Table::of(1), 500 * MS);
            table.state().latency = LATENCY;
            let (a, b) = (fleet.wall().await, fleet.wall().await);
            let both = [a, b].map(|wall| table.cache_with(&wall, |cache| tiers(cache.ttl(ttl))));
            for rows in &both {
                load(rows, 0).await.unwrap();
            }
            let began = Instant::now();
            while began.elapsed() < 20 * ttl {
                for rows in &both {
                    let (answer, took) = timed(rows.read(&0)).await;
                    assert!(took == Duration::ZERO && !answer.unwrap().stale, "waited {took:?}");
                }
                sleep(MS).await;
            }
            let each = table.queries() / if fleet.is_embedded { 2 } else { 1 };
            assert!((20..=28).contains(&each), "{each} loads");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_is_voided_by_its_key_and_by_a_tag() {
    for by_tag in [false, true] {
        for fleet in all_in_memory() {
            let (table, wall) = (Table::of(1), fleet.wall().await);
            let rows = table.cache_with(&wall, |cache| cache.ttl(TTL));
            load(&rows, 0).await.unwrap();
            sleep(TTL * 9 / 10).await;
            assert_eq!(load(&rows, 0).await, Ok(Some(1)));
            table.asked(2).await;
            table.write([0], 2);
            if by_tag { wall.invalidate_tag("hundred:0").await } else { rows.invalidate(&0).await }
                .unwrap();
            sleep(SECOND).await;
            assert_eq!(cached(&rows, [0]).await, [None]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_never_ends_is_the_only_one_and_the_old_value_still_expires() {
    for fleet in all_in_memory() {
        let table = Table::of(1);
        let rows = table.cache_with(&fleet.wall().await, |cache| cache.ttl(10 * SECOND));
        load(&rows, 0).await.unwrap();
        table.state().latency = 1000 * SECOND;
        for _ in 0..99 {
            sleep(100 * MS).await;
            assert_eq!(load(&rows, 0).await, Ok(Some(1)));
        }
        sleep(200 * MS).await;
        assert_eq!((cached(&rows, [0]).await, table.queries()), (vec![None], 2));
    }
}

#[tokio::test(start_paused = true)]
async fn due_keys_are_refreshed_in_batches_and_count_no_extra_hits() {
    let table = Table::of(100);
    let rows = table.cache_with(&paused_wall(), |cache| cache.ttl(TTL));
    rush(&rows, 0..100).await;
    sleep(TTL * 9 / 10).await;
    table.write(0..100, 2);
    assert_eq!(rush(&rows, 0..100).await, vec![Ok(Some(1)); 100]);
    sleep(SECOND).await;
    let stats = rows.stats();
    assert_eq!((table.queries(), stats.hits, stats.misses, stats.loads), (2, 100, 100, 200));
    assert_eq!(cached(&rows, 0..100).await, [Some(2); 100]);
}

#[tokio::test(start_paused = true)]
async fn a_miss_that_is_alone_does_not_wait_for_company() {
    let table = Table::of(10);
    let rows = table.cache(&paused_wall());
    for key in 0..10 {
        assert_eq!(timed(load(&rows, key)).await, (Ok(Some(1)), 5 * MS));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_another_instance_is_slow_to_load_does_not_hold_up_its_batch() {
    let (fleet, table) = (Fleet::channel(), Table::of(10));
    let (a, b) = (table.cache(&fleet.wall().await), table.cache(&fleet.wall().await));
    table.state().latency = 10 * SECOND;
    let meanwhile = async {
        table.asked(1).await;
        table.state().latency = 5 * MS;
        tokio::join!(timed(load(&b, 0)), timed(load(&b, 1)))
    };
    let (_, (slow, quick)) = tokio::join!(load(&a, 0), meanwhile);
    assert!(slow.1 > 9 * SECOND && quick.1 < 20 * MS, "{slow:?} {quick:?}");
    assert_eq!((slow.0, table.keys_loaded()), (Ok(Some(1)), 2));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_costs_a_gathered_miss_one_deadline() {
    let (table, (wall, network)) = (Table::of(10), Fleet::channel().faulty_wall().await);
    let rows = table.cache(&wall);
    network.set(|faults| faults.frozen = true);
    let (reads, took) = timed(rush(&rows, 0..10)).await;
    assert!(reads == vec![Ok(Some(1)); 10] && took < DEADLINE + 20 * MS, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_nested_load_borrows_the_permit_and_passes_on_its_tags() {
    let (table, wall) = (Table::of(1), paused_wall());
    wall.origin("db").max_loads(1).build().unwrap();
    let inner = table.cache_with(&wall, |cache| cache.origin("db"));
    let double =
        async move |key: u32| Ok::<_, Error<Down>>(load(&inner, key).await?.map(|row| 2 * row));
    let outer: LoadingCache<u32, u32, Error<Down>> =
        wall.cache("doubles").origin("db").build_with(double).unwrap();
    assert_eq!(outer.load(&0).await.map(plain), Ok(Some(2)));
    wall.invalidate_tag("hundred:0").await.unwrap();
    assert_eq!(cached(&outer, [0]).await, [None]);
}

#[tokio::test(start_paused = true)]
async fn a_loader_of_single_keys_runs_them_side_by_side() {
    let db = Arc::new(Database::default());
    let shared = db.clone();
    let rows: Rows =
        paused_wall().cache("rows").build_with(async move |key| shared.row(key).await).unwrap();
    let (found, took) = timed(rows.load_all(&Vec::from_iter(90..110))).await;
    assert_eq!((found.unwrap().iter().flatten().count(), db.queries(), took), (10, 20, LATENCY));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_batch_reaches_only_the_caller_of_the_bad_key() {
    let loader = async |keys: Vec<u32>| {
        assert!(!keys.contains(&13), "an unlucky key");
        Ok::<_, Down>(keys.into_iter().map(|key| (key, key)))
    };
    let rows: Rows = paused_wall().cache("rows").build_with(Batched(loader)).unwrap();
    let unlucky = rows.clone();
    let unlucky = tokio::spawn(async move { load(&unlucky, 13).await });
    assert_eq!(rush(&rows, [1, 2]).await, [Ok(Some(1)), Ok(Some(2))]);
    assert!(unlucky.await.unwrap_err().is_panic());
}

#[tokio::test(start_paused = true)]
async fn an_ignored_error_spares_the_breaker_even_when_it_is_boxed() {
    let wall = paused_wall();
    let origin = wall
        .origin("rows")
        .break_after(1, 1)
        .ignore_errors(|_: &std::io::Error| true)
        .build()
        .unwrap();
    let fail = async |_: u32| Err::<Option<u32>, _>(std::io::Error::other("no access"));
    let rows: LoadingCache<u32, u32> = wall.cache("rows").build_with(fail).unwrap();
    assert_eq!(rows.load(&1).await.unwrap_err().to_string(), "the origin failed: no access");
    assert_eq!(origin.stats().breaker, seawall::BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_ends_the_tasks_and_frees_the_loader() {
    let table = Table::of(10);
    let rows = table.cache_with(&paused_wall(), |cache| {
        table.listed(cache).refresh_every(SECOND).filter(SECOND)
    });
    sleep(3 * SECOND).await;
    drop(rows);
    until(|| Arc::strong_count(&table.0) == 1).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_bad_key_does_not_keep_hot_keys_from_being_refreshed() {
    for fleet in all_in_memory() {
        let table = Table::of(100);
        let rows = table.cache_with(&fleet.wall().await, |cache| cache.ttl(TTL));
        rush(&rows, 0..100).await;
        sleep(TTL * 9 / 10).await;
        table.write(0..100, 2);
        table.state().poisoned.insert(13);
        rush(&rows, 0..100).await;
        sleep(2 * SECOND).await;
        assert_eq!(cached(&rows, 0..100).await.iter().filter(|row| **row == Some(2)).count(), 99);
    }
}
