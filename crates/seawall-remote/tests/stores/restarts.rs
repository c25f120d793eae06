//! What a restart or a failover brings back is not trusted.

use std::sync::Arc;
use std::time::Duration;

use seawall_remote::{Condition, Connection};
use seawall_testbed::{Redis, Twemproxy};

use crate::support::*;

/// Saves two leases, voids them, and restarts from the snapshot.
async fn bring_back_leases(redis: &Redis, connection: &Arc<dyn Connection>) {
    assert_eq!(connection.send(&[set("a", "lease"), set("b", "lease")]).await.unwrap(), [DONE; 2]);
    redis.run(&["SAVE"]);
    assert_eq!(connection.send(&[delete("a"), delete("b")]).await.unwrap(), [DONE; 2]);
    redis.restart();
    assert_eq!(redis.query::<u64>(&["DBSIZE"]), 2);
}

async fn assert_leases_are_gone(connection: &Arc<dyn Connection>) {
    assert_eq!(ask(connection, get("a")).await, MISSING);
    assert_eq!(ask(connection, put_if(starts_with("lease"), "a", "fill")).await, MISSING);
    assert_eq!(ask(connection, put_if(Condition::Missing, "b", "new")).await, DONE);
    assert_eq!(ask(connection, get("b")).await, found("new"));
}

/// Makes `redis` a replica of a server that is down, so that it keeps its data.
fn demote(redis: &Redis, down: &Redis) {
    down.kill();
    redis.run(&["REPLICAOF", "127.0.0.1", &down.port().to_string()]);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn restart_from_a_snapshot_hides_its_values() {
    let redis = Redis::start();
    let old = connect(&redis.url()).await;
    let before = old.probe().await.unwrap();
    bring_back_leases(&redis, &old).await;
    assert_unavailable(old.send(&[get("a")]).await);
    assert_unavailable(old.probe().await);

    let new = connect(&redis.url()).await;
    assert_leases_are_gone(&new).await;
    let after = new.probe().await.unwrap();
    assert!(after.run != before.run && after.time > before.time);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn restart_behind_twemproxy_hides_its_values() {
    let redis = Redis::start();
    let proxy = Twemproxy::over_redis([&redis]);
    let connection = connect(&proxy.url()).await;
    bring_back_leases(&redis, &connection).await;
    assert_leases_are_gone(&connection).await;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn warm_restart_keeps_values_and_still_changes_the_run() {
    let redis = Redis::start();
    let url = redis.url() + "?warm_restart=60";
    let old = connect(&url).await;
    let before = old.probe().await.unwrap();
    bring_back_leases(&redis, &old).await;

    let new = connect(&url).await;
    assert_eq!(ask(&new, get("a")).await, found("lease"));
    assert_ne!(new.probe().await.unwrap().run, before.run);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn replica_is_not_read_and_its_values_stay_hidden_once_it_is_promoted() {
    let (redis, other) = (Redis::start(), Redis::start());
    let proxy = Twemproxy::over_redis([&redis]);
    let (direct, proxied) = (connect(&redis.url()).await, connect(&proxy.url()).await);
    let before = direct.probe().await.unwrap();
    assert_eq!(direct.send(&[set("a", "lease"), set("b", "lease")]).await.unwrap(), [DONE; 2]);

    demote(&redis, &other);
    assert_unavailable(ask(&direct, delete("a")).await);
    assert_unavailable(direct.probe().await);
    assert_unavailable(ask(&direct, get("a")).await);
    assert_unavailable(ask(&proxied, get("a")).await);
    assert_unavailable(try_connect(&redis.url()).await);

    redis.run(&["REPLICAOF", "NO", "ONE"]);
    assert_ne!(direct.probe().await.unwrap().run, before.run);
    assert_leases_are_gone(&direct).await;
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn failover_and_back_is_seen_by_a_process_that_was_paused_throughout() {
    let (redis, other) = (Redis::start(), Redis::start());
    let (reader, writer) = (connect(&redis.url()).await, connect(&redis.url()).await);
    assert_eq!(ask(&writer, set("a", "lease")).await, DONE);
    demote(&redis, &other);
    redis.run(&["REPLICAOF", "NO", "ONE"]);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(2)).await;
    tokio::time::resume();

    assert_eq!(ask(&reader, get("a")).await, MISSING);
    assert_eq!(ask(&writer, put_if(starts_with("lease"), "a", "fill")).await, MISSING);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn first_replica_to_attach_makes_its_primary_start_afresh() {
    let (redis, replica) = (Redis::start(), Redis::start());
    redis.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let connection = connect(&redis.url()).await;
    let before = connection.probe().await.unwrap();
    assert_eq!(ask(&connection, set("a", "v")).await, DONE);
    replica.run(&["REPLICAOF", "127.0.0.1", &redis.port().to_string()]);
    replica.catch_up_with(&redis);

    assert_ne!(connection.probe().await.unwrap().run, before.run);
    assert_eq!(ask(&connection, get("a")).await, MISSING);
}
