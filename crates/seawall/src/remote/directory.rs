//! Finds a cache's local keys by their remote ones, which is how notices name them.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use smallvec::SmallVec;

const SHARDS: usize = 64;

/// Keys, each with the hash of its remote key.
type Shard<K> = Mutex<HashTable<(u64, K)>>;

/// It may list more than it must: keys that have gone, and others with the same hash.
pub(super) struct Directory<K> {
    shards: Box<[Shard<K>]>,
    hasher: RandomState,
}

impl<K: Eq + Clone> Directory<K> {
    pub fn new() -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, hasher: RandomState::default() }
    }

    fn shard(&self, remote_key: &[u8]) -> (&Shard<K>, u64) {
        let hash = self.hasher.hash_one(remote_key);
        (&self.shards[(hash >> 32) as usize % SHARDS], hash)
    }

    /// Lists `key`. Before a shard grows it drops the keys that are no longer `in_use`, which keeps
    /// it in proportion to the cache and spares eviction from coming here.
    pub fn add(&self, remote_key: &[u8], key: K, in_use: impl Fn(&K) -> bool) {
        let (shard, hash) = self.shard(remote_key);
        let mut shard = shard.lock();
        if shard.find(hash, |listed| listed.0 == hash && listed.1 == key).is_some() {
            return;
        }
        if shard.len() == shard.capacity() {
            let kept: Vec<_> = shard.drain().filter(|(_, key)| in_use(key)).collect();
            *shard = HashTable::with_capacity(kept.len() + kept.len() / 2 + 8);
            for listed in kept {
                shard.insert_unique(listed.0, listed, |listed| listed.0);
            }
        }
        shard.insert_unique(hash, (hash, key), |listed| listed.0);
    }

    pub fn keys(&self, remote_key: &[u8]) -> SmallVec<[K; 1]> {
        let (shard, hash) = self.shard(remote_key);
        let shard = shard.lock();
        shard
            .iter_hash(hash)
            .filter(|listed| listed.0 == hash)
            .map(|listed| listed.1.clone())
            .collect()
    }
}
