//! Invalidation by tag and by `clear`, at a cost that does not depend on how many entries it hits.
//!
//! An instance numbers these invalidations. Whatever is loaded or stored has a *stamp*: a number
//! up to which it is known to be unaffected. Once the sequence shows a number, that invalidation's
//! effects are visible, so a stamp equal to the sequence spares a hit from looking at its tags.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use seawall_local::sync::Mutex;
use seawall_local::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use seawall_local::sync::atomic::{AtomicBool, AtomicU64};
use smallvec::SmallVec;

pub(crate) const MOST_TAGS: usize = 100_000;
const SHARDS: usize = 16;
/// How many invalidations each shard remembers, for tags that are learnt after a load began.
const REMEMBERED: usize = 1024;

/// One version of a tag, shared by the entries and flights that carry it. An invalidation voids
/// it for good, and the name gets a new version when it is next used.
pub(crate) struct Tag {
    void: AtomicBool,
    name: Arc<str>,
    shard: Arc<Mutex<Shard>>,
}

#[derive(Default)]
struct Shard {
    current: HashMap<Arc<str>, Weak<Tag>>,
    /// The number and the name's hash of the latest invalidations, oldest first.
    recent: VecDeque<(u64, u64)>,
    /// The number of the last one to drop out of `recent`.
    forgotten: u64,
}

impl Shard {
    fn may_have_invalidated(&self, hash: u64, since: u64) -> bool {
        let mut later = self.recent.iter().rev().take_while(|(number, _)| *number > since);
        self.forgotten > since || later.any(|(_, other)| *other == hash)
    }

    fn forget(&mut self, name: &str) -> Option<Weak<Tag>> {
        let tag = self.current.remove(name);
        if self.current.len() < self.current.capacity() / 8 {
            self.current.shrink_to(self.current.len() * 2 + 16);
        }
        tag
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        let mut shard = self.shard.lock();
        if shard.current.get(&self.name).is_some_and(|tag| std::ptr::eq(tag.as_ptr(), self)) {
            shard.forget(&self.name);
        }
    }
}

/// The tags of an entry or a flight.
#[derive(Clone, Default)]
pub(crate) struct TagSet {
    pub own: SmallVec<[Arc<Tag>; 2]>,
    /// From nested reads. The entries of one batch load share these.
    pub inherited: Option<Arc<[Arc<Tag>]>>,
}

impl TagSet {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Tag>> {
        self.own.iter().chain(self.inherited.iter().flat_map(|tags| tags.iter()))
    }

    pub fn is_void(&self) -> bool {
        self.iter().any(|tag| tag.is_void())
    }
}

impl Tag {
    pub fn is_void(&self) -> bool {
        self.void.load(Acquire)
    }
}

/// An instance's tags and its sequence of invalidations.
pub(crate) struct Tags {
    sequence: CachePadded<AtomicU64>,
    /// Held from choosing an invalidation's number to publishing it.
    numbering: Mutex<()>,
    shards: [Arc<Mutex<Shard>>; SHARDS],
    hasher: RandomState,
}

impl Tags {
    pub fn new() -> Self {
        Self {
            sequence: Default::default(),
            numbering: Mutex::new(()),
            shards: Default::default(),
            hasher: RandomState::default(),
        }
    }

    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    fn number(&self, invalidate: impl FnOnce(u64)) {
        let _turn = self.numbering.lock();
        let number = self.sequence.load(Relaxed) + 1;
        invalidate(number);
        self.sequence.store(number, Release);
    }

    fn locate(&self, name: &str) -> (&Arc<Mutex<Shard>>, u64) {
        let hash = self.hasher.hash_one(name);
        (&self.shards[(hash >> 32) as usize % SHARDS], hash)
    }

    pub fn invalidate(&self, name: &str) {
        let (shard, hash) = self.locate(name);
        self.number(|number| {
            let mut shard = shard.lock();
            if shard.recent.len() == REMEMBERED {
                shard.forgotten = shard.recent.pop_front().map_or(0, |(number, _)| number);
            }
            shard.recent.push_back((number, hash));
            let tag = shard.forget(name).and_then(|tag| tag.upgrade());
            // Dropping a tag's last holder takes this lock.
            drop(shard);
            tag.inspect(|tag| tag.void.store(true, Release));
        });
    }

    /// The versions of `names` that held at `since`: void for any that was invalidated later.
    pub fn resolve(&self, names: &[String], since: u64) -> impl Iterator<Item = Arc<Tag>> {
        names.iter().map(move |name| {
            let (shard, hash) = self.locate(name);
            let mut locked = shard.lock();
            let void = locked.may_have_invalidated(hash, since);
            if !void && let Some(tag) = locked.current.get(name.as_str()).and_then(Weak::upgrade) {
                return tag;
            }
            let name: Arc<str> = name.as_str().into();
            let tag = Arc::new(Tag { void: AtomicBool::new(void), name, shard: shard.clone() });
            if !void {
                locked.current.insert(tag.name.clone(), Arc::downgrade(&tag));
            }
            tag
        })
    }

    /// Like [`resolve`](Self::resolve), as a set.
    pub fn set(&self, names: &[String], since: u64) -> TagSet {
        TagSet { own: self.resolve(names, since).collect(), inherited: None }
    }
}

/// Judges stamps for one cache.
pub(crate) struct Validity {
    pub tags: Arc<Tags>,
    /// The number of the cache's last `clear`.
    cleared: AtomicU64,
}

impl Validity {
    pub fn new(tags: Arc<Tags>) -> Self {
        Self { tags, cleared: AtomicU64::new(0) }
    }

    pub fn clear(&self) {
        self.tags.number(|number| self.cleared.store(number, Release));
    }

    #[inline]
    pub fn cleared(&self) -> u64 {
        self.cleared.load(Acquire)
    }

    /// Whether something with this stamp and these tags has escaped every invalidation so far.
    #[inline]
    pub fn holds(&self, stamp: u64, tags: Option<&TagSet>) -> bool {
        stamp >= self.cleared()
            && tags.is_none_or(|tags| stamp == self.tags.sequence() || !tags.is_void())
    }
}
