//! The timed parts: who races in which cells, and which ratios are reported.

use std::cell::LazyCell;
use std::sync::Arc;

use crate::attributes::Service;
use crate::contestants::Kind::{self, *};
use crate::race::{Figure, ROUNDS, TURN, race};
use crate::workload::{Numbers, Requests, Texts, every_rank, zipf_ranks};
use seawall_testbed::table::{self, row};

#[derive(clap::Args)]
pub struct Options {
    /// The caches' sizes
    #[arg(long, value_delimiter = ',', default_value = "10000,1000000")]
    pub entries: Vec<usize>,
    /// The numbers of threads
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    pub threads: Vec<usize>,
}

/// How many times faster the first is than the second.
type Ratio = (Kind, Kind);

/// A cell's label, and each contestant's figure in it.
type Cell = (String, Vec<Figure>);

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    AllCached,
    TenTimesTheRoom,
}

const SHARDED: bool = cfg!(feature = "sharded-lock");

pub fn hits(options: &Options) {
    let ratios = [
        (Peek, Quick),
        (GetOrLoad, Quick),
        (GetOrLoad, QuickWithExpiry),
        (GetOrLoad, MokaGet),
        (Tagged, GetOrLoad),
        (TaggedAmidInvalidations, GetOrLoad),
    ];
    let ratios = &ratios[..if SHARDED { 3 } else { ratios.len() }];
    report("Hits", ratios, options, Keys::AllCached);
    let one_key = Options { entries: vec![1], threads: options.threads.clone() };
    report("Hits on one hot key", &ratios[..2], &one_key, Keys::AllCached);
}

pub fn attributes(options: &Options) {
    let ratios = [
        (Attribute, Direct),
        (SyncAttribute, Direct),
        (Loading, Direct),
        (Attribute, Cached),
        (Attribute, ConcurrentCached),
    ];
    report("Hits through attributes", &ratios, options, Keys::AllCached);
    let small = Options { entries: options.entries[..1].into(), threads: options.threads.clone() };
    report("Read-through by attributes", &ratios[..3], &small, Keys::TenTimesTheRoom);
}

pub fn read_through(options: &Options) {
    let ratios = [
        (LocalPeek, Quick),
        (LocalGet, Quick),
        (GetOrLoad, Quick),
        (GetOrLoad, MokaGetWith),
        (GetOrLoad, MokaSync),
    ];
    let ratios = &ratios[..if SHARDED { 2 } else { ratios.len() }];
    report("Read-through", ratios, options, Keys::TenTimesTheRoom);
}

fn report(title: &str, ratios: &[Ratio], options: &Options, keys: Keys) {
    let mut kinds = Vec::new();
    for kind in ratios.iter().map(|ratio| ratio.0).chain(ratios.iter().map(|ratio| ratio.1)) {
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    let mut cells = run::<Numbers>(&kinds, options, keys);
    cells.extend(run::<Texts>(&kinds, options, keys));
    let figures = |kind: Kind| {
        let at = kinds.iter().position(|&other| other == kind).unwrap();
        cells.iter().map(move |(_, figures)| figures[at])
    };

    let mut rows = Vec::new();
    for &kind in &kinds {
        let times = figures(kind).map(|Figure { nanos, hit_ratio }| match keys {
            Keys::AllCached => format!("{nanos:.1}"),
            Keys::TenTimesTheRoom => format!("{nanos:.0} ({:.0}%)", hit_ratio * 100.0),
        });
        let mean = geometric_mean(figures(kind).map(|figure| figure.nanos));
        rows.push(row(kind.name(), times.chain([format!("{mean:.1}")])));
    }
    for &(ours, theirs) in ratios {
        let each = || figures(ours).zip(figures(theirs)).map(|(a, b)| b.nanos / a.nanos);
        let all = each().chain([geometric_mean(each())]).map(|ratio| format!("{ratio:.2}×"));
        rows.push(row(format!("**{} against {}**", ours.name(), theirs.name()), all));
    }
    let title = if SHARDED { format!("{title}, against `sharded-lock`") } else { title.into() };
    let labels = cells.iter().map(|(label, _)| label.clone()).chain(["geometric mean".into()]);
    table::print(&title, row("ns per read (key, entries, threads)", labels), &rows);
}

fn run<R: Requests>(kinds: &[Kind], options: &Options, keys: Keys) -> Vec<Cell> {
    let timed = ROUNDS * TURN * options.threads.iter().sum::<usize>();
    let mut cells = Vec::new();
    for &entries in &options.entries {
        let (capacity, warm_up, distinct) = match keys {
            // Peers bound each shard, so they need room to spare to keep every key.
            Keys::AllCached => (entries * 5 / 4 + 1000, every_rank(entries), entries),
            Keys::TenTimesTheRoom => (entries, Vec::new(), entries * 10),
        };
        let untimed = (entries * 6).max(TURN);
        let mut first = warm_up.len() + untimed;
        let requests = R::new(&[warm_up, zipf_ranks(distinct, untimed + timed)].concat());

        let common = LazyCell::new(|| Service::new(capacity));
        let service =
            || if keys == Keys::AllCached { Arc::clone(&common) } else { Service::new(capacity) };
        let players: Vec<_> = kinds.iter().map(|kind| kind.build::<R>(capacity, service)).collect();
        players.iter().for_each(|player| _ = player(&requests, 0..first));
        for &threads in &options.threads {
            let figures = race(&players, &requests, first, threads);
            assert!(
                keys != Keys::AllCached || figures.iter().all(|figure| figure.hit_ratio == 1.0)
            );
            cells.push((format!("{}, {}, {threads}", R::NAME, short(entries)), figures));
            first += ROUNDS * TURN * threads;
        }
    }
    cells
}

pub fn short(count: usize) -> String {
    match count {
        _ if count.is_multiple_of(1_000_000) => format!("{}M", count / 1_000_000),
        _ if count.is_multiple_of(1_000) => format!("{}k", count / 1_000),
        _ => count.to_string(),
    }
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, logs) =
        values.fold((0.0, 0.0), |(count, logs), value| (count + 1.0, logs + value.ln()));
    f64::exp(logs / count)
}
