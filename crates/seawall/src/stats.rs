//! A cache's counters.

/// What a cache holds and what it has done since it was built. A batch counts once per key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Reads answered without waiting for a load, absent and stale answers included.
    pub hits: u64,
    /// The `hits` that the remote tier answered.
    pub remote_hits: u64,
    /// All other reads. Those beyond `loads` and `failures` shared a load, or did not want one.
    pub misses: u64,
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
    pub loads: u64,
    pub failures: u64,
}
