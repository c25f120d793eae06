//! What the origin feels when a mirror loses a side, and when a ring grows.

use std::thread::{self, sleep};

use seawall_testbed::{Memcached, Process, Redis};

use crate::clock::ms;
use crate::crew::{Crew, Pending, WORKERS, gather};
use crate::history::{History, failed_reads};
use crate::report::{Finding, Report, Target};
use crate::rig::{Backend, Case, migration, mirror, ring};
use crate::wire::{Change, Key};

type Server = Box<dyn std::ops::Deref<Target = Process> + Sync>;

/// Servers of the kind that `backend` has, each with its URL.
fn servers(backend: Backend, count: usize) -> (Vec<String>, Vec<Server>) {
    let start = |_| match backend {
        Backend::Redis => {
            let server = Redis::start();
            (server.url(), Box::new(server) as Server)
        }
        _ => {
            let server = Memcached::start();
            (server.url(), Box::new(server) as Server)
        }
    };
    (0..count).map(start).unzip()
}

fn cases() -> impl Iterator<Item = Case> {
    [Backend::Redis, Backend::Memcached]
        .into_iter()
        .flat_map(Case::on)
        .filter(|case| !case.is_peer())
}

/// Has the workers read the keys between them.
fn share_out(crew: &Crew, keys: &[Key]) -> Vec<Pending<Vec<crate::wire::Read>>> {
    let shares = keys.chunks(keys.len().div_ceil(WORKERS));
    crew.workers
        .iter()
        .zip(shares)
        .map(|(worker, share)| worker.read(share.iter().copied()))
        .collect()
}

pub fn mirror_loss(report: &mut Report) {
    let (keys, rounds) = if report.options.quick { (2000, 12) } else { (20_000, 100) };
    let title =
        "One side of a mirror is killed, under reads of which 5% are of new keys, and 1% writes";
    report.compare(title, cases(), 1, |case| {
        let [(usual, _), (loads, history)] = [false, true].map(|kills| {
            let (urls, servers) = servers(case.backend, 2);
            let crew = Crew::start(case.subject, &mirror(&urls[..1], &urls[1..]));
            gather(share_out(&crew, &Vec::from_iter(0..keys)));
            thread::scope(|scope| {
                traffic(&crew, keys, rounds, |round| {
                    if kills && round == rounds / 4 {
                        scope.spawn(|| servers[0].kill());
                    }
                })
            })
        });
        let extra = 100.0 * (loads as f64 - usual as f64);
        let [of_loads, of_reads] = [usual, history.reads.len()].map(|whole| extra / whole as f64);
        Finding::default()
            .show("reads", history.reads.len())
            .none("failed reads", failed_reads(&history.reads))
            .none("failed invalidations", history.failed_writes())
            .none("old values read", history.old_reads())
            .show("loads with both sides", usual)
            .show("with one killed", loads)
            .check("extra, % of loads", format!("{of_loads:.2}"), Target::Time, of_loads < 1.0)
            .check("% of reads", format!("{of_reads:.3}"), Target::Count, of_reads < 1.0)
    });
}

/// The same reads and writes each time. Returns how many loads they took.
fn traffic(crew: &Crew, keys: Key, rounds: Key, at_round: impl Fn(Key)) -> (usize, History) {
    let (mut random, mut history, each) =
        (fastrand::Rng::with_seed(1), History::default(), keys / 10);
    let all = 0..keys + rounds * each;
    let before = crew.origin.count_loads(all.clone());
    for round in 0..rounds {
        let pick = |nth| if nth % 20 == 0 { keys + round * each + nth } else { random.u64(..keys) };
        let reads = share_out(crew, &Vec::from_iter((0..each).map(pick)));
        at_round(round);
        history.reads.extend(gather(reads));
        let written = random.choose_multiple(0..keys, each as usize / 100);
        let writes =
            written.into_iter().map(|key| crew.worker(key / 4).write(key, Change::suiting(key)));
        history.writes.extend(Vec::from_iter(writes).into_iter().map(Pending::wait));
    }
    // Whatever is still to be loaded counts, whether or not it happened to be read.
    sleep(ms(1100));
    history.reads.extend(gather(share_out(crew, &Vec::from_iter(0..keys))));
    (crew.origin.count_loads(all) - before, history)
}

pub fn growth(report: &mut Report) {
    let keys = Vec::from_iter(0..if report.options.quick { 1000 } else { 10_000 });
    report.compare(
        "Hit ratio in %, as new processes read every key while four nodes become five",
        cases(),
        1,
        |case| {
            let hits = |file: String| {
                let crew = Crew::start(case.subject, &file);
                let reads = gather(share_out(&crew, &keys));
                assert_eq!(failed_reads(&reads).count(), 0);
                // What was read is copied meanwhile.
                sleep(ms(if file.contains("fill") { 3500 } else { 0 }));
                100.0
                    - 100.0 * crew.origin.count_loads(keys.iter().copied()) as f64
                        / keys.len() as f64
            };
            let (urls, _servers) = servers(case.backend, 5);
            let (old, new) = (&urls[..4], &urls[..]);
            hits(ring(old));
            let before = hits(ring(old));
            let mut finding = Finding::default().show("four nodes", format!("{before:.1}"));
            let stages =
                ["prepare", "fill", "finish"].map(|stage| (stage, migration(old, new, stage)));
            for (step, file) in stages.into_iter().chain([("five nodes", ring(new))]) {
                let ratio = hits(file);
                finding = finding.check(
                    step,
                    format!("{ratio:.1}"),
                    Target::Count,
                    ratio >= before - 2.0,
                );
            }
            let (urls, _servers) = servers(case.backend, 5);
            hits(ring(&urls[..4]));
            finding.show("five at once, with no migration", format!("{:.1}", hits(ring(&urls))))
        },
    );
}
