//! The forms of the attributes. `tests/misuse` has those that must not compile.

mod blocking;
mod reads;
mod writes;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use seawall::{Key, Value};

use crate::world::*;

#[derive(Debug, PartialEq)]
enum Failure {
    NotFound,
    Cache(String),
}

impl From<Error<Failure>> for Failure {
    fn from(error: Error<Failure>) -> Self {
        match error {
            Error::Origin(own) if *own == Self::NotFound => Self::NotFound,
            error => Self::Cache(format!("{error:?}")),
        }
    }
}

type Reply<T> = Result<T, Failure>;

/// A cache, and a count of the bodies that have run.
struct App<K, V> {
    wall: Seawall,
    cache: Cache<K, V>,
    runs: AtomicUsize,
}

impl<K: Key, V: Value> App<K, V> {
    fn on(wall: Seawall) -> Self {
        Self { cache: wall.cache("rows").local_only().build().unwrap(), wall, runs: 0.into() }
    }

    fn new() -> Self {
        Self::on(paused_wall())
    }

    /// Counts a run, and returns its number.
    fn run(&self) -> u32 {
        self.runs.fetch_add(1, SeqCst) as u32 + 1
    }

    fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

impl<K: Key> App<K, u32> {
    fn held(&self, key: K) -> Option<u32> {
        self.cache.peek(&key, |row| *row)
    }
}
