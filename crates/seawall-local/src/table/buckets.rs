//! The hash index: from a hash to the ids that may hold its key. Any number of threads search it
//! while one changes it.
//!
//! An id goes in its home bucket or the first one after with a free lane, and never moves, so a
//! search cannot miss an id that is present throughout. Each bucket counts the ids that passed
//! over it; a search ends where that count is zero, and removal leaves no tombstones.

use super::Id;
use crate::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicU32, AtomicU64};

const LANES: usize = 6;
/// The lowest bit of every lane's tag.
const ONES: u64 = 0x0101_0101_0101;
/// One in the count of ids that passed over, which sits above the tags.
const PASSED: u64 = 1 << (8 * LANES);
/// A count that has reached its limit stays there.
const SATURATED: u64 = !(PASSED - 1);

#[derive(Default)]
#[repr(align(32))]
struct Bucket {
    /// A byte of each lane's hash, zero for a free lane, and then the count.
    tags: AtomicU64,
    ids: [AtomicU32; LANES],
}

pub(super) struct Buckets(Box<[Bucket]>);

/// Where an id sits.
#[derive(Clone, Copy)]
pub(super) struct Place {
    bucket: usize,
    lane: usize,
}

#[inline]
fn tag(hash: u32) -> u64 {
    u64::from((hash as u8).max(1))
}

/// The lanes whose top bit is set in `flags`.
#[inline]
fn lanes(mut flags: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (flags != 0).then(|| flags.trailing_zeros() as usize / 8);
        flags &= flags.wrapping_sub(1);
        lane
    })
}

/// Sets the top bit of exactly the lanes that are zero.
#[inline]
fn zero_lanes(tags: u64) -> u64 {
    let low = ONES * 0x7f;
    !(((tags & low) + low) | tags) & (ONES << 7)
}

/// Maps a hash onto `0..len` by its high bits.
#[inline]
pub(crate) fn scale(hash: u32, len: usize) -> usize {
    ((u64::from(hash) * len as u64) >> 32) as usize
}

impl Buckets {
    pub fn with_room(ids: usize) -> Self {
        Self((0..ids.div_ceil(4).max(1)).map(|_| Bucket::default()).collect())
    }

    /// How many ids fit before searches get slow: two thirds of the lanes.
    pub fn room(&self) -> usize {
        self.0.len() * 4
    }

    #[inline]
    fn next(&self, bucket: usize) -> usize {
        if bucket + 1 == self.0.len() { 0 } else { bucket + 1 }
    }

    /// Offers each candidate to `check` until it accepts one. The loads are `SeqCst` because
    /// grace periods order them against the reader's pin.
    #[inline]
    pub fn find<R>(&self, hash: u32, mut check: impl FnMut(Id, Place) -> Option<R>) -> Option<R> {
        let home = scale(hash, self.0.len());
        let mut at = home;
        loop {
            let bucket = &self.0[at];
            let tags = bucket.tags.load(SeqCst);
            for lane in lanes(zero_lanes(tags ^ (tag(hash) * ONES))) {
                let found = check(bucket.ids[lane].load(SeqCst), Place { bucket: at, lane });
                if found.is_some() {
                    return found;
                }
            }
            at = self.next(at);
            if tags < PASSED || at == home {
                return None;
            }
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.0.iter().flat_map(|bucket| {
            let used = zero_lanes(bucket.tags.load(SeqCst)) ^ (ONES << 7);
            lanes(used).map(|lane| bucket.ids[lane].load(SeqCst))
        })
    }

    /// The caller keeps the number of ids within [`room`](Self::room).
    #[inline]
    pub fn insert(&self, hash: u32, id: Id) {
        let mut at = scale(hash, self.0.len());
        loop {
            let bucket = &self.0[at];
            let tags = bucket.tags.load(Relaxed);
            if let Some(lane) = lanes(zero_lanes(tags)).next() {
                bucket.ids[lane].store(id, Release);
                bucket.tags.store(tags | tag(hash) << (8 * lane), Release);
                return;
            }
            if tags < SATURATED {
                bucket.tags.store(tags + PASSED, Release);
            }
            at = self.next(at);
        }
    }

    #[inline]
    pub fn replace(&self, place: Place, id: Id) {
        self.0[place.bucket].ids[place.lane].store(id, Release);
    }

    #[inline]
    pub fn remove(&self, hash: u32, place: Place) {
        let tags = &self.0[place.bucket].tags;
        tags.store(tags.load(Relaxed) & !(0xff << (8 * place.lane)), Release);

        let mut at = scale(hash, self.0.len());
        while at != place.bucket {
            let tags = self.0[at].tags.load(Relaxed);
            if tags < SATURATED {
                self.0[at].tags.store(tags - PASSED, Release);
            }
            at = self.next(at);
        }
    }
}
