//! What the workers did and saw, and the judging of it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use crate::clock::Moment;
use crate::origin::{ABSENT, Origin};
use crate::subjects::COHERENCE_BOUND;
use crate::wire::{Key, Outcome, Read, Written};

#[derive(Default)]
pub struct History {
    pub reads: Vec<Read>,
    pub writes: Vec<Written>,
    /// Moments, in order, at which the server was well and no worker had anything queued.
    pub settled: Vec<Moment>,
}

impl History {
    pub fn absorb(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
    }

    /// Each read that returned an older version than a write that it had to see, with that write.
    pub fn old_reads(&self) -> Vec<(&Read, &Written)> {
        let mut writes = HashMap::<Key, Vec<_>>::new();
        self.writes.iter().for_each(|write| writes.entry(write.key).or_default().push(write));
        let missed = |read: &Read| {
            let version = read.answer.as_ref().ok().copied()??;
            let mut writes = writes.get(&read.key)?.iter().copied();
            writes.find(|write| write.version > version && self.binds(write, read))
        };
        self.reads.iter().filter_map(|read| Some((read, missed(read)?))).collect()
    }

    /// Whether the read began late enough that it must see the write.
    fn binds(&self, write: &Written, read: &Read) -> bool {
        if write.worker == read.worker {
            return write.ended < read.began;
        }
        self.applied(write).is_some_and(|applied| applied + COHERENCE_BOUND < read.began)
    }

    /// When the write had reached the server for certain.
    fn applied(&self, write: &Written) -> Option<Moment> {
        match write.outcome {
            Outcome::Applied => Some(write.ended),
            _ => self.settled.iter().copied().find(|&moment| moment > write.ended),
        }
    }

    /// Writes that were neither applied nor queued.
    pub fn failed_writes(&self) -> impl Iterator<Item = &Written> {
        self.writes.iter().filter(|write| matches!(write.outcome, Outcome::Failed(_)))
    }

    /// The read that took longest beyond `excused` and the times when its key was loading.
    pub fn longest_extra_wait(
        &self,
        origin: &Origin,
        excused: &Range<Moment>,
    ) -> (Duration, &Read) {
        let extra = |read: &Read| {
            let mut spans = origin.loads(read.key);
            spans.push(excused.clone());
            uncovered(read.began..read.ended, spans)
        };
        let waits = self.reads.iter().map(|read| (extra(read), read));
        waits.max_by_key(|(wait, _)| *wait).expect("somebody read")
    }
}

/// Reads that returned an error, or were wrong about whether their row exists.
pub fn failed_reads(reads: &[Read]) -> impl Iterator<Item = &Read> {
    let right = |read: &Read| {
        read.answer.as_ref().is_ok_and(|row| row.is_none() == ABSENT.contains(&read.key))
    };
    reads.iter().filter(move |read| !right(read))
}

fn uncovered(mut rest: Range<Moment>, mut spans: Vec<Range<Moment>>) -> Duration {
    spans.sort_by_key(|span| span.start);
    let mut gaps = Duration::ZERO;
    for span in spans {
        gaps += span.start.min(rest.end).saturating_sub(rest.start);
        rest.start = rest.start.max(span.end);
    }
    gaps + rest.end.saturating_sub(rest.start)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::ms;

    /// Worker 1 writes at 1 s, and all is settled at 5 s.
    fn is_old(outcome: Outcome, worker: u32, began: u64, version: u64) -> bool {
        let (began, answer) = (ms(began), Ok(Some(version)));
        let reads = vec![Read { worker, key: 7, began, ended: began, answer }];
        let writes = vec![Written { worker: 1, key: 7, version: 1, ended: ms(1000), outcome }];
        !History { reads, writes, settled: vec![ms(500), ms(5000)] }.old_reads().is_empty()
    }

    #[test]
    fn a_write_binds_its_own_worker_at_once_and_others_after_the_bound() {
        assert!(!is_old(Outcome::Applied, 1, 999, 0) && is_old(Outcome::Applied, 1, 1001, 0));
        assert!(!is_old(Outcome::Applied, 2, 1999, 0) && is_old(Outcome::Applied, 2, 2001, 0));
        assert!(!is_old(Outcome::Applied, 1, 9000, 1));
    }

    #[test]
    fn a_queued_write_binds_others_only_after_recovery() {
        assert!(is_old(Outcome::Queued, 1, 1001, 0));
        assert!(!is_old(Outcome::Queued, 2, 5999, 0) && is_old(Outcome::Queued, 2, 6001, 0));
    }

    #[test]
    fn overlapping_loads_excuse_a_wait_once() {
        let loads = vec![ms(40)..ms(70), ms(0)..ms(5), ms(20)..ms(50), ms(200)..Moment::MAX];
        assert_eq!(uncovered(ms(10)..ms(100), loads), ms(10 + 30));
    }
}
