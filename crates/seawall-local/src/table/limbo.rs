//! Things that have left the index, queued until no reader can still see them.

use std::collections::VecDeque;

use super::grace::Grace;

/// Oldest first: the ripe items, those whose grace period is running, and the unsealed, for which
/// none has started. Starting one is costly, so many items share it.
pub(super) struct Limbo<T> {
    items: VecDeque<T>,
    ripe: usize,
    unsealed: usize,
    /// Each running period, and how many items wait for it.
    sealed: VecDeque<(u64, usize)>,
}

impl<T> Limbo<T> {
    pub fn new() -> Self {
        Self { items: VecDeque::new(), ripe: 0, unsealed: 0, sealed: VecDeque::new() }
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.items.push_back(item);
        self.unsealed += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Makes the unsealed items wait for `period`, which started after they were pushed.
    pub fn seal(&mut self, period: u64) {
        if self.unsealed > 0 {
            self.sealed.push_back((period, std::mem::take(&mut self.unsealed)));
        }
    }

    #[inline]
    pub fn next(&self) -> Option<&T> {
        self.items.front()
    }

    /// Takes an item that no reader can see.
    #[inline]
    pub fn pop(&mut self, grace: &Grace) -> Option<T> {
        if self.ripe == 0 {
            (_, self.ripe) = self.sealed.pop_front_if(|(period, _)| grace.is_over(*period))?;
        }
        self.ripe -= 1;
        self.items.pop_front()
    }
}
