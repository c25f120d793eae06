//! Tiers and pools as a file declares them.

use seawall::testing::MemoryStore;
use seawall_testbed::{Cluster, Memcached, Redis};

use crate::fleet::*;

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub async fn from_file(text: &str) -> Seawall {
    Seawall::from_file(file(text)).await.unwrap()
}

fn cache(wall: &Seawall, name: &str) -> Cache<u32, u32> {
    wall.cache(name).capacity(10).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_file_chooses_each_caches_tiers() {
    let store = MemoryStore::new();
    let file = file(
        "[remote]\nnamespace = 'app'\n[cache.here]\ntiers = 'local'\n[cache.'far-*']\ntiers = 'remote'",
    );
    let builder = Seawall::builder().tokio_clock().namespace("code").file(file).unwrap();
    let wall = builder.connect_to(Arc::new(store.clone())).await.unwrap();
    for (name, tiers) in
        [("here", (true, false)), ("far-off", (false, true)), ("other", (true, true))]
    {
        let cache = cache(&wall, name);
        cache.set(&1, 1).await.unwrap();
        let is_remote = store.contents().contains_key(&format!("app:{name}:1"));
        assert_eq!((cache.peek(&1, |_| ()).is_some(), is_remote), tiers, "{name}");
    }
}

fn with_pool(main: &str, pool: &str) -> String {
    format!(
        "[remote]\nurl = '{main}'\ndeadline = '5s'\n[pool.side]\nurl = '{pool}'\n[cache.sessions]\npool = 'side'"
    )
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_cache_lives_in_its_pool_and_tags_and_notices_still_reach_it() {
    let (main, redis, cluster, memcached) =
        (Redis::start(), Redis::start(), Cluster::start(), Memcached::start());
    for (pool, has_channel) in
        [(redis.url(), true), (cluster.url(), true), (memcached.url(), false)]
    {
        let text = with_pool(&main.url(), &pool);
        let (a, b) = (from_file(&text).await, from_file(&text).await);
        let (here, there) = (cache(&a, "sessions"), cache(&b, "sessions"));
        let keys = Vec::from_iter(0..8);
        here.entries(&keys)
            .tags(|key| vec![format!("user:{key}")])
            .set(keys.clone())
            .await
            .unwrap();
        cache(&a, "rows").set(&1, 1).await.unwrap();
        assert_eq!(there.entries(&keys).get().await.unwrap().iter().flatten().count(), 8);
        assert_eq!(
            main.query::<Vec<String>>(&["KEYS", "seawall:*:[0-7]"])
                .iter()
                .filter(|key| !key.contains('!'))
                .collect::<Vec<_>>(),
            ["seawall:rows:1"]
        );
        assert_eq!(b.remote_status().unwrap().listening, has_channel);

        a.invalidate_tag("user:1").await.unwrap();
        here.invalidate(&2).await.unwrap();
        bound_passes().await;
        assert_eq!(there.entries(&keys).get().await.unwrap().iter().flatten().count(), 6);
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_pool_that_is_down_at_the_start_costs_only_its_own_caches() {
    let (main, side) = (Redis::start(), Redis::start());
    side.kill();
    let wall = from_file(&with_pool(&main.url(), &side.url())).await;
    let (rows, sessions) = (cache(&wall, "rows"), cache(&wall, "sessions"));
    assert_eq!(rows.set(&1, 1).await, Ok(()));
    assert_eq!(sessions.invalidate(&1).await, Err(Error::Queued));

    side.restart();
    let began = Instant::now();
    while !wall.remote_status().is_some_and(|status| status.listening && status.queued == 0) {
        assert!(began.elapsed() < 30 * SECOND, "{:?}", wall.remote_status());
        sleep(10 * MS).await;
    }
    sessions.set(&1, 1).await.unwrap();
    assert!(side.query::<bool>(&["EXISTS", "seawall:sessions:1"]));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_password_with_any_characters_can_come_from_the_environment() {
    // Cargo sets this for every test, and it has spaces.
    let password = std::env::var("CARGO_PKG_DESCRIPTION").unwrap();
    let awkward = "p@ss/w#rd?%41";
    for (password, variable) in
        [(&*password, "${CARGO_PKG_DESCRIPTION}"), (awkward, &format!("${{NOT_SET:-{awkward}}}"))]
    {
        let redis = Redis::start();
        redis.run(&["CONFIG", "SET", "requirepass", password]);
        let address = redis.url().replace("redis://", "");
        let wall =
            from_file(&format!("[remote]\nurl = 'redis://:{variable}@{address}'\ndeadline = '5s'"))
                .await;
        assert_eq!(cache(&wall, "rows").set(&1, 1).await, Ok(()));
    }
}
