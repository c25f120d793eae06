//! What a loading cache spares the origin and its callers.

use std::time::Duration;

use crate::clock::{Moment, ms, now};
use crate::crew::{Pending, WORKERS, Worker};
use crate::jobs::{Done, Job, Task};
use crate::report::{Finding, Report, Target, millis};
use crate::rig::{Backend, Case};
use crate::wire::{Key, Order};

const SECOND: Duration = Duration::from_secs(1);
const DEFAULT_RATE: u32 = 5000;

fn cases() -> impl Iterator<Item = Case> {
    [Backend::Embedded, Backend::Redis, Backend::Memcached]
        .into_iter()
        .flat_map(Case::on)
        .filter(|case| !case.is_peer())
}

/// All the workers, if they share a server.
fn fleet(case: Case) -> usize {
    if case.backend == Backend::Embedded { 1 } else { WORKERS }
}

fn job(task: Task, keys: Key) -> Job {
    Job { task, keys, version: 0, is_active: false, rate: DEFAULT_RATE, at: now() + ms(200) }
}

fn together(workers: &[Worker], job: Job) -> Vec<Done> {
    let orders = Vec::from_iter(workers.iter().map(|worker| worker.order(Order::Job(job.clone()))));
    orders.into_iter().map(Pending::wait).collect()
}

fn sum(all: &[Done], part: impl Fn(&Done) -> usize) -> usize {
    all.iter().map(part).sum()
}

fn keys_loaded(all: &[Done]) -> usize {
    sum(all, |done| done.queries.iter().map(|(_, keys)| keys).sum())
}

/// The most keys that the origin was asked for in any one second.
fn peak_rate(all: &[Done]) -> usize {
    let mut queries: Vec<(Moment, usize)> =
        all.iter().flat_map(|done| done.queries.clone()).collect();
    queries.sort();
    let (mut first, mut within, mut peak) = (0, 0, 0);
    for (time, keys) in &queries {
        within += keys;
        while queries[first].0 + SECOND <= *time {
            within -= queries[first].1;
            first += 1;
        }
        peak = peak.max(within);
    }
    peak
}

fn none_wrong(finding: Finding, column: &'static str, all: &[Done]) -> Finding {
    let wrong = sum(all, |done| done.wrong);
    finding.check(column, wrong, Target::Safety, wrong == 0)
}

pub fn gathering(report: &mut Report) {
    let rounds = if report.options.quick { 1 } else { 10 };
    report.compare(
        "1,000 concurrent misses on distinct keys, batches of 100",
        cases(),
        1,
        |case| {
            let round =
                |_| together(&case.start().crew.workers[..1], job(Task::Rush, 1000)).remove(0);
            let all = Vec::from_iter((0..rounds).map(round));
            let most = all.iter().map(|done| done.queries.len()).max().unwrap_or(0);
            let finding = Finding::default()
                .show("rounds", rounds)
                .check("most origin calls", most, Target::Time, most <= 15)
                .show(
                    "slowest round, ms",
                    millis(all.iter().map(|done| done.took).max().unwrap_or_default()),
                );
            none_wrong(finding, "wrong answers", &all)
        },
    );
}

pub fn refresh_queue(report: &mut Report) {
    refresh(report, false);
    refresh(report, true);
}

fn refresh(report: &mut Report, is_active: bool) {
    let job = |task, keys| Job { is_active, ..job(task, keys) };
    let keys = if report.options.quick { 100 } else { 10_000 };
    let title = format!(
        "4 processes each queue the same {keys} changed keys 10 times, at {DEFAULT_RATE} keys a second"
    );
    let title = if is_active { "The same in an active cache" } else { &title };
    report.compare(title, cases().filter(|case| fleet(*case) > 1), 1, |case| {
        let workers = &case.start().crew.workers;
        together(&workers[..1], job(Task::Warm, keys));
        let all = together(workers, Job { version: 1, ..job(Task::Refresh { times: 10 }, keys) });
        let (per_key, peak) = (keys_loaded(&all) as f64 / keys as f64, peak_rate(&all));
        let finding = Finding::default()
            .check("loads per key", format!("{per_key:.2}"), Target::Time, per_key <= 1.2)
            .check("most keys in a second", peak, Target::Time, peak <= DEFAULT_RATE as usize)
            .show("took, ms", millis(all.iter().map(|done| done.took).max().unwrap_or_default()));
        let after = together(&workers[..1], Job { version: 1, ..job(Task::Check, keys) });
        // After a stall that looks like an outage, a key is only invalidated.
        let (old, left) = (after[0].wrong, after[0].wrong + after[0].missing);
        let target = if old > 0 { Target::Safety } else { Target::Count };
        finding.check("keys not current", left, target, left == 0)
    });
}

pub fn hot_key(report: &mut Report) {
    let ttls = if report.options.quick { 3 } else { 20 };
    let title =
        format!("A hot key over {ttls} TTLs of 500 ms, at 2,000 reads a second in each process");
    report.compare(&title, cases(), 1, |case| {
        let all = together(
            &case.start().crew.workers[..fleet(case)],
            job(Task::Hot { ttl: ms(500), ttls }, 1),
        );
        let waited = sum(&all, |done| done.waited);
        let finding = Finding::default()
            .show("processes", all.len())
            .show("reads", sum(&all, |done| done.reads))
            .show("loads", keys_loaded(&all))
            .check("callers who waited", waited, Target::Time, waited == 0)
            .show(
                "slowest read, ms",
                millis(all.iter().map(|done| done.slowest).max().unwrap_or_default()),
            );
        none_wrong(finding, "wrong or stale answers", &all)
    });
}

pub fn flood(report: &mut Report) {
    let absent = if report.options.quick { 5000 } else { 1_000_000 };
    report.compare(
        &format!("{absent} distinct absent ids, then as many that exist"),
        cases(),
        1,
        |case| {
            let all = together(
                &case.start().crew.workers[..1],
                job(Task::Flood { absent }, absent as Key),
            );
            let Done { absent_loaded, took, .. } = all[0];
            let finding = Finding::default()
                .check(
                    "absent ids that reached the origin",
                    absent_loaded,
                    Target::Count,
                    absent_loaded <= absent / 100,
                )
                .show("absent ids a second", (absent as f64 / took.as_secs_f64()).round());
            none_wrong(finding, "existing ids refused", &all)
        },
    );
}

pub fn warm_up(report: &mut Report) {
    let (keys, rate) =
        if report.options.quick { (2000, DEFAULT_RATE) } else { (1_000_000, 20_000) };
    let title = format!(
        "Warming {keys} keys at {rate} a second, in one process; then a tenth as many in all four"
    );
    report.compare(&title, cases(), 1, |case| {
        let warm = |workers, keys| {
            together(&case.start().crew.workers[..workers], Job { rate, ..job(Task::Warm, keys) })
        };
        let (alone, all) = (warm(1, keys), warm(fleet(case), keys / 10));
        let Done { took, memory: (early, most), .. } = alone[0];
        let (achieved, peak) =
            (keys as f64 / took.as_secs_f64(), peak_rate(&alone).max(peak_rate(&all)));
        let (per_key, mebibytes) =
            (keys_loaded(&all) as f64 / (keys / 10) as f64, |bytes| bytes >> 20);
        let finding = Finding::default()
            .check(
                "keys a second",
                achieved.round(),
                Target::Time,
                achieved >= 0.9 * f64::from(rate),
            )
            .check("most in a second", peak, Target::Time, peak <= rate as usize)
            .show("MiB after a tenth", mebibytes(early))
            .check("MiB at most", mebibytes(most), Target::Time, most < 2 * early)
            .check(
                "together, loads per key",
                format!("{per_key:.2}"),
                Target::Count,
                per_key == 1.0,
            );
        none_wrong(finding, "keys not warmed", &Vec::from_iter(alone.into_iter().chain(all)))
    });
}
