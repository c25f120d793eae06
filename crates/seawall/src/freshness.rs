//! When an entry is refreshed, goes stale and is gone. Every span counts from when it was stored.
//!
//! ```text
//! stored          due       ttl          + while_revalidate        + if_error
//!   │── served ────│─ served, one caller refreshes ──│── served only if a load fails ──│
//! ```

use std::time::Duration;

use seawall_local::Span;

/// A refresh is due this far into the TTL, or sooner if loads are slow, but not before half.
pub(crate) const DUE: f32 = 0.8;
const DUE_AT_SOONEST: f32 = 0.5;
/// How many times the last load's duration a refresh is given to finish.
const LOAD_MARGIN: f32 = 3.0;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const SHORTEST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Freshness {
    pub ttl: Span,
    pub absent_ttl: Span,
    pub jitter: f32,
    pub while_revalidate: Span,
    pub if_error: Span,
    /// Whether values are replaced in place, and every read takes them however stale.
    pub is_active: bool,
}

/// What a read may do with a valid entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    /// Serve it and leave the origin alone.
    Settled,
    /// Serve it if someone else is refreshing it.
    Due,
    /// Serve it only if the load fails.
    Spare,
}

/// The timetable of an entry.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub due: Span,
    pub ttl: Span,
    /// How long any policy could serve it.
    pub kept: Span,
}

impl Life {
    /// Of what is not to be cached.
    pub const NONE: Self = Self { due: Span::ZERO, ttl: Span::ZERO, kept: Span::ZERO };
}

impl Freshness {
    /// `took` is how long the entry's load ran, in nanoseconds.
    #[inline]
    pub fn life(&self, absent: bool, own_ttl: Option<Duration>, took: u64) -> Life {
        let ttl = own_ttl.map_or(if absent { self.absent_ttl } else { self.ttl }, Span::from);
        let ttl = ttl.as_nanos() * (1.0 - self.jitter * fastrand::f32());
        let due = (ttl - LOAD_MARGIN * took as f32).clamp(ttl * DUE_AT_SOONEST, ttl * DUE);
        self.timetable(absent, Span::from_nanos(due), Span::from_nanos(ttl))
    }

    /// Adds the stale policies to a TTL.
    #[inline]
    pub fn timetable(&self, absent: bool, due: Span, ttl: Span) -> Life {
        let stale = self.while_revalidate.as_nanos().max(self.if_error.as_nanos());
        let kept = if absent { ttl } else { Span::from_nanos(ttl.as_nanos() + stale) };
        Life { due, ttl, kept }
    }

    /// The longest that an entry without a TTL of its own is kept.
    pub fn longest(&self) -> Span {
        let kept = self.timetable(false, self.ttl, self.ttl).kept;
        if kept < self.absent_ttl { self.absent_ttl } else { kept }
    }

    /// The standing of an entry whose age `is_under` some spans and not others.
    #[inline]
    pub fn standing(&self, due: Span, ttl: Span, is_under: impl Fn(Span) -> bool) -> Standing {
        if is_under(due) {
            Standing::Settled
        } else if is_under(self.usable(ttl)) {
            Standing::Due
        } else {
            Standing::Spare
        }
    }

    /// When to look again at an entry that another instance is refreshing: in time to find the new
    /// value before the old one ends.
    pub fn put_off(&self, age: Span, ttl: Span) -> Span {
        let [shortest, longest] = [SHORTEST_PAUSE, SHORTEST_BACK_OFF].map(Span::from);
        let left = self.usable(ttl).as_nanos() - age.as_nanos();
        let pause = (left / 3.0).clamp(shortest.as_nanos(), longest.as_nanos());
        Span::from_nanos(age.as_nanos() + pause).min(self.usable(ttl))
    }

    /// Until when an entry may be served while it is being refreshed.
    fn usable(&self, ttl: Span) -> Span {
        Span::from_nanos(ttl.as_nanos() + self.while_revalidate.as_nanos())
    }
}

/// When to try again after a refresh failed at `age`. Waiting as long again as the refresh is
/// overdue doubles the pause with each failure, and needs no count of them.
pub(crate) fn back_off(age: Span, ttl: Span) -> Span {
    let [shortest, longest] = [SHORTEST_BACK_OFF, LONGEST_BACK_OFF].map(Span::from);
    let overdue = age.as_nanos() - ttl.as_nanos() * DUE;
    Span::from_nanos(age.as_nanos() + overdue.clamp(shortest.as_nanos(), longest.as_nanos()))
}
