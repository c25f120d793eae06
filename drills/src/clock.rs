//! One clock for all processes. An `Instant` cannot be sent to another.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time since the machine started.
pub type Moment = Duration;

pub fn now() -> Moment {
    clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is never negative")
}

pub fn until(moment: Moment) -> Duration {
    moment.saturating_sub(now())
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
