//! A load reads its row; the row is written and invalidated; only then does the load return.

use std::collections::BTreeMap;
use std::thread::sleep;

use seawall_testbed::wait_until;

use crate::clock::ms;
use crate::crew::{Crew, Pending, gather};
use crate::history::{History, failed_reads};
use crate::report::{Finding, Report, in_parallel};
use crate::rig::Case;
use crate::subjects::COHERENCE_BOUND;
use crate::wire::{Change, Key, Written};

const CHANGES: [(&str, Change); 4] = [
    ("`invalidate`", Change::Invalidate),
    ("`set`", Change::Set),
    ("`invalidate_tag`", Change::InvalidateTag),
    ("`clear`", Change::Clear),
];

/// Races that run together. Each worker's share fits its bulkhead.
const HEAT: usize = 200;

pub fn compare(report: &mut Report) {
    let quick = report.options.quick;
    let title = "Loads forced to race an invalidation: keys whose old value came back";
    report.compare(title, Case::with_cuts(), 1, |case| {
        let races = match () {
            () if quick => HEAT / 5,
            () if case.is_peer() => HEAT,
            () => HEAT * 5,
        };
        let histories = in_parallel(CHANGES, |(_, change)| run(case, change, races));
        let mut finding = Finding::default().show("races of each kind", races);
        for ((column, _), history) in CHANGES.into_iter().zip(&histories) {
            let by_key = history.old_reads().into_iter().map(|old| (old.0.key, old));
            finding = finding.none(column, BTreeMap::from_iter(by_key).into_values());
        }
        finding
            .none("failed reads", histories.iter().flat_map(|history| failed_reads(&history.reads)))
            .none("failed invalidations", histories.iter().flat_map(History::failed_writes))
    });
}

fn run(case: Case, change: Change, races: usize) -> History {
    let rig = case.start();
    let crew = &rig.crew;
    // Whatever a worker keeps about the whole cache is in place before the cut.
    crew.read([Key::MAX]);
    rig.cut();

    let tagged = |key: &Key| change != Change::InvalidateTag || key % 2 == 1;
    let keys = Vec::from_iter((0..).filter(tagged).take(races));
    let mut history = History::default();
    for (nth, heat) in keys.chunks(HEAT).enumerate() {
        race(crew, nth, heat, change, &mut history);
        // The next `clear` would wipe out the evidence.
        if change == Change::Clear {
            inspect(crew, heat, &mut history);
        }
    }
    if change != Change::Clear {
        inspect(crew, &keys, &mut history);
    }
    history
}

/// All four workers load, and one of them invalidates: so a quarter of the races are within it.
fn race(crew: &Crew, nth: usize, keys: &[Key], change: Change, history: &mut History) {
    let gates = Vec::from_iter(keys.iter().map(|&key| crew.origin.hold(key)));
    let loads = keys.iter().enumerate().map(|(at, &key)| crew.worker(at / 2).read([key]));
    let loads = Vec::from_iter(loads);
    wait_until("every load has read its row", || {
        keys.iter().all(|&key| !crew.origin.loads(key).is_empty())
    });

    let writer = crew.worker(nth);
    if change == Change::Clear {
        // One call races all the loads, since with more, any could make up for the others.
        let versions = Vec::from_iter(keys.iter().map(|&key| (key, crew.origin.write(key))));
        let cleared = writer.write(Key::MAX, change).wait();
        let each = |(key, version)| Written { key, version, ..cleared.clone() };
        history.writes.extend(versions.into_iter().map(each));
    } else {
        let writes = Vec::from_iter(keys.iter().map(|&key| writer.write(key, change)));
        history.writes.extend(writes.into_iter().map(Pending::wait));
    }

    // The writer reads a third of the keys before their loads end, and a third after. Such a read
    // may repair the server's copy, so the last third is left alone.
    let third = |nth| keys.iter().copied().skip(nth).step_by(3);
    let early = writer.read(third(0));
    sleep(ms(5));
    drop(gates);
    history.reads.extend(gather(loads));
    history.reads.extend(gather([early, writer.read(third(1))]));
}

fn inspect(crew: &Crew, keys: &[Key], history: &mut History) {
    history.settled.push(crew.settle());
    sleep(COHERENCE_BOUND);
    history.reads.extend(crew.read(keys.iter().copied()));
}
