//! `seawall replay`: an access log through the real read path.

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use seawall::{Cache, Seawall};
use serde::Serialize;

use crate::output::Output;
use crate::trace::Trace;

const BAR_WIDTH: f64 = 40.0;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cut -d' ' -f7 access.log | seawall replay - --capacity 1000,10000,100000"
)]
pub struct Args {
    /// The log: one key a line, plain or compressed with gzip or zstd; - for standard input
    trace: PathBuf,

    /// The cache's size in entries; several, as in 1000,10000,100000, give a curve
    #[arg(long, short, required = true, value_name = "N")]
    #[arg(value_delimiter = ',', value_parser = entries)]
    capacity: Vec<usize>,
}

fn entries(text: &str) -> Result<usize, &'static str> {
    let text = text.trim();
    if text.len() > 1 && text.starts_with('0') {
        return Err("commas separate capacities, so write 10,000 as 10000");
    }
    text.parse().map_err(|_| "expected a whole number of entries, such as 10000")
}

#[derive(Serialize)]
struct Report {
    capacity: usize,
    requests: u64,
    hits: u64,
    loads: u64,
    hit_ratio: f64,
}

pub async fn run(mut args: Args, output: Output) -> Result<()> {
    args.capacity.sort_unstable();
    args.capacity.dedup();
    let reports = replay(Trace::open(&args.trace)?, &args.capacity).await?;

    let mut out = io::stdout().lock();
    if !output.json {
        return Ok(print_curve(&mut out, &reports)?);
    }
    for report in &reports {
        writeln!(out, "{}", serde_json::to_string(report)?)?;
    }
    Ok(())
}

async fn replay(mut trace: Trace, capacities: &[usize]) -> Result<Vec<Report>> {
    let wall = Seawall::local();
    let mut caches: Vec<Cache<Box<[u8]>, ()>> = Vec::new();
    for &capacity in capacities {
        let cache = wall.cache(capacity.to_string()).ttl(Duration::MAX).capacity(capacity);
        caches.push(cache.local_only().build()?);
    }

    while let Some(keys) = trace.next_keys()? {
        for cache in &caches {
            for key in keys.clone() {
                cache.get_or_load(key, || async { Ok::<_, Infallible>(Some(())) }).await?;
            }
        }
    }

    let reports = caches.iter().map(Cache::stats).zip(capacities).map(|(stats, &capacity)| {
        let requests = stats.hits + stats.misses;
        let hit_ratio = stats.hits as f64 / requests.max(1) as f64;
        Report { capacity, requests, hits: stats.hits, loads: stats.loads, hit_ratio }
    });
    Ok(reports.collect())
}

fn print_curve(out: &mut impl Write, reports: &[Report]) -> io::Result<()> {
    writeln!(
        out,
        "{:>12} {:>12} {:>12} {:>12}  hit ratio",
        "capacity", "requests", "hits", "loads"
    )?;
    for Report { capacity, requests, hits, loads, hit_ratio } in reports {
        let percent = hit_ratio * 100.0;
        write!(out, "{capacity:>12} {requests:>12} {hits:>12} {loads:>12} {percent:>9.2}%")?;
        if reports.len() > 1 {
            write!(out, "  {}", "#".repeat((hit_ratio * BAR_WIDTH).round() as usize))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
