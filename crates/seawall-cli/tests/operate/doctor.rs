//! `seawall doctor`, on servers that are healthy and on servers with one fault each.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;

use seawall_testbed::{Brand, Database, RedisBuilder, Sentinel};

use crate::support::*;

fn bounded() -> RedisBuilder {
    Redis::builder().args(["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"])
}

/// What was checked, for each problem. Every one has a remedy, and the exit code agrees.
#[track_caller]
fn problems(site: &Site, flags: &str) -> Vec<String> {
    let ran = site.run(format!("doctor --json {flags}").trim_end());
    let report = ran.objects().pop().unwrap_or_else(|| panic!("{}", ran.err));
    let mut findings = report["findings"].as_array().unwrap().clone();
    assert!(findings.iter().all(|finding| finding["remedy"].as_str().unwrap().len() > 10));
    findings.retain(|finding| finding["severity"] != "unchecked");
    eprintln!("{findings:#?}");
    ran.ended(if findings.is_empty() { 0 } else { 3 });
    findings.iter().map(|finding| finding["check"].as_str().unwrap().into()).collect()
}

/// Stands before `server` for the rest of the test, and passes its replies through `change`.
fn relay(server: String, change: fn(String) -> String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&server).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || std::io::copy(&mut from, &mut to));
            thread::spawn(move || {
                let mut room = vec![0; 1 << 16];
                while let Ok(read @ 1..) = server.read(&mut room) {
                    let reply = change(String::from_utf8_lossy(&room[..read]).into());
                    _ = client.write_all(reply.as_bytes());
                }
            });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn healthy_servers_have_no_findings_and_are_not_changed() {
    let (ring, memcached) = ([(); 3].map(|()| bounded().start()), Memcached::start());
    let (cluster, group) = (
        Cluster::start_with(bounded().args(["--cluster-require-full-coverage", "no"]), false),
        Sentinel::start_with(bounded()),
    );
    let urls = [memcached.url(), cluster.url(), group.url()];
    let pools = urls.iter().enumerate().map(|(at, url)| format!("pool.p{at}.url = '{url}'\n"));
    let remote =
        format!("[remote]\nservers = {:?}\ndeadline = '2s'", ring.each_ref().map(Redis::url));
    let site = Site::new(&(String::from_iter(pools) + &remote), ());
    load(&articles(&site.wall().await), 0..3000).await;

    let changes = || ring.each_ref().map(|node| node.info("rdb_changes_since_last_save"));
    let before = changes();
    assert_eq!(problems(&site, ""), [""; 0]);
    assert_eq!(site.run("doctor").ended(0).saying("No problems").out.lines().count(), 9);
    assert_eq!(changes(), before);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_server_that_is_gone_frozen_locked_slow_or_old_is_found() {
    let (redis, memcached) = (bounded().password("hunter2").start(), Memcached::start());
    let at = |url: String| problems(&Site::at(&url), "");
    assert_eq!(at(format!("redis://127.0.0.1:{}", Port::free().number)), ["connection"]);
    let locked = Site::at(&format!("redis://:hunter3@{}", redis.address())).run("doctor");
    assert!(!locked.ended(3).saying("password").out.contains("hunter"));

    let slow = relay(memcached.address(), |reply| {
        thread::sleep(Duration::from_millis(30));
        reply
    });
    assert_eq!(problems(&Site::at(""), &format!("--url memcached://{slow}")), ["latency"]);

    let old = relay(memcached.address(), |reply| reply.replace("version 1.6.", "version 1.5."));
    assert_eq!(at(format!("memcached://{old}")), ["version"]);
    let old = relay(redis.address(), |reply| {
        let numbered =
            |text: String, major| text.replace(&format!("_version:{major}."), "_version:6.");
        (7..=9).fold(reply, numbered)
    });
    Site::at(&format!("redis://:hunter2@{old}")).run("doctor").ended(3).saying("Redis 7");

    memcached.freeze();
    assert_eq!(at(memcached.url()), ["connection"]);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn harmful_eviction_and_persistence_are_found() {
    for (settings, options, expected) in [
        ("--maxmemory 0", "", &["eviction"][..]),
        ("--maxmemory 64mb", "", &["eviction"]),
        ("--maxmemory 64mb --maxmemory-policy volatile-ttl", "", &["eviction"]),
        ("--appendonly yes", "", &["persistence"]),
        ("--save 3600 1", "", &["persistence"]),
        ("--save 3600 1", "?warm_restart=60", &["persistence"]),
        ("--appendonly no", "?warm_restart=60", &["persistence"]),
        ("--appendonly yes", "?warm_restart=60", &[]),
    ] {
        let base = if settings.contains("maxmemory") { Redis::builder() } else { bounded() };
        let redis = base.args(settings.split(' ')).start();
        assert_eq!(problems(&Site::at(&(redis.url() + options)), ""), expected, "{settings}");
    }
    let cluster = Cluster::start_with(bounded(), false);
    assert_eq!(problems(&Site::at(&cluster.url()), ""), ["settings"; 3]);
    for (flags, expected) in
        [("-M", "eviction"), ("-e items", "persistence"), ("-C", "settings"), ("-X", "settings")]
    {
        let memcached = Memcached::builder().args(flags.split(' ')).start();
        assert_eq!(problems(&Site::at(&memcached.url()), ""), [expected], "{flags}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_lopsided_ring_is_found_whatever_made_it_so() {
    let nodes = [(); 3].map(|()| bounded().start());
    let urls = nodes.each_ref().map(Redis::url);
    let ring = |more: &str| {
        Site::new(&format!("[remote]\nservers = {urls:?}\ndeadline = '2s'\n{more}"), ())
    };
    assert_eq!(problems(&ring("hash = 'crc32'"), "")[0], "ring");

    nodes[0].run(&["CONFIG", "SET", "maxmemory", "16mb"]);
    ring("").run("doctor").ended(3).saying("of the memory");
    nodes[0].run(&["CONFIG", "SET", "maxmemory", "64mb"]);

    let wall = ring("").wall().await;
    let posts: Cache<(u8, u16), u8> = wall.cache("posts").route_by(0).build().unwrap();
    let keys = Vec::from_iter((0..2000).map(|post| (7, post)));
    posts.entries(&keys).set(vec![1; 2000]).await.unwrap();
    ring("").run("doctor").ended(3).saying("route_by");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_twemproxy_that_ejects_hosts_is_found() {
    let servers = [Memcached::start(), Memcached::start()];
    let proxy = Twemproxy::over_memcached(&servers);
    let (site, [a, b]) =
        (Site::at(&proxy.url()), servers.each_ref().map(|server| server.address()));
    site.run("doctor").ended(0).saying("--twemproxy");

    for (ejects, expected) in [(false, &[][..]), (true, &["twemproxy"])] {
        let pool = format!(
            "listen: {}\n  hash: md5\n  timeout: 400\n  auto_eject_hosts: {ejects}",
            proxy.address()
        );
        site.write(
            "nutcracker.yml",
            format!("pool:\n  {pool}\n  servers:\n   - {a}:1\n   - {b}:1\n"),
        );
        assert_eq!(problems(&site, "--twemproxy nutcracker.yml"), expected);
    }
}

fn following(database: &Database) -> Site {
    let redis = bounded().start();
    let remote = format!("[remote]\nurl = '{}'\ndeadline = '2s'", redis.url());
    Site::new(&format!("follow.url = '{}'\n{remote}", database.url()), redis)
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_database_that_cannot_be_followed_is_found() {
    for (brand, setting) in
        [(Brand::MariaDb, "binlog_row_metadata"), (Brand::Postgres, "wal_level")]
    {
        assert_eq!(problems(&following(&Database::start(brand)), ""), [""; 0]);

        let stock = Database::builder(brand).stock().start();
        let site = following(&stock);
        site.run("doctor").ended(3).saying("error[replication]").saying(setting);
        stock.kill();
        assert_eq!(problems(&site, ""), ["connection"]);
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_slot_that_lags_or_has_been_left_is_found() {
    let database = Database::start(Brand::Postgres);
    database.run("CREATE TABLE articles (id SERIAL PRIMARY KEY)");
    let site = following(&database);
    let follower = Running(site.command("follow").stderr(Stdio::null()).spawn().unwrap());
    let active = || database.run("SELECT count(*) FROM pg_replication_slots WHERE active");
    wait_until("it has a slot", || active() == "1");
    assert_eq!(problems(&site, ""), [""; 0]);

    let pid = rustix::process::Pid::from_child(&follower.0);
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    database.run(&"INSERT INTO articles DEFAULT VALUES; SELECT pg_switch_wal();".repeat(6));
    assert_eq!(problems(&site, ""), ["slot"]);

    drop(follower);
    wait_until("the slot is free", || active() == "0");
    site.run("doctor").ended(3).saying("pg_drop_replication_slot");
}
