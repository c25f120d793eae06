//! Removes the entries that tags and `clear` have invalidated, which reads already ignore.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall_local::{Cache, Sweep};

use crate::cache::{Key, Value};
use crate::stored::Stored;
use crate::tags::Validity;

pub(crate) struct Reclaimer<K, V> {
    pub tables: [Cache<K, Stored<V>>; 2],
    pub validity: Arc<Validity>,
    /// The sequence when the last whole pass began.
    pub swept: AtomicU64,
}

impl<K: Key, V: Value> Sweep for Reclaimer<K, V> {
    fn sweep(&self) {
        let sequence = self.validity.tags.sequence();
        if self.validity.may_have_changed(self.swept.load(Relaxed), sequence) {
            for table in &self.tables {
                table.retain(|_, stored| stored.revalidate(&self.validity, sequence));
            }
        }
        self.swept.store(sequence, Relaxed);
    }
}
