//! Finding the nodes of a Cluster, and the primary under Sentinel.

use std::time::{Duration, Instant};

use seawall_remote::{Fault, Layout, Request, Store, open};
use seawall_testbed::{Cluster, Redis, Sentinel, wait_until};

use crate::support::*;

/// Freezes each server in turn, so one of them while it is the one that last answered.
async fn assert_no_frozen_server_holds_up(store: &dyn Store, servers: &[Redis]) {
    let nodes = store.layout().await.unwrap().nodes;
    for server in servers {
        server.freeze();
        let began = Instant::now();
        let layout = store.layout().await;
        server.thaw();
        assert!(began.elapsed() < Duration::from_secs(1));
        assert_eq!(layout.unwrap().nodes, nodes);
    }
}

fn owner(layout: &Layout, key: &str) -> String {
    layout.nodes[(layout.place)(key.as_bytes())].clone()
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn key_is_followed_through_its_slots_migration() {
    let mut cluster = Cluster::start();
    cluster.add_primary();
    let store = open(&cluster.nodes()[0].url()).unwrap();
    let layout = store.layout().await.unwrap();
    assert_eq!(layout.nodes.len(), 4);
    let slot: u16 = cluster.nodes()[0].query(&["CLUSTER", "KEYSLOT", "tag"]);
    let (source, target) = (cluster.owner(slot), &cluster.nodes()[3]);
    assert_eq!(owner(&layout, "{tag}old"), source.address());
    let from = store.connect(&source.address(), None).await.unwrap();
    let (listener, heard) = listener();
    let to = store.connect(&target.address(), Some(listener)).await.unwrap();
    let moved = |node: &Redis| Err(Fault::Moved(node.address().into()));
    let redirected = |request| Request { redirected: true, ..request };
    assert_eq!(ask(&from, set("{tag}old", "v")).await, DONE);

    let id = |node: &Redis| node.query::<String>(&["CLUSTER", "MYID"]);
    target.run(&["CLUSTER", "SETSLOT", &slot.to_string(), "IMPORTING", &id(source)]);
    source.run(&["CLUSTER", "SETSLOT", &slot.to_string(), "MIGRATING", &id(target)]);
    assert_eq!(ask(&from, get("{tag}old")).await, found("v"));
    let batch = [get("{tag}new"), set("{tag}new", "w")];
    assert_eq!(from.send(&batch).await.unwrap(), [moved(target), moved(target)]);
    assert_eq!(to.send(&batch).await.unwrap(), [moved(source), moved(source)]);
    heard.lock().clear();
    assert_eq!(to.send(&batch.map(redirected)).await.unwrap(), [MISSING, DONE]);

    cluster.migrate(slot..slot + 1, target);
    assert_eq!(ask(&from, delete("{tag}new")).await, moved(target));
    assert_eq!(owner(&store.layout().await.unwrap(), "{tag}new"), target.address());
    // A value that has changed nodes bears the wrong mark.
    assert_eq!(to.send(&[get("{tag}old"), get("{tag}new")]).await.unwrap(), [MISSING, found("w")]);
    assert_eq!(*heard.lock(), ["{tag}new"]);

    target.run(&["RPUSH", "{tag}list", "x"]);
    assert_eq!(ask(&to, get("{tag}list")).await, MISSING);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn announced_hostname_names_a_node_in_layouts_and_redirections() {
    let named = Redis::builder().args(["--cluster-announce-hostname", "localhost"]);
    let cluster = Cluster::start_with(named, false);
    wait_until("every node knows every hostname", || {
        let nodes = |node: &Redis| node.query::<String>(&["CLUSTER", "NODES"]);
        cluster.nodes().iter().all(|node| nodes(node).matches(",localhost").count() == 3)
    });
    let store = open(&cluster.url()).unwrap();
    let layout = store.layout().await.unwrap();
    let owner = owner(&layout, "key");
    assert!(owner.starts_with("localhost:"));
    let other = layout.nodes.iter().find(|node| **node != owner).unwrap();
    let connection = store.connect(other, None).await.unwrap();
    assert_eq!(ask(&connection, get("key")).await, Err(Fault::Moved(owner.into())));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn cluster_layout_outlives_a_frozen_node_and_its_only_seed() {
    let cluster = Cluster::with_replicas();
    let seed = &cluster.nodes()[0];
    let store = open(&seed.url()).unwrap();
    assert_no_frozen_server_holds_up(&*store, cluster.nodes()).await;

    let heir = cluster.kill_primary(seed);
    let nodes = store.layout().await.unwrap().nodes;
    assert!(nodes.contains(&heir.address()) && !nodes.contains(&seed.address()), "{nodes:?}");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn cluster_that_is_down_fails_probes_and_requests() {
    let cluster = Cluster::start();
    let (store, node) = (open(&cluster.url()).unwrap(), &cluster.nodes()[0]);
    let connection = store.connect(&node.address(), None).await.unwrap();
    node.run(&["CLUSTER", "DELSLOTS", "0"]);
    wait_until("the node gives up", || {
        node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:fail")
    });
    assert_unavailable(connection.probe().await);
    assert_unavailable(ask(&connection, get("key")).await);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn sentinel_layout_outlives_a_frozen_sentinel_and_follows_a_failover() {
    let group = Sentinel::start();
    let store = open(&group.url()).unwrap();
    assert_eq!(ask(&connect(&group.url()).await, set("k", "v")).await, DONE);
    assert_no_frozen_server_holds_up(&*store, group.sentinels()).await;

    let heir = group.replica();
    group.fail_over();
    assert_eq!(store.layout().await.unwrap().nodes, [heir.address()]);
    assert!(heir.query::<bool>(&["EXISTS", "k"]));
    assert_eq!(ask(&connect(&group.url()).await, get("k")).await, MISSING);
}
