//! Counters.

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
