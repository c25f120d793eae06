//! The bound on an origin's running loads, and on the queue before it.

use std::pin::pin;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use futures_util::future::{pending, select};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Limits;

pub(super) struct Bulkhead {
    permits: CachePadded<Semaphore>,
    places: Semaphore,
    max_loads: usize,
    max_queued: usize,
    max_wait: Duration,
}

impl Bulkhead {
    pub fn new(limits: &Limits) -> Self {
        let max_loads = limits.max_loads.min(Semaphore::MAX_PERMITS);
        let max_queued = limits.max_queued.min(Semaphore::MAX_PERMITS);
        Self {
            permits: CachePadded::new(Semaphore::new(max_loads)),
            places: Semaphore::new(max_queued),
            max_loads,
            max_queued,
            max_wait: limits.max_wait,
        }
    }

    /// Succeeds only if nobody is queueing, since a freed permit goes to the head of the queue.
    #[inline]
    pub fn try_enter(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.try_acquire().ok()
    }

    /// Waits for a permit of the origin's or for `loan`, whichever is free first.
    pub async fn queue<'b>(&'b self, loan: Option<&'b Semaphore>) -> Option<SemaphorePermit<'b>> {
        let _place = self.places.try_acquire().ok()?;
        let borrowed = pin!(async {
            match loan {
                Some(loan) => loan.acquire().await,
                None => pending().await,
            }
        });
        let own = pin!(self.permits.acquire());
        let first = timeout(self.max_wait, select(borrowed, own)).await.ok()?;
        first.factor_first().0.ok()
    }

    pub fn running(&self) -> usize {
        self.max_loads - self.permits.available_permits()
    }

    pub fn queued(&self) -> usize {
        self.max_queued - self.places.available_permits()
    }
}
