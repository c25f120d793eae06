//! An instance's settings.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use seawall_local::Clock;
use seawall_remote::route::Pool;
use seawall_remote::{Fault, Pools, Store};

use crate::config::File;
use crate::error::Error;
use crate::remote::{Remote, Settings};
use crate::tags::Tags;
use crate::wall::Seawall;

/// Settings for a [`Seawall`]; see [`Seawall::builder`].
#[derive(Debug, Default)]
#[must_use]
pub struct SeawallBuilder {
    clock: Option<Clock>,
    remote: Settings,
    file: File,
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

    /// Takes settings from a `seawall.toml`, as [`Seawall::from_file`] does, but leaves the choice of
    /// server to the call that follows, also for the caches that name a pool. A test can so use the
    /// real file with no server and no secrets.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.file = File::read(path.as_ref())?;
        Ok(self)
    }

    /// As [`Seawall::from_file`]: connects to the [file](Self::file)'s servers, if it names any.
    pub async fn start(self) -> Result<Seawall, Error> {
        match self.file.pools()? {
            Some(pools) => self.join(pools).await,
            None => Ok(self.local()),
        }
    }

    /// As [`Seawall::local`].
    pub fn local(self) -> Seawall {
        Seawall::new(self.clock, Arc::new(Tags::new()), None, self.file)
    }

    /// As [`Seawall::connect`].
    pub async fn connect(self, url: &str) -> Result<Seawall, Error> {
        self.connect_to(seawall_remote::open(url).map_err(unusable)?).await
    }

    /// As [`Seawall::connect`], for a store of your own or one from [`testing`](crate::testing).
    pub async fn connect_to(self, store: Arc<dyn Store>) -> Result<Seawall, Error> {
        self.connect_to_pool(Pool::single(store)).await
    }

    /// As [`connect_to`](Self::connect_to), for a [ring, a mirror or a migration](crate::route) of
    /// stores. A file is the usual way to declare one.
    pub async fn connect_to_pool(self, pool: Pool) -> Result<Seawall, Error> {
        self.join(pool.into()).await
    }

    async fn join(self, pools: Pools) -> Result<Seawall, Error> {
        let settings = self.file.remote(self.remote);
        settings.check()?;
        let (tags, clock) = (Arc::new(Tags::new()), self.clock.clone().unwrap_or_default());
        let remote =
            Remote::connect(pools, settings, clock, tags.clone()).await.map_err(unusable)?;
        Ok(Seawall::new(self.clock, tags, Some(remote), self.file))
    }
}

pub(crate) fn unusable(fault: Fault) -> Error {
    Error::Config(format!("the remote tier cannot be used: {fault}"))
}
