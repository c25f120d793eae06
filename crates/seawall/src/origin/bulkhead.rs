//! The bound on an origin's running loads, and on the queue before it.

use std::pin::pin;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use futures_util::future::{Either, pending, select};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::Limits;
use crate::read::Waits;

pub(super) struct Bulkhead {
    permits: CachePadded<Semaphore>,
    /// For loads that block their threads. The tasks that hold the others may need those threads.
    blocking_permits: Semaphore,
    places: Semaphore,
    max_loads: usize,
    max_queued: usize,
}

impl Bulkhead {
    pub fn new(limits: &Limits) -> Self {
        let max_loads = limits.max_loads.min(Semaphore::MAX_PERMITS);
        let max_queued = limits.max_queued.min(Semaphore::MAX_PERMITS);
        Self {
            permits: CachePadded::new(Semaphore::new(max_loads)),
            blocking_permits: Semaphore::new(max_loads),
            places: Semaphore::new(max_queued),
            max_loads,
            max_queued,
        }
    }

    #[inline]
    fn permits(&self, waits: Waits) -> &Semaphore {
        if waits == Waits::Blocking { &self.blocking_permits } else { &self.permits }
    }

    /// Succeeds only if nobody is queueing, since a freed permit goes to the head of the queue.
    #[inline]
    pub fn try_enter(&self, waits: Waits) -> Option<SemaphorePermit<'_>> {
        self.permits(waits).try_acquire().ok()
    }

    /// Waits for a permit of the origin's or for `loan`, whichever is free first.
    pub async fn queue<'b>(
        &'b self,
        loan: Option<&'b Semaphore>,
        waits: Waits,
        patience: Duration,
        leave: Option<&Notify>,
    ) -> Option<SemaphorePermit<'b>> {
        let _place = self.places.try_acquire().ok()?;
        let borrowed = pin!(if_any(loan.map(Semaphore::acquire)));
        let own = pin!(self.permits(waits).acquire());
        let left = pin!(if_any(leave.map(Notify::notified)));
        match waits.within(patience, select(select(borrowed, own), left)).await? {
            Either::Left((first, _)) => first.factor_first().0.ok(),
            Either::Right(_) => None,
        }
    }

    pub fn running(&self) -> usize {
        [&self.permits, &self.blocking_permits]
            .map(|permits| self.max_loads - permits.available_permits())
            .iter()
            .sum()
    }

    pub fn queued(&self) -> usize {
        self.max_queued - self.places.available_permits()
    }
}

/// Never ends if there is nothing to wait for.
async fn if_any<F: Future>(event: Option<F>) -> F::Output {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}
