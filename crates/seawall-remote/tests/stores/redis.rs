//! Redis in trouble, and behind twemproxy.

use futures_util::TryStreamExt;
use seawall_remote::{Condition, Fault, Status, open};
use seawall_testbed::{Redis, Twemproxy};

use crate::support::*;

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn full_server_refuses_puts_and_still_reads_deletes_and_notifies() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    for url in [redis.url(), proxy.url()] {
        redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
        assert_eq!(ask(&connect(&url).await, set("k", "v")).await, DONE);
        let (listening, heard) = try_connect(&redis.url()).await.unwrap();
        redis.run(&["CONFIG", "SET", "maxmemory", "1"]);

        // Whether a full server takes a new listener depends on its version.
        if let Err(fault) = try_connect(&url).await {
            assert_refused::<()>(Err(fault), "maxmemory");
        }
        let store = open(&url).unwrap();
        let node = store.layout().await.unwrap().nodes.remove(0);
        let connection = store.connect(&node, None).await.unwrap();
        assert_refused(ask(&connection, set("new", "v")).await, "maxmemory");
        let batch = [get("k"), create("k", "w")];
        assert_eq!(connection.send(&batch).await.unwrap(), [found("v"), found("v")]);
        listening.probe().await.unwrap();
        heard.lock().clear();
        assert_eq!(ask(&connection, delete("k")).await, DONE);
        assert_eq!(ask(&connection, get("k")).await, MISSING);
        listening.probe().await.unwrap();
        assert_eq!(*heard.lock(), ["k"]);
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn flushed_script_is_sent_again_and_applied_once() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    for (url, key) in [(redis.url(), "a"), (proxy.url(), "b")] {
        let connection = connect(&url).await;
        let batch = [put_if(Condition::Missing, key, "v"), get(key), get("other")];
        for due in [[DONE, MISSING, MISSING], [found("v"), found("v"), MISSING]] {
            redis.run(&["SCRIPT", "FLUSH"]);
            assert_eq!(connection.send(&batch).await.unwrap(), due);
        }
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn fills_that_share_a_script_each_get_their_own_answer() {
    let redis = Redis::start();
    let (connection, heard) = try_connect(&redis.url()).await.unwrap();
    redis.run(&["RPUSH", "list", "x"]);
    let fills = ["a", "gone", "b", "list", "c"].map(|key| put_if(starts_with("lease"), key, "v"));
    // First without the script, and then with it.
    for _ in 0..2 {
        connection.send(&[set("a", "lease"), set("b", "other"), set("c", "lease")]).await.unwrap();
        connection.probe().await.unwrap();
        heard.lock().clear();
        assert_eq!(
            connection.send(&fills).await.unwrap(),
            [DONE, MISSING, found("other"), MISSING, DONE]
        );
        connection.probe().await.unwrap();
        assert_eq!(*heard.lock(), ["a", "c"]);
    }

    assert_eq!(ask(&connection, set("a", "lease")).await, DONE);
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let mut replies = connection.send(&fills).await.unwrap();
    assert_refused(replies.remove(0), "maxmemory");
    assert_eq!(replies, [MISSING, found("other"), MISSING, found("v")]);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn junk_and_other_types_count_as_missing() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    for url in [redis.url(), proxy.url()] {
        redis.run(&["FLUSHALL"]);
        redis.run(&["MSET", "empty", "", "short", "x", "junk", "somebody else's value"]);
        redis.run(&["RPUSH", "list", "x"]);
        let connection = connect(&url).await;
        for key in ["empty", "short", "junk", "list"] {
            assert_eq!(ask(&connection, get(key)).await, MISSING);
            assert_eq!(ask(&connection, put_if(starts_with(""), key, "v")).await, MISSING);
            assert_eq!(ask(&connection, create(key, "v")).await, DONE);
            assert_eq!(ask(&connection, create(key, "w")).await, found("v"));
        }
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn direct_and_proxied_instances_share_values_and_notices() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    let (direct, heard) = try_connect(&redis.url()).await.unwrap();
    let proxied = connect(&proxy.url()).await;
    assert_eq!(ask(&direct, set("a", "A")).await, DONE);
    assert_eq!(proxied.send(&[get("a"), set("b", "B")]).await.unwrap(), [found("A"), DONE]);
    assert_eq!(ask(&direct, get("b")).await, found("B"));
    assert_eq!(*heard.lock(), ["a", "b"]);

    assert!(!open(&proxy.url()).unwrap().layout().await.unwrap().channel);
    assert_eq!(proxied.probe().await, Ok(Status::default()));
    assert_refused(proxied.keys(b"").try_concat().await, "each server behind it");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn dead_server_behind_twemproxy_costs_only_its_keys() {
    let servers = [Redis::start(), Redis::start()];
    let proxy = Twemproxy::over_redis(&servers);
    let connection = connect(&proxy.url()).await;
    let keys = || (0..50).map(|n| format!("key{n}"));
    connection.send(&keys().map(|key| set(&key, "v")).collect::<Vec<_>>()).await.unwrap();
    servers[0].kill();

    let replies = connection.send(&keys().map(|key| get(&key)).collect::<Vec<_>>()).await.unwrap();
    for (key, reply) in keys().zip(replies) {
        if servers[1].query(&["EXISTS", &key]) {
            assert_eq!(reply, found("v"));
        } else {
            assert_unavailable(reply);
        }
    }
    connection.probe().await.unwrap();
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn overlong_key_is_refused_and_spoils_nothing_else() {
    let redis = Redis::start();
    let connection = connect(&redis.url()).await;
    let long = "k".repeat(8001);
    let replies = connection.send(&[get(&long), set("k", "v"), set(&long, "v")]).await.unwrap();
    assert!(matches!(replies[..], [Err(Fault::Refused(_)), Ok(_), Err(Fault::Refused(_))]));
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*"]), ["k"]);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn dropped_connection_closes_its_socket_with_a_reply_still_due() {
    let redis = Redis::start();
    let connection = connect(&redis.url()).await;
    redis.run(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    let write = [set("k", "v")];
    let blocked = || redis.info("blocked_clients").as_deref() == Some("1");
    tokio::select! {
        reply = connection.send(&write) => panic!("a paused server answered {reply:?}"),
        () = eventually("the write is held", blocked) => {}
    }
    drop(connection);
    let alone = || redis.info("connected_clients").as_deref() == Some("1");
    eventually("only the administrator is connected", alone).await;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_delete_that_keeps_failing_is_not_announced_again() {
    let redis = Redis::start();
    let (connection, heard) = try_connect(&redis.url()).await.unwrap();
    for (replicas, notices) in [("1", 1), ("1", 1), ("1", 1), ("0", 2)] {
        redis.run(&["CONFIG", "SET", "min-replicas-to-write", replicas]);
        assert_eq!(ask(&connection, delete("k")).await.is_ok(), replicas == "0");
        connection.probe().await.unwrap();
        assert_eq!(heard.lock().len(), notices);
    }
}
