//! Which entry a full shard gives up.
//!
//! ```text
//! new key → window → small ──hit──────────────────────────────→ main (a CLOCK)
//!                      ├── no hit, but a ghost that outranks main's victim ─↗
//!                      └── otherwise evicted, leaving a ghost
//! ```
//!
//! The small queue lets keys that are used once pass through quickly, as in S3-FIFO. Hits in the
//! window before it do not count, since a burst says little about later use. A key that keeps
//! returning is admitted by frequency, as in TinyLFU, with the counts kept in the entries and
//! their ghosts instead of a sketch. And as in ARC, a miss on a key that one side has just
//! evicted moves room to that side, so a workload that rewards recency gets nearly an LRU.
//!
//! A hit only raises a counter that saturates. Everything else happens under the shard's lock.

mod history;
mod queue;

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use self::history::{History, MOST_USES, Side};
use self::queue::Queue;
use crate::table::Id;

const MOST_HITS: u8 = 3;
/// The room for the window and the small queue together, in percent of the shard.
const SMALL_AT_FIRST: u64 = 3;
const SMALL_AT_LEAST: u64 = 1;
const SMALL_AT_MOST: u64 = 90;
/// The window's part of that room, in percent.
const WINDOW: u64 = 30;
/// Counts of uses halve after this many uses per entry.
const USES_PER_ERA: usize = 20;

/// A shard with more entries than this waits for memory, and so fetches victims ahead of time.
const LARGE: usize = 4096;

/// The policy's view of a shard.
pub(crate) trait Entries {
    fn marks(&self, id: Id) -> &Marks;
    fn weight(&self, id: Id) -> u64;
    fn len(&self) -> usize;
    /// Starts fetching the entry's marks.
    fn prefetch(&self, id: Id);
    /// Starts fetching what removing the entry with this hash will touch.
    fn prefetch_removal(&self, hash: u32);
}

/// The policy's part of an entry. Readers touch only `hits`; the rest is atomic merely because
/// they share the entry.
pub(crate) struct Marks {
    pub hash: u32,
    position: AtomicU32,
    hits: AtomicU8,
    stage: AtomicU8,
    /// Misses of the key and passes of the clock hand that it survived; above them, the era in
    /// which they were counted.
    uses: AtomicU8,
    /// Whether the key had a ghost when it arrived.
    returning: bool,
}

impl Marks {
    #[inline]
    pub fn hit(&self) {
        let hits = self.hits.load(Relaxed);
        if hits < MOST_HITS {
            std::hint::cold_path();
            self.hits.store(hits + 1, Relaxed);
        }
    }

    /// Recent hits first, then a place in the main queue. The window's go uncounted, and pass for one.
    pub fn heat(&self) -> u8 {
        match usize::from(self.stage.load(Relaxed)) {
            IN_WINDOW => 2,
            stage => 2 * self.hits.load(Relaxed) + u8::from(stage == IN_MAIN),
        }
    }

    /// The marks of an entry that takes this one's place. Being rewritten counts as a hit.
    #[inline(always)]
    pub fn successor(&self) -> Self {
        self.hit();
        let copy = |mark: &AtomicU8| AtomicU8::new(mark.load(Relaxed));
        Self {
            position: AtomicU32::new(self.position.load(Relaxed)),
            hits: copy(&self.hits),
            stage: copy(&self.stage),
            uses: copy(&self.uses),
            ..*self
        }
    }
}

/// The entry at the front of a queue.
#[derive(Clone, Copy)]
struct Oldest<'e> {
    id: Id,
    marks: &'e Marks,
    weight: u64,
    stage: usize,
}

impl Oldest<'_> {
    #[inline]
    fn has_earned_main(&self) -> bool {
        self.stage == IN_SMALL && self.marks.hits.load(Relaxed) > 0
    }
}

const IN_WINDOW: usize = 0;
const IN_SMALL: usize = 1;
const IN_MAIN: usize = 2;

pub(crate) struct Policy {
    queues: [Queue; 3],
    /// The weight that the shard holds when the cache is full and evenly spread.
    share: u64,
    small_room: u64,
    history: History,
    era: u8,
    uses_this_era: usize,
}

impl Policy {
    pub fn new(share: u64) -> Self {
        Self {
            queues: Default::default(),
            share,
            small_room: (share * SMALL_AT_FIRST / 100).max(1),
            history: History::default(),
            era: 0,
            uses_this_era: 0,
        }
    }

    #[inline]
    pub fn weight(&self) -> u64 {
        self.small_weight() + self.queues[IN_MAIN].weight
    }

    #[inline]
    fn small_weight(&self) -> u64 {
        self.queues[IN_WINDOW].weight + self.queues[IN_SMALL].weight
    }

    /// Starts fetching what [`miss`](Self::miss) will need.
    #[inline]
    pub fn prefetch(&self, hash: u32) {
        self.history.prefetch(hash);
    }

    /// Learns from a miss, and returns the marks for the key's new entry.
    #[inline(always)]
    pub fn miss(&mut self, hash: u32, weight: u64) -> Marks {
        if let Some(side) = self.history.near_miss(hash) {
            let room = match side {
                Side::Small => (self.small_room + weight).min(self.share * SMALL_AT_MOST / 100),
                Side::Main => self.small_room.saturating_sub(weight),
            };
            self.small_room = room.max(self.share * SMALL_AT_LEAST / 100).max(1);
        }
        let ghost = self.history.recall(hash);
        Marks {
            hash,
            position: AtomicU32::new(0),
            // Saturated, so that readers write nothing while the entry is in the window.
            hits: AtomicU8::new(MOST_HITS),
            stage: AtomicU8::new(IN_WINDOW as u8),
            uses: AtomicU8::new(self.one_more_use(ghost.unwrap_or(0))),
            returning: ghost.is_some(),
        }
    }

    /// Queues a new entry.
    #[inline]
    pub fn admit(&mut self, id: Id, entries: &impl Entries) {
        // While the cache fills, main takes what the small queue has no room for.
        while self.small_weight() >= self.small_room
            && self.queues[IN_MAIN].weight + self.small_room < self.share
            && let Some(oldest) = self.oldest_small(entries)
        {
            self.advance(oldest, IN_MAIN, u8::from(oldest.has_earned_main()));
        }
        self.queues[IN_WINDOW].push(id, entries.marks(id), entries.weight(id));
        while self.queues[IN_WINDOW].weight * 100 > self.small_room * WINDOW
            && let Some(oldest) = self.oldest(IN_WINDOW, entries)
        {
            self.advance(oldest, IN_SMALL, 0);
        }
    }

    /// Gives `old`'s place to `new`, which has its [`successor`](Marks::successor) marks.
    pub fn replace(&mut self, old: Id, new: Id, entries: &impl Entries) {
        let marks = entries.marks(old);
        let queue = &mut self.queues[marks.stage.load(Relaxed) as usize];
        queue.overwrite(marks, new);
        queue.weight = queue.weight - entries.weight(old) + entries.weight(new);
    }

    /// Forgets an entry that expired or was removed. Its ghost speaks for it if it is reloaded.
    pub fn remove(&mut self, id: Id, entries: &impl Entries) {
        let marks = entries.marks(id);
        self.history.remember(marks.hash, self.uses(marks));
        self.queues[marks.stage.load(Relaxed) as usize].remove(id, entries);
    }

    /// Chooses an entry to evict, and forgets it.
    #[inline]
    pub fn evict(&mut self, entries: &impl Entries) -> Option<Id> {
        self.history.fit(entries.len());
        if self.uses_this_era >= USES_PER_ERA * entries.len() {
            self.history.halve_uses();
            (self.era, self.uses_this_era) = (self.era.wrapping_add(1), 0);
        }
        let victim = self.choose(entries)?;
        self.queues[victim.stage].pop(victim.weight);
        let side = if victim.stage == IN_MAIN { Side::Main } else { Side::Small };
        self.history.remember(victim.marks.hash, self.uses(victim.marks));
        self.history.note_eviction(victim.marks.hash, side);
        if entries.len() > LARGE {
            self.look_ahead(entries);
        }
        Some(victim.id)
    }

    #[inline]
    fn choose<'e>(&mut self, entries: &'e impl Entries) -> Option<Oldest<'e>> {
        while self.small_weight() >= self.small_room || self.queues[IN_MAIN].weight == 0 {
            let candidate = self.oldest_small(entries)?;
            if candidate.has_earned_main() {
                self.advance(candidate, IN_MAIN, 0);
            } else if candidate.marks.returning
                && let Some(victim) = self.main_victim(entries)
                && self.uses(candidate.marks) > self.uses(victim.marks)
            {
                self.advance(candidate, IN_MAIN, 0);
                return Some(victim);
            } else {
                return Some(candidate);
            }
        }
        self.main_victim(entries)
    }

    /// Turns the clock until its oldest entry has no hits left. Readers could keep it turning for
    /// ever, so it stops after the number of steps that would do without them.
    fn main_victim<'e>(&mut self, entries: &'e impl Entries) -> Option<Oldest<'e>> {
        let mut steps = entries.len() * usize::from(MOST_HITS);
        loop {
            let oldest = self.oldest(IN_MAIN, entries)?;
            let hits = oldest.marks.hits.load(Relaxed);
            if hits == 0 || steps == 0 {
                return Some(oldest);
            }
            oldest.marks.uses.store(self.one_more_use(self.uses(oldest.marks)), Relaxed);
            self.advance(oldest, IN_MAIN, hits - 1);
            self.queues[IN_MAIN].behind_oldest(4).inspect(|&id| entries.prefetch(id));
            steps -= 1;
        }
    }

    /// Starts fetching what the next evictions will need.
    fn look_ahead(&self, entries: &impl Entries) {
        for queue in &self.queues {
            queue.behind_oldest(2).inspect(|&id| entries.prefetch(id));
        }
        if let Some(next) = self.queues[IN_SMALL].behind_oldest(0) {
            let hash = entries.marks(next).hash;
            self.history.prefetch(hash);
            entries.prefetch_removal(hash);
        }
    }

    #[inline(always)]
    fn oldest<'e>(&mut self, stage: usize, entries: &'e impl Entries) -> Option<Oldest<'e>> {
        let id = self.queues[stage].oldest()?;
        Some(Oldest { id, marks: entries.marks(id), weight: entries.weight(id), stage })
    }

    #[inline(always)]
    fn oldest_small<'e>(&mut self, entries: &'e impl Entries) -> Option<Oldest<'e>> {
        self.oldest(if self.queues[IN_SMALL].weight > 0 { IN_SMALL } else { IN_WINDOW }, entries)
    }

    /// Moves an entry to the back of the queue of `stage`.
    #[inline(always)]
    fn advance(&mut self, entry: Oldest<'_>, stage: usize, hits: u8) {
        self.queues[entry.stage].pop(entry.weight);
        self.queues[stage].push(entry.id, entry.marks, entry.weight);
        entry.marks.stage.store(stage as u8, Relaxed);
        entry.marks.hits.store(hits, Relaxed);
    }

    /// An entry's uses, halved for each era since they were counted.
    #[inline]
    fn uses(&self, marks: &Marks) -> u8 {
        let packed = marks.uses.load(Relaxed);
        let eras = self.era.wrapping_sub(packed >> 4) % 16;
        (packed & MOST_USES) >> eras.min(4)
    }

    #[inline]
    fn one_more_use(&mut self, uses: u8) -> u8 {
        self.uses_this_era += 1;
        self.era << 4 | (uses + 1).min(MOST_USES)
    }
}
