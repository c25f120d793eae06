//! What a hit costs with metrics, spans and a dashboard, all on.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::Seawall;
use seawall_testbed::table::{self, row};

use crate::contestants::{get_or_load, seawall};
use crate::race::{ROUNDS, TURN, race};
use crate::speed::{Options, geometric_mean, short};
use crate::workload::{Numbers, Requests, Texts, every_rank, zipf_ranks};

/// For the sampler to find its rate.
const SETTLING: Duration = Duration::from_millis(2200);
const RACES: usize = 7;

/// Serves an instance's dashboard, and reads its data and its metrics every second until dropped.
pub struct Watcher {
    address: SocketAddr,
    _until_dropped: mpsc::Sender<()>,
}

impl Watcher {
    pub fn start(wall: &Seawall) -> Result<Self> {
        let (monitor, listener) =
            (wall.monitor().clone(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        let (address, (_until_dropped, dropped)) = (listener.local_addr()?, mpsc::channel());
        listener.set_nonblocking(true)?;
        thread::spawn(move || -> Result<()> {
            let runtime = tokio::runtime::Runtime::new()?;
            let _within = runtime.enter();
            runtime.spawn(monitor.serve(listener.try_into()?));
            while dropped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                get(address, "/?after=0").and(get(address, "/metrics"))?;
            }
            Ok(())
        });
        Ok(Self { address, _until_dropped })
    }
}

fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut answer)?;
    Ok(answer)
}

/// Gives the process a recorder of metrics, and a subscriber that takes every span.
pub fn record_all() -> Result<()> {
    PrometheusBuilder::new().install_recorder()?;
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(std::io::sink)
        .init();
    Ok(())
}

pub fn compare(options: &Options) -> Result<()> {
    record_all()?;
    let mut cells = Vec::new();
    for &entries in &options.entries {
        for &threads in &options.threads {
            cells.extend([cell::<Numbers>(entries, threads)?, cell::<Texts>(entries, threads)?]);
        }
    }
    let mean = geometric_mean(cells.iter().map(|(_, _, cost)| *cost));
    let percent = |cost: f64| format!("{:+.1}%", 100.0 * (cost - 1.0));
    let rows = [
        row(
            "unwatched, ns",
            cells.iter().map(|(_, nanos, _)| format!("{nanos:.1}")).chain([String::new()]),
        ),
        row("watched", cells.iter().map(|(_, _, cost)| percent(*cost)).chain([percent(mean)])),
    ];
    let labels = cells.iter().map(|(label, ..)| label.clone()).chain(["geometric mean".into()]);
    table::print("Local hits, watched", row("key, entries, threads", labels), &rows);
    Ok(())
}

/// Two tables with the same keys differ by more than this costs. So one cache is timed before and
/// after it is watched, each time against a twin that takes turns with it and never is.
fn cell<R: Requests>(entries: usize, threads: usize) -> Result<(String, f64, f64)> {
    let requests =
        R::new(&[every_rank(entries), zipf_ranks(entries, ROUNDS * TURN * threads)].concat());
    let walls = [Seawall::local(), Seawall::local()];
    let players = walls.each_ref().map(|wall| get_or_load::<R>(seawall::<R>(wall, 2 * entries)));
    players.iter().for_each(|player| _ = player(&requests, 0..entries));
    let measure = || {
        let began = Instant::now();
        while began.elapsed() < SETTLING {
            race(&players, &requests, entries, threads);
        }
        let mut races = [(); RACES].map(|()| race(&players, &requests, entries, threads));
        races.sort_by(|a, b| (a[0].nanos / a[1].nanos).total_cmp(&(b[0].nanos / b[1].nanos)));
        let median = &races[RACES / 2];
        (median[0].nanos, median[0].nanos / median[1].nanos)
    };

    let (nanos, before) = measure();
    let watcher = Watcher::start(&walls[0])?;
    let (_, after) = measure();
    ensure!(get(watcher.address, "/?after=0")?.contains("\"key\":"), "no key was sampled");
    Ok((format!("{}, {}, {threads}", R::NAME, short(entries)), nanos, after / before))
}
