//! Leads other instances' notices to a cache's local entries.

use std::panic::{AssertUnwindSafe, catch_unwind};

use seawall_local::Lookup;

use super::coherence::Follower;
use super::format::names::Address;
use super::tier::Tier;
use crate::cache::{Key, Value};
use crate::engine::Engine;

impl<K: Key, V: Value> Engine<K, V> {
    /// Lets notices reach the key's flight and entry. Call it between starting the flight and
    /// asking the remote tier.
    #[inline]
    pub(super) fn enrol<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        key: &Q,
        address: &Address,
    ) {
        if let Some(directory) = &tier.directory
            && tier.space.remote.coherence.may_hear()
        {
            directory.add(&address.key, key.to_key(), |key| {
                let mut fence = self.flights.lock(key);
                fence.flight(key).is_some()
                    || self.local.values.contains(key)
                    || self.local.absent.contains(key)
            });
        }
    }
}

impl<K: Key, V: Value> Follower for Engine<K, V> {
    fn forget(&self, remote_key: &[u8]) {
        if let Some(directory) = self.remote.as_ref().and_then(|tier| tier.directory.as_ref()) {
            for key in directory.keys(remote_key) {
                // The panic hook has reported a listener's panic, and the entry is already gone.
                let _ = catch_unwind(AssertUnwindSafe(|| self.invalidate(&key)));
            }
        }
    }
}
