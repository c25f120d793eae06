//! What the coordinator and a worker tell each other, as lines of JSON on the worker's pipes.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::jobs::Job;

pub type Key = u64;
/// Rises with each write to a row, from 0.
pub type Version = u64;

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    Order { id: u64, order: Order },
    Loaded { id: u64, version: Option<Version> },
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    Done { id: u64, reply: serde_json::Value },
    Load { id: u64, key: Key },
}

/// A worker carries out any number of these at once.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Reads through the cache, `width` keys at a time, from the moment `at`. Gives `Vec<Read>`.
    Read { keys: Vec<Key>, width: usize, at: Moment },
    /// Tells the cache of a write that the origin has committed. Gives `Written`.
    Write { key: Key, version: Version, change: Change },
    /// Polls without loading until the key's first version is gone. Gives `Watched`.
    Watch { key: Key, pause: Duration, patience: Duration },
    /// Gives whether the cache says that it is connected and has nothing queued.
    Settled,
    /// Gives `Vitals`.
    Vitals,
    /// Works a loading cache of its own. Gives `Done`.
    Job(Job),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Invalidate,
    Set,
    InvalidateTag,
    Clear,
}

impl Change {
    /// Spreads keys over the changes that reach one key alone.
    pub fn suiting(key: Key) -> Self {
        [Self::Invalidate, Self::InvalidateTag, Self::Set, Self::Invalidate][key as usize % 4]
    }
}

/// Odd keys have a tag each and even keys have none, since caches treat the two differently.
pub fn tag(key: Key) -> Option<String> {
    (key % 2 == 1).then(|| format!("row:{key}"))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Read {
    pub worker: u32,
    pub key: Key,
    pub began: Moment,
    pub ended: Moment,
    pub answer: Result<Option<Version>, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    pub worker: u32,
    pub key: Key,
    pub version: Version,
    pub ended: Moment,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Applied,
    Queued,
    Failed(String),
}

/// When the reads on either side of the change began.
#[derive(Serialize, Deserialize)]
pub struct Watched {
    pub last_old: Option<Moment>,
    pub first_new: Option<Moment>,
}

pub fn send(mut pipe: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)
}
