//! Counts and times what is asked of an origin.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use seawall_local::Clock;
use seawall_monitor::{Latencies, Metric, Report};

use super::{BreakerState, Guard};
use crate::error::Error;

/// In nanoseconds. Two readings of the precise clock would be a large part of a shorter load.
const INSTANT: u64 = 5_000;

#[derive(Default)]
pub(crate) struct Meter {
    clock: Clock,
    /// Whether the last load was worth timing precisely.
    is_slow: AtomicBool,
    durations: Latencies,
    failed: AtomicU64,
    timed_out: AtomicU64,
    overloaded: AtomicU64,
    broken: AtomicU64,
}

/// Counts one call of a loader when it is dropped, so that a cancelled one counts too.
pub(super) struct Stopwatch<'m> {
    meter: &'m Meter,
    start: u64,
    is_precise: bool,
}

impl Meter {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, is_slow: true.into(), ..Self::default() }
    }

    #[inline]
    pub(super) fn start(&self) -> Stopwatch<'_> {
        let mut stopwatch =
            Stopwatch { meter: self, start: 0, is_precise: self.is_slow.load(Relaxed) };
        stopwatch.start = stopwatch.now();
        stopwatch
    }

    #[cold]
    pub fn count<E>(&self, error: &Error<E>) {
        let counter = match error {
            Error::Overloaded => &self.overloaded,
            Error::BreakerOpen => &self.broken,
            Error::TimedOut => &self.timed_out,
            _ => &self.failed,
        };
        counter.fetch_add(1, Relaxed);
    }
}

impl Stopwatch<'_> {
    #[inline]
    fn now(&self) -> u64 {
        if self.is_precise { self.meter.clock.now() } else { self.meter.clock.coarse() }
    }

    /// Says that the loader has to wait, and so will not be instant.
    pub fn refine(&mut self) {
        if !self.is_precise {
            let so_far = self.now() - self.start;
            self.is_precise = true;
            self.start = self.now() - so_far;
        }
    }
}

impl Drop for Stopwatch<'_> {
    #[inline]
    fn drop(&mut self) {
        let (took, Meter { durations, is_slow, .. }) =
            (self.now().saturating_sub(self.start), self.meter);
        durations.record(took);
        if is_slow.load(Relaxed) != (took > INSTANT) {
            is_slow.store(took > INSTANT, Relaxed);
        }
    }
}

impl Guard {
    pub fn report(&self, report: &mut Report) {
        let (Self { bulkhead, breaker, meter, limits, .. }, name) = (self, &*self.name);
        report.put_durations(Metric::LoadTime, &[name], meter.durations.histogram());
        for (metric, reason, counter) in [
            (Metric::LoadErrors, "failed", &meter.failed),
            (Metric::LoadErrors, "timed_out", &meter.timed_out),
            (Metric::Refusals, "overloaded", &meter.overloaded),
            (Metric::Refusals, "breaker_open", &meter.broken),
        ] {
            report.put(metric, &[name, reason], counter.load(Relaxed) as f64);
        }
        let (level, trouble) = match breaker.state() {
            BreakerState::Closed => (0, None),
            BreakerState::HalfOpen => (1, Some("half open: one load at a time may try it")),
            BreakerState::Open => (2, Some("open: its loads are refused")),
        };
        for (metric, value) in [
            (Metric::RunningLoads, bulkhead.running()),
            (Metric::QueuedLoads, bulkhead.queued()),
            (Metric::MostLoads, limits.max_loads),
            (Metric::Breaker, level),
        ] {
            report.put(metric, &[name], value as f64);
        }
        if let Some((details, trouble)) = report.details().zip(trouble) {
            details.troubles.push(format!("The breaker of the origin {name} is {trouble}."));
        }
    }
}
