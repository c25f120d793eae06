//! `seawall proxy` beside twemproxy. Each has one core to itself, and the load and the two servers
//! share another.

mod load;

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use seawall_testbed::{Memcached, Process, Proxy, Redis, table};

use self::load::{Figure, Load, Protocol, Shape};

#[derive(clap::Args)]
pub struct Options {
    /// Only the rows whose label has this in it
    #[arg(long, default_value = "")]
    only: String,
    /// Turns that each proxy takes at a row
    #[arg(long, default_value_t = 31)]
    rounds: usize,
}

/// Short, so that the two turns of a round meet the same noise. Many connections get longer.
const TURN: Duration = Duration::from_millis(100);

const USUAL: Shape = Shape {
    connections: 50,
    pipeline: 16,
    keys: 100_000,
    keys_at_once: 1,
    value: 100,
    writes: false,
};
const SINGLY: Shape = Shape { pipeline: 1, ..USUAL };
const LARGE: Shape = Shape { keys: 200, value: 100_000, ..SINGLY };

const ROWS: [(&str, Shape, &[&str]); 10] = [
    ("get, pipelines of 16", USUAL, &[]),
    ("the same with `--dashboard`", USUAL, &["--dashboard", "0"]),
    ("get of 1,000 hot keys, pipelines of 16", Shape { keys: 1000, ..USUAL }, &["--hot-keys"]),
    ("get, no pipelining", SINGLY, &[]),
    ("set, pipelines of 16", Shape { writes: true, ..USUAL }, &[]),
    ("set, no pipelining", Shape { writes: true, ..SINGLY }, &[]),
    ("get of 100 keys at once", Shape { keys_at_once: 100, ..SINGLY }, &[]),
    ("get of 100 KB", LARGE, &[]),
    ("set of 100 KB", Shape { writes: true, ..LARGE }, &[]),
    ("get, 5,000 connections", Shape { connections: 5000, ..SINGLY }, &[]),
];

pub fn compare(options: &Options) -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let own = std::process::id().to_string();
    let pinned = Command::new("taskset").args(["-pc", "0", &own]).stdout(Stdio::null()).status()?;
    ensure!(pinned.success(), "taskset failed");
    let seawall = std::env::current_exe()?.with_file_name("seawall");
    let seawall = seawall.to_str().context("the path is not UTF-8")?;

    let redis = [Redis::start(), Redis::start()];
    table_of(Protocol::Redis, [&redis[0], &redis[1]], seawall, options)?;
    let memcached = [(); 2].map(|()| Memcached::builder().args(["-t", "1", "-m", "512"]).start());
    table_of(Protocol::Memcached, [&memcached[0], &memcached[1]], seawall, options)
}

fn table_of(
    protocol: Protocol,
    servers: [&Process; 2],
    seawall: &str,
    options: &Options,
) -> anyhow::Result<()> {
    let (is_redis, [first, second]) = (protocol == Protocol::Redis, servers.map(Process::address));
    let file = format!(
        "pool:\n  listen: LISTEN\n  redis: {is_redis}\n  backlog: 4096\n  timeout: 5000\n  servers:\n   - {first}:1 a\n   - {second}:1 b\n"
    );
    let mut rows = Vec::new();
    for (label, shape, flags) in
        ROWS.into_iter().filter(|(label, ..)| label.contains(&options.only))
    {
        let programs =
            [&[Proxy::nutcracker()][..], &[&[seawall, "proxy", "--threads", "1"], flags].concat()];
        let proxies = programs.map(|words| {
            Proxy::start(&[&["taskset", "-c", "1"], words].concat(), "nutcracker.yml", &file)
        });
        let mut loads =
            [Load::new(protocol, shape, &proxies[0])?, Load::new(protocol, shape, &proxies[1])?];
        let mut figures = [Vec::new(), Vec::new()];
        for round in 0..=options.rounds {
            for at in [round % 2, 1 - round % 2] {
                // The first round warms up.
                figures[at].extend(
                    Some(loads[at].run(TURN * (shape.connections as u32).div_ceil(1000))?)
                        .filter(|_| round > 0),
                );
            }
        }
        let compared = |pick: fn(&Figure) -> f64, digits: usize| {
            let [theirs, ours] =
                figures.each_ref().map(|turns| Vec::from_iter(turns.iter().map(pick)));
            let ratio =
                median(ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs).collect());
            [
                format!("{:.digits$} / {:.digits$}", median(theirs), median(ours)),
                format!("{ratio:.2}x"),
            ]
        };
        let cells = [
            compared(|turn| turn.rate / 1e3, 1),
            compared(|turn| turn.cpu * 1e6, 2),
            compared(|turn| turn.p99 * 1e3, 2),
        ]
        .concat();
        rows.push(table::row(label, cells));
    }
    let title = format!("{}: twemproxy / Seawall", if is_redis { "Redis" } else { "memcached" });
    table::print(
        &title,
        [
            "",
            "thousand requests a second",
            "ratio",
            "proxy's CPU µs a request",
            "ratio",
            "p99, ms",
            "ratio",
        ],
        &rows,
    );
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
