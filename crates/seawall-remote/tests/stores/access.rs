//! Passwords, permissions and certificates.

use seawall_remote::{Fault, conformance, open};
use seawall_testbed::{Certificates, Cluster, Memcached, Redis, Twemproxy};

use crate::support::*;

const RULE: &str = "~seawall:conformance:* &seawall:* +ping +info +get +mget +getrange +set +del \
                    +scan +eval +evalsha +publish +subscribe";

async fn fault(url: &str) -> Option<Fault> {
    try_connect(url).await.err()
}

fn add_user<'r>(redis: &Redis, rule: impl IntoIterator<Item = &'r str>) {
    let start = ["ACL", "SETUSER", "app", "reset", "on", ">hunter"];
    redis.run(&start.into_iter().chain(rule).collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn redis_password_must_be_the_servers() {
    let (locked, unlocked) = (Redis::start(), Redis::start());
    locked.run(&["CONFIG", "SET", "requirepass", "hunter@/#?%"]);
    let url = |login| format!("redis://{login}{}", locked.address());
    assert_eq!(fault(&url(":hunter%40%2F%23%3F%25@")).await, None);
    assert_config(fault(&url("")).await, "wants a password");
    assert_config(fault(&url(":xyzzy@")).await, "rejected");
    assert_config(fault(&url("hunter:xyzzy@")).await, "rejected");
    assert_config(fault(&format!("redis://:xyzzy@{}", unlocked.address())).await, "no password");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn password_that_changes_later_fails_the_next_connection() {
    let redis = Redis::start();
    add_user(&redis, RULE.split(' '));
    let node = redis.address();
    let [with, without] =
        ["app:hunter@", ""].map(|login| open(&format!("redis://{login}{node}")).unwrap());
    with.layout().await.unwrap();
    without.layout().await.unwrap();
    redis.run(&["ACL", "SETUSER", "app", "resetpass", ">xyzzy"]);
    redis.run(&["CONFIG", "SET", "requirepass", "xyzzy"]);
    for listener in [None, Some(listener().0)] {
        assert_config(with.connect(&node, listener.clone()).await.err(), "rejected");
        assert_config(without.connect(&node, listener).await.err(), "wants a password");
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn server_that_quotes_the_password_is_not_quoted() {
    let redis = Redis::builder().args(["--rename-command", "AUTH", ""]).start();
    assert_config(fault(&format!("redis://:hunter@{}", redis.address())).await, "password");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn least_acl_rule_is_enough() {
    let redis = Redis::start();
    add_user(&redis, RULE.split(' '));
    conformance::check(&*open(&format!("redis://app:hunter@{}", redis.address())).unwrap()).await;

    let cluster = Cluster::start();
    for node in cluster.nodes() {
        add_user(node, RULE.split(' ').chain(["+cluster|nodes", "+cluster|info", "+asking"]));
    }
    conformance::check(&*open(&cluster.url().replace("://", "://app:hunter@")).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn missing_permission_is_found_on_connecting() {
    let redis = Redis::start();
    let url = format!("redis://app:hunter@{}", redis.address());
    // Only a listing needs SCAN, and the store does not know which keys will be used.
    for lacking in RULE.split(' ').skip(1).filter(|grant| *grant != "+scan") {
        add_user(&redis, RULE.split(' ').filter(|grant| *grant != lacking));
        assert_config(fault(&url).await, "lacks a permission");
    }
    add_user(&redis, RULE.split(' '));
    assert_config(fault(&format!("{url}/1")).await, "+select");
    let connection = connect(&url).await;
    for request in [get("other"), set("other", "v")] {
        assert_config(ask(&connection, request).await.err(), "the caches' keys");
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn url_that_does_not_fit_the_server_is_explained() {
    let (redis, sentinel) = (Redis::start(), Redis::builder().args(["--sentinel"]).start());
    let proxy = Twemproxy::over_redis([&redis]);
    for (url, says) in [
        (redis.url() + "/99", "no database"),
        (format!("{},{}", redis.url(), proxy.address()), "several hosts"),
        (format!("redis+sentinel://{}/main", redis.address()), "scheme and port"),
        (sentinel.url(), "is a sentinel"),
        (format!("redis+sentinel://{}/other", sentinel.address()), "knows no master"),
        (proxy.url() + "/1", "chooses the database"),
        (proxy.url() + "?warm_restart=5", "hides restarts"),
        (format!("redis://app:hunter@{}", proxy.address()), "no user name"),
    ] {
        assert_config(fault(&url).await, says);
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn twemproxy_takes_its_password() {
    let redis = Redis::builder().password("hunter").start();
    let proxy = Twemproxy::over_redis([&redis]);
    let file = proxy.folder().join("nutcracker.yml");
    let config = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, config.replace("  servers:", "  redis_auth: hunter\n  servers:"))
        .unwrap();
    proxy.restart();

    let url = |login| format!("redis://{login}{}", proxy.address());
    assert_config(fault(&url("")).await, "wants a password");
    assert_config(fault(&url(":xyzzy@")).await, "rejected");
    assert_eq!(ask(&connect(&url("default:hunter@")).await, set("k", "v")).await, DONE);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn sentinels_have_a_password_of_their_own() {
    let redis = Redis::builder().password("hunter").start();
    let sentinel = Redis::builder().args(["--sentinel"]).start();
    sentinel.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &redis.port().to_string(), "1"]);
    sentinel.run(&["ACL", "SETUSER", "app", "on", ">xyzzy", "+sentinel|get-master-addr-by-name"]);
    sentinel.run(&["ACL", "SETUSER", "default", "off"]);
    let url = format!("redis+sentinel://:hunter@{}/main", sentinel.address());
    assert_config(fault(&url).await, "sentinel_password");
    assert_eq!(fault(&(url + "?sentinel_username=app&sentinel_password=xyzzy")).await, None);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn memcached_login_must_be_the_servers() {
    let memcached = Memcached::builder().user("app", "hunter").start();
    let url = |login| format!("memcached://{login}{}", memcached.address());
    assert_config(fault(&url("")).await, "wants a password");
    assert_config(fault(&url("app:xyzzy@")).await, "rejected");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn login_is_not_sent_to_a_memcached_that_would_store_it() {
    let memcached = Memcached::start();
    assert_eq!(fault(&format!("memcached://app:hunter@{}", memcached.address())).await, None);
    assert_eq!(memcached.stat("cmd_set"), 0);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn certificate_that_either_side_rejects_is_explained() {
    let (redis, memcached) =
        (Redis::builder().mutual_tls().start(), Memcached::builder().mutual_tls().start());
    let strangers = Certificates::generate();
    let (cert, key) = strangers.client();
    for url in [redis.url(), memcached.url()] {
        let (server, _) = url.split_once('?').unwrap();
        let (anonymous, _) = url.split_once('&').unwrap();
        let foreign = format!("{anonymous}&cert={}&key={}", cert.display(), key.display());
        assert_config(fault(&format!("{server}?ca={}", strangers.ca().display())).await, "?ca=");
        assert_config(fault(&url.replace("localhost", "127.0.0.1")).await, "certificate names");
        // The server's refusal races with our first write.
        for _ in 0..10 {
            assert_config(fault(anonymous).await, "client certificate");
            assert_config(fault(&foreign).await, "client certificate");
        }
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn server_that_is_down_is_only_unavailable() {
    let (redis, memcached) = (Redis::builder().tls().start(), Memcached::builder().unix().start());
    redis.kill();
    memcached.kill();
    let sentinel = format!("redis+sentinel://{}/main", redis.address());
    for url in [redis.url(), memcached.url(), sentinel] {
        assert_unavailable(try_connect(&url).await);
    }
}
