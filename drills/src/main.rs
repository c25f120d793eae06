//! Seawall and its peers under stampedes, races and faults of real servers.
//!
//! This process is the coordinator. It starts the servers and four workers, plays the origin, gives
//! the orders, and judges what the workers saw. Only the workers hold a cache.

mod actor;
mod clock;
mod crew;
mod drills;
mod following;
mod history;
mod jobs;
mod newsroom;
mod origin;
mod relay;
mod report;
mod rig;
mod soak;
mod subjects;
mod traffic;
mod vitals;
mod wire;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::drills::{Drill, Fault};
use crate::report::Report;
use crate::rig::Backend;
use crate::subjects::Subject;

/// Prints each drill's table, and fails if Seawall misses a target
#[derive(Parser)]
struct Options {
    /// The drills to run [default: all]
    drills: Vec<Drill>,
    /// Only Seawall, smaller counts, and no targets in milliseconds
    #[arg(long)]
    quick: bool,
    /// Only these caches
    #[arg(long, value_delimiter = ',')]
    subjects: Vec<Subject>,
    /// Only these servers
    #[arg(long, value_delimiter = ',')]
    backends: Vec<Backend>,
    /// Only these faults, in the drill of faults
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// How long the soak lasts. With 0 it has one fault of each part
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=600))]
    minutes: u64,
    /// For the newsroom, an access log in zstd, a key a line [default: 1,000 random requests]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// List the peers' misses too, each with an instance
    #[arg(long)]
    explain: bool,
    /// Be a worker with the first subject, on this URL
    #[arg(long, hide = true)]
    worker: Option<String>,
    /// Play this part instead, with its own argument in place of the worker's URL
    #[arg(long, hide = true, requires = "worker")]
    role: Option<Role>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Follower,
    Reader,
    Newsroom,
}

/// An empty choice stands for everything.
fn chosen<T: PartialEq>(choice: &[T], item: T) -> bool {
    choice.is_empty() || choice.contains(&item)
}

fn main() -> anyhow::Result<ExitCode> {
    let mut options = Options::parse();
    if let Some(url) = &options.worker {
        match options.role {
            Some(Role::Follower) => following::follow(url)?,
            Some(Role::Reader) => following::read(url)?,
            Some(Role::Newsroom) => newsroom::serve(url)?,
            None => {
                worker::run(options.subjects.first().copied().unwrap_or(Subject::Seawall), url)?
            }
        }
        return Ok(ExitCode::SUCCESS);
    }
    if options.quick && options.subjects.is_empty() {
        options.subjects.push(Subject::Seawall);
    }
    let mut report = Report::new(&options);
    for &drill in clap::ValueEnum::value_variants() {
        if chosen(&options.drills, drill) {
            drill.run(&mut report);
        }
    }
    Ok(report.conclude())
}
