//! Writes.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::Inner;
use crate::clock::HEAD_START;
use crate::expiry::{Age, Span};
use crate::lookup::Lookup;
use crate::node::Node;
use crate::removals::{Cause, Removals};
use crate::shard::{Arrival, Shard, State};
use crate::table::Pinned;

/// Operations whose listeners and destructors run only afterwards; see [`Cache::batch`].
///
/// [`Cache::batch`]: crate::Cache::batch
pub struct Batch<'p, K, V> {
    cache: &'p Inner<K, V>,
    pub(crate) pinned: &'p Pinned<'p, Node<K, V>, State>,
    removals: &'p mut Removals<K, V>,
}

impl<K: Hash + Eq, V> Inner<K, V> {
    #[inline]
    pub(crate) fn batch<R>(&self, work: impl FnOnce(&mut Batch<'_, K, V>) -> R) -> R {
        let mut removals = Removals::new();
        let result = {
            let pinned = self.table.pin();
            work(&mut Batch { cache: self, pinned: &pinned, removals: &mut removals })
        };
        self.listener.as_ref().inspect(|listener| removals.tell(listener));
        result
    }
}

impl<'p, K: Hash + Eq, V> Batch<'p, K, V> {
    /// The key's value and age. This is a use of the entry, but not a read in the statistics.
    #[inline]
    pub fn get<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Option<(&'p V, Age<'p>)> {
        self.cache.lookup(self.pinned, self.cache.locate(key), key)
    }

    /// Stores a value for `ttl`. If it outweighs the whole cache, the key is left without one.
    #[inline]
    pub fn insert(&mut self, key: K, value: V, ttl: Span) {
        self.insert_aged(key, value, ttl, 0);
    }

    /// Like [`insert`](Self::insert), for a value that is already `age` nanoseconds into its TTL.
    #[inline]
    pub fn insert_aged(&mut self, key: K, value: V, ttl: Span, age: u64) {
        let cache = self.cache;
        let (index, hash) = cache.locate(&key);
        let weight = cache.weigher.as_ref().map_or(1, |weigh| weigh(&key, &value).max(1) as u64);
        let now = ttl.start(&cache.clock);
        if weight > cache.capacity {
            return self.refuse(key, value, now);
        }
        let stored_at = now - age.min(HEAD_START);
        let arrival = Arrival { key, value, hash, weight, ttl, now, stored_at };
        self.shard(index, |shard| shard.insert(arrival));
        if cache.is_overfull() {
            self.trim(index, hash as usize, now);
        }
    }

    /// Removes the key's entry. Returns whether it had an unexpired one.
    pub fn remove<Q: Lookup<K> + ?Sized>(&mut self, key: &Q) -> bool {
        let (index, hash) = self.cache.locate(key);
        if self.pinned.find(index, hash, |node| key.is_key(&node.key)).is_none() {
            return false;
        }
        let now = self.cache.clock.now();
        self.shard(index, |shard| {
            let id = shard.table.find(hash, |node| key.is_key(&node.key));
            id.is_some_and(|id| shard.remove(id, Cause::Invalidated, now))
        })
    }

    #[cold]
    fn refuse(&mut self, key: K, value: V, now: u64) {
        let (index, hash) = self.cache.locate(&key);
        self.shard(index, |shard| {
            shard.state.evictions += 1;
            if let Some(old) = shard.table.find(hash, |node| node.key == key) {
                shard.remove(old, Cause::Replaced, now);
            }
        });
        self.removals.announce((key, value), Cause::Evicted);
    }

    /// Evicts from the shards in turn until the cache is within its bound. `spared` holds the
    /// entry that needs the room, and gives only if no other shard can.
    #[cold]
    fn trim(&mut self, spared: usize, start: usize, now: u64) {
        let shards = self.cache.table.shards();
        loop {
            let mut evicted = false;
            for index in (0..shards).map(|step| (start % shards + step) % shards) {
                if !self.cache.is_overfull() {
                    return;
                }
                evicted |= index != spared && self.shard(index, |shard| shard.evict(now));
            }
            if !evicted && self.cache.is_overfull() {
                self.shard(spared, |shard| shard.evict(now));
            }
        }
    }

    #[inline]
    pub(crate) fn shard<R>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut Shard<'_, K, V>) -> R,
    ) -> R {
        let mut locked = self.pinned.lock(index);
        work(&mut Shard::new(self.cache, index, locked.parts(), self.removals))
    }
}

impl<K, V> Inner<K, V> {
    #[inline]
    fn is_overfull(&self) -> bool {
        self.weight.load(Relaxed) > self.capacity
    }
}
