//! What happened in a run, and the promises as checks of it.

use std::sync::Mutex;
use std::time::Duration;

use seawall::Source;
use tokio::time::Instant;

use crate::BOUND;

/// Events at the same time are ordered by their turns.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Moment {
    turn: u64,
    time: Duration,
}

#[derive(Debug)]
pub struct Read {
    pub instance: usize,
    pub key: usize,
    pub began: Moment,
    pub row: u64,
    pub source: Option<Source>,
}

#[derive(Debug)]
pub struct Write {
    pub instance: usize,
    pub key: usize,
    /// Zero if it was cancelled before it committed.
    pub row: u64,
    pub reach: Reach,
    pub began: Moment,
    pub ended: Moment,
    /// When it was known to have reached the remote tier.
    pub applied: Option<Moment>,
}

/// Whose loads an invalidation can void.
#[derive(Debug)]
pub enum Reach {
    Key,
    /// A tag's guard is shared with tags that other loads may be about to learn.
    KeyAndLearners,
    All,
}

#[derive(Debug)]
struct Load {
    key: usize,
    /// When the read that made it began.
    asked: Moment,
    began: Moment,
}

pub struct History {
    start: Instant,
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    turns: u64,
    reads: Vec<Read>,
    writes: Vec<Write>,
    loads: Vec<Load>,
    failures: Vec<String>,
    queued: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub reads: usize,
    pub remote_answers: usize,
    pub loads: usize,
    pub queued: usize,
}

impl Totals {
    pub fn plus(self, other: Self) -> Self {
        Self {
            reads: self.reads + other.reads,
            remote_answers: self.remote_answers + other.remote_answers,
            loads: self.loads + other.loads,
            queued: self.queued + other.queued,
        }
    }
}

impl History {
    pub fn new() -> Self {
        Self { start: Instant::now(), events: Mutex::default() }
    }

    pub fn now(&self) -> Moment {
        let mut events = self.events.lock().unwrap();
        events.turns += 1;
        Moment { turn: events.turns, time: self.start.elapsed() }
    }

    pub fn read(&self, read: Read) {
        self.events.lock().unwrap().reads.push(read);
    }

    pub fn write(&self, write: Write) {
        self.events.lock().unwrap().writes.push(write);
    }

    pub fn load(&self, key: usize, asked: Moment) {
        let began = self.now();
        self.events.lock().unwrap().loads.push(Load { key, asked, began });
    }

    pub fn failure(&self, error: String) {
        self.events.lock().unwrap().failures.push(error);
    }

    /// Every instance has reported its queue empty.
    pub fn all_applied(&self) {
        let now = self.now();
        let mut events = self.events.lock().unwrap();
        events.queued = events.writes.iter().filter(|write| write.applied.is_none()).count();
        events.writes.iter_mut().for_each(|write| _ = write.applied.get_or_insert(now));
    }

    pub fn check(&self, is_stormy: bool) -> Result<Totals, String> {
        let Events { reads, writes, loads, failures, queued, .. } = &*self.events.lock().unwrap();
        if let Some(error) = failures.first() {
            return Err(format!("promise 5: an operation failed with {error}"));
        }
        for read in reads {
            let later_writes =
                writes.iter().filter(|write| write.key == read.key && write.row > read.row);
            if let Some((promise, write)) =
                later_writes.filter_map(|write| Some((breach(read, write)?, write))).next()
            {
                return Err(format!("{promise}\n{read:?}\n{write:?}"));
            }
        }
        if !is_stormy {
            one_load(loads, writes)?;
        }
        let remote_answers =
            reads.iter().filter(|read| read.source == Some(Source::Remote)).count();
        Ok(Totals { reads: reads.len(), remote_answers, loads: loads.len(), queued: *queued })
    }
}

/// The promise that `read` broke by returning a row from before `write`, if any.
fn breach(read: &Read, write: &Write) -> Option<&'static str> {
    let applied = write.applied?;
    if read.instance == write.instance && read.began > write.ended {
        Some("promises 2 and 4: an instance served what it had invalidated")
    } else if read.source == Some(Source::Remote) && read.began > applied {
        Some("promises 2 and 4: the remote tier held an invalidated value")
    } else if read.began.time > applied.time + BOUND {
        Some("promise 3: an invalidated value was served after the bound")
    } else {
        None
    }
}

/// With no expiry and no fault, only an invalidation lets a key be loaded again.
fn one_load(loads: &[Load], writes: &[Write]) -> Result<(), String> {
    for (at, second) in loads.iter().enumerate() {
        let Some(first) = loads[..at].iter().rfind(|first| first.key == second.key) else {
            continue;
        };
        let excuses = |write: &Write| {
            let reaches = match write.reach {
                Reach::Key => write.key == first.key,
                Reach::KeyAndLearners => write.key == first.key || first.key.is_multiple_of(2),
                Reach::All => true,
            };
            reaches
                && write.began < second.began
                && (write.ended > first.asked || write.ended > second.asked)
        };
        if !writes.iter().any(excuses) {
            return Err(format!("promise 1: a needless load\n{first:?}\n{second:?}"));
        }
    }
    Ok(())
}
