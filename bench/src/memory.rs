//! Resident memory, so that the allocator's own overhead counts too.

use std::convert::Infallible;
use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use seawall::Seawall;

use crate::contestants::{TTL, block_on, moka};
use crate::workload::Row;
use seawall_testbed::table::{self, row};

const ENTRIES: usize = 1_000_000;
/// How many distinct keys have passed through at each measurement.
const STAGES: [u64; 3] = [1_000_000, 10_000_000, 100_000_000];

#[derive(Clone, Copy, ValueEnum)]
pub enum Subject {
    /// The keys and values alone, in an array.
    Payload,
    Seawall,
    SeawallLocal,
    #[value(name = "quick_cache")]
    QuickCache,
    Moka,
}

pub fn compare() -> Result<()> {
    let payload = in_child(Subject::Payload, STAGES[0])?[0];
    let mut rows = Vec::new();
    for &subject in &Subject::value_variants()[1..] {
        let keys = STAGES[if matches!(subject, Subject::Moka) { 1 } else { 2 }];
        let stages = in_child(subject, keys)?;
        let overhead = |at| stages.get(at).map(|bytes: &f64| (bytes - payload) / ENTRIES as f64);
        let cells = (0..STAGES.len())
            .map(|at| overhead(at).map_or("not run".into(), |b| format!("{b:.1}")));
        rows.push(row(name(subject), cells));
    }
    let stages = STAGES.map(|keys| format!("after {}M distinct keys", keys / 1_000_000));
    table::print("Memory", row("bytes of overhead per entry, 1M entries", stages), &rows);
    Ok(())
}

fn name(subject: Subject) -> String {
    subject.to_possible_value().unwrap().get_name().into()
}

fn in_child(subject: Subject, keys: u64) -> Result<Vec<f64>> {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.args(["resident", &name(subject), &keys.to_string()]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse()?)).collect()
}

/// Prints the growth of this process at each stage up to `keys`.
pub fn measure(subject: Subject, keys: u64) {
    let resident = || memory_stats::memory_stats().expect("the process's size").physical_mem;
    let before = resident();
    let feed = |store: &mut dyn FnMut(u64)| {
        for key in 1..=keys {
            store(key);
            if STAGES.contains(&key) {
                println!("{}", resident() - before);
            }
        }
    };
    let value = || Arc::new(Row::new());
    match subject {
        Subject::Payload => {
            let mut pairs = Vec::with_capacity(ENTRIES);
            feed(&mut |key| black_box(&mut pairs).push((key, value())));
        }
        Subject::Seawall => {
            let cache = Seawall::local()
                .cache::<u64, _>("rows")
                .ttl(TTL)
                .capacity(ENTRIES)
                .build()
                .unwrap();
            let loader = || async { Ok::<_, Infallible>(Some(Row::new())) };
            feed(&mut |key| _ = block_on(cache.get_or_load(&key, loader)).unwrap());
        }
        Subject::SeawallLocal => {
            let cache = seawall_local::Cache::builder(ENTRIES).ttl(TTL).build();
            feed(&mut |key| cache.insert(key, value()));
        }
        Subject::QuickCache => {
            let cache = quick_cache::sync::Cache::new(ENTRIES);
            feed(&mut |key| cache.insert(key, value()));
        }
        Subject::Moka => {
            let cache = moka(ENTRIES);
            feed(&mut |key| cache.insert(key, value()));
        }
    }
}
