//! Seawall beside its peers. `bench/run` runs every part; docs/performance.md has the method.

mod attributes;
mod contestants;
mod hit_ratio;
mod memory;
mod operations;
mod plot;
mod proxy;
mod race;
mod remote;
mod speed;
mod sql;
mod watching;
mod workload;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
enum Part {
    /// Reads of keys that are all cached
    Hits(speed::Options),
    /// Reads with room for a tenth of the keys, loading the rest
    ReadThrough(speed::Options),
    /// The same through attributes and a loading cache
    Attributes(speed::Options),
    /// What metrics, spans and a dashboard add to a local hit
    Watching(speed::Options),
    /// The same, to a remote hit
    RemoteWatching(remote::Options),
    /// Bytes per entry, and growth over many distinct keys
    Memory,
    /// `seawall replay` and the peers on a folder of *.txt.zst access logs
    HitRatio { traces: PathBuf },
    /// Local hits with a remote tier attached
    AttachedHits(remote::Options),
    /// Remote hits on Redis
    RedisHits(remote::Options),
    /// Remote hits on memcached
    MemcachedHits(remote::Options),
    /// Remote hits on Redis, 100 keys at a time
    Batches(remote::Options),
    /// Invalidating a tag on few entries and on many
    Tags(remote::tags::Options),
    /// Every operation on each kind of pool, beside a bare client
    Operations(operations::Options),
    /// `seawall proxy` beside twemproxy
    Proxy(proxy::Options),
    /// Cached and uncached statements beside sqlx alone
    Sql,
    /// Draws the ratios in each page's tables, beside it as SVG
    Plot { pages: Vec<PathBuf> },
    /// One measurement of `memory`, which needs a process to itself
    #[command(hide = true)]
    Resident { subject: memory::Subject, keys: u64 },
}

fn main() -> anyhow::Result<()> {
    match Part::parse() {
        Part::Hits(options) => speed::hits(&options),
        Part::ReadThrough(options) => speed::read_through(&options),
        Part::Attributes(options) => speed::attributes(&options),
        Part::Watching(options) => watching::compare(&options)?,
        Part::RemoteWatching(options) => {
            watching::record_all()?;
            remote::compare(&remote::WATCHING, &options)?;
        }
        Part::Memory => memory::compare()?,
        Part::HitRatio { traces } => hit_ratio::compare(&traces)?,
        Part::AttachedHits(options) => remote::compare(&remote::ATTACHED_HITS, &options)?,
        Part::RedisHits(options) => remote::compare(&remote::REDIS_HITS, &options)?,
        Part::MemcachedHits(options) => remote::compare(&remote::MEMCACHED_HITS, &options)?,
        Part::Batches(options) => remote::compare(&remote::BATCHES, &options)?,
        Part::Tags(options) => remote::tags::compare(&options)?,
        Part::Operations(options) => operations::compare(&options)?,
        Part::Proxy(options) => proxy::compare(&options)?,
        Part::Sql => sql::compare()?,
        Part::Plot { pages } => pages.iter().try_for_each(|page| plot::draw(page))?,
        Part::Resident { subject, keys } => memory::measure(subject, keys),
    }
    Ok(())
}
