//! The newsroom over HTTP, on two processes and Redis, replaying an access log with 1% writes.

mod server;
mod site;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use parking_lot::Mutex;

use self::server::ARTICLES;
pub use self::server::serve;
use self::site::{Site, cpu_time};
use crate::chosen;
use crate::history::failed_reads;
use crate::report::{Finding, Report, Trial, millis};
use crate::rig::{Backend, Case};
use crate::subjects::Subject;
use crate::wire::Key;

const MOST_REQUESTS: usize = 300_000;
/// The sites take turns of so many requests, so that a noisy moment falls on them all.
const TURN: usize = 2500;

pub fn compare(report: &mut Report) {
    let ids = match &report.options.trace {
        Some(path) => read_trace(path).expect("cannot read the trace"),
        None => Vec::from_iter((0..1000).map(|_| 300_f64.powf(fastrand::f64()) as Key)),
    };
    let subjects = Subject::value_variants().iter().copied();
    let subjects =
        Vec::from_iter(subjects.filter(|subject| chosen(&report.options.subjects, *subject)));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("no runtime");
    let findings = runtime.block_on(play(&subjects, &ids));

    let trial = |(subject, finding): (&Subject, Finding)| {
        let finding = Mutex::new(finding);
        Trial {
            label: subject.name().into(),
            case: Case { subject: *subject, backend: Backend::Redis, cut: None },
            alone: true,
            run: Box::new(move || std::mem::take(&mut finding.lock())),
        }
    };
    let title = format!("The newsroom, on {} requests", ids.len());
    report.table(&title, subjects.iter().zip(findings).map(trial).collect(), 1);
}

/// Keys become ids in the order in which they first come, starting again when the articles run out.
fn read_trace(path: &Path) -> anyhow::Result<Vec<Key>> {
    let (text, mut ids) =
        (String::from_utf8(zstd::decode_all(std::fs::File::open(path)?)?)?, HashMap::new());
    let id = |key| {
        let next = (ids.len() % ARTICLES) as Key + 1;
        *ids.entry(key).or_insert(next)
    };
    Ok(text.lines().take(MOST_REQUESTS).map(id).collect())
}

async fn play(subjects: &[Subject], ids: &[Key]) -> Vec<Finding> {
    let mut sites = Vec::new();
    for subject in [None].into_iter().chain(subjects.iter().copied().map(Some)) {
        sites.push(Site::start(subject).await);
    }
    let cpu = |site: &Site| [site.cpu(), cpu_time(site.redis.id())];
    let (before, mut order) =
        (Vec::from_iter(sites.iter().map(cpu)), Vec::from_iter(0..sites.len()));
    for turn in ids.chunks(TURN) {
        fastrand::shuffle(&mut order);
        for at in &order {
            sites[*at].play(turn).await;
        }
    }

    let micros = |(site, before): (&Site, [Duration; 2])| {
        [0, 1].map(|at| (cpu(site)[at] - before[at]).as_secs_f64() * 1e6 / ids.len() as f64)
    };
    let (spent, mut findings) = (Vec::from_iter(sites.iter().zip(before).map(micros)), Vec::new());
    for (site, [in_processes, in_redis]) in sites.iter().zip(&spent).skip(1) {
        let history = site.history.take();
        let mut times = Vec::from_iter(history.reads.iter().map(|read| read.ended - read.began));
        times.sort_unstable();
        let finding = Finding::default()
            .show("requests a second", (ids.len() as f64 / site.took.as_secs_f64()).round())
            .show("p99, ms", millis(times[times.len() * 99 / 100]))
            .show("queries", site.queries().await)
            .show("the cache's CPU µs a request", format!("{:.1}", in_processes - spent[0][0]))
            .show("Redis's", format!("{in_redis:.1}"))
            .none("failed reads", failed_reads(&history.reads))
            .none("failed edits", history.failed_writes())
            .none("wrong answers", history.old_reads());
        findings.push(finding);
    }
    findings
}
