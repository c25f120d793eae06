//! What every fault is put through: traffic before, during and after it, and the judging.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use crate::clock::{Moment, ms, now, until};
use crate::crew::{Crew, Pending, WORKERS, gather};
use crate::history::{History, failed_reads};
use crate::report::{Finding, Target, millis};
use crate::rig::Case;
use crate::subjects::{BULKHEAD, COHERENCE_BOUND, DEADLINE};
use crate::traffic::{self, HOT};
use crate::wire::{Change, Key};

// The traffic leaves these alone, so nothing repairs them before they are read at the end.
const INVALIDATED_BEFORE: Range<Key> = 1000..1048;
const INVALIDATED_DURING: Range<Key> = 1048..1096;
const SURGE: Key = 10_000;
const PROBES: Key = 100_000;

const RECOVERS_WITHIN: Duration = Duration::from_secs(20);

/// The steps that a fault's script takes between its own.
pub struct Ordeal<'c> {
    crew: &'c Crew,
    history: History,
    /// While reads queued at the bulkhead, which is no fault of the server's.
    surge: Range<Moment>,
}

impl Ordeal<'_> {
    /// Invalidates some cached keys. A script does this between saving the server's data and
    /// bringing that back.
    pub fn invalidate(&mut self) {
        self.write(INVALIDATED_BEFORE);
    }

    /// Lets the fault last past the bound, with invalidations and a surge of cold keys in it.
    pub fn endure(&mut self) {
        let end = now() + COHERENCE_BOUND * 2;
        self.write(INVALIDATED_DURING);
        sleep(ms(500));
        let (began, each) = (now(), 3 * BULKHEAD as u64);
        let keys = |nth| SURGE + nth * each..SURGE + (nth + 1) * each;
        let surge = (0..WORKERS as u64).map(|nth| self.crew.worker(nth).rush(keys(nth), began));
        self.history.reads.extend(gather(surge));
        let loads = (0..WORKERS as u64).flat_map(keys).flat_map(|key| self.crew.origin.loads(key));
        let (starts, ends): (Vec<_>, Vec<_>) = loads.map(|load| (load.start, load.end)).unzip();
        self.surge =
            starts.into_iter().min().unwrap_or(began)..ends.into_iter().max().unwrap_or(began);
        sleep(until(end));
    }

    fn write(&mut self, keys: Range<Key>) {
        let writes = keys.map(|key| self.crew.worker(key / 4).write(key, Change::suiting(key)));
        self.history.writes.extend(Vec::from_iter(writes).into_iter().map(Pending::wait));
    }

    /// Waits until nothing is queued, and what each worker loads is a remote hit for the others.
    fn recover(&mut self) -> Option<Duration> {
        // Enough to fall on every node of a cluster.
        const KEYS: usize = 24;
        let mended = now();
        for first in (PROBES..).step_by(KEYS).take_while(|_| now() < mended + RECOVERS_WITHIN) {
            let (began, keys) = (now(), first..first + KEYS as u64);
            let settled = self.crew.settled();
            let loads = keys.clone().map(|key| self.crew.worker(key / 2).read([key]));
            self.history.reads.extend(gather(loads));
            self.history.reads.extend(self.crew.read(keys.clone()));
            if settled && self.crew.origin.count_loads(keys) == KEYS {
                self.history.settled.push(began);
                return Some(began - mended);
            }
            sleep(ms(100));
        }
        None
    }
}

/// `script` causes a fault, and has mended it by the time it returns.
pub fn run(case: Case, url: &str, script: impl FnOnce(&mut Ordeal)) -> Finding {
    let crew = &Crew::start(case.subject, url);
    let invalidated = INVALIDATED_BEFORE.chain(INVALIDATED_DURING);
    crew.read(HOT.chain(invalidated.clone()));
    let mut ordeal = Ordeal { crew, history: History::default(), surge: Range::default() };
    let (traffic, recovery) = traffic::during(crew, || {
        sleep(ms(500));
        script(&mut ordeal);
        ordeal.recover()
    });

    let Ordeal { mut history, surge, .. } = ordeal;
    history.absorb(traffic);
    if recovery.is_some() {
        history.settled.push(crew.settle());
    }
    sleep(COHERENCE_BOUND);
    history.reads.extend(crew.read(invalidated.chain(HOT)));

    let (wait, slowest) = history.longest_extra_wait(&crew.origin, &surge);
    let mut loads = crew.origin.loads(slowest.key);
    loads.retain(|load| load.start < slowest.ended);
    let peak = crew.origin.peak();
    let prompt = wait <= DEADLINE + case.backend.allowance();
    let recovered = recovery.map_or("never".into(), millis);
    Finding::default()
        .show("reads", history.reads.len())
        .none("failed reads", failed_reads(&history.reads))
        .check("longest extra wait, ms", millis(wait), Target::Time, prompt)
        .clue(Some((slowest, &loads[loads.len().saturating_sub(2)..])))
        .check("most loads at once", peak, Target::Safety, peak <= BULKHEAD)
        .none("failed invalidations", history.failed_writes())
        .none("old values read", history.old_reads())
        .check("recovered after, ms", recovered, Target::Count, recovery.is_some())
}
