//! A FIFO of ids, four bytes each, from which any id can be removed in constant time.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::{Entries, Marks};
use crate::table::Id;

/// What removal leaves behind.
const HOLE: Id = Id::MAX;

#[derive(Default)]
pub(super) struct Queue {
    ids: VecDeque<Id>,
    /// The position of the front. Positions count up for ever, wrapping round.
    front: u32,
    holes: u32,
    pub weight: u64,
}

impl Queue {
    #[inline]
    pub fn push(&mut self, id: Id, marks: &Marks, weight: u64) {
        if self.ids.len() == self.ids.capacity() {
            // Doubling would waste up to four bytes an entry.
            std::hint::cold_path();
            self.ids.reserve_exact(self.ids.len() / 4 + 8);
        }
        marks.position.store(self.front.wrapping_add(self.ids.len() as u32), Relaxed);
        self.ids.push_back(id);
        self.weight += weight;
    }

    #[inline]
    pub fn oldest(&mut self) -> Option<Id> {
        while *self.ids.front()? == HOLE {
            self.holes -= 1;
            self.pop(0);
        }
        self.ids.front().copied()
    }

    #[inline]
    pub fn behind_oldest(&self, places: usize) -> Option<Id> {
        self.ids.get(places).copied().filter(|&id| id != HOLE)
    }

    /// Drops what [`oldest`](Self::oldest) returned.
    #[inline]
    pub fn pop(&mut self, weight: u64) {
        self.ids.pop_front();
        self.front = self.front.wrapping_add(1);
        self.weight -= weight;
    }

    /// Puts `id` where the owner of `marks` is.
    #[inline]
    pub fn overwrite(&mut self, marks: &Marks, id: Id) {
        self.ids[marks.position.load(Relaxed).wrapping_sub(self.front) as usize] = id;
    }

    pub fn remove(&mut self, id: Id, entries: &impl Entries) {
        self.overwrite(entries.marks(id), HOLE);
        self.weight -= entries.weight(id);
        self.holes += 1;
        if self.holes as usize > self.ids.len() / 2 + 16 {
            self.ids.retain(|&id| id != HOLE);
            (self.front, self.holes) = (0, 0);
            for (position, &id) in (0..).zip(&self.ids) {
                entries.marks(id).position.store(position, Relaxed);
            }
        }
    }
}
