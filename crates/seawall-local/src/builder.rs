//! A cache's settings.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use crate::cache::{Cache, Inner, Weigher};
use crate::clock::Clock;
use crate::expiry::{Idle, Span};
use crate::removals::{Cause, Listener};
use crate::shard::State;
use crate::sweeper::Sweeper;
use crate::table::Table;

/// Smaller shards would lower the hit ratio.
const LEAST_SHARD_ENTRIES: u64 = 128;
const LEAST_SHARD_BYTES: u64 = 4 << 20;
/// More than any machine holds, and small enough that sums and percentages cannot overflow.
const MOST_CAPACITY: u64 = 1 << 50;

/// Settings for a [`Cache`]; see [`Cache::builder`] and [`Cache::weighed`].
#[must_use]
pub struct Builder<K, V> {
    capacity: usize,
    weigher: Option<Weigher<K, V>>,
    ttl: Span,
    idle: Option<Duration>,
    listener: Option<Listener<K, V>>,
    pointee: Option<fn(&V) -> usize>,
    clock: Clock,
    sweeper: Option<Sweeper>,
}

impl<K, V> Builder<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub(crate) fn new(capacity: usize, weigher: Option<Weigher<K, V>>) -> Self {
        let (ttl, clock) = (Span::FOREVER, Clock::default());
        Self {
            capacity,
            weigher,
            ttl,
            idle: None,
            listener: None,
            pointee: None,
            clock,
            sweeper: None,
        }
    }

    /// How long an entry lives unless it is given its own TTL. By default, for ever.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl.into();
        self
    }

    /// Also expires an entry that goes this long without being read, or up to 1/64 less.
    pub fn idle(mut self, idle: Duration) -> Self {
        self.idle = Some(idle);
        self
    }

    /// Calls `listener` with a clone of each entry that leaves, except when the cache itself is
    /// dropped. It runs outside the cache's locks, on the thread that wrote or on the sweeper's.
    pub fn on_removal(mut self, listener: impl Fn(K, V, Cause) + Send + Sync + 'static) -> Self
    where
        K: Clone,
        V: Clone,
    {
        let copy = |key: &K, value: &V| (key.clone(), value.clone());
        self.listener = Some(Listener { copy, call: Box::new(listener) });
        self
    }

    /// For values that point to their data: `address` says where it is, as `Arc::as_ptr(v).addr()`
    /// does, and a hit fetches it alongside the entry. That saves about a quarter of the time of a
    /// hit in a cache too large for the processor's. A wrong address does no harm.
    pub fn prefetch(mut self, address: fn(&V) -> usize) -> Self {
        self.pointee = Some(address);
        self
    }

    /// Replaces the system's clock.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }

    /// Shares a sweeper with other caches. By default each cache has a thread of its own.
    pub fn sweeper(mut self, sweeper: Sweeper) -> Self {
        self.sweeper = Some(sweeper);
        self
    }

    /// Builds the cache. It allocates as it fills, whatever its capacity.
    pub fn build(self) -> Cache<K, V> {
        let capacity = (self.capacity as u64).min(MOST_CAPACITY);
        let least = if self.weigher.is_some() { LEAST_SHARD_BYTES } else { LEAST_SHARD_ENTRIES };
        let shards = 1 << (capacity / least).clamp(1, crate::sync::most_shards() as u64).ilog2();
        let share = capacity / shards;
        let expected = self.weigher.is_none().then(|| share.min(1 << 31) as usize);
        let sweeper = self.sweeper.unwrap_or_else(Sweeper::background);
        let inner = Arc::new(Inner {
            table: Table::new(shards as usize, expected, || State::new(share)),
            hasher: seeded_hasher(),
            clock: self.clock,
            idle: self.idle.map(|limit| Idle::new(limit, shards as usize)),
            ttl: self.ttl,
            capacity,
            share,
            least_share: if shards == 1 { 0 } else { share - share / 8 },
            weight: Default::default(),
            weigher: self.weigher,
            pointee: self.pointee,
            listener: self.listener,
            reads: Default::default(),
            sampler: Default::default(),
            _sweeper: sweeper.clone(),
        });
        sweeper.add(Arc::<Inner<K, V>>::downgrade(&inner));
        Cache(inner)
    }
}

/// `foldhash` seeds itself from addresses and the time; the standard library asks the system.
fn seeded_hasher() -> SeedableRandomState {
    if cfg!(seawall_loom) {
        return SeedableRandomState::fixed();
    }
    let seed = std::hash::RandomState::new().hash_one(());
    SeedableRandomState::with_seed(seed, SharedSeed::global_random())
}
