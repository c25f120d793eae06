//! The public cache, and the path of a hit.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::quality::SeedableRandomState;

use crate::batch::Batch;
use crate::builder::Builder;
use crate::clock::Clock;
use crate::expiry::{Age, Idle, Span};
use crate::lookup::Lookup;
use crate::node::Node;
use crate::reads::Reads;
use crate::removals::Listener;
use crate::sampler::Sampler;
use crate::shard::State;
use crate::stats::Stats;
use crate::sweeper::{Sweep, Sweeper};
use crate::table::{Id, Pinned, Table};

pub(crate) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;

/// A bounded concurrent cache. Clones share its entries.
///
/// Readers borrow values without locking, so a removed value is dropped a little later: by a
/// following write, or by the [`Sweeper`].
pub struct Cache<K, V>(pub(crate) Arc<Inner<K, V>>);

pub(crate) struct Inner<K, V> {
    pub table: Table<Node<K, V>, State>,
    pub hasher: SeedableRandomState,
    pub clock: Clock,
    pub idle: Option<Idle>,
    pub ttl: Span,
    /// The bound on `weight`.
    pub capacity: u64,
    /// A shard's part of the capacity, and how far below that it evicts its own entries.
    pub share: u64,
    pub least_share: u64,
    pub weight: CachePadded<AtomicU64>,
    pub weigher: Option<Weigher<K, V>>,
    pub pointee: Option<fn(&V) -> usize>,
    pub listener: Option<Listener<K, V>>,
    pub reads: Reads,
    pub sampler: Sampler<K>,
    pub _sweeper: Sweeper,
}

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Starts a cache that holds at most `entries`.
    pub fn builder(entries: usize) -> Builder<K, V> {
        Builder::new(entries, None)
    }

    /// Starts a cache whose entries weigh at most `bytes` in all. An entry weighs what `weigher`
    /// says when it is stored, and at least one.
    pub fn weighed(
        bytes: usize,
        weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> Builder<K, V> {
        Builder::new(bytes, Some(Box::new(weigher)))
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// A clone of the key's value.
    #[inline]
    pub fn get<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.peek(key, V::clone)
    }

    /// Lends the key's value to `look`, which may use the cache. It must not block: while it
    /// runs, no cache in the process can free the values that it removes.
    #[inline]
    pub fn peek<Q: Lookup<K> + ?Sized, R>(&self, key: &Q, look: impl FnOnce(&V) -> R) -> Option<R> {
        self.read(key, |value, _| Some(look(value)))
    }

    /// Like [`peek`](Self::peek), but `look` also gets the entry's age, and can make the read a
    /// miss by returning `None`.
    #[inline(always)]
    pub fn read<Q: Lookup<K> + ?Sized, R>(
        &self,
        key: &Q,
        look: impl FnOnce(&V, Age<'_>) -> Option<R>,
    ) -> Option<R> {
        let home = self.0.locate(key);
        let pinned = self.0.table.pin();
        if let Some((value, age)) = self.0.lookup(&pinned, home, key)
            && let Some(answer) = look(value, age)
        {
            self.0.sampler.offer(self.0.reads.count(true), || key.to_key());
            return Some(answer);
        }
        cold_path();
        self.0.sampler.offer(self.0.reads.count(false), || key.to_key());
        None
    }

    /// Whether the key has an entry, even an expired one. This is not a use of the entry.
    pub fn contains<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> bool {
        let (shard, hash) = self.0.locate(key);
        self.0.table.pin().find(shard, hash, |node| key.is_key(&node.key)).is_some()
    }

    /// Stores a value for the cache's TTL. If it outweighs the whole cache, the key is left
    /// without one.
    #[inline]
    pub fn insert(&self, key: K, value: V) {
        self.batch(|batch| batch.insert(key, value, self.0.ttl));
    }

    /// Like [`insert`](Self::insert), with a TTL for this entry alone.
    pub fn insert_for(&self, key: K, value: V, ttl: Duration) {
        self.batch(|batch| batch.insert(key, value, ttl.into()));
    }

    /// Removes the key's entry. Returns whether it had an unexpired one.
    pub fn remove<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> bool {
        self.batch(|batch| batch.remove(key))
    }

    /// Runs `work`, and only then the listeners and destructors that its writes call for. Use it
    /// to write while holding a lock of your own. Other threads see each write as it is made.
    #[inline]
    pub fn batch<R>(&self, work: impl FnOnce(&mut Batch<'_, K, V>) -> R) -> R {
        self.0.batch(work)
    }

    /// Removes the entries that `keep` rejects. Those stored meanwhile may not be offered to it.
    /// Like the closure of [`peek`](Self::peek), it must not block.
    pub fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool) {
        for shard in 0..self.0.table.shards() {
            self.0.purge(shard, &mut keep);
            self.0.free(shard);
        }
    }

    /// Shows `visit` each entry with its age, and a number that is higher the more it is in use.
    /// This is not a use of them. Like the closure of [`peek`](Self::peek), it must not block.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V, Age<'_>, u8)) {
        let Inner { table, clock, .. } = &*self.0;
        for shard in 0..table.shards() {
            let (pinned, now) = (table.pin(), clock.coarse());
            for (id, node) in pinned.nodes(shard) {
                if self.0.deadline(shard, id, node) > now {
                    let age = Age::new(node.stored_at, now, clock);
                    visit(&node.key, &node.value, age, node.marks.heat());
                }
            }
        }
    }

    /// Removes every entry that was stored before the call.
    pub fn clear(&self) {
        self.retain(|_, _| false);
    }

    /// Removes expired entries and frees removed ones now, as the [`Sweeper`] would.
    pub fn sweep(&self) {
        self.0.sweep_shards();
    }

    /// Whether the cache holds nothing, not even an expired entry.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.weight.load(Relaxed) == 0
    }

    /// As [`Sampler::take`], for the keys of this cache's hits and misses.
    pub fn sample(&self) -> (Vec<K>, f64) {
        self.0.sampler.take()
    }

    /// The cache's counters and size.
    pub fn stats(&self) -> Stats {
        let Inner { reads, weight, table, .. } = &*self.0;
        let mut stats = Stats {
            hits: reads.total(true),
            misses: reads.total(false),
            weight: weight.load(Relaxed) as usize,
            ..Stats::default()
        };
        let pinned = table.pin();
        for shard in 0..table.shards() {
            let mut locked = pinned.lock(shard);
            let (nodes, state) = locked.parts();
            stats.entries += nodes.len();
            stats.evictions += state.evictions;
            stats.expirations += state.expirations;
        }
        stats
    }
}

impl<K: Hash + Eq, V> Inner<K, V> {
    /// A key's shard, and its hash there.
    #[inline(always)]
    pub fn locate<Q: Hash + ?Sized>(&self, key: &Q) -> (usize, u32) {
        let hash = self.hasher.hash_one(key);
        (self.table.shard((hash >> 56) as u8), hash as u32)
    }

    #[inline(always)]
    pub fn lookup<'p, Q: Lookup<K> + ?Sized>(
        &'p self,
        pinned: &'p Pinned<'_, Node<K, V>, State>,
        (shard, hash): (usize, u32),
        key: &Q,
    ) -> Option<(&'p V, Age<'p>)> {
        let (id, node) = pinned.find(shard, hash, |node| key.is_key(&node.key))?;
        let coarse = self.clock.coarse();
        let age = Age::new(node.stored_at, coarse, &self.clock);
        let live = age.is_under(node.ttl)
            && self.idle.as_ref().is_none_or(|idle| idle.touch(shard, id, coarse, &self.clock));
        live.then(|| {
            node.marks.hit();
            (&node.value, age)
        })
    }

    /// When an entry expires unless it is read again.
    #[inline]
    pub fn deadline(&self, shard: usize, id: Id, node: &Node<K, V>) -> u64 {
        let by_ttl = node.ttl.after(node.stored_at);
        self.idle.as_ref().map_or(by_ttl, |idle| by_ttl.min(idle.deadline(shard, id)))
    }
}

impl<K: Hash + Eq + Send + Sync, V: Send + Sync> Sweep for Inner<K, V> {
    fn sweep(&self) {
        self.sweep_shards();
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}
