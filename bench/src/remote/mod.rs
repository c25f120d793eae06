//! The parts that need servers: who races in which cells, and which ratios are reported.

mod articles;
mod entrants;
mod heat;
mod ours;
mod peers;
pub mod tags;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use seawall_testbed::table::{self, row};
use tokio::runtime::{Builder, Runtime};

use self::articles::Articles;
use self::entrants::Kind::{self, *};
use self::entrants::Venue;
pub use self::entrants::roomy_memcached;
pub use self::ours::PATIENCE;
use crate::speed::{geometric_mean, short};

#[derive(clap::Args)]
pub struct Options {
    /// The values' sizes
    #[arg(long, value_delimiter = ',', default_value = "100,100000")]
    bytes: Vec<usize>,
    /// The numbers of the client's threads
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// The numbers of tasks that read at once
    #[arg(long, value_delimiter = ',', default_value = "1,64,512")]
    tasks: Vec<usize>,
    /// Only these contestants
    #[arg(long, value_delimiter = ',')]
    only: Vec<Kind>,
    /// Turns for each contestant in each cell. The median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn, if not the part's own
    #[arg(long)]
    turn_ms: Option<u64>,
}

pub struct Part {
    title: &'static str,
    /// How many times faster the first is than the second.
    ratios: &'static [(Kind, Kind)],
    keys_per_read: usize,
    turn_ms: u64,
}

pub const ATTACHED_HITS: Part = Part {
    title: "Local hits with a remote tier attached",
    ratios: &[
        (RedisAttached, Embedded),
        (MemcachedAttached, Embedded),
        (RedisAttached, RedisRsCached),
    ],
    keys_per_read: 1,
    // Long enough for heartbeats and revalidation to fall within turns.
    turn_ms: 200,
};

pub const REDIS_HITS: Part = Part {
    title: "Remote hits on Redis",
    ratios: &[
        (GetOrLoad, RedisRs),
        (Get, RedisRs),
        (Tagged, RedisRs),
        (TwoTiers, RedisRs),
        (GetOrLoad, Amalgam),
        (GetOrLoad, MultiTier),
    ],
    keys_per_read: 1,
    turn_ms: 100,
};

pub const MEMCACHED_HITS: Part = Part {
    title: "Remote hits on memcached",
    ratios: &[(MemcachedGetOrLoad, AsyncMemcached), (MemcachedGet, AsyncMemcached)],
    ..REDIS_HITS
};

pub const BATCHES: Part = Part {
    title: "Remote hits on Redis, in batches of 100",
    ratios: &[(BatchOrLoad, Mget), (BatchGet, Mget)],
    keys_per_read: 100,
    ..REDIS_HITS
};

pub const WATCHING: Part = Part {
    title: "Remote hits on Redis, watched",
    ratios: &[(Watched, GetOrLoad), (Traced, InRequest)],
    ..REDIS_HITS
};

/// Cells that would have more bytes than this on their way at once are left out.
const MOST_IN_FLIGHT: usize = 100_000_000;

pub fn compare(part: &Part, options: &Options) -> Result<()> {
    let mut kinds = Vec::from_iter(part.ratios.iter().flat_map(|&(ours, theirs)| [ours, theirs]));
    kinds.retain(|kind| options.only.is_empty() || options.only.contains(kind));
    kinds.sort();
    kinds.dedup();
    ensure!(!kinds.is_empty(), "none of those contestants is in this part");
    for &threads in &options.threads {
        let mut cells = Vec::new();
        for &bytes in &options.bytes {
            cells.extend(run(part, options, &kinds, threads, bytes)?);
        }
        let threads = if threads == 1 { "one thread".into() } else { format!("{threads} workers") };
        report(&format!("{}, {threads}", part.title), part, &kinds, &cells);
    }
    Ok(())
}

/// A cell's label, and each contestant's keys per second in it.
type Cell = (String, Vec<f64>);

fn run(
    part: &Part,
    options: &Options,
    kinds: &[Kind],
    threads: usize,
    bytes: usize,
) -> Result<Vec<Cell>> {
    let mut crowds = options.tasks.clone();
    crowds.retain(|tasks| (1..=MOST_IN_FLIGHT).contains(&(tasks * part.keys_per_read * bytes)));
    let Some(&most_tasks) = crowds.iter().max() else { return Ok(Vec::new()) };
    // Each task has keys of its own, for two reads at least.
    let keys = (2 * most_tasks * part.keys_per_read).max(if bytes < 10_000 { 8192 } else { 1024 });
    let venue = Venue::new(Arc::new(Articles::new(keys, bytes)), part.keys_per_read, most_tasks);
    let turn = Duration::from_millis(options.turn_ms.unwrap_or(part.turn_ms));

    runtime(threads)?.block_on(async {
        let (mut entrants, mut cells) = (Vec::new(), Vec::new());
        for &kind in kinds {
            entrants.push(kind.enter(&venue).await.context(kind.name())?);
        }
        for tasks in crowds {
            let rates = heat::race(&entrants, tasks, options.rounds.into(), turn).await?;
            cells.push((format!("{}, {tasks}", short(bytes)), rates));
        }
        Ok(cells)
    })
}

fn runtime(threads: usize) -> Result<Runtime> {
    Ok(match threads {
        0 | 1 => Builder::new_current_thread().enable_all().build()?,
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    })
}

fn report(title: &str, part: &Part, kinds: &[Kind], cells: &[Cell]) {
    let rates = |kind: Kind| {
        let at = kinds.iter().position(|&other| other == kind)?;
        Some(cells.iter().map(move |(_, rates)| rates[at] / 1000.0))
    };
    let with_mean = |figures: Vec<f64>| {
        let mean = geometric_mean(figures.iter().copied());
        figures.into_iter().chain([mean])
    };
    let mut rows = Vec::new();
    for &kind in kinds {
        let figures = with_mean(rates(kind).into_iter().flatten().collect());
        rows.push(row(kind.name(), figures.map(|rate| format!("{rate:.1}"))));
    }
    for &(ours, theirs) in part.ratios {
        let Some((a, b)) = rates(ours).zip(rates(theirs)) else { continue };
        let ratios = with_mean(a.zip(b).map(|(a, b)| a / b).collect());
        let label = format!("**{} against {}**", ours.name(), theirs.name());
        rows.push(row(label, ratios.map(|ratio| format!("{ratio:.2}×"))));
    }
    let labels = cells.iter().map(|(label, _)| label.clone()).chain(["geometric mean".into()]);
    table::print(title, row("thousand keys a second (bytes, tasks)", labels), &rows);
}

fn median<T: Copy + PartialOrd>(mut figures: Vec<T>) -> T {
    figures.sort_by(|a, b| a.partial_cmp(b).expect("no figure is NaN"));
    figures[figures.len() / 2]
}
