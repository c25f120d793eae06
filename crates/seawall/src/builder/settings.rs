//! The settings of a cache that are plain data, and which of them contradict each other.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, refuse};
use crate::freshness::Freshness;

const CAPACITY: usize = 10_000;
const TTL: Duration = Duration::from_secs(60);
const ABSENT_TTL: Duration = Duration::from_secs(10);
const JITTER: f32 = 0.1;
const BATCH_SIZE: usize = 100;
const LARGEST_BATCH: usize = 100_000;
const GATHER: Duration = Duration::from_millis(5);
const LONGEST_GATHER: Duration = Duration::from_secs(1);
const QUEUE_CAPACITY: usize = 100_000;
const REFRESH_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// Two builds of one name must agree on these.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub ttl: Option<Duration>,
    pub absent_ttl: Option<Duration>,
    pub jitter: f32,
    pub while_revalidate: Duration,
    pub if_error: Duration,
    pub active: bool,
    pub refresh_every: Option<Duration>,
    pub idle: Option<Duration>,
    pub entries: Option<usize>,
    pub bytes: Option<usize>,
    pub origin: String,
    pub version: u32,
    /// A position or a field's name.
    pub route_by: Option<String>,
    pub remote_only: bool,
    /// The codec's name, if the cache has a remote tier.
    pub codec: Option<&'static str>,
    pub batch_size: usize,
    pub gather: Duration,
    pub queue_capacity: usize,
    pub refresh_delay: Duration,
    pub filter: Option<Duration>,
    pub hot_keys: Option<PathBuf>,
}

impl Settings {
    pub fn new(name: &str) -> Self {
        Self {
            ttl: None,
            absent_ttl: None,
            jitter: JITTER,
            while_revalidate: Duration::ZERO,
            if_error: Duration::ZERO,
            active: false,
            refresh_every: None,
            idle: None,
            entries: None,
            bytes: None,
            origin: name.into(),
            version: 0,
            route_by: None,
            remote_only: false,
            codec: None,
            batch_size: BATCH_SIZE,
            gather: GATHER,
            queue_capacity: QUEUE_CAPACITY,
            refresh_delay: REFRESH_DELAY,
            filter: None,
            hot_keys: None,
        }
    }

    /// In entries. It applies without a weigher.
    pub fn capacity(&self) -> usize {
        self.entries.unwrap_or(CAPACITY)
    }

    pub fn is_active(&self) -> bool {
        self.active || self.refresh_every.is_some()
    }

    /// How long a key that keeps changing may wait in the refresh queue. Unless its old value is being
    /// served meanwhile, a load before it settles would only be invalidated again.
    pub fn longest_refresh_delay(&self) -> Duration {
        if self.is_active() { self.refresh_delay * 20 } else { LONGEST_DELAY }
    }

    /// An active cache's entries go stale when they are overdue, and are served all the same.
    pub fn freshness(&self) -> Freshness {
        let (ttl, while_revalidate) = match self.is_active() {
            true => (self.refresh_every.unwrap_or(Duration::MAX), Duration::MAX),
            false => (self.ttl.unwrap_or(TTL), self.while_revalidate),
        };
        Freshness {
            ttl: ttl.into(),
            absent_ttl: self.absent_ttl.unwrap_or(ttl.min(ABSENT_TTL)).into(),
            jitter: self.jitter,
            while_revalidate: while_revalidate.into(),
            if_error: self.if_error.into(),
            is_active: self.is_active(),
        }
    }

    pub fn check(&self, name: &str, has_listener: bool) -> Result<(), Error> {
        let Self { entries, bytes, idle, remote_only, .. } = *self;
        let sets_local = entries.is_some() || bytes.is_some() || idle.is_some() || has_listener;
        let has_stale_policy = !(self.while_revalidate.is_zero() && self.if_error.is_zero());
        let is_too_short = |period: Option<Duration>| period.is_some_and(|p| p < SHORTEST_PERIOD);
        let faults = [
            (name.is_empty() || self.origin.is_empty(), "a cache and its origin need names"),
            (entries.is_some() && bytes.is_some(), "give `capacity` or `max_bytes`, not both"),
            (
                !(0.0..1.0).contains(&self.jitter),
                "`jitter` is a fraction: at least 0, and less than 1",
            ),
            (idle == Some(Duration::ZERO), "an `idle` of zero would drop every entry unread"),
            (
                remote_only && self.codec.is_none(),
                "`remote_only` needs `Seawall::connect`, and no `local_only`",
            ),
            (
                remote_only && sets_local,
                "`remote_only` leaves no use for `capacity`, `max_bytes`, `idle` or `on_removal`",
            ),
            (
                remote_only && self.hot_keys.is_some(),
                "`hot_keys` are those of the local tier, which `remote_only` takes away",
            ),
            (
                self.is_active() && (self.ttl.is_some() || idle.is_some() || has_stale_policy),
                "with `active` or `refresh_every` nothing expires; drop `ttl`, `idle` and `stale_*`",
            ),
            (
                is_too_short(self.refresh_every) || is_too_short(self.filter),
                "`refresh_every` and `filter` take a period of 10 ms or more",
            ),
            (!(1..=LARGEST_BATCH).contains(&self.batch_size), "`batch_size` is from 1 to 100,000"),
            (self.gather > LONGEST_GATHER, "`gather` delays misses, and is at most 1 s"),
            (self.refresh_delay > LONGEST_DELAY, "`refresh_delay` is at most an hour"),
            (self.queue_capacity == 0, "a `queue_capacity` of zero would refuse every refresh"),
        ];
        refuse("cache", name, &faults)
    }
}
