//! Each set-up starts, and its faults take effect.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use seawall_testbed::{Cluster, Memcached, Redis, Sentinel, Twemproxy, wait_until};

fn first_line(address: &str, request: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(request.as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line)
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn redis_freezes_restarts_from_its_snapshot_and_dies_with_its_handle() {
    let redis = Redis::start();
    let address = redis.address();
    redis.run(&["SET", "k", "saved"]);
    redis.run(&["SAVE"]);
    redis.run(&["DEL", "k"]);
    redis.restart();
    assert_eq!(redis.query::<String>(&["GET", "k"]), "saved");
    redis.freeze();
    assert!(first_line(&address, "PING\r\n").is_err());
    redis.thaw();
    assert_eq!(first_line(&address, "PING\r\n").unwrap(), "+PONG\r\n");
    redis.freeze();
    drop(redis);
    assert!(TcpStream::connect(address).is_err());
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn every_transport_and_login_starts() {
    let redis = Redis::builder().user("ada", "secret");
    assert!(first_line(&redis.clone().start().address(), "PING\r\n").unwrap().contains("NOAUTH"));
    for redis in [redis.clone().tls(), redis.clone().mutual_tls(), redis.unix()] {
        redis.start().run(&["AUTH", "ada", "secret"]);
    }
    let plain = Memcached::builder().user("ada", "secret");
    for memcached in [plain.clone().tls(), plain.clone().mutual_tls(), plain.clone().unix(), plain]
    {
        let memcached = memcached.extstore().start();
        assert_eq!(memcached.command("set k 0 0 1\r\nv"), "STORED\r\n");
        memcached.restart();
        assert_eq!(memcached.stat("curr_items"), 0);
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn sentinel_promotes_the_replica() {
    let group = Sentinel::start();
    let heir = group.replica().port();
    let dead = group.kill_primary();
    assert!(group.primary().port() == heir && group.primary().is_primary());
    dead.restart();
    group.fail_over();
    assert_eq!(group.primary().port(), dead.port());
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn cluster_moves_keys_and_promotes_replicas() {
    let mut cluster = Cluster::with_replicas();
    let slot: u16 = cluster.nodes()[0].query(&["CLUSTER", "KEYSLOT", "k"]);
    cluster.owner(slot).run(&["SET", "k", "v"]);
    let heir = cluster.fail_over(cluster.owner(slot));
    cluster.replica_of(heir).catch_up_with(heir);
    cluster.kill_primary(heir);
    heir.restart();
    cluster.add_primary();
    let newcomer = &cluster.nodes()[6];
    cluster.migrate(slot..slot + 200, newcomer);
    assert_eq!(newcomer.query::<String>(&["GET", "k"]), "v");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn twemproxy_reaches_its_back_ends() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    let proxies = [Twemproxy::over_redis([&redis]), Twemproxy::over_memcached([&memcached])];
    first_line(&proxies[0].address(), "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1\r\nv\r\n").unwrap();
    first_line(&proxies[1].address(), "set k 0 0 1\r\nv\r\n").unwrap();
    wait_until("both hold the key", || {
        redis.query::<u64>(&["DBSIZE"]) == 1 && memcached.stat("curr_items") == 1
    });
}
