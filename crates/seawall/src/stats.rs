//! A cache's counters.

use std::sync::atomic::Ordering::Relaxed;

use crate::cache::{Key, Value};
use crate::engine::Engine;

/// What a cache holds and what it has done since it was built. A batch counts once per key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads answered without waiting for a load, absent and stale answers included.
    pub hits: u64,
    /// The `hits` that the remote tier answered.
    pub remote_hits: u64,
    /// The `hits` that said that the key is absent.
    pub absent: u64,
    /// All other reads.
    pub misses: u64,
    /// The `misses` that another caller's load answered.
    pub shared: u64,
    /// Answers that were past their TTL.
    pub stale: u64,
    /// Keys that a loader answered.
    pub loads: u64,
    /// Keys whose load failed, timed out or was refused by the origin's guard.
    pub failures: u64,
    /// Keys that were read or loaded without the remote tier, because it was out of reach.
    pub remote_faults: u64,
    /// Values that the remote tier does not have because they could not be encoded, or a server
    /// refused them.
    pub not_stored: u64,
    /// Remote entries of this cache's version and codec that did not decode, and were misses.
    pub undecodable: u64,
    /// Values dropped, or refused, for lack of room.
    pub evictions: u64,
    /// Values dropped because no policy could serve them any longer.
    pub expirations: u64,
    /// Values held. Expired and invalidated ones count until they are swept.
    pub entries: usize,
    /// Their total weight: bytes with a weigher, otherwise entries.
    pub weight: usize,
    /// Keys held as absent.
    pub absent_entries: usize,
}

/// The counts of the reads that get past a plain hit. They are kept under the flights' locks,
/// which those reads take anyway.
#[derive(Default)]
pub(crate) struct Tally {
    pub hits: u64,
    pub stale: u64,
    pub absent: u64,
    pub loads: u64,
    pub failures: u64,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.flights.each_tally(|tally| {
            stats.hits += tally.hits;
            stats.stale += tally.stale;
            stats.absent += tally.absent;
            stats.loads += tally.loads;
            stats.failures += tally.failures;
        });
        self.remote.iter().for_each(|tier| tier.add_counts(&mut stats));
        // Every read looks among the values first, and some that miss there are hits after all.
        let (absent, values) = (self.local.absent.stats(), self.local.values.stats());
        let later_hits = stats.hits + absent.hits;
        Stats {
            hits: values.hits + later_hits,
            misses: values.misses.saturating_sub(later_hits),
            absent: stats.absent + absent.hits,
            shared: self.shared.load(Relaxed),
            evictions: values.evictions,
            expirations: values.expirations,
            entries: values.entries,
            weight: values.weight,
            absent_entries: absent.entries,
            ..stats
        }
    }
}
