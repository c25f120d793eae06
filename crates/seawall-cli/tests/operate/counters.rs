//! The metrics beside what the origin and the servers have counted for themselves.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall::{Error, Source};

use crate::support::*;

const OPERATIONS: [&str; 3] = ["get", "put", "delete"];

/// Kept by the callers and by the origin.
#[derive(Default)]
struct Counts {
    reads: AtomicU64,
    local: AtomicU64,
    remote: AtomicU64,
    queries: AtomicU64,
    failed: AtomicU64,
    refused: AtomicU64,
}

fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

/// `others` is how many of the server's can be no requests.
#[track_caller]
fn agree(what: &str, metric: u64, counted: u64, others: u64) {
    println!("{what}: {metric} by the metrics, and {counted} counted");
    assert!(metric > 0 && (metric..=metric + others).contains(&counted), "{what}");
}

/// Some rows are absent and some queries fail.
async fn call(cache: Cache<u64, u64>, counts: Arc<Counts>, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..1000 {
        let id = (2000.0 * random.f64().powi(4)) as u64;
        if random.u8(..50) == 0 {
            cache.invalidate(&id).await.unwrap();
        }
        let query = async || {
            count(&counts.queries);
            tokio::time::sleep(Duration::from_millis(2)).await;
            if id % 97 == 13 {
                count(&counts.failed);
                return Err(std::fmt::Error);
            }
            Ok((id % 10 != 3).then_some(id))
        };
        count(&counts.reads);
        match cache.entry(&id).read(query).await {
            Ok(answer) if answer.source == Source::Local => count(&counts.local),
            Ok(answer) if answer.source == Source::Remote => count(&counts.remote),
            Err(Error::Overloaded | Error::BreakerOpen) => count(&counts.refused),
            _ => {}
        }
    }
}

/// Two instances under a skewed load. Returns the sum of any metric over both.
async fn drill(url: &str) -> impl Fn(&str, &str) -> u64 + use<> {
    let (site, counts) = (Site::at(url), Arc::<Counts>::default());
    let (mut callers, mut instances) = (tokio::task::JoinSet::new(), Vec::new());
    for instance in 0..2 {
        let wall = site.wall().await;
        wall.origin("db").max_loads(2).max_queued(2).build().unwrap();
        let cache = wall
            .cache("rows")
            .origin("db")
            .capacity(200)
            .ttl(HOUR)
            .absent_ttl(HOUR)
            .build()
            .unwrap();
        for caller in 0..16 {
            callers.spawn(call(cache.clone(), counts.clone(), 16 * instance + caller));
        }
        instances.push((serve(&wall).await, cache));
    }
    callers.join_all().await;
    // A lease that was not used is given back after its caller has its answer.
    tokio::time::sleep(Duration::from_millis(500)).await;

    let scrapes = Vec::from_iter(instances.iter().map(|(address, _)| Scrape::of(address)));
    let sum =
        move |name: &str, label: &str| scrapes.iter().map(|scrape| scrape.sum(name, label)).sum();
    for (name, label, own) in [
        ("cache_reads_total", "", &counts.reads),
        ("cache_hits_total", "local", &counts.local),
        ("cache_hits_total", "remote", &counts.remote),
        ("origin_load_duration_seconds_count", "", &counts.queries),
        ("origin_errors_total", "", &counts.failed),
    ] {
        agree(&format!("{name} {label}"), sum(name, label), own.load(Relaxed), 0);
    }
    assert_eq!(
        sum("cache_loads_total", ""),
        counts.queries.load(Relaxed) - counts.failed.load(Relaxed)
    );
    // Those who waited for a load that was refused are told so too.
    let (refused, told) = (sum("origin_refusals_total", ""), counts.refused.load(Relaxed));
    assert!((1..=told).contains(&refused), "{refused} of {told}");
    assert_eq!(sum("node_errors_total", ""), 0);
    sum
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn the_library_counts_what_the_origin_and_memcached_count() {
    let server = Memcached::start();
    let sum = drill(&server.url()).await;
    let [gets, puts, deletes] = OPERATIONS.map(|name| sum("node_requests_total", name));
    agree("deletes", deletes, server.stat("delete_hits") + server.stat("delete_misses"), 0);
    // A conditional write reads its key, and each instance reads one as a probe four times a second.
    let probes = 2 * 4 * (server.stat("uptime") + 1);
    agree("reads and writes", gets + puts, server.stat("cmd_get"), probes);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn the_library_counts_what_the_origin_and_redis_count() {
    let server = Redis::start();
    let sum = drill(&server.url()).await;
    // It counts commands, and one of those can delete many keys.
    let [gets, puts, _] = OPERATIONS.map(|name| sum("node_requests_total", name));
    let number = |field: &str| -> u64 {
        let text = server.info(field).unwrap();
        text.trim_start_matches("calls=").split(',').next().unwrap().parse().unwrap()
    };
    // Each connection starts by trying its rights. A conditional write looks its key up, and once more if
    // it is refused.
    let (trials, refused) = (4, number("cmdstat_get"));
    let lookups = number("keyspace_hits") + number("keyspace_misses");
    agree("reads and writes", gets + puts, lookups - refused, 3 * trials);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn the_proxy_counts_what_its_servers_count() {
    let (servers, port) = ([Memcached::start(), Memcached::start()], Port::free());
    let file = format!(
        "[remote]\nservers = {:?}\n[proxy.web]\nlisten = 'LISTEN'",
        servers.each_ref().map(Memcached::url)
    );
    let proxy = Proxy::start(
        &[SEAWALL, "proxy", "--dashboard", &port.number.to_string()],
        "seawall.toml",
        &file,
    );

    let mut client = TcpStream::connect(proxy.address()).unwrap();
    (0..300).for_each(|key| write!(client, "set k{key} 0 0 1\r\nx\r\n").unwrap());
    (0..500).for_each(|key| write!(client, "get k{key}\r\nget k{key} j{key} k0\r\n").unwrap());
    BufReader::new(&client).lines().filter(|line| line.as_ref().unwrap() == "END").nth(999);

    let address = format!("127.0.0.1:{}", port.number);
    wait_until("the dashboard is up", || TcpStream::connect(&address).is_ok());
    let scrape = Scrape::of(&address);
    for server in &servers {
        let counted = |what| scrape.sum(&format!("proxy_server_{what}_total"), &server.address());
        let [hits, misses, sets] =
            ["get_hits", "get_misses", "cmd_set"].map(|name| server.stat(name));
        assert_eq!(
            ["hits", "misses", "requests"].map(counted),
            [hits, misses, hits + misses + sets]
        );
    }
    assert_eq!(scrape.sum("proxy_server_hits_total", ""), 1100);
}
