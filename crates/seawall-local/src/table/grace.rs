//! Grace periods, on `sdd`'s epochs: one is over when every thread that was pinned at its start has
//! let go. Periods are numbered, and the end of one implies the end of all before it.
//!
//! Unlike `crossbeam-epoch`, `sdd` leaves the epoch alone on threads that only read; and it pins
//! in half the time of `seize`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// A period is over after this many advances of the epoch, at the most.
const EPOCHS: usize = 5;

pub(super) type Pin<'a> = sdd::Guard;

#[derive(Default)]
pub(super) struct Grace(Arc<Periods>);

#[derive(Default)]
#[repr(align(64))]
struct Periods {
    started: AtomicU64,
    over: AtomicU64,
}

impl Grace {
    #[inline]
    pub fn pin(&self) -> Pin<'_> {
        sdd::Guard::new()
    }

    /// Starts a period, and moves earlier ones towards their end.
    pub fn start(&self) -> u64 {
        let period = self.0.started.fetch_add(1, AcqRel) + 1;
        let (periods, pin) = (self.0.clone(), self.pin());
        pin.defer_execute(move || _ = periods.over.fetch_max(period, Release));
        pin.accelerate();
        period
    }

    #[inline]
    pub fn is_over(&self, period: u64) -> bool {
        self.0.over.load(Acquire) >= period
    }

    /// Ends the periods that this thread started, unless some thread stays pinned meanwhile.
    pub fn hurry(&self) {
        let last = self.0.started.load(Acquire);
        (0..EPOCHS).take_while(|_| !self.is_over(last)).for_each(|_| self.pin().accelerate());
    }
}
