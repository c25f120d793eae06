//! The hash index: from a hash to the links that may lead to its key. Any number of threads search
//! it while one changes it.
//!
//! A link goes in its home bucket or the first one after with a free lane, and never moves, so a
//! search cannot miss a link that is present throughout. Each bucket counts the links that passed
//! over it; a search ends where that count is zero, and removal leaves no tombstones.

use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

const LANES: usize = 7;
/// Searches slow down when buckets average more links than this.
const ROOM: usize = 5;
/// The lowest and the highest bit of every lane's tag.
const ONES: u64 = 0x01_0101_0101_0101;
const USED: u64 = ONES << 7;
/// One in the count of links that passed over, which sits above the tags.
const PASSED: u64 = 1 << (8 * LANES);
/// A count that has reached its limit stays there.
const SATURATED: u64 = !(PASSED - 1);

/// What a lane holds; see `index.rs`.
pub(super) type Link = u64;

#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    /// For each lane a bit that says it is used and seven bits of its hash; then the count.
    tags: AtomicU64,
    links: [AtomicU64; LANES],
}

pub(super) struct Buckets(Box<[Bucket]>);

/// Where a link sits.
#[derive(Clone, Copy)]
pub(super) struct Place {
    bucket: usize,
    lane: usize,
}

#[inline]
fn tag(hash: u32) -> u64 {
    u64::from(hash as u8 | 0x80)
}

/// Flags the lanes that have this hash's tag. It may flag other used lanes too, but no free one.
#[inline]
fn matching(tags: u64, hash: u32) -> u64 {
    let differences = tags ^ (tag(hash) * ONES);
    differences.wrapping_sub(ONES) & !differences & USED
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

/// Maps a hash onto `0..len` by its high bits.
#[inline]
pub(crate) fn scale(hash: u32, len: usize) -> usize {
    ((u64::from(hash) * len as u64) >> 32) as usize
}

// Readers' loads are `SeqCst` because grace periods order them against the reader's pin.
impl Buckets {
    pub fn with_room(links: usize) -> Self {
        Self((0..links.div_ceil(ROOM).max(1)).map(|_| Bucket::default()).collect())
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.0.len() * ROOM
    }

    #[inline]
    fn next(&self, bucket: usize) -> usize {
        if bucket + 1 == self.0.len() { 0 } else { bucket + 1 }
    }

    /// The first link that [`find`](Self::find) would offer, if it is in the home bucket. For
    /// nine keys in ten that is the one.
    #[inline]
    pub fn likeliest(&self, hash: u32) -> Option<Link> {
        let bucket = &self.0[scale(hash, self.0.len())];
        let lane = lanes(matching(bucket.tags.load(SeqCst), hash)).next()?;
        Some(bucket.links.get(lane)?.load(SeqCst))
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        super::prefetch(&self.0[scale(hash, self.0.len())]);
    }

    /// Offers each candidate to `check` until it accepts one.
    #[inline]
    pub fn find<R>(&self, hash: u32, mut check: impl FnMut(Link, Place) -> Option<R>) -> Option<R> {
        let home = scale(hash, self.0.len());
        let mut at = home;
        loop {
            let bucket = &self.0[at];
            let tags = bucket.tags.load(SeqCst);
            for lane in lanes(matching(tags, hash)) {
                let found = check(bucket.links[lane].load(SeqCst), Place { bucket: at, lane });
                if found.is_some() {
                    return found;
                }
            }
            if tags < PASSED || self.next(at) == home {
                return None;
            }
            at = self.next(at);
        }
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.0.iter().flat_map(|bucket| {
            lanes(bucket.tags.load(SeqCst) & USED).map(|lane| bucket.links[lane].load(SeqCst))
        })
    }

    /// The caller keeps the number of links within [`room`](Self::room).
    #[inline]
    pub fn insert(&self, hash: u32, link: Link) {
        let mut at = scale(hash, self.0.len());
        loop {
            let bucket = &self.0[at];
            let tags = bucket.tags.load(Relaxed);
            if let Some(lane) = lanes(!tags & USED).next() {
                bucket.links[lane].store(link, Release);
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
    pub fn replace(&self, place: Place, link: Link) {
        self.0[place.bucket].links[place.lane].store(link, Release);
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
