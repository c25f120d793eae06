//! Every operation, in many sizes and on each kind of pool, beside a bare client doing the least that
//! an application would do by hand.

mod bare;
mod ours;
mod venue;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use seawall_testbed::table::{self, row};
use serde::{Deserialize, Serialize};

use self::Operation::*;
use self::bare::Bare;
use self::ours::Ours;
use self::venue::Backend;

const TASKS: usize = 32;
const ROUNDS: usize = 7;
const TURN: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Options {
    /// Only these
    #[arg(long, value_delimiter = ',')]
    backends: Vec<Backend>,
    /// Only the rows whose label has this in it
    #[arg(long, default_value = "")]
    only: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Hit,
    AttributeHit,
    LoadingHit,
    Lacking,
    Miss,
    Set,
    Update,
    Modify,
    Invalidate,
    InvalidateTag,
}

#[derive(Clone, Copy)]
struct Shape {
    key: usize,
    value: usize,
    batch: usize,
    tags: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Page {
    number: u64,
    text: String,
}

const USUAL: Shape = Shape { key: 20, value: 300, batch: 1, tags: 0 };

const ROWS: [(&str, Operation, Shape); 25] = [
    ("hit", Hit, USUAL),
    ("hit through `#[cached]`", AttributeHit, USUAL),
    ("hit through a loading cache", LoadingHit, USUAL),
    ("hit, key of 200 bytes", Hit, Shape { key: 200, ..USUAL }),
    ("hit, value of 30 KB", Hit, Shape { value: 30_000, ..USUAL }),
    ("hit, 3 tags", Hit, Shape { tags: 3, ..USUAL }),
    ("hit, 30 tags", Hit, Shape { tags: 30, ..USUAL }),
    ("hits, 10 at once", Hit, Shape { batch: 10, ..USUAL }),
    ("hits, 1,000 at once", Hit, Shape { batch: 1000, ..USUAL }),
    ("hits, 10,000 at once", Hit, Shape { batch: 10_000, ..USUAL }),
    ("hits, 1,000 at once, 3 tags", Hit, Shape { batch: 1000, tags: 3, ..USUAL }),
    ("`get` that misses", Lacking, USUAL),
    ("miss and load", Miss, USUAL),
    ("miss and load, value of 30 KB", Miss, Shape { value: 30_000, ..USUAL }),
    ("miss and load, 3 tags", Miss, Shape { tags: 3, ..USUAL }),
    ("misses, 1,000 at once", Miss, Shape { batch: 1000, ..USUAL }),
    ("misses, 10,000 at once", Miss, Shape { batch: 10_000, ..USUAL }),
    ("`set`", Set, USUAL),
    ("`set`, 1,000 at once", Set, Shape { batch: 1000, ..USUAL }),
    ("`update`", Update, USUAL),
    ("`modify`", Modify, USUAL),
    ("`invalidate`", Invalidate, USUAL),
    ("`invalidate`, 1,000 at once", Invalidate, Shape { batch: 1000, ..USUAL }),
    ("`invalidate`, 10,000 at once", Invalidate, Shape { batch: 10_000, ..USUAL }),
    ("`invalidate_tag`", InvalidateTag, USUAL),
];

impl Shape {
    fn keys(self, first: usize) -> Vec<String> {
        let start = "x".repeat(self.key - 12);
        (first..first + self.batch).map(|number| format!("{start}{number:012}")).collect()
    }

    /// One is the key's own, and the others are shared with many.
    fn tags(self, key: &str) -> Vec<String> {
        let tag = |nth| format!("tag{nth}:{}", &key[if nth == 0 { 0 } else { key.len() - 1 }..]);
        (0..self.tags).map(tag).collect()
    }

    fn page(self) -> Page {
        Page {
            number: 7,
            text: std::iter::repeat_with(fastrand::alphanumeric).take(self.value).collect(),
        }
    }
}

pub fn compare(options: &Options) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut backends = Backend::value_variants().to_vec();
    backends.retain(|backend| options.backends.is_empty() || options.backends.contains(backend));
    let chosen = || ROWS.into_iter().filter(|(label, ..)| label.contains(&options.only));
    let mut rows = Vec::from_iter(chosen().map(|(label, ..)| vec![label.to_owned()]));
    for backend in &backends {
        let venue = runtime.block_on(backend.start())?;
        for (nth, ((label, operation, shape), row)) in chosen().zip(&mut rows).enumerate() {
            let ours = runtime.block_on(async { Ours::new(&venue.wall, nth, shape) })?;
            let measured = runtime.block_on(race(&ours, &venue.bare, operation, shape));
            let (rate, ratio) = measured.with_context(|| format!("{label} on {backend:?}"))?;
            row.push(format!("{:.0}, {ratio:.2}×", rate / 1000.0));
        }
    }
    let names = backends.iter().map(|backend| format!("{backend:?}"));
    table::print(
        "Operations",
        row("thousand keys a second, and against the bare client", names),
        &rows,
    );
    Ok(())
}

/// Seawall's keys a second, and how many times the bare client's that is.
async fn race(ours: &Ours, bare: &Bare, operation: Operation, shape: Shape) -> Result<(f64, f64)> {
    // Without a server nothing waits, and the clock costs more than a hit.
    let (tasks, stride) = match bare {
        Bare::Quick(_) => (1, 256_usize.div_ceil(shape.batch)),
        _ => ((2000 / shape.batch).clamp(1, TASKS), 1),
    };
    let calls = (2048 / shape.batch).max(tasks);
    let known = Vec::from_iter((0..calls).map(|call| shape.keys(call * shape.batch)));
    if matches!(operation, Hit | AttributeHit | LoadingHit | Modify) {
        for keys in &known {
            ours.call(Set, keys).await?;
            bare.call(0, Set, keys, shape, &ours.page).await?;
        }
    }

    let unused = Cell::new(fastrand::usize(1 << 30..1 << 39));
    // A cache that is still growing pays for new pages of memory.
    if operation == Miss && matches!(bare, Bare::Quick(_)) {
        for first in (0..2 * ours::ROOM).step_by(shape.batch) {
            let keys = shape.keys(unused.get() - 4 * ours::ROOM + first);
            ours.call(Miss, &keys).await?;
            bare.call(0, Miss, &keys, shape, &ours.page).await?;
        }
    }
    let turn = async |is_ours: bool| -> Result<f64> {
        let (began, known, unused) = (Instant::now(), &known, &unused);
        let task = async |task: usize| {
            let mut done = 0;
            while done == 0 || done % stride != 0 || began.elapsed() < TURN {
                let new = matches!(operation, Miss | Lacking)
                    .then(|| shape.keys(unused.replace(unused.get() + shape.batch)));
                let keys = new.as_ref().unwrap_or(&known[(task + done * tasks) % calls]);
                match is_ours {
                    true => ours.call(operation, keys).await?,
                    false => bare.call(task, operation, keys, shape, &ours.page).await?,
                }
                done += 1;
            }
            anyhow::Ok(done * shape.batch)
        };
        let done: usize = try_join_all((0..tasks).map(task)).await?.iter().sum();
        Ok(done as f64 / began.elapsed().as_secs_f64())
    };

    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let mut rates = [0.0; 2];
        for at in [round % 2, 1 - round % 2] {
            rates[at] = turn(at == 0).await?;
        }
        rounds.push((rates[0], rates[0] / rates[1]));
    }
    ours.check()?;
    rounds.sort_by(|a, b| a.1.total_cmp(&b.1));
    Ok(rounds[ROUNDS / 2])
}
