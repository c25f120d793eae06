//! Tells whether a key has been written through this proxy since some moment, by any worker.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;

/// Keys share these. A needless change costs a read of the server.
const STRIPES: usize = 1 << 16;

/// A stripe is a count of the writes that have begun, and below that of those that are under way.
const BEGUN: u64 = 1 << 32;
const UNDER_WAY: u64 = BEGUN - 1;

pub struct Stamps {
    stripes: Box<[AtomicU64]>,
    /// Moves on when a flush begins, and when it ends.
    flushes: CachePadded<AtomicU64>,
    hasher: RandomState,
}

/// A key's stripe at a moment when nothing was writing to it.
#[derive(Clone, Copy)]
pub struct Stamp {
    stripe: u16,
    state: u64,
    flushes: u64,
}

impl Default for Stamps {
    fn default() -> Self {
        let (flushes, hasher) = Default::default();
        Self { stripes: (0..STRIPES).map(|_| AtomicU64::new(0)).collect(), flushes, hasher }
    }
}

impl Stamps {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(key)
    }

    #[inline]
    fn stripe(&self, key: &[u8]) -> &AtomicU64 {
        &self.stripes[usize::from(self.hash(key) as u16)]
    }

    /// `None` while a write may be under way.
    #[inline]
    pub fn take(&self, key: &[u8]) -> Option<Stamp> {
        let (stripe, flushes) = (self.hash(key) as u16, self.flushes.load(SeqCst));
        let state = self.stripes[usize::from(stripe)].load(SeqCst);
        (state & UNDER_WAY == 0).then_some(Stamp { stripe, state, flushes })
    }

    /// Whether no write has begun since.
    #[inline]
    pub fn holds(&self, Stamp { stripe, state, flushes }: Stamp) -> bool {
        self.stripes[usize::from(stripe)].load(SeqCst) == state
            && self.flushes.load(SeqCst) == flushes
    }

    pub fn begin(&self, key: &[u8]) {
        self.stripe(key).fetch_add(BEGUN + 1, SeqCst);
    }

    pub fn end(&self, key: &[u8]) {
        self.stripe(key).fetch_sub(1, SeqCst);
    }

    pub fn flushes(&self) -> u64 {
        self.flushes.load(SeqCst)
    }

    pub fn note_flush(&self) {
        self.flushes.fetch_add(1, SeqCst);
    }
}
