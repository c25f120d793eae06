//! Getting rid of entries without reading them by key.

use std::hash::Hash;

use crate::cache::Inner;
use crate::removals::Cause;

/// Entries handled per hold of a shard's lock, so that writers wait only microseconds.
const PER_LOCK: usize = 128;

impl<K: Hash + Eq, V> Inner<K, V> {
    pub(crate) fn sweep_shards(&self) {
        for index in 0..self.table.shards() {
            let next_expiry = self.batch(|batch| batch.shard(index, |s| s.state.next_expiry));
            if next_expiry <= self.clock.now() {
                self.purge(index, |_, _| true);
            }
            self.free(index);
        }
    }

    /// Removes a shard's expired entries and those that `keep` rejects. The search takes no lock.
    pub(crate) fn purge(&self, index: usize, mut keep: impl FnMut(&K, &V) -> bool) {
        let now = self.clock.now();
        self.batch(|batch| {
            // From here on, writers record the deadlines of entries that the search may not see.
            batch.shard(index, |shard| shard.state.next_expiry = u64::MAX);
            let mut next_expiry = u64::MAX;
            let mut doomed = Vec::new();
            for (id, node) in batch.pinned.nodes(index) {
                let deadline = self.deadline(index, id, node);
                if deadline <= now {
                    doomed.push((id, Cause::Expired));
                } else if keep(&node.key, &node.value) {
                    next_expiry = next_expiry.min(deadline);
                } else {
                    doomed.push((id, Cause::Invalidated));
                }
            }
            // The pin keeps each id from being reused, so it still names the node that was judged.
            for some in doomed.chunks(PER_LOCK) {
                batch.shard(index, |shard| {
                    some.iter().for_each(|&(id, cause)| _ = shard.remove(id, cause, now));
                });
            }
            batch.shard(index, |shard| {
                shard.state.next_expiry = shard.state.next_expiry.min(next_expiry);
            });
        });
    }

    /// Drops a shard's removed entries, except while a reader is still at work.
    pub(crate) fn free(&self, index: usize) {
        // Separate batches, since a grace period cannot end under the pin that started it.
        self.batch(|batch| batch.shard(index, |shard| shard.seal()));
        self.table.hurry();
        while self.batch(|batch| batch.shard(index, |shard| shard.collect(PER_LOCK))) == PER_LOCK {}
    }
}
