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
    /// Whether loading caches are to reload the entries that it voids.
    reloads: std::sync::atomic::AtomicBool,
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

/// A tag as an entry carries it.
#[derive(Clone)]
pub(crate) struct Carried {
    pub tag: Arc<Tag>,
    /// The version that the tag had in the remote tier before the entry's load, or one of these two.
    pub version: u64,
}

impl Carried {
    /// The entry has nothing to do with the remote tier.
    pub const LOCAL: u64 = 0;
    /// The remote tier could not be asked, so nothing built from the entry may be stored there.
    pub const UNVERIFIED: u64 = 1;

    pub fn name(&self) -> &str {
        &self.tag.name
    }
}

/// The tags of an entry or a flight.
#[derive(Clone, Default)]
pub(crate) struct TagSet {
    pub own: SmallVec<[Carried; 2]>,
    pub inherited: Option<Arc<Inherited>>,
}

/// Tags from nested reads. The entries of one batch load share them, and the work of checking them.
pub(crate) struct Inherited {
    pub tags: Box<[Carried]>,
    /// When the first of the entries that they came from stops being trusted.
    pub trusted_until: u64,
    /// A sequence at which none was void, or `VOID`.
    checked: AtomicU64,
}

const VOID: u64 = u64::MAX;

impl Inherited {
    pub fn new(tags: Box<[Carried]>, trusted_until: u64, stamp: u64) -> Arc<Self> {
        Arc::new(Self { tags, trusted_until, checked: AtomicU64::new(stamp) })
    }

    fn is_void(&self, sequence: u64) -> bool {
        let mut checked = self.checked.load(Acquire);
        if checked < sequence {
            checked = if any_void(&self.tags) { VOID } else { sequence };
            self.checked.fetch_max(checked, Release);
        }
        checked == VOID
    }
}

impl TagSet {
    pub fn iter(&self) -> impl Iterator<Item = &Carried> {
        self.own.iter().chain(self.inherited.iter().flat_map(|list| &list.tags))
    }

    pub fn wants_reload(&self) -> bool {
        self.iter().any(|carried| carried.tag.reloads.load(Relaxed))
    }

    #[inline(never)]
    fn is_void(&self, sequence: u64) -> bool {
        any_void(&self.own) || self.inherited.as_ref().is_some_and(|tags| tags.is_void(sequence))
    }
}

pub(crate) fn any_void<'t>(tags: impl IntoIterator<Item = &'t Carried>) -> bool {
    tags.into_iter().any(|carried| carried.tag.void.load(Acquire))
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
            // Only a name's latest invalidation matters, and a busy tag must not push out others.
            if let Some(earlier) = shard.recent.iter().rposition(|(_, other)| *other == hash) {
                shard.recent.remove(earlier);
            } else if shard.recent.len() == REMEMBERED {
                shard.forgotten = shard.recent.pop_front().map_or(0, |(number, _)| number);
            }
            shard.recent.push_back((number, hash));
            let tag = shard.forget(name).and_then(|tag| tag.upgrade());
            // Dropping a tag's last holder takes this lock.
            drop(shard);
            tag.inspect(|tag| tag.void.store(true, Release));
        });
    }

    pub fn invalidate_all(&self) {
        self.number(|number| {
            for shard in &self.shards {
                let mut shard = shard.lock();
                (shard.forgotten, shard.recent) = (number, VecDeque::new());
                let tags = std::mem::take(&mut shard.current);
                drop(shard);
                tags.values()
                    .filter_map(Weak::upgrade)
                    .for_each(|tag| tag.void.store(true, Release));
            }
        });
    }

    /// Has the entries that carry `name` reloaded once it is invalidated.
    pub fn reload(&self, name: &str) {
        let tag = self.locate(name).0.lock().current.get(name).and_then(Weak::upgrade);
        tag.inspect(|tag| tag.reloads.store(true, Relaxed));
    }

    /// The version of `name` that held at `since`: void if it was invalidated later.
    pub fn resolve(&self, name: &str, since: u64) -> Arc<Tag> {
        let (shard, hash) = self.locate(name);
        let mut locked = shard.lock();
        let void = locked.may_have_invalidated(hash, since);
        if !void && let Some(tag) = locked.current.get(name).and_then(Weak::upgrade) {
            return tag;
        }
        let name = name.into();
        let tag = Arc::new(Tag {
            void: AtomicBool::new(void),
            reloads: false.into(),
            name,
            shard: shard.clone(),
        });
        if !void {
            locked.current.insert(tag.name.clone(), Arc::downgrade(&tag));
        }
        tag
    }

    /// Like [`resolve`](Self::resolve), for several.
    pub fn set(&self, names: &[String], since: u64) -> TagSet {
        let carry =
            |name: &String| Carried { tag: self.resolve(name, since), version: Carried::LOCAL };
        TagSet { own: names.iter().map(carry).collect(), inherited: None }
    }
}

/// Judges stamps for one cache.
pub(crate) struct Validity {
    pub tags: Arc<Tags>,
    /// The number of the cache's last `clear`.
    cleared: AtomicU64,
    /// Until when the entries that follow the remote tier's notices are trusted.
    horizon: std::sync::atomic::AtomicU64,
    /// Whether any of its entries has had tags.
    tagged: AtomicBool,
}

impl Validity {
    pub fn new(tags: Arc<Tags>) -> Self {
        let (cleared, tagged) = (AtomicU64::new(0), AtomicBool::new(false));
        Self { tags, cleared, horizon: u64::MAX.into(), tagged }
    }

    /// Read it before looking an entry up: a later one could vouch for what was just removed.
    #[inline(always)]
    pub fn horizon(&self) -> u64 {
        self.horizon.load(Acquire)
    }

    pub fn set_horizon(&self, time: u64) {
        self.horizon.store(time, Release);
    }

    pub fn clear(&self) {
        self.tags.number(|number| self.cleared.store(number, Release));
    }

    pub fn note_tags(&self) {
        if !self.tagged.load(Relaxed) {
            self.tagged.store(true, Relaxed);
        }
    }

    /// Whether the invalidations between two points in the sequence can have hit any entry.
    pub fn may_have_changed(&self, from: u64, to: u64) -> bool {
        from < to && (self.tagged.load(Relaxed) || self.cleared.load(Acquire) > from)
    }

    /// Whether something with this stamp and these tags has escaped every invalidation so far.
    #[inline(always)]
    pub fn holds(&self, stamp: u64, tags: Option<&TagSet>) -> bool {
        let unaffected = |tags: &TagSet| {
            let sequence = self.tags.sequence();
            stamp == sequence || !tags.is_void(sequence)
        };
        stamp >= self.cleared.load(Acquire) && tags.is_none_or(unaffected)
    }
}
