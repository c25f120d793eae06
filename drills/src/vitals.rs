//! What a process holds, and whether that stays level.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::report::{Finding, Target};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Resident, in kB, less the program's own pages. The system may drop those, which would hide a leak.
    memory: usize,
    tasks: usize,
    descriptors: usize,
}

impl Vitals {
    pub fn of(process: u32, tasks: usize) -> Self {
        let status = fs::read_to_string(format!("/proc/{process}/status")).expect("it has died");
        let resident =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        let memory = resident.and_then(|figure| figure.trim().parse().ok()).expect("it has died");
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).expect("it has died").count();
        Self { memory, tasks, descriptors }
    }

    /// Call it within the process's runtime.
    pub fn own() -> Self {
        Self::of(std::process::id(), tokio::runtime::Handle::current().metrics().num_alive_tasks())
    }

    pub fn sum(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().fold(Self::default(), |sum, one| Self {
            memory: sum.memory + one.memory,
            tasks: sum.tasks + one.tasks,
            descriptors: sum.descriptors + one.descriptors,
        })
    }
}

impl Finding {
    /// Compares the medians of the second and the last quarter of the samples. Caches fill in the
    /// first. Too few samples show nothing, and are only printed.
    pub fn level(self, samples: &[Vitals]) -> Self {
        let quarter =
            |nth: usize| &samples[nth * samples.len() / 4..((nth + 1) * samples.len()).div_ceil(4)];
        let compare = |finding: Self, column, figure: fn(&Vitals) -> usize| {
            let [early, late] = [1, 3].map(|nth| {
                let mut figures = Vec::from_iter(quarter(nth).iter().map(figure));
                figures.sort_unstable();
                figures[figures.len() / 2]
            });
            let is_level = samples.len() < 40 || late <= early + early / 10 + 1;
            finding.check(column, format!("{early} → {late}"), Target::Safety, is_level)
        };
        let finding = compare(self, "memory, MB", |vitals| vitals.memory / 1000);
        let finding = compare(finding, "tasks", |vitals| vitals.tasks);
        compare(finding, "descriptors", |vitals| vitals.descriptors)
    }
}
