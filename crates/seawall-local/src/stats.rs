//! Counters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::column::Column;

/// What a cache holds and what it has done since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads that were answered.
    pub hits: u64,
    /// Reads that were not.
    pub misses: u64,
    /// Entries dropped, or refused, for lack of room.
    pub evictions: u64,
    /// Entries dropped because their TTL or idle time had passed.
    pub expirations: u64,
    /// Entries held, expired ones included until they are swept.
    pub entries: usize,
    /// Their total weight: bytes with a weigher, otherwise entries.
    pub weight: usize,
}

/// Hits and misses, on a cache line per thread.
#[derive(Default)]
pub(crate) struct Reads(Column<CachePadded<[AtomicU64; 2]>>);

impl Reads {
    /// `thread` belongs to one thread at a time, so a plain load and store lose nothing.
    #[inline]
    pub fn count(&self, thread: usize, hit: bool) {
        let counter = &self.0.at(thread)[usize::from(hit)];
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    pub fn total(&self, hit: bool) -> u64 {
        self.0.iter().map(|counters| counters[usize::from(hit)].load(Relaxed)).sum()
    }
}
