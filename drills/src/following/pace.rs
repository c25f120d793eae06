//! How soon a commit is invalidated, and how fast a backlog is.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use futures_util::future::join_all;

use super::roles::Order;
use super::{Stage, table};
use crate::clock::{Moment, ms, now};
use crate::report::{Finding, Report, Target, millis};

const WRITERS: i32 = 4;

impl Stage {
    /// Shares `count` statements out among the writers. Returns when each was sent, by its number.
    fn write(
        &self,
        count: i32,
        statement: impl Fn(i32) -> (Moment, String),
    ) -> BTreeMap<i32, Moment> {
        let share = |writer| (writer..count).step_by(WRITERS as usize);
        let writers = (0..WRITERS).map(|writer| self.sql.write(share(writer).map(&statement)));
        let sent = self.runtime.block_on(join_all(writers)).into_iter();
        (0..WRITERS).zip(sent).flat_map(|(writer, sent)| share(writer).zip(sent)).collect()
    }
}

fn bump(first: i32, rows: i32) -> String {
    format!(
        "UPDATE articles SET version = version + 1 WHERE id >= {first} AND id < {}",
        first + rows
    )
}

pub fn latency(report: &mut Report) {
    let commits = if report.options.quick { 500 } else { 20_000 };
    let title =
        "From sending an UPDATE until both instances have dropped its row, at 1,000 a second";
    table(report, title, &[("", ())], |brand, ()| {
        let mut stage = Stage::start(brand, commits);
        stage.ask_readers::<()>(Order::Fill(commits));
        let start = now() + ms(100);
        let sent = stage.write(commits, |id| (start + ms(id as u64), bump(id, 1)));
        let rate = f64::from(commits) / (now() - start).as_secs_f64();
        stage.catch_up();
        sleep(ms(1000));
        let removals = stage.ask_readers::<BTreeMap<i32, Moment>>(Order::Removals);
        let (mut times, mut missed) = (Vec::new(), Vec::new());
        for (id, sent) in sent {
            match removals.iter().map(|own| own.get(&id)).collect::<Option<Vec<_>>>() {
                Some(all) => {
                    times.extend(all.into_iter().max().map(|last| last.saturating_sub(sent)))
                }
                None => missed.push(id),
            }
        }
        times.sort_unstable();
        let at = |percent: usize| {
            times.get((times.len() * percent / 100).saturating_sub(1)).copied().unwrap_or_default()
        };
        Finding::default()
            .show("commits a second", format!("{rate:.0}"))
            .show("p50 ms", millis(at(50)))
            .check("p99 ms", millis(at(99)), Target::Time, at(99) < ms(10))
            .show("slowest ms", millis(at(100)))
            .check("not invalidated", missed.len(), Target::Count, missed.is_empty())
    });
}

pub fn backlog(report: &mut Report) {
    let scale = if report.options.quick { 100 } else { 1 };
    let shapes = [
        (", a row a commit", (100_000 / scale, 1)),
        (", 1,000 rows a commit", (1000 / scale, 1000)),
        (", one commit", (1, 1_000_000 / scale)),
    ];
    let title = "A backlog, with a key and a tag for each row, and two instances listening";
    table(report, title, &shapes[..if scale == 1 { 3 } else { 2 }], |brand, (commits, each)| {
        let rows = commits * each;
        let mut stage = Stage::start(brand, rows);
        stage.follower = None;
        let began = now();
        stage.write(commits, |nth| (Duration::ZERO, bump(nth * each, each)));
        let written = now();
        stage.start_follower();
        let progress = stage.catch_up();
        let [write, drain] =
            [written - began, now() - written].map(|time| f64::from(rows) / time.as_secs_f64());
        Finding::default()
            .check(
                "rows",
                progress.rows,
                Target::Safety,
                progress.rows == rows as u64 && progress.broad == 0,
            )
            .show("written a second", format!("{write:.0}"))
            .check(
                "drained a second",
                format!("{drain:.0}"),
                Target::Time,
                drain >= (2.0 * write).min(100_000.0),
            )
            .show("follower's peak MiB", progress.memory >> 20)
    });
}
