//! What only real servers can show. The drills in `drills/` go further, under load.

use seawall::codec::Raw;
use seawall_testbed::{Memcached, Redis, Twemproxy};

use crate::fleet::*;
use crate::values::noise;

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < 20 * SECOND, "it never came to pass that {what}");
        sleep(20 * MS).await;
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_wrong_password_is_an_error_that_does_not_show_it() {
    let (redis, memcached) = (
        Redis::builder().password("right").start(),
        Memcached::builder().user("app", "right").start(),
    );
    for url in [redis.url(), memcached.url()] {
        Seawall::connect(&url).await.unwrap();
        let error = Seawall::connect(&url.replace("right", "wr0ng")).await.unwrap_err();
        assert!(
            matches!(&error, Error::Config(why) if why.contains("password") && !why.contains("wr0ng")),
            "{error}"
        );
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn an_application_starts_before_its_server() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    for (url, server) in [(redis.url(), &*redis), (memcached.url(), &*memcached)] {
        server.kill();
        let a = World::on(&Seawall::connect(&url).await.unwrap(), "rows", |cache| cache);
        assert_eq!(
            (a.read(1).await, a.cache.invalidate(&1).await),
            (Ok(Some(1)), Err(Error::Queued))
        );
        server.restart();
        eventually("a value is stored", async || a.cache.set(&2, 2).await.is_ok()).await;
        assert_eq!(a.wall.shutdown().await, Ok(()));
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_snapshot_brings_back_nothing_invalidated_even_if_the_invalidator_is_gone() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    for (url, invalidation) in
        [redis.url(), proxy.url()].iter().flat_map(|url| Invalidation::ALL.map(|one| (url, one)))
    {
        let fleet = Fleet::at(url.clone(), ());
        let a = fleet.join().await;
        assert_eq!(a.read_tagged(1).await, Ok(Some(1)));
        redis.run(&["SAVE"]);
        invalidation.apply(&a).await;
        drop(a);
        redis.kill();
        redis.restart();
        assert_eq!(redis.query::<u8>(&["EXISTS", "seawall:rows:1"]), 1);

        let b = fleet.join().await;
        eventually("the server is in use", async || b.cache.set(&2, 2).await.is_ok()).await;
        assert_eq!(b.read_tagged(1).await, Ok(Some(2)), "{invalidation:?} at {url}");
        b.cache.clear().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_warm_restart_keeps_what_was_not_invalidated() {
    let redis = Redis::start();
    let fleet = Fleet::at(format!("{}?warm_restart=60", redis.url()), ());
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    a.cache.entries(&[1, 2]).set([1, 1]).await.unwrap();
    let keeper = fleet.join().await;
    keeper.read(3).await.unwrap();
    redis.run(&["SAVE"]);
    a.cache.invalidate(&1).await.unwrap();
    redis.kill();
    redis.restart();
    assert_eq!(a.cached(1).await, None);
    eventually("only the invalidated key is gone", async || {
        (witness.cached(3).await, witness.cached(1).await) == (Some(1), None)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_value_too_large_for_memcached_is_reported_and_leaves_no_older_one() {
    let fleet = Fleet::memcached();
    let mut caches: Vec<Cache<u32, Vec<u8>>> = Vec::new();
    for _ in 0..2 {
        caches.push(fleet.wall().await.cache("bytes").codec(Raw).build().unwrap());
    }
    let large = noise(3 << 20);
    caches[0].set(&1, vec![1]).await.unwrap();
    assert!(
        matches!(caches[0].set(&1, large.clone()).await, Err(Error::NotStored(why)) if why.contains("large"))
    );
    assert_eq!(caches[1].get(&1).await, Ok(None));

    let load = || async { Ok::<_, Down>(Some(large.clone())) };
    assert_eq!(caches[1].get_or_load(&2, load).await.unwrap().as_deref(), Some(&large));
    assert_eq!(
        (caches[1].stats().not_stored, caches[1].peek(&2, Vec::len)),
        (1, Some(large.len()))
    );
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_full_redis_serves_hits_and_takes_every_invalidation() {
    let redis = Redis::start();
    let fleet = Fleet::at(redis.url(), ());
    let (a, witness) = (fleet.join().await, fleet.witness().await);
    for invalidation in Invalidation::ALL {
        redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
        a.cache.entry(&1).tags(|| vec!["row:1".into()]).set(1).await.unwrap();
        redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
        assert_eq!(witness.cached(1).await, Some(1));
        match invalidation {
            Invalidation::Set => {
                assert!(matches!(a.cache.set(&1, 2).await, Err(Error::NotStored(_))))
            }
            _ => invalidation.apply(&a).await,
        }
        assert_eq!(witness.cached(1).await, None, "{invalidation:?}");
        assert_eq!(witness.read_tagged(1).await, Ok(Some(2)));
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn instances_on_redis_hear_those_that_write_through_a_proxy() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    let (direct, proxied) =
        (Fleet::at(redis.url(), ()).join().await, Fleet::at(proxy.url(), ()).join().await);
    direct.read(1).await.unwrap();
    assert_eq!(proxied.cached(1).await, Some(1));
    proxied.cache.set(&1, 2).await.unwrap();
    bound_passes().await;
    assert_eq!(direct.cached(1).await, Some(2));
}
