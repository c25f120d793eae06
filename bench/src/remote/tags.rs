//! The time that `invalidate_tag` takes, on ten entries and on very many.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use seawall::{Cache, Seawall};
use seawall_testbed::Redis;
use seawall_testbed::table::{self, row};

use super::entrants::roomy_memcached;
use super::ours::{TTL, connect};
use super::{median, runtime};
use crate::speed::short;

const FEW: usize = 10;
const BATCH: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// How many entries carry the larger tag
    #[arg(long, default_value_t = 1_000_000)]
    entries: usize,
    /// Each stores all the entries again. The median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Use memcached instead of Redis
    #[arg(long)]
    memcached: bool,
}

pub fn compare(options: &Options) -> Result<()> {
    let (redis, memcached) = (LazyCell::new(Redis::start), LazyCell::new(roomy_memcached));
    let (name, url) =
        if options.memcached { ("memcached", memcached.url()) } else { ("Redis", redis.url()) };
    let [few, many] = runtime(1)?.block_on(measure(&url, options))?;
    let micros = [few, many].map(|time| time.as_micros().to_string());
    let ratio = format!("{:.2}×", many.div_duration_f64(few));
    let rows = [row(name, micros.into_iter().chain([ratio]))];
    let sizes = [FEW, options.entries].map(|entries| format!("{} entries", short(entries)));
    let header = row("µs", sizes.into_iter().chain(["ratio".into()]));
    table::print("Invalidating a tag, with the entries in both tiers", header, &rows);
    Ok(())
}

async fn measure(url: &str, options: &Options) -> Result<[Duration; 2]> {
    let (wall, other) = (connect(url).await?, connect(url).await?);
    let cache: Cache<usize, usize> =
        wall.cache("rows").ttl(TTL).capacity(2 * (options.entries + FEW)).build()?;
    let witness: Cache<usize, usize> = other.cache("rows").ttl(TTL).remote_only().build()?;
    let groups = [("few", 0..FEW), ("many", FEW..FEW + options.entries)];
    let samples = Vec::from_iter(groups.iter().flat_map(|(_, keys)| [keys.start, keys.end - 1]));

    let mut times = [Vec::new(), Vec::new()];
    for round in 0..usize::from(options.rounds) {
        for (tag, keys) in &groups {
            for keys in Vec::from_iter(keys.clone()).chunks(BATCH) {
                let entries = cache.entries(keys).tags(|_| vec![tag.to_string()]);
                entries.set(keys.iter().copied()).await?;
            }
        }
        let found = witness.entries(&samples).get().await?;
        ensure!(found.iter().all(Option::is_some), "the server lacks tagged entries");
        for at in [round % 2, 1 - round % 2] {
            times[at].push(time(&wall, groups[at].0).await?);
        }
        let found = [witness.entries(&samples).get().await?, cache.entries(&samples).get().await?];
        ensure!(found.iter().flatten().all(Option::is_none), "an entry outlived its tag");
    }
    Ok(times.map(median))
}

async fn time(wall: &Seawall, tag: &str) -> Result<Duration> {
    // There is one sample for each filling, so the path must be warm for it.
    for _ in 0..20 {
        wall.invalidate_tag("unused").await?;
    }
    let began = Instant::now();
    wall.invalidate_tag(tag).await?;
    Ok(began.elapsed())
}
