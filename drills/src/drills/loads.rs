//! Callers that miss a key together, in any number of processes, share one load.

use std::iter::repeat_n;
use std::thread::sleep;
use std::time::Duration;

use seawall_testbed::wait_until;

use crate::clock::{Moment, ms, now};
use crate::crew::{Pending, WORKERS, Worker, gather};
use crate::history::failed_reads;
use crate::origin::ABSENT;
use crate::report::{Finding, Report, Target, millis};
use crate::rig::Case;
use crate::wire::{Key, Read};

const CALLERS: usize = 1000;
const REPLACED_WITHIN: Duration = Duration::from_secs(3);
/// For trials that mostly wait.
const TOGETHER: usize = 4;

fn rush(workers: &[Worker], key: Key, at: Moment) -> Vec<Pending<Vec<Read>>> {
    workers.iter().map(|worker| worker.rush(repeat_n(key, CALLERS / WORKERS), at)).collect()
}

fn last_answer(reads: &[Read]) -> Moment {
    reads.iter().map(|read| read.ended).max().expect("somebody read")
}

pub fn stampede(report: &mut Report) {
    let quick = report.options.quick;
    report.compare("1,000 callers on a cold key", Case::usual(), 1, |case| {
        let rounds = if quick || case.is_peer() { 3 } else { 10 };
        let crew = &case.start().crew;
        // Connections and scripts are not what is cold here.
        crew.read(100..110);
        let (mut loads, mut all, mut extras) = (0, Vec::new(), Vec::new());
        for key in 0..rounds {
            let at = now() + ms(30);
            let reads = gather(rush(&crew.workers, key, at));
            let spans = crew.origin.loads(key);
            loads = loads.max(spans.len());
            extras.push((last_answer(&reads) - at).saturating_sub(spans[0].end - spans[0].start));
            all.extend(reads);
        }
        extras.sort();
        let (median, worst) = (extras[extras.len() / 2], extras[extras.len() - 1]);
        let prompt = worst <= case.backend.allowance();
        Finding::default()
            .show("rounds", rounds)
            .check("most loads", loads, Target::Count, loads == 1)
            .none("failed reads", failed_reads(&all))
            .show("last caller, ms over the origin's time: median", millis(median))
            .check("worst", millis(worst), Target::Time, prompt)
    });
}

pub fn killed_holder(report: &mut Report) {
    let title = "The loading process is killed while 750 callers wait in the others";
    report.compare(title, Case::usual(), TOGETHER, |case| {
        let (crew, key) = (&case.start().crew, 0);
        let _gate = crew.origin.hold(key);
        rush(&crew.workers[..1], key, now());
        wait_until("the holder loads", || !crew.origin.loads(key).is_empty());
        let others = rush(&crew.workers[1..], key, now());
        // Soon, so that nearly all of the lease is left.
        sleep(ms(100));
        let killed = now();
        crew.workers[0].kill();
        let reads = gather(others);
        let loads = crew.origin.loads(key);
        let delay = loads.get(1).map(|load| load.start.saturating_sub(killed));
        let prompt = delay.is_some_and(|delay| delay <= REPLACED_WITHIN);
        Finding::default()
            .check("further loads", loads.len() - 1, Target::Count, loads.len() == 2)
            .none("failed reads", failed_reads(&reads))
            .check("replaced after, ms", delay.map_or("never".into(), millis), Target::Time, prompt)
    });
}

pub fn slow_load(report: &mut Report) {
    // Either is longer than a lease that is never renewed may last.
    let seconds = if report.options.quick { 4 } else { 10 };
    let title = format!("1,000 callers on a load of {seconds} s");
    report.compare(&title, Case::usual(), TOGETHER, |case| {
        let (crew, key) = (&case.start().crew, 0);
        crew.origin.slow_down(key, Duration::from_secs(seconds));
        let reads = gather(rush(&crew.workers, key, now() + ms(30)));
        let loads = crew.origin.count_loads([key]);
        Finding::default()
            .check("loads", loads, Target::Count, loads == 1)
            .none("failed reads", failed_reads(&reads))
    });
}

pub fn absent(report: &mut Report) {
    const READS: usize = 10_000;
    const IDS: usize = 100;
    report.compare("10,000 reads of 100 absent ids", Case::usual(), 1, |case| {
        let crew = &case.start().crew;
        let reads = gather(crew.workers.iter().map(|worker| {
            let mut keys = Vec::from_iter(ABSENT.take(IDS).cycle().take(READS / WORKERS));
            fastrand::shuffle(&mut keys);
            worker.read(keys)
        }));
        let loads = crew.origin.count_loads(ABSENT.take(IDS));
        Finding::default()
            .check("loads", loads, Target::Count, loads == IDS)
            .none("failed reads", failed_reads(&reads))
    });
}
