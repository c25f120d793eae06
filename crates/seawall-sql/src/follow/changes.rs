//! What a stretch of the log has invalidated, with no repeats.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::cell::Cells;
use crate::tags;

/// Actions go by their place among the follower's.
#[derive(Default)]
pub struct Changes {
    pub tags: HashSet<String>,
    pub plain: HashSet<String>,
    pub keys: BTreeMap<usize, HashSet<Cells>>,
    /// The actions that are to reach whatever any row could give.
    pub broad: BTreeSet<usize>,
    /// Why anything is invalidated broadly.
    pub causes: BTreeSet<String>,
    /// How many rows or, where those were not decoded, events.
    pub rows: u64,
}

impl Changes {
    pub fn len(&self) -> usize {
        let keys: usize = self.keys.values().map(HashSet::len).sum();
        self.tags.len() + self.plain.len() + self.broad.len() + keys
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds what `other` invalidates.
    pub fn add(&mut self, other: &Self) {
        self.tags.extend(other.tags.iter().cloned());
        self.plain.extend(other.plain.iter().cloned());
        self.broad.extend(&other.broad);
        for (action, keys) in &other.keys {
            self.keys.entry(*action).or_default().extend(keys.iter().cloned());
        }
    }

    pub fn tag(&mut self, tag: &str) {
        if !self.tags.contains(tag) {
            self.tags.insert(tag.into());
        }
    }

    /// `cause` is asked for only if that is news.
    pub fn broadly(
        &mut self,
        actions: impl IntoIterator<Item = usize>,
        cause: impl FnOnce() -> String,
    ) {
        let before = self.broad.len();
        self.broad.extend(actions);
        if self.broad.len() > before {
            self.causes.insert(cause());
        }
    }

    /// Every cached query of the database, what is known of its schema, and `actions`.
    pub fn whole(
        &mut self,
        database: &str,
        actions: impl IntoIterator<Item = usize>,
        cause: String,
    ) {
        self.tags.extend([tags::whole(database), tags::schema(database)]);
        self.broad.extend(actions);
        self.causes.insert(cause);
    }
}
