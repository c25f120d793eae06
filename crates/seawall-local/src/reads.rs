//! Counting hits and misses on a cache line per thread.
//!
//! The `thread_local` crate does this in four times the instructions, a tenth of a whole hit.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use crate::column::Column;

#[derive(Default)]
pub(crate) struct Reads(Column<CachePadded<[AtomicU64; 2]>>);

impl Reads {
    /// Only this thread writes its counters, so a plain load and store lose nothing. Returns
    /// the new count.
    #[inline(always)]
    pub fn count(&self, hit: bool) -> u64 {
        match self.0.among_first(NUMBER.get()) {
            Some(counters) => bump(&counters[usize::from(hit)]),
            None => self.count_slowly(hit),
        }
    }

    #[cold]
    fn count_slowly(&self, hit: bool) -> u64 {
        // A thread that is exiting has given its number back, and borrows one.
        let count = |number: &Number| bump(&self.0.at(number.0)[usize::from(hit)]);
        let own = OWNED.try_with(|number| {
            NUMBER.set(number.0);
            count(number)
        });
        own.unwrap_or_else(|_| count(&Number::take()))
    }

    pub fn total(&self, hit: bool) -> u64 {
        self.0.iter().map(|counters| counters[usize::from(hit)].load(Relaxed)).sum()
    }
}

#[inline(always)]
fn bump(counter: &AtomicU64) -> u64 {
    let count = counter.load(Relaxed) + 1;
    counter.store(count, Relaxed);
    count
}

/// The lowest number that no other running thread has.
struct Number(usize);

static TAKEN: Mutex<Vec<bool>> = Mutex::new(Vec::new());

thread_local! {
    static OWNED: Number = Number::take();
    /// A copy of `OWNED` that takes one instruction to read.
    static NUMBER: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl Number {
    fn take() -> Self {
        let mut taken = TAKEN.lock();
        let number = taken.iter().position(|taken| !taken).unwrap_or(taken.len());
        let len = taken.len().max(number + 1);
        taken.resize(len, false);
        taken[number] = true;
        Self(number)
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        NUMBER.set(usize::MAX);
        TAKEN.lock()[self.0] = false;
    }
}
