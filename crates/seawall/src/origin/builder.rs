//! An origin's settings.

use std::any::Any;
use std::time::Duration;

use super::Origin;
use super::breaker::LONGEST_WINDOW;
use crate::error::{Error, refuse};
use crate::wall::Seawall;

type Ignores = Box<dyn Fn(&dyn Any) -> bool + Send + Sync>;

pub(crate) struct Limits {
    pub max_loads: usize,
    pub max_queued: usize,
    pub max_wait: Duration,
    pub deadline: Duration,
    pub failures: u32,
    pub window: u32,
    pub cool_down: Duration,
    pub background_rate: u32,
    pub ignored: Vec<Ignores>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_loads: 64,
            max_queued: 10_000,
            max_wait: Duration::from_secs(5),
            deadline: Duration::from_secs(30),
            failures: 10,
            window: 20,
            cool_down: Duration::from_secs(5),
            background_rate: 5_000,
            ignored: Vec::new(),
        }
    }
}

impl Limits {
    pub fn ignores(&self, error: &dyn Any) -> bool {
        self.ignored.iter().any(|ignores| ignores(error))
    }

    pub fn check(&self, name: &str) -> Result<(), Error> {
        let Self { max_loads, deadline, failures, window, background_rate, .. } = *self;
        let faults = [
            (name.is_empty(), "an origin needs a name"),
            (max_loads == 0, "a `max_loads` of zero would refuse every load"),
            (background_rate == 0, "a `background_rate` of zero would stall every warm-up"),
            (deadline.is_zero(), "a `deadline` of zero would time out every load"),
            (
                !(1..=window).contains(&failures) || window > LONGEST_WINDOW,
                "`break_after` takes from 1 to `loads` failures, of at most 128 loads",
            ),
        ];
        refuse("origin", name, &faults)
    }
}

/// Settings for an [`Origin`].
///
/// ```
/// # use std::{io, time::Duration};
/// # use seawall::{Cache, Seawall};
/// # let wall = Seawall::local();
/// wall.origin("db")
///     .max_loads(16)
///     .deadline(Duration::from_secs(2))
///     .ignore_errors(|error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied)
///     .build()?;
/// let titles: Cache<u64, String> = wall.cache("titles").origin("db").build()?;
/// # Ok::<_, seawall::Error>(())
/// ```
#[must_use]
pub struct OriginBuilder {
    wall: Seawall,
    name: String,
    limits: Limits,
}

impl OriginBuilder {
    pub(crate) fn new(wall: Seawall, name: String) -> Self {
        Self { wall, name, limits: Limits::default() }
    }

    /// How many loads may run at once. The default is 64; the size of the connection pool is a
    /// good choice. A batch is one load, and a nested load can borrow its parent's permit.
    pub fn max_loads(mut self, loads: usize) -> Self {
        self.limits.max_loads = loads;
        self
    }

    /// How long a load waits for its turn before it gets [`Error::Overloaded`]. The default is 5 s.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.limits.max_wait = wait;
        self
    }

    /// How many loads may wait; any more get [`Error::Overloaded`] at once. The default is 10,000.
    pub fn max_queued(mut self, loads: usize) -> Self {
        self.limits.max_queued = loads;
        self
    }

    /// How long a loader may run before it is dropped and its callers get [`Error::TimedOut`].
    /// The default is 30 s. Set it below your callers' own timeouts: the breaker does not count a
    /// load that they cancel.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.limits.deadline = deadline;
        self
    }

    /// Opens the breaker when `failures` of the last `loads` have failed, timed out or panicked.
    /// The default is 10 of 20, and `loads` is at most 128.
    pub fn break_after(mut self, failures: u32, loads: u32) -> Self {
        (self.limits.failures, self.limits.window) = (failures, loads);
        self
    }

    /// How long an open breaker refuses loads with [`Error::BreakerOpen`]. Then it lets one
    /// through as a probe, which closes it or opens it again. The default is 5 s.
    pub fn cool_down(mut self, pause: Duration) -> Self {
        self.limits.cool_down = pause;
        self
    }

    /// How many keys a second warm-ups and refresh queues may load, in all the instances that
    /// share the remote tier together. The default is 5,000. They also keep to a quarter of
    /// `max_loads`.
    pub fn background_rate(mut self, keys_per_second: u32) -> Self {
        self.limits.background_rate = keys_per_second;
        self
    }

    /// Errors of type `E` that `ignore` picks say nothing against the origin's health, so the
    /// breaker takes them as successes. Callers still get them. Call it once for each `E`.
    pub fn ignore_errors<E: 'static>(
        mut self,
        ignore: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.limits.ignored.push(Box::new(move |error| error.downcast_ref().is_some_and(&ignore)));
        self
    }

    /// Registers the origin with its instance, which keeps it.
    pub fn build(self) -> Result<Origin, Error> {
        self.wall.add_guard(&self.name, self.limits).map(Origin)
    }
}
