//! An instance's settings.

use std::sync::Arc;
use std::time::Duration;

use seawall_local::Clock;
use seawall_remote::{Fault, Store};

use crate::error::{Error, refuse};
use crate::remote::{Remote, Settings};
use crate::tags::Tags;
use crate::wall::Seawall;

const NAMESPACE: &str = "seawall";
const LONGEST_NAMESPACE: usize = 48;
const DEADLINE: Duration = Duration::from_millis(100);
const LONGEST_DEADLINE: Duration = Duration::from_secs(60);
const BOUND: Duration = Duration::from_secs(1);
const SHORTEST_BOUND: Duration = Duration::from_millis(10);

/// Settings for a [`Seawall`]; see [`Seawall::builder`].
#[derive(Debug)]
#[must_use]
pub struct SeawallBuilder {
    clock: Option<Clock>,
    remote: Settings,
}

impl Default for SeawallBuilder {
    fn default() -> Self {
        Self {
            clock: None,
            remote: Settings { namespace: NAMESPACE.into(), deadline: DEADLINE, bound: BOUND },
        }
    }
}

impl SeawallBuilder {
    /// For tests: TTLs and breakers follow the current Tokio runtime's clock, as deadlines always
    /// do, so that `tokio::time::pause` controls them all. There is no sweeper thread; call
    /// [`Seawall::sweep`].
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn tokio_clock(mut self) -> Self {
        let (runtime, start) = (tokio::runtime::Handle::current(), tokio::time::Instant::now());
        self.clock = Some(Clock::custom(move || {
            let _inside = runtime.enter();
            start.elapsed()
        }));
        self
    }

    /// Starts every remote key with `name` and a colon, so that applications can share servers and
    /// nothing else. The default is `seawall`.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.remote.namespace = name.into();
        self
    }

    /// How long a node has to answer, reconnecting included, before reads go on without it. The
    /// default is 100 ms.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.remote.deadline = deadline;
        self
    }

    /// The longest that this instance can go on serving a value that another has invalidated. The
    /// default is 1 s.
    pub fn coherence_bound(mut self, bound: Duration) -> Self {
        self.remote.bound = bound;
        self
    }

    /// As [`Seawall::local`].
    pub fn local(self) -> Seawall {
        Seawall::new(self.clock, Arc::new(Tags::new()), None)
    }

    /// As [`Seawall::connect`].
    pub async fn connect(self, url: &str) -> Result<Seawall, Error> {
        self.connect_to(seawall_remote::open(url).map_err(unusable)?).await
    }

    /// As [`Seawall::connect`], for a store of your own or one from [`testing`](crate::testing).
    pub async fn connect_to(self, store: Arc<dyn Store>) -> Result<Seawall, Error> {
        let Settings { namespace, deadline, bound } = &self.remote;
        let faults = [
            (
                !(1..=LONGEST_NAMESPACE).contains(&namespace.len()),
                "a namespace takes 1 to 48 bytes",
            ),
            (
                deadline.is_zero() || *deadline > LONGEST_DEADLINE,
                "`deadline` must be over zero, and at most 60 s",
            ),
            (
                *bound < SHORTEST_BOUND,
                "`coherence_bound` must be 10 ms or more; for none, use `remote_only`",
            ),
        ];
        refuse("instance", namespace, &faults)?;
        let (tags, clock) = (Arc::new(Tags::new()), self.clock.clone().unwrap_or_default());
        let remote =
            Remote::connect(store, self.remote, clock, tags.clone()).await.map_err(unusable)?;
        Ok(Seawall::new(self.clock, tags, Some(remote)))
    }
}

fn unusable(fault: Fault) -> Error {
    Error::Config(format!("the remote tier cannot be used: {fault}"))
}
