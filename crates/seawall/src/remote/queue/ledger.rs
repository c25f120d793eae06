//! What is being applied, what is owed, and what was done lately.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use seawall_remote::{Key, Reach};
use tokio::time::Instant;

use super::{Cover, Invalidation};

/// The room for what is owed, and again for what was done lately: over 100,000 usual keys.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Ledger {
    pub serial: u64,
    /// The tickets whose callers are applying them.
    pub open: HashMap<Key, Open>,
    pub owed: BTreeMap<Key, Debt>,
    pub owed_bytes: usize,
    pub done: VecDeque<(Instant, Invalidation)>,
    pub done_bytes: usize,
    /// The covers of what `done` had no room for, with the time of the last.
    pub spilled: BTreeMap<Key, (Instant, Cover)>,
}

#[derive(Clone)]
pub(super) struct Debt {
    pub invalidation: Invalidation,
    /// Of the last time that it became owed.
    pub serial: u64,
    pub reach: Reach,
    /// Whether it stands in for others, which have that reach, and has not been sent itself.
    pub is_cover: bool,
    /// When it was last sent while nodes were down, and under which troubles.
    pub tried: Option<(Instant, u64)>,
}

#[derive(Default)]
pub(super) struct Open {
    pub tickets: BTreeSet<u64>,
    /// The last one opened, which may have ended.
    pub latest: u64,
}

impl Ledger {
    pub fn owe(&mut self, invalidation: Invalidation, reach: Reach) {
        self.add(invalidation, reach, false);
    }

    fn add(&mut self, invalidation: Invalidation, mut reach: Reach, mut is_cover: bool) {
        self.owed_bytes += invalidation.bytes();
        if let Some(earlier) = self.owed.get(&invalidation.key) {
            self.owed_bytes -= earlier.invalidation.bytes();
            (reach, is_cover) = (reach.and(earlier.reach), is_cover || earlier.is_cover);
        }
        self.owed.insert(
            invalidation.key.clone(),
            Debt { invalidation, serial: self.serial, reach, is_cover, tried: None },
        );
        if self.owed_bytes > MOST_BYTES {
            self.collapse();
        }
    }

    /// Replaces the invalidations that take the most room by their cover.
    #[cold]
    fn collapse(&mut self) {
        let mut room = BTreeMap::<&Key, (usize, &Cover)>::new();
        for Debt { invalidation: owed, .. } in self.owed.values() {
            if let Some(cover) = &owed.cover {
                room.entry(&cover[0].key).or_insert((0, cover)).0 += owed.bytes();
            }
        }
        let Some((bytes, cover)) = room.into_values().max_by_key(|(bytes, _)| *bytes) else {
            return;
        };
        let cover = cover.clone();
        tracing::warn!(instead = ?cover[0].key, "too many invalidations are queued; making a broader one");
        let is_covered = |_: &Key, debt: &mut Debt| {
            debt.invalidation.cover.as_ref().is_some_and(|own| own[0].key == cover[0].key)
        };
        let reach = (self.owed.extract_if(.., is_covered))
            .fold(Reach::All, |all, (_, debt)| all.and(debt.reach));
        self.owed_bytes -= bytes;
        cover.iter().for_each(|broader| self.add(broader.clone(), reach, true));
    }

    /// `spill` says that a node could come back without it, so that none may be forgotten.
    pub fn remember(&mut self, invalidation: Invalidation, spill: bool) {
        self.done_bytes += invalidation.bytes();
        self.done.push_back((Instant::now(), invalidation));
        while self.done_bytes > MOST_BYTES
            && let Some((at, oldest)) = self.done.pop_front()
        {
            self.done_bytes -= oldest.bytes();
            if spill {
                let cover = oldest.cover.clone().unwrap_or_else(|| [oldest].into());
                self.spilled.insert(cover[0].key.clone(), (at, cover));
            }
        }
    }

    pub fn forget_older_than(&mut self, window: Duration) {
        while let Some((_, oldest)) = self.done.pop_front_if(|(at, _)| at.elapsed() > window) {
            self.done_bytes -= oldest.bytes();
        }
        self.spilled.retain(|_, (at, _)| at.elapsed() <= window);
    }
}
