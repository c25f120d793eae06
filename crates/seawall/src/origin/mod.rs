//! The origin guard: every load passes its origin's breaker and bulkhead, and runs under its
//! deadline.

mod breaker;
mod builder;
mod bulkhead;
mod meter;
mod pace;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::poll_immediate;
use seawall_local::Clock;
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::Instant;

pub use self::breaker::BreakerState;
use self::breaker::{Attempt, Breaker};
pub(crate) use self::builder::Limits;
pub use self::builder::OriginBuilder;
use self::bulkhead::Bulkhead;
use self::meter::Meter;
use self::pace::Pace;
use crate::error::Error;
use crate::load::Load;
use crate::read::{Manner, Waits};

/// A source of truth, such as a database, and the limits on what its caches may ask of it; see
/// [`Seawall::origin`](crate::Seawall::origin). Origins share nothing, so a slow one cannot starve
/// another.
#[derive(Clone)]
pub struct Origin(Arc<Guard>);

/// What an [`Origin`] is doing now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginStats {
    /// Loads that hold a permit.
    pub running: usize,
    /// Loads that are waiting for one.
    pub queued: usize,
    /// Whether loads are being let through.
    pub breaker: BreakerState,
}

impl Origin {
    /// What the origin is doing now.
    pub fn stats(&self) -> OriginStats {
        let Guard { bulkhead, breaker, .. } = &*self.0;
        OriginStats {
            running: bulkhead.running(),
            queued: bulkhead.queued(),
            breaker: breaker.state(),
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.stats()).finish()
    }
}

pub(crate) struct Guard {
    pub name: String,
    pub meter: Meter,
    bulkhead: Bulkhead,
    breaker: Breaker,
    pub pace: Pace,
    pub limits: Limits,
}

/// Where a read stands at the bulkhead. It outlasts a load that is overtaken, so that the read
/// keeps any permit it had won and waits no longer than `max_wait` in all.
#[derive(Default)]
pub(crate) struct Turn<'g> {
    pub manner: Manner,
    /// The load that it is nested in, if that has a permit of this origin to lend.
    pub lender: Option<&'g Load>,
    pub permit: Option<SemaphorePermit<'g>>,
    pub queueing_since: Option<Instant>,
    /// Whether it has given up leases for being too long in the queue.
    pub has_let_go: bool,
}

impl Turn<'_> {
    /// Whether it has a permit, or can borrow one without waiting.
    #[inline]
    pub fn secure_permit(&mut self) -> bool {
        if self.permit.is_none() {
            self.permit = self.lender.and_then(|lender| lender.loan.try_acquire().ok());
        }
        self.permit.is_some()
    }
}

/// Leave to run one load.
pub(crate) struct Pass<'g> {
    guard: &'g Guard,
    manner: Manner,
    /// `None` for a nested load while the breaker is not closed. It is let through as part of its
    /// lender's attempt, since a probe could not succeed if the loads inside it were refused.
    attempt: Option<Attempt<'g>>,
    permit: SemaphorePermit<'g>,
}

impl Guard {
    pub fn new(name: &str, limits: Limits, clock: Clock) -> Self {
        let (bulkhead, breaker) =
            (Bulkhead::new(&limits), Breaker::new(name, &limits, clock.clone()));
        let (meter, pace) = (Meter::new(clock), Pace::new(name, &limits));
        Self { name: name.into(), meter, bulkhead, breaker, pace, limits }
    }

    pub fn is_healthy(&self) -> bool {
        self.breaker.state() == BreakerState::Closed
    }

    /// The longest that a load can take from asking for a permit to its end.
    pub fn longest_load(&self) -> Duration {
        self.limits.max_wait.saturating_add(self.limits.deadline)
    }

    /// Admits a load. One that is not `needed`, a refresh, does not queue. One that queues gives up
    /// when `leave` is notified.
    #[inline]
    pub async fn enter<'g, E>(
        &'g self,
        turn: &mut Turn<'g>,
        needed: bool,
        leave: Option<&Notify>,
    ) -> Result<Pass<'g>, Error<E>> {
        let (lender, Manner { waits, is_untimed, .. }) = (turn.lender, turn.manner);
        // A thread that waited for the breaker could be the one that its probe needs.
        let heeds_breaker = lender.is_none() && !(is_untimed && waits == Waits::Blocking);
        let permit = match turn.permit.take().or_else(|| self.bulkhead.try_enter(waits)) {
            Some(permit) => permit,
            None if heeds_breaker && self.breaker.refuses() => return Err(Error::BreakerOpen),
            None if !needed => return Err(Error::Overloaded),
            None => {
                let waited = turn.queueing_since.get_or_insert_with(Instant::now).elapsed();
                let patience = self.limits.max_wait.saturating_sub(waited);
                let loan = lender.map(|lender| &lender.loan);
                Box::pin(self.bulkhead.queue(loan, waits, patience, leave))
                    .await
                    .ok_or(Error::Overloaded)?
            }
        };
        let attempt = match heeds_breaker {
            true => Some(self.breaker.attempt().ok_or(Error::BreakerOpen)?),
            false => self.breaker.attempt_if_closed(),
        };
        Ok(Pass { guard: self, manner: turn.manner, attempt, permit })
    }

    /// Runs a query of the background that belongs to no flight.
    pub async fn guard<T, E: 'static>(
        &self,
        query: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Error<E>> {
        self.enter(&mut Turn::default(), true, None).await?.run(query, || false).await
    }
}

impl<'g> Pass<'g> {
    pub fn into_permit(self) -> SemaphorePermit<'g> {
        self.permit
    }

    /// Runs a loader, dropping it at the deadline, and tells the breaker how it went.
    #[inline]
    pub async fn run<T, E: 'static>(
        self,
        loader: impl Future<Output = Result<T, E>>,
        is_excused: impl FnOnce() -> bool,
    ) -> Result<T, Error<E>> {
        let Guard { meter, limits, .. } = self.guard;
        let (mut loader, mut stopwatch) = (pin!(loader), meter.start());
        // A loader that never waits needs no timer.
        let result = match poll_immediate(&mut loader).await {
            Some(result) => Ok(result),
            None => {
                stopwatch.refine();
                let deadline = if self.manner.is_untimed { Duration::MAX } else { limits.deadline };
                tokio::time::timeout(deadline, loader).await
            }
        };
        drop(stopwatch);
        let (result, failed) = match result {
            Ok(Ok(loaded)) => (Ok(loaded), false),
            Ok(Err(error)) => {
                let counts = !(limits.ignores(&error) || is_excused());
                (Err(Error::Origin(Arc::new(error))), counts)
            }
            Err(_) => (Err(Error::TimedOut), true),
        };
        if let Some(attempt) = self.attempt.filter(|_| !(failed && self.manner.is_suspect)) {
            attempt.finish(failed);
        }
        result.inspect_err(|error| meter.count(error))
    }
}
