//! Every way to reach a server keeps the contract.

use seawall_remote::{conformance, open};
use seawall_testbed::{Cluster, Memcached, Redis, Sentinel, Twemproxy};

async fn check(url: String) {
    // Spawned, which shows that a third party can do so too.
    let store = open(&url).unwrap();
    tokio::spawn(async move { conformance::check(&*store).await }).await.unwrap();
}

macro_rules! conforming {
    ($($name:ident: $server:expr,)*) => {$(
        #[tokio::test]
        #[ignore = "needs real servers; scripts/test runs it"]
        async fn $name() {
            let server = $server;
            check(server.url()).await;
        }
    )*};
}

conforming! {
    redis_conforms: Redis::start(),
    redis_with_a_password_conforms: Redis::builder().password("secret").start(),
    redis_over_tls_conforms: Redis::builder().tls().start(),
    redis_with_a_client_certificate_conforms: Redis::builder().mutual_tls().start(),
    redis_on_a_unix_socket_conforms: Redis::builder().unix().user("app", "secret").start(),
    sentinel_conforms: Sentinel::start_with(Redis::builder().password("secret")),
    cluster_conforms: Cluster::start(),
    memcached_conforms: Memcached::start(),
    memcached_with_a_login_conforms: Memcached::builder().user("app", "secret").start(),
    memcached_over_tls_conforms: Memcached::builder().tls().start(),
    memcached_with_a_client_certificate_conforms: Memcached::builder().mutual_tls().start(),
    memcached_on_a_unix_socket_conforms: Memcached::builder().unix().start(),
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn numbered_database_conforms_and_is_the_only_one_written() {
    let redis = Redis::start();
    check(redis.url() + "/3").await;
    assert_eq!((redis.info("db0").is_some(), redis.info("db3").is_some()), (false, true));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn twemproxy_over_redis_conforms() {
    let servers = [Redis::start(), Redis::start()];
    let proxy = Twemproxy::over_redis(&servers);
    check(proxy.url()).await;
    assert!(servers.iter().all(|server| server.query::<u64>(&["DBSIZE"]) > 0));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn twemproxy_over_memcached_conforms() {
    let servers = [Memcached::start(), Memcached::start()];
    let proxy = Twemproxy::over_memcached(&servers);
    check(proxy.url()).await;
    assert!(servers.iter().all(|server| server.stat("curr_items") > 0));
}
