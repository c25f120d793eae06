//! The loads in progress, by key.
//!
//! A key's lock here is also the fence of the local tier: a fill, a `set` and an `invalidate` all
//! happen under it. So either the fill comes first and the invalidation removes it, or the
//! invalidation comes first and voids the flight.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use seawall_local::Lookup;
use seawall_local::sync::{Mutex, MutexGuard, most_shards};

use crate::gate::{Gate, Outcome};
use crate::load::Load;
use crate::stats::Tally;
use crate::tags::TagSet;

/// A table that a burst has grown past this is freed when it next empties.
const KEPT_ROOM: usize = 256;

pub(crate) struct Flight<K, V> {
    pub key: K,
    pub load: Arc<Load>,
    /// The tags that the leader's read declared.
    pub tags: Option<TagSet>,
    /// A void flight takes no more waiters and fills nothing. It stays only to answer the callers
    /// it already has, whose reads began before it was voided.
    pub void: bool,
    /// It only copies from the remote tier, so a read that would load takes the key from it.
    pub yields: bool,
    /// Its key has changed, in an active cache: what it brings is newer than the entry, and stale.
    pub is_overtaken: bool,
    /// Made for the first waiter. Most flights have none.
    pub gate: Option<Arc<Gate<V>>>,
    hash: u64,
    id: u64,
}

pub(crate) struct Flights<K, V> {
    shards: Box<[ShardLock<K, V>]>,
    hasher: RandomState,
}

type ShardLock<K, V> = CachePadded<Mutex<Shard<K, V>>>;

struct Shard<K, V> {
    flights: HashTable<Flight<K, V>>,
    last_id: u64,
    tally: Tally,
}

impl<K, V> Flights<K, V> {
    pub fn new() -> Self {
        let shard = || Shard { flights: HashTable::new(), last_id: 0, tally: Tally::default() };
        let shards = (0..most_shards()).map(|_| CachePadded::new(Mutex::new(shard()))).collect();
        Self { shards, hasher: RandomState::default() }
    }

    #[inline]
    pub fn lock<Q: Hash + ?Sized>(&self, key: &Q) -> Fence<'_, K, V> {
        self.lock_hash(self.hasher.hash_one(key))
    }

    #[inline]
    fn lock_hash(&self, hash: u64) -> Fence<'_, K, V> {
        // The table uses the lowest and the highest bits.
        let shard = self.shards[(hash >> 32) as usize & (self.shards.len() - 1)].lock();
        Fence { flights: self, shard, hash }
    }

    pub fn each_tally(&self, mut visit: impl FnMut(&Tally)) {
        self.shards.iter().for_each(|shard| visit(&shard.lock().tally));
    }
}

/// A key's lock.
pub(crate) struct Fence<'f, K, V> {
    flights: &'f Flights<K, V>,
    shard: MutexGuard<'f, Shard<K, V>>,
    hash: u64,
}

impl<'f, K, V> Fence<'f, K, V> {
    /// The key's one flight that is not void.
    #[inline]
    pub fn flight<Q: Lookup<K> + ?Sized>(&mut self, key: &Q) -> Option<&mut Flight<K, V>> {
        self.shard.flights.find_mut(self.hash, |flight| !flight.void && key.is_key(&flight.key))
    }

    pub fn void<Q: Lookup<K> + ?Sized>(&mut self, key: &Q) {
        if let Some(flight) = self.flight(key) {
            flight.void = true;
        }
    }

    /// Starts a flight for a key that has none.
    #[inline]
    pub fn start(
        &mut self,
        key: K,
        load: Arc<Load>,
        tags: Option<TagSet>,
        need: Need,
    ) -> Lead<'f, K, V> {
        self.shard.last_id += 1;
        let (hash, id) = (self.hash, self.shard.last_id);
        let yields = need == Need::Copy;
        let flight = Flight {
            key,
            load,
            tags,
            void: false,
            yields,
            is_overtaken: false,
            gate: None,
            hash,
            id,
        };
        self.shard.flights.insert_unique(hash, flight, |flight| flight.hash);
        Lead { flights: self.flights, hash, id, need }
    }

    #[inline]
    pub fn tally(&mut self) -> &mut Tally {
        &mut self.shard.tally
    }
}

/// What a flight is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// A value, where the local tier has none to serve.
    Value,
    /// A newer value than the one that the local tier is serving.
    Refresh,
    /// Whatever the remote tier has.
    Copy,
}

/// The right to fill a key. Dropping it hands the key to a waiter.
pub(crate) struct Lead<'f, K, V> {
    flights: &'f Flights<K, V>,
    hash: u64,
    id: u64,
    pub need: Need,
}

impl<'f, K, V> Lead<'f, K, V> {
    /// Lends `change` the flight, under its fence.
    pub fn with<R>(&self, change: impl FnOnce(&mut Flight<K, V>) -> R) -> R {
        let mut fence = self.flights.lock_hash(self.hash);
        let flight = fence.shard.flights.find_mut(self.hash, |flight| flight.id == self.id);
        change(flight.expect("only its lead removes a flight"))
    }

    /// Ends the flight. The caller fills before it lets go of the fence, so that no read finds
    /// neither the flight nor its value, and then opens the gate.
    #[inline]
    pub fn land(self) -> (Fence<'f, K, V>, Flight<K, V>) {
        std::mem::ManuallyDrop::new(self).take()
    }

    #[inline]
    fn take(&self) -> (Fence<'f, K, V>, Flight<K, V>) {
        let mut fence = self.flights.lock_hash(self.hash);
        let table = &mut fence.shard.flights;
        let Ok(entry) = table.find_entry(self.hash, |flight| flight.id == self.id) else {
            unreachable!("only its lead removes a flight")
        };
        let (flight, _) = entry.remove();
        if table.is_empty() && table.capacity() > KEPT_ROOM {
            *table = HashTable::new();
        }
        (fence, flight)
    }
}

impl<K, V> Drop for Lead<'_, K, V> {
    fn drop(&mut self) {
        let (fence, flight) = self.take();
        drop(fence);
        if let Some(gate) = flight.gate {
            gate.open(Outcome::Abandoned);
        }
    }
}
