//! Seawall beside its peers. `bench/run` runs every part; docs/performance.md has the method.

mod contestants;
mod hit_ratio;
mod memory;
mod race;
mod speed;
mod workload;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
enum Part {
    /// Reads of keys that are all cached
    Hits(speed::Options),
    /// Reads with room for a tenth of the keys, loading the rest
    ReadThrough(speed::Options),
    /// Bytes per entry, and growth over many distinct keys
    Memory,
    /// `seawall replay` and the peers on a folder of *.txt.zst access logs
    HitRatio { traces: PathBuf },
    /// One measurement of `memory`, which needs a process to itself
    #[command(hide = true)]
    Resident { subject: memory::Subject, keys: u64 },
}

fn main() -> anyhow::Result<()> {
    match Part::parse() {
        Part::Hits(options) => speed::hits(&options),
        Part::ReadThrough(options) => speed::read_through(&options),
        Part::Memory => memory::compare()?,
        Part::HitRatio { traces } => hit_ratio::compare(&traces)?,
        Part::Resident { subject, keys } => memory::measure(subject, keys),
    }
    Ok(())
}
