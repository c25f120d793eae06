//! How old an entry is, and how old it may get.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::{COARSE_LAG, Clock, nanos};
use crate::column::Column;
use crate::table::Id;

/// A duration in four bytes, exact to seven digits, so that an entry fits one cache line.
///
/// Rounding preserves order, so an age that has reached a span is never taken to be under it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Span(f32);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0.0);
    /// Longer than any age.
    pub const FOREVER: Self = Self(f32::MAX);

    /// A span of so many nanoseconds.
    #[inline]
    pub fn from_nanos(nanos: f32) -> Self {
        Self(nanos)
    }

    /// The span in nanoseconds.
    #[inline]
    pub fn as_nanos(self) -> f32 {
        self.0
    }

    /// The shorter of the two.
    #[inline]
    pub fn min(self, other: Self) -> Self {
        if self < other { self } else { other }
    }

    /// When a span that starts at `start` ends, erring early so that it is never later than
    /// the duration that the span was made from.
    #[inline]
    pub(crate) fn after(self, start: u64) -> u64 {
        start.saturating_add((self.0 * (1.0 - f32::EPSILON)) as i64 as u64)
    }

    /// The time from which to count this span. The coarse clock ends a span a few milliseconds
    /// early, which only a short one would feel.
    #[inline]
    pub(crate) fn start(self, clock: &Clock) -> u64 {
        if self.0 < (10 * COARSE_LAG) as f32 { clock.now() } else { clock.coarse() }
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos() as f32)
    }
}

/// The time since an entry was stored.
#[derive(Clone, Copy, Debug)]
pub struct Age<'a> {
    since: u64,
    /// An upper bound on the time, from the coarse clock, which settles nearly every comparison.
    latest: u64,
    clock: &'a Clock,
}

impl<'a> Age<'a> {
    #[inline]
    pub(crate) fn new(since: u64, coarse: u64, clock: &'a Clock) -> Self {
        Self { since, latest: coarse + COARSE_LAG, clock }
    }

    /// Whether less than `span` has passed. Exact, and cheap unless the span ends within 100 ms
    /// or has ended.
    #[inline]
    pub fn is_under(self, span: Span) -> bool {
        self.is_well_under(span) || is_precisely_under(self.since, self.clock, span)
    }

    /// Whether `span` has about 100 ms or more to run. Always cheap.
    #[inline]
    pub fn is_well_under(self, span: Span) -> bool {
        self.at(self.latest) < span
    }

    /// Whether the cache's clock is about 100 ms or more short of `time`. Always cheap.
    #[inline]
    pub fn is_well_before(self, time: u64) -> bool {
        self.latest < time
    }

    /// Whether the cache's clock is short of `time`. Exact, as [`is_under`](Self::is_under) is.
    #[inline]
    pub fn is_before(self, time: u64) -> bool {
        self.is_well_before(time) || self.clock.now() < time
    }

    /// What the age is when the cache's clock shows `time`.
    #[inline]
    pub fn at(self, time: u64) -> Span {
        Span(time.wrapping_sub(self.since) as i64 as f32)
    }

    /// The age by the precise clock.
    pub fn exact(self) -> Duration {
        Duration::from_nanos(self.clock.now().saturating_sub(self.since))
    }
}

#[cold]
#[inline(never)]
fn is_precisely_under(since: u64, clock: &Clock, span: Span) -> bool {
    Span(clock.now().saturating_sub(since) as f32) < span
}

/// Expiry of entries that go unread. The times live beside the entries, so that caches without
/// it do not pay for them.
pub(crate) struct Idle {
    limit: Span,
    /// A read is recorded only this long after the last recorded one, so a hot entry is rarely
    /// written to. It can expire that much early.
    step: u64,
    last_read: Box<[Column<AtomicU64>]>,
}

impl Idle {
    pub fn new(limit: Duration, shards: usize) -> Self {
        let last_read = (0..shards).map(|_| Column::default()).collect();
        Self { limit: limit.into(), step: nanos(limit) / 64, last_read }
    }

    fn last_read(&self, shard: usize, id: Id) -> &AtomicU64 {
        self.last_read[shard].at(id as usize)
    }

    pub fn start(&self, shard: usize, id: Id, clock: &Clock) {
        self.last_read(shard, id).store(self.limit.start(clock), Relaxed);
    }

    /// Records a read, unless the entry has already been idle too long.
    #[cold]
    pub fn touch(&self, shard: usize, id: Id, coarse: u64, clock: &Clock) -> bool {
        let last_read = self.last_read(shard, id);
        let last = last_read.load(Relaxed);
        let live = Age::new(last, coarse, clock).is_under(self.limit);
        if live {
            let now = self.limit.start(clock);
            if now > last + self.step {
                last_read.fetch_max(now, Relaxed);
            }
        }
        live
    }

    pub fn deadline(&self, shard: usize, id: Id) -> u64 {
        self.limit.after(self.last_read(shard, id).load(Relaxed))
    }
}
