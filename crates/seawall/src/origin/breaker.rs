//! Leaves a failing origin alone, and probes it until it recovers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seawall_local::Clock;
use seawall_local::sync::Mutex;

use super::Limits;

pub(super) const LONGEST_WINDOW: u32 = u128::BITS;
/// In `Breaker::calm`: the breaker is not closed, or has failures in its window.
const TROUBLED: u64 = u64::MAX;

/// Whether an origin's loads are being let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// They are.
    Closed,
    /// They are refused until the cool-down ends.
    Open,
    /// One at a time is let through, to see whether the origin has recovered.
    HalfOpen,
}

pub(super) struct Breaker {
    origin: Box<str>,
    /// The era, while there is no failure to remember. A healthy origin's loads only read this.
    calm: AtomicU64,
    state: Mutex<State>,
    failures: u32,
    /// A bit for each load in the window.
    window: u128,
    cool_down: Duration,
    clock: Clock,
}

struct State {
    /// Counts openings. A load that began before the last one has nothing new to tell.
    era: u64,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// With a bit set for each recent failure, the latest lowest.
    Closed(u128),
    Open {
        since: u64,
    },
    Probing {
        since: u64,
    },
}

/// A load that the breaker has let through.
pub(super) struct Attempt<'b> {
    breaker: &'b Breaker,
    era: u64,
}

impl Breaker {
    pub fn new(origin: &str, limits: &Limits, clock: Clock) -> Self {
        Self {
            origin: origin.into(),
            calm: AtomicU64::new(0),
            state: Mutex::new(State { era: 0, phase: Phase::Closed(0) }),
            failures: limits.failures,
            window: u128::MAX >> (LONGEST_WINDOW - limits.window),
            cool_down: limits.cool_down,
            clock,
        }
    }

    fn has_cooled(&self, since: u64) -> bool {
        Duration::from_nanos(self.clock.now().saturating_sub(since)) >= self.cool_down
    }

    pub fn state(&self) -> BreakerState {
        match self.state.lock().phase {
            Phase::Closed(_) => BreakerState::Closed,
            Phase::Open { since } if !self.has_cooled(since) => BreakerState::Open,
            Phase::Open { .. } | Phase::Probing { .. } => BreakerState::HalfOpen,
        }
    }

    /// Whether it is pointless to queue for a permit.
    pub fn refuses(&self) -> bool {
        match self.state.lock().phase {
            Phase::Closed(_) => false,
            Phase::Open { since } => !self.has_cooled(since),
            Phase::Probing { .. } => true,
        }
    }

    #[inline]
    pub fn attempt(&self) -> Option<Attempt<'_>> {
        let mut era = self.calm.load(Relaxed);
        if era == TROUBLED {
            let mut state = self.state.lock();
            match state.phase {
                Phase::Closed(_) => {}
                Phase::Open { since } if self.has_cooled(since) => {
                    state.phase = Phase::Probing { since };
                }
                Phase::Open { .. } | Phase::Probing { .. } => return None,
            }
            era = state.era;
        }
        Some(Attempt { breaker: self, era })
    }

    pub fn attempt_if_closed(&self) -> Option<Attempt<'_>> {
        let state = self.state.lock();
        matches!(state.phase, Phase::Closed(_)).then(|| Attempt { breaker: self, era: state.era })
    }

    /// `failed` is `None` for a load that was cancelled.
    fn record(&self, era: u64, failed: Option<bool>) {
        let mut state = self.state.lock();
        if state.era != era {
            return;
        }
        let was_closed = matches!(state.phase, Phase::Closed(_));
        state.phase = match (state.phase, failed) {
            (Phase::Probing { since }, None) => Phase::Open { since },
            (Phase::Probing { .. }, Some(false)) => Phase::Closed(0),
            (Phase::Probing { .. }, Some(true)) => self.open(&mut state),
            (Phase::Closed(recent), Some(failed)) => {
                let recent = (recent << 1 | u128::from(failed)) & self.window;
                let trips = recent.count_ones() >= self.failures;
                if trips { self.open(&mut state) } else { Phase::Closed(recent) }
            }
            (phase, _) => phase,
        };
        let is_calm = matches!(state.phase, Phase::Closed(0));
        self.calm.store(if is_calm { state.era } else { TROUBLED }, Relaxed);
        let (is_closed, origin) = (matches!(state.phase, Phase::Closed(_)), &*self.origin);
        drop(state);
        match (was_closed, is_closed) {
            (true, false) => tracing::warn!(origin, "the breaker has opened, and refuses loads"),
            (false, true) => tracing::info!(origin, "the breaker has closed"),
            _ => {}
        }
    }

    fn open(&self, state: &mut State) -> Phase {
        state.era += 1;
        Phase::Open { since: self.clock.now() }
    }
}

impl Attempt<'_> {
    #[inline]
    pub fn finish(self, failed: bool) {
        let Self { breaker, era } = *std::mem::ManuallyDrop::new(self);
        if failed || breaker.calm.load(Relaxed) == TROUBLED {
            breaker.record(era, Some(failed));
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.breaker.record(self.era, std::thread::panicking().then_some(true));
    }
}
