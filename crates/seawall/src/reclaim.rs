//! Removes the entries that tags and `clear` have invalidated, which reads already ignore.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use seawall_local::{Cache, Sweep};

use crate::cache::{Key, Value};
use crate::loading::Backlog;
use crate::stored::Stored;
use crate::tags::{TagSet, Validity};

pub(crate) struct Reclaimer<K, V> {
    pub tables: [Cache<K, Stored<V>>; 2],
    pub validity: Arc<Validity>,
    /// The sequence when the last whole pass began.
    pub swept: AtomicU64,
    /// Where a loading cache wants the keys that `refresh_tag` has invalidated.
    pub reloads: OnceLock<Weak<Backlog<K>>>,
}

impl<K: Key, V: Value> Sweep for Reclaimer<K, V> {
    fn sweep(&self) {
        let sequence = self.validity.tags.sequence();
        if self.validity.may_have_changed(self.swept.load(Relaxed), sequence) {
            let reloads = self.reloads.get().and_then(Weak::upgrade);
            for table in &self.tables {
                table.retain(|key, stored| {
                    let holds = stored.revalidate(&self.validity, sequence);
                    if let Some(reloads) = reloads.as_ref().filter(|_| !holds)
                        && stored.tags().is_some_and(TagSet::wants_reload)
                    {
                        reloads.push([key.clone()]);
                    }
                    holds
                });
            }
        }
        self.swept.store(sequence, Relaxed);
    }
}
