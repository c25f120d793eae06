//! Grace periods, on `seize`: one is over when every thread that was pinned at its start has let
//! go. Periods are numbered, and the end of one implies the end of all before it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use seize::{Collector, Guard, LocalGuard, reclaim};

pub(super) struct Grace {
    collector: Collector,
    /// `seize` releases a batch only if it has an object for each pinned thread.
    batch: usize,
    periods: Arc<Periods>,
}

#[derive(Default)]
#[repr(align(64))]
struct Periods {
    started: AtomicU64,
    over: AtomicU64,
}

/// Dropped by the collector when its period is over.
struct End(Arc<Periods>, u64);

impl Drop for End {
    fn drop(&mut self) {
        self.0.over.fetch_max(self.1, Release);
    }
}

pub(super) struct Pin<'a>(LocalGuard<'a>);

impl Pin<'_> {
    /// A small number that no other running thread has.
    #[inline]
    pub fn thread(&self) -> usize {
        self.0.thread_id()
    }
}

impl Grace {
    pub fn new() -> Self {
        let batch = crate::sync::cores() + 2;
        Self { collector: Collector::new().batch_size(batch), batch, periods: Arc::default() }
    }

    #[inline]
    pub fn pin(&self) -> Pin<'_> {
        Pin(self.collector.enter())
    }

    /// Starts a period. If more threads are pinned than there are cores, it may end only with a
    /// later one.
    pub fn start(&self) -> u64 {
        let period = self.periods.started.fetch_add(1, AcqRel) + 1;
        let end = Box::into_raw(Box::new(End(self.periods.clone(), period)));
        // SAFETY: `end` comes from a box, is `Send`, and is known to nobody else.
        unsafe { self.collector.retire(end, reclaim::boxed) };
        for _ in 1..self.batch {
            // SAFETY: the reclaimer ignores the pointer.
            unsafe { self.collector.retire(NonNull::<u8>::dangling().as_ptr(), |_, _| {}) };
        }
        period
    }

    #[inline]
    pub fn is_over(&self, period: u64) -> bool {
        self.periods.over.load(Acquire) >= period
    }
}
