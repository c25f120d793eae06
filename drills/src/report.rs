//! Running trials, printing their tables, and keeping count of the targets that Seawall misses.

use std::fmt::Debug;
use std::process::ExitCode;
use std::time::Duration;
use std::{panic, thread};

use parking_lot::Mutex;
use seawall_testbed::table;

use crate::rig::Case;
use crate::{Options, chosen};

/// What kind of target a figure is held to.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// Holds however slow the machine is.
    Safety,
    /// Rightly missed if the machine stalls for a whole deadline, as the server then seems down.
    /// The quick drills try again.
    Count,
    /// Needs a quiet machine and a release build. The quick drills only print it.
    Time,
}

struct Cell {
    column: &'static str,
    text: String,
    missed: Option<Target>,
    /// Where to start looking, after a miss.
    clue: String,
}

/// The figures of one trial.
#[derive(Default)]
pub struct Finding(Vec<Cell>);

impl Finding {
    pub fn show(mut self, column: &'static str, text: impl ToString) -> Self {
        self.0.push(Cell { column, text: text.to_string(), missed: None, clue: String::new() });
        self
    }

    pub fn check(
        mut self,
        column: &'static str,
        text: impl ToString,
        target: Target,
        met: bool,
    ) -> Self {
        let missed = (!met).then_some(target);
        self.0.push(Cell { column, text: text.to_string(), missed, clue: String::new() });
        self
    }

    /// Counts what must never happen.
    pub fn none(self, column: &'static str, found: impl IntoIterator<Item: Debug>) -> Self {
        let found = Vec::from_iter(found);
        self.check(column, found.len(), Target::Safety, found.is_empty()).clue(found.first())
    }

    /// Gives an instance of what the last figure counts.
    pub fn clue(mut self, clue: Option<impl Debug>) -> Self {
        if let Some((cell, clue)) = self.0.last_mut().zip(clue) {
            cell.clue = format!(", such as {clue:?}");
        }
        self
    }

    fn missed(&self, target: Target) -> bool {
        self.0.iter().any(|cell| cell.missed == Some(target))
    }
}

pub fn millis(time: Duration) -> String {
    let millis = time.as_secs_f64() * 1000.0;
    format!("{millis:.*}", usize::from(millis < 100.0))
}

pub struct Trial<'t> {
    pub label: String,
    pub case: Case,
    /// Whether the machine must be left to it.
    pub alone: bool,
    pub run: Box<dyn Fn() -> Finding + Sync + 't>,
}

pub struct Report<'o> {
    pub options: &'o Options,
    trials: usize,
    misses: Vec<String>,
}

impl<'o> Report<'o> {
    pub fn new(options: &'o Options) -> Self {
        Self { options, trials: 0, misses: Vec::new() }
    }

    /// Prints a row for each case. Those that need not be `alone` run `width` at a time.
    pub fn compare(
        &mut self,
        title: &str,
        cases: impl Iterator<Item = Case>,
        width: usize,
        run: impl Fn(Case) -> Finding + Sync,
    ) {
        let run = &run;
        let trial = |case: Case| Trial {
            label: case.to_string(),
            case,
            alone: false,
            run: Box::new(move || run(case)),
        };
        self.table(title, cases.map(trial).collect(), width);
    }

    pub fn table(&mut self, title: &str, mut trials: Vec<Trial>, width: usize) {
        let Options { subjects, backends, .. } = self.options;
        trials.retain(|Trial { case, .. }| {
            chosen(subjects, case.subject) && chosen(backends, case.backend)
        });
        let mut findings = Vec::new();
        for group in trials.chunk_by(|a, b| !a.alone && !b.alone) {
            findings.extend(self.run_together(group, width));
        }
        let (mut header, mut rows) = (Vec::new(), Vec::new());
        for (Trial { label, case, .. }, Finding(cells)) in trials.iter().zip(findings) {
            if cells.len() > header.len() {
                header = cells.iter().map(|cell| cell.column.to_owned()).collect();
            }
            let text = |Cell { column, text, missed, clue }| match missed {
                None => text,
                Some(Target::Time) if self.options.quick => text,
                Some(_) => {
                    let miss = format!("{title}: {label}: {column}: {text}{clue}");
                    if !case.is_peer() {
                        self.misses.push(miss);
                    } else if self.options.explain {
                        eprintln!("{miss}");
                    }
                    format!("**{text}**")
                }
            };
            rows.push(table::row(label, cells.into_iter().map(text)));
        }
        if !rows.is_empty() {
            table::print(title, table::row("", header), &rows);
        }
        self.trials += rows.len();
    }

    fn run_together(&self, trials: &[Trial], width: usize) -> Vec<Finding> {
        let mut findings = Vec::from_iter(trials.iter().map(|_| Finding::default()));
        let queue = Mutex::new(trials.iter().zip(&mut findings));
        let next = || queue.lock().next();
        let quick = self.options.quick;
        in_parallel(0..width, |_| {
            while let Some((trial, finding)) = next() {
                *finding = attempt(trial, if quick { 2 } else { 0 });
            }
        });
        findings
    }

    pub fn conclude(self) -> ExitCode {
        if self.trials == 0 {
            eprintln!("No drill fits that choice of subjects, backends and faults.");
            return ExitCode::FAILURE;
        }
        println!("A figure in bold misses its target.");
        self.misses.iter().for_each(|miss| eprintln!("MISSED {miss}"));
        if self.misses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn attempt(trial: &Trial, retries: usize) -> Finding {
    let Ok(finding) = panic::catch_unwind(panic::AssertUnwindSafe(&trial.run)) else {
        return Finding::default().check("outcome", "did not finish", Target::Safety, false);
    };
    if retries > 0 && finding.missed(Target::Count) && !finding.missed(Target::Safety) {
        eprintln!("{}: a count was off, as after a stall; trying again", trial.label);
        return attempt(trial, retries - 1);
    }
    finding
}

/// Gives each item a thread.
pub fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    run: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let run = &run;
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(move || run(item))));
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    })
}
