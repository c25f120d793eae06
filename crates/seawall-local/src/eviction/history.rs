//! What the policy remembers of keys that have left: fingerprints only, so it can be mistaken,
//! which costs a poorer choice of victim and nothing else.

use crate::table::{prefetch, scale};

/// A ghost is 16 bits: a fingerprint, never zero, above a count of uses.
const USES: u16 = 0x000f;
pub(super) const MOST_USES: u8 = USES as u8;
/// The lowest bit of each ghost in a bucket.
const ONES: u128 = u128::MAX / 0xffff;

/// The part of the cache that a key was evicted from.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Small,
    Main,
}

#[derive(Default)]
pub(super) struct History {
    /// Four ghosts per entry, in buckets of eight with the newest in the lowest bits.
    ghosts: Box<[u128]>,
    /// For each side, about its last evictions, a tenth as many as there are entries.
    near_misses: Box<[[u16; 2]]>,
}

#[inline]
fn fingerprint(hash: u32) -> u16 {
    ((hash as u16) << 4).max(USES + 1)
}

impl History {
    /// Starts afresh if the history is the wrong size for `entries`. A cache that never evicts
    /// never allocates one.
    #[inline]
    pub fn fit(&mut self, entries: usize) {
        let buckets = entries / 2 + 1;
        if self.ghosts.len() * 2 <= buckets || self.ghosts.len() > buckets * 4 {
            *self = Self::new(buckets);
        }
    }

    #[cold]
    fn new(buckets: usize) -> Self {
        Self { ghosts: vec![0; buckets].into(), near_misses: vec![[0; 2]; buckets / 5 + 1].into() }
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        self.ghosts.get(scale(hash, self.ghosts.len())).map(prefetch);
        self.near_misses.get(scale(hash, self.near_misses.len())).map(prefetch);
    }

    #[inline]
    pub fn remember(&mut self, hash: u32, uses: u8) {
        if let Some(bucket) = self.ghosts.get_mut(scale(hash, self.ghosts.len())) {
            *bucket = *bucket << 16 | u128::from(fingerprint(hash) | u16::from(uses));
        }
    }

    /// Takes out the key's ghost and returns its uses.
    #[inline]
    pub fn recall(&mut self, hash: u32) -> Option<u8> {
        let bucket = self.ghosts.get_mut(scale(hash, self.ghosts.len()))?;
        let others =
            (*bucket ^ (ONES * u128::from(fingerprint(hash)))) & (ONES * u128::from(!USES));
        // Subtracting one borrows through the first ghost that is all zeroes.
        let found = others.wrapping_sub(ONES) & !others & (ONES << 15);
        if found == 0 {
            return None;
        }
        let shift = found.trailing_zeros() - 15;
        let uses = (*bucket >> shift) as u16 & USES;
        let newer = (1 << shift) - 1;
        *bucket = *bucket & newer | *bucket >> 16 & !newer;
        Some(uses as u8)
    }

    #[inline]
    pub fn note_eviction(&mut self, hash: u32, side: Side) {
        self.near_misses[scale(hash, self.near_misses.len())][side as usize] = fingerprint(hash);
    }

    /// The side that would have kept this key had it been a little larger.
    #[inline]
    pub fn near_miss(&mut self, hash: u32) -> Option<Side> {
        let last = self.near_misses.get_mut(scale(hash, self.near_misses.len()))?;
        let side = [Side::Small, Side::Main]
            .into_iter()
            .find(|&side| last[side as usize] == fingerprint(hash))?;
        last[side as usize] = 0;
        Some(side)
    }

    pub fn halve_uses(&mut self) {
        let uses = ONES * u128::from(USES);
        for bucket in &mut self.ghosts {
            *bucket = *bucket & !uses | *bucket >> 1 & uses >> 1 & uses;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_bucket() -> History {
        let mut history = History::default();
        history.fit(1);
        history
    }

    #[test]
    fn a_bucket_keeps_its_eight_newest_ghosts_and_gives_each_up_once() {
        let mut history = one_bucket();
        (1..=9).for_each(|key| history.remember(key, key as u8));
        assert_eq!(history.recall(1), None);
        for key in [5, 9, 2, 8, 3, 7, 4, 6] {
            assert_eq!(history.recall(key), Some(key as u8));
            assert_eq!(history.recall(key), None);
        }
    }

    #[test]
    fn halving_leaves_fingerprints_alone() {
        let mut history = one_bucket();
        history.remember(0xfff, 15);
        history.remember(0x001, 1);
        history.halve_uses();
        assert_eq!((history.recall(0xfff), history.recall(0x001)), (Some(7), Some(0)));
    }
}
