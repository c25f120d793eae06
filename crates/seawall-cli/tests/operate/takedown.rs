//! `seawall invalidate` and `seawall purge`.

use std::fs::File;
use std::io::Write;

use rustix::pty::{self, OpenptFlags};

use crate::support::*;

on_every_layout!(a_takedown_reaches_a_running_instance, a_purge_leaves_no_bytes);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_takedown_passes_through_twemproxy_though_a_purge_cannot() {
    a_takedown_reaches_a_running_instance(Site::twemproxy()).await;

    let site = Site::twemproxy();
    load(&articles(&site.wall().await), [1]).await;
    site.run("purge --tag author:1").ended(1).saying("their bytes may remain");
    assert_eq!(site.json("get articles 1")[0]["state"], "invalidated");
}

/// Which of the first ten are served once the coherence bound has passed.
async fn served(cache: &Cache<u64, Article>) -> Vec<u64> {
    tokio::time::sleep(Duration::from_millis(1050)).await;
    let found = cache.entries(&Vec::from_iter(0..10)).get().await.unwrap();
    found.iter().flatten().map(|article| article.id).collect()
}

async fn a_takedown_reaches_a_running_instance(site: Site) {
    let cache = articles(&site.wall().await);
    load(&cache, 0..10).await;

    let told = site.json("invalidate articles 0 1 77");
    assert_eq!(told, [json!({ "cache": "articles", "keys": 3, "removed": 2, "unmatched": 1 })]);
    site.write("ids.txt", "\u{feff}2\r\n\r\n 3 \r\n");
    site.run("invalidate articles --from ids.txt").ended(0).saying("removed 2 entries");
    assert_eq!(served(&cache).await, [4, 5, 6, 7, 8, 9]);

    site.run("invalidate articles --from -").ended(3);
    site.run("invalidate --tag author:1").ended(0);
    site.run("invalidate --tag autor:0").ended(0).saying("the tag autor:0 had no valid entries");
    site.run("invalidate articles --all").ended(2).saying("--yes");
    assert_eq!(served(&cache).await, [4, 6, 8]);

    site.run("invalidate articles --all --yes").ended(0);
    assert_eq!(served(&cache).await, [0; 0]);
}

async fn a_purge_leaves_no_bytes(site: Site) {
    let wall = site.wall().await;
    load(&articles(&wall), 0..400).await;
    let other: Cache<u64, u64> = wall.cache("articles2").build().unwrap();
    other.set(&1, 1).await.unwrap();

    assert!(site.json("purge --tag author:1")[0]["removed"].as_u64() >= Some(200));
    let left = site.json("keys articles --long");
    assert!(left.len() == 200 && left.iter().all(|entry| entry["tags"] == json!(["author:0"])));

    site.run("purge articles --all --yes").ended(0);
    assert_eq!(site.json("keys"), [json!({ "cache": "articles2", "keys": 1 })]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn emptying_a_cache_asks_at_a_terminal() {
    let site = Site::redis();
    load(&articles(&site.wall().await), [1]).await;

    for (answer, code, state) in
        [("\n", 3, "fresh"), ("no\n", 3, "fresh"), ("Y\n", 0, "invalidated")]
    {
        let mut keyboard =
            File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
        let terminal = File::open(pty::ptsname(&keyboard, []).unwrap().to_str().unwrap()).unwrap();
        keyboard.write_all(answer.as_bytes()).unwrap();

        let ran = site.command("invalidate articles --all").stdin(terminal).output().unwrap();
        Ran::from(ran).ended(code).saying("Empty \"articles\" in the namespace \"seawall\"");
        assert_eq!(site.json("get articles 1")[0]["state"], state);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_node_that_is_down_fails_the_takedown_but_does_not_spare_the_others() {
    let [up, down] = [Redis::start(), Redis::start()];
    let site = Site::new(&format!("remote.servers = ['{}', '{}']", up.url(), down.url()), ());
    load(&articles(&site.wall().await), 0..200).await;
    down.kill();

    let left = || up.query::<Vec<String>>(&["KEYS", "seawall:articles:[0-9]*"]);
    site.run("purge --tag author:1").ended(4);
    assert!(
        !left().is_empty() && left().iter().all(|key| key.ends_with(['0', '2', '4', '6', '8']))
    );
    assert_eq!(site.run("keys articles").ended(4).out.lines().count(), left().len());

    site.write("ids.txt", String::from_iter((0..200).map(|id| format!("{id}\n"))));
    site.run("invalidate articles --from ids.txt").ended(4).saying("run it again");
    assert_eq!(left(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_purge_also_removes_what_a_restart_or_a_resharding_has_left() {
    let nodes = [Redis::start(), Redis::start()];
    for node in &nodes {
        load(&articles(&Site::at(&node.url()).wall().await), [1, 2]).await;
        node.run(&["SAVE"]);
        node.restart();
    }
    let site = Site::new(&format!("remote.servers = {:?}", nodes.each_ref().map(Redis::url)), ());
    let left = || {
        nodes
            .each_ref()
            .map(|node| node.query::<Vec<String>>(&["KEYS", "seawall:articles:?"]))
            .concat()
    };
    site.run("purge --tag author:1").ended(0).saying("removed 2 entries");
    assert_eq!(left(), ["seawall:articles:2"; 2]);
    site.run("purge articles 2").ended(0);
    assert_eq!(left(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn keys_that_only_the_code_routes_are_listed_and_reached() {
    let site = Site::redis();
    let wall = site.wall().await;
    let pages: Cache<(String, u8), u8> = wall.cache("pages").route_by(0).build().unwrap();
    let users: Cache<u8, u8> = wall.cache("users").route_by(0).build().unwrap();
    pages.entries(&[("de", 7), ("en", 7)]).set([1, 2]).await.unwrap();
    users.set(&42, 1).await.unwrap();

    site.write("listed", site.run("keys pages --prefix de:").ended(0).out);
    site.run("invalidate pages --from listed").ended(0);
    site.run("invalidate users 42").ended(0);
    assert_eq!(site.json("keys"), [json!({ "cache": "pages", "keys": 1 })]);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_missing_right_is_no_outage_and_a_warm_restart_gets_a_remark() {
    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "app", "on", ">secret", "~seawall:*", "&*", "+@all", "-config"]);
    let site = Site::at(&format!("redis://app:secret@{}?warm_restart=60", redis.address()));
    site.run("invalidate articles 1").ended(0).saying("warm_restart");
    site.run("invalidate articles 1 --namespace news").ended(1).saying("lacks a permission");
    site.run("doctor --namespace news").ended(3).saying("lacks a permission").saying("+config|get");
}
