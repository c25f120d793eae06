//! Monotonic time, in nanoseconds from an arbitrary start.
//!
//! The precise clock costs more than a whole hit, and a time kept by a background thread would
//! extend every TTL whenever that thread stalled. So a hit reads the kernel's coarse clock, which
//! brackets the true time, and asks the precise one only when a deadline lies inside the bracket.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// How far the coarse clock may trail the precise one. It ticks at least every 10 ms, and Linux
/// has another core take over after five missed ticks.
pub(crate) const COARSE_LAG: u64 = 100_000_000;

/// Added to every time, so that an entry can be dated up to 18 years before the clock started.
pub(crate) const HEAD_START: u64 = 1 << 59;

/// A cache's source of time. The default is the system's monotonic clock.
#[derive(Clone, Default)]
pub struct Clock {
    custom: Option<Arc<dyn Fn() -> Duration + Send + Sync>>,
}

impl Clock {
    /// A clock for tests. `elapsed` gives the time since any fixed moment and never goes back.
    pub fn custom(elapsed: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self { custom: Some(Arc::new(elapsed)) }
    }

    /// The time, precisely.
    pub fn now(&self) -> u64 {
        HEAD_START + self.custom.as_ref().map_or_else(system::precise, |elapsed| nanos(elapsed()))
    }

    /// The time, cheaply: never ahead of [`now`](Self::now), and normally under 10 ms behind.
    #[inline]
    pub fn coarse(&self) -> u64 {
        if self.custom.is_some() {
            std::hint::cold_path();
            return self.now();
        }
        HEAD_START + system::coarse()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.custom.is_some() { "Clock::custom" } else { "Clock::default" })
    }
}

/// Saturates at 146 years, which leaves room to add two times in an `i64`.
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().min(1 << 62) as u64
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::time::{ClockId, clock_gettime};

    #[inline]
    fn read(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    pub fn precise() -> u64 {
        read(ClockId::Monotonic)
    }

    #[inline]
    pub fn coarse() -> u64 {
        read(ClockId::MonotonicCoarse)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::sync::LazyLock;
    use std::time::Instant;

    pub use precise as coarse;

    pub fn precise() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        super::nanos(START.elapsed())
    }
}
