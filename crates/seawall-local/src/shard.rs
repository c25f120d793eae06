//! One locked shard: keeps its table, its policy and the cache's total weight in step.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::Inner;
use crate::eviction::{Entries, Marks, Policy};
use crate::expiry::Span;
use crate::node::Node;
use crate::removals::{Cause, Removals};
use crate::table::{Id, Writer};

/// A shard starts a grace period after this many removals, or a sixteenth of its share by weight.
const REMOVALS_PER_GRACE: u32 = 64;

/// What a shard's lock protects besides the table.
pub(crate) struct State {
    policy: Policy,
    /// By id. Empty without a weigher, when every entry weighs one.
    weights: Vec<u64>,
    /// No entry expires before this.
    pub next_expiry: u64,
    /// The number and weight of the entries removed since the last grace period started.
    unsealed: (u32, u64),
    pub evictions: u64,
    pub expirations: u64,
}

impl State {
    pub fn new(share: u64) -> Self {
        Self {
            policy: Policy::new(share),
            weights: Vec::new(),
            next_expiry: u64::MAX,
            unsealed: (0, 0),
            evictions: 0,
            expirations: 0,
        }
    }
}

pub(crate) struct Shard<'w, K: Hash + Eq, V> {
    cache: &'w Inner<K, V>,
    index: usize,
    pub table: Writer<'w, Node<K, V>>,
    pub state: &'w mut State,
    removals: &'w mut Removals<K, V>,
    /// The shard's weight as the cache's total has it.
    counted: u64,
}

struct View<'a, 'w, K, V>(&'a Writer<'w, Node<K, V>>, &'a [u64]);

impl<K, V> Entries for View<'_, '_, K, V> {
    #[inline]
    fn marks(&self, id: Id) -> &Marks {
        &self.0.node(id).marks
    }

    #[inline]
    fn weight(&self, id: Id) -> u64 {
        self.1.get(id as usize).copied().unwrap_or(1)
    }

    #[inline]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn prefetch(&self, id: Id) {
        self.0.prefetch_node(id);
    }

    #[inline]
    fn prefetch_removal(&self, hash: u32) {
        self.0.prefetch_bucket(hash);
    }
}

/// An entry on its way in.
pub(crate) struct Arrival<K, V> {
    pub key: K,
    pub value: V,
    pub hash: u32,
    pub weight: u64,
    pub ttl: Span,
    pub now: u64,
    pub stored_at: u64,
}

impl<'w, K: Hash + Eq, V> Shard<'w, K, V> {
    #[inline]
    pub fn new(
        cache: &'w Inner<K, V>,
        index: usize,
        (table, state): (Writer<'w, Node<K, V>>, &'w mut State),
        removals: &'w mut Removals<K, V>,
    ) -> Self {
        Self { cache, index, table, counted: state.policy.weight(), state, removals }
    }

    #[inline]
    pub fn insert(&mut self, arrival: Arrival<K, V>) {
        let Arrival { key, value, hash, weight, ttl, now, stored_at } = arrival;
        let old = self.table.find(hash, |node| node.key == key);
        let marks = if let Some(old) = old {
            self.table.node(old).marks.successor()
        } else {
            self.state.policy.prefetch(hash);
            self.make_room(weight, now);
            self.state.policy.miss(hash, weight)
        };

        let (cache, index) = (self.cache, self.index);
        let pointee = cache.pointee.map(|address| address(&value));
        let node = Node { key, value, stored_at, ttl, marks };
        let garbage = self.removals.bin();
        let id = self.table.insert(node, pointee, old, garbage, |id| {
            if let Some(idle) = &cache.idle {
                idle.start(index, id, &cache.clock);
            }
        });

        let State { policy, weights, next_expiry, .. } = &mut *self.state;
        if cache.weigher.is_some() {
            weights.resize(weights.len().max(id as usize + 1), 0);
            weights[id as usize] = weight;
        }
        *next_expiry = cache.deadline(index, id, self.table.node(id)).min(*next_expiry);
        if let Some(old) = old {
            policy.replace(old, id, &View(&self.table, weights));
            self.removed(old, Cause::Replaced, now);
            self.make_room(0, now);
        } else {
            policy.admit(id, &View(&self.table, weights));
        }
    }

    /// Removes `id` unless it has already gone. Returns whether it was there and unexpired.
    pub fn remove(&mut self, id: Id, cause: Cause, now: u64) -> bool {
        if !self.table.remove(id) {
            return false;
        }
        self.state.policy.remove(id, &View(&self.table, &self.state.weights));
        self.removed(id, cause, now) != Cause::Expired
    }

    /// Evicts one entry, if there is one.
    #[inline]
    pub fn evict(&mut self, now: u64) -> bool {
        let victim = self.state.policy.evict(&View(&self.table, &self.state.weights));
        let Some(id) = victim else { return false };
        assert!(self.table.remove(id), "the policy queues only linked nodes");
        self.removed(id, Cause::Evicted, now);
        true
    }

    /// Evicts until `weight` more would fit in the cache, but not far below this shard's share.
    /// Other shards give up the rest, so that the bound is the cache's and not each shard's.
    #[inline]
    fn make_room(&mut self, weight: u64, now: u64) {
        let elsewhere = self.cache.weight.load(Relaxed) - self.counted;
        let room = self.cache.capacity.saturating_sub(elsewhere + weight);
        let keep = room.max(self.cache.least_share.min(self.cache.capacity - weight));
        while self.state.policy.weight() > keep && self.evict(now) {}
    }

    #[inline(always)]
    fn removed(&mut self, id: Id, cause: Cause, now: u64) -> Cause {
        let node = self.table.node(id);
        let expired = self.cache.deadline(self.index, id, node) <= now;
        let cause = if expired { Cause::Expired } else { cause };
        self.state.expirations += u64::from(expired);
        self.state.evictions += u64::from(cause == Cause::Evicted);
        self.state.unsealed.0 += 1;
        self.state.unsealed.1 += View(&self.table, &self.state.weights).weight(id);
        if let Some(listener) = &self.cache.listener {
            self.removals.announce((listener.copy)(&node.key, &node.value), cause);
        }
        cause
    }

    /// Starts a grace period for everything removed so far.
    pub fn seal(&mut self) {
        self.table.seal();
        self.state.unsealed = (0, 0);
    }

    /// Hands over up to `most` removed entries that no reader can see. Returns how many.
    pub fn collect(&mut self, most: usize) -> usize {
        let garbage = std::iter::from_fn(|| self.table.take_garbage()).take(most);
        garbage.map(|node| *self.removals.bin() = Some(node)).count()
    }
}

/// Settles the accounts before the lock is released.
impl<K: Hash + Eq, V> Drop for Shard<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        let (count, weight) = self.state.unsealed;
        if count >= REMOVALS_PER_GRACE || weight > self.cache.share / 16 {
            self.seal();
        }
        // Garbage otherwise goes as its slots are reused, which bounds its count, not its bytes.
        if self.cache.weigher.is_some() {
            self.collect(usize::MAX);
        }
        // In a full cache one entry leaves for each that arrives, and this line stays unwritten.
        let change = self.state.policy.weight().wrapping_sub(self.counted);
        if change != 0 {
            self.cache.weight.fetch_add(change, Relaxed);
        }
    }
}
