//! Follows a database's log, and invalidates what each change touches.
//!
//! ```text
//! log (mysql/, postgres/) → changes (watch.rs) → visible yet? (held.rs) → apply.rs → saved.rs
//! ```
//!
//! `driver.rs` orders those steps, and is the same for every database.

mod apply;
mod attached;
mod cell;
mod changes;
mod driver;
mod error;
mod file;
mod following;
#[cfg(fuzzing)]
pub mod fuzz;
mod held;
mod lag;
mod log;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod progress;
mod rule;
mod saved;
mod setup;
mod template;
mod watch;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use seawall::{Cache, Key, LoadingCache, Seawall, Value};
use serde::de::DeserializeOwned;

use self::attached::Attached;
pub use self::error::{Checked, FollowError, Problem};
pub use self::following::{Following, State, Status};
pub use self::rule::Rule;
use self::setup::Setup;

/// Settings for following one database's log. Cached queries need no rule.
///
/// ```no_run
/// # use seawall_sql::{Follower, Rule};
/// # async fn run(wall: seawall::Seawall) -> anyhow::Result<()> {
/// let following = Follower::new(&wall, "mysql://seawall@127.0.0.1:3306/news")
///     .rule(Rule::table("articles").invalidate("articles", ["id"]).tag("author:{author_id}"))
///     .start()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Follower {
    wall: Seawall,
    url: String,
    slot: Option<String>,
    publication: Option<String>,
    replica_lag: Duration,
    rules: Vec<Rule>,
    attached: HashMap<String, Arc<dyn Attached>>,
}

/// Runs `$work` with `$log` as the type for the URL's kind of database.
macro_rules! with_log {
    ($setup:ident, $log:ident => $work:expr) => {
        match $setup.url.scheme() {
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => {
                type $log = mysql::Binlog;
                $work
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                type $log = postgres::Wal;
                $work
            }
            _ => Err(FollowError::Config(
                "the URL must start with mysql:// or postgres://, and seawall-sql must have that feature".into(),
            )),
        }
    };
}

impl Follower {
    /// For the database at `url`, which starts with `mysql://` or `postgres://`.
    pub fn new(wall: &Seawall, url: &str) -> Self {
        let (slot, publication, replica_lag, rules, attached) = Default::default();
        Self {
            wall: wall.clone(),
            url: url.into(),
            slot,
            publication,
            replica_lag,
            rules,
            attached,
        }
    }

    /// As the `[follow]` of a `seawall.toml` describes it.
    ///
    /// # Errors
    /// [`FollowError::Config`], with the line.
    pub fn from_file(wall: &Seawall, path: impl AsRef<Path>) -> Result<Self, FollowError> {
        file::read(wall, path.as_ref())
    }

    /// Adds what is to be done when a table's rows change.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Reaches this cache through its own type of key. An instance without a remote tier must give
    /// each cache that a rule names.
    pub fn cache<K: Key + DeserializeOwned, V: Value>(mut self, cache: &Cache<K, V>) -> Self {
        self.attached.insert(cache.name().into(), Arc::new(cache.clone()));
        self
    }

    /// The same, and lets rules [refresh](Rule::refresh) and [warm](Self::warm_since) the cache.
    pub fn loading_cache<K, V, E>(mut self, cache: &LoadingCache<K, V, E>) -> Self
    where
        K: Key + DeserializeOwned,
        V: Value,
        E: Send + Sync + 'static,
    {
        self.attached.insert(cache.name().into(), Arc::new(cache.clone()));
        self
    }

    /// Repeats each invalidation after `lag`, for loaders that read a replica.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.replica_lag = lag;
        self
    }

    /// Names PostgreSQL's replication slot. The default is the namespace, `_` and the database.
    pub fn slot(mut self, name: &str) -> Self {
        self.slot = Some(name.into());
        self
    }

    /// Names PostgreSQL's publication, which may then leave tables out. The default is `seawall`.
    pub fn publication(mut self, name: &str) -> Self {
        self.publication = Some(name.into());
        self
    }

    /// Checks the server and the rules, and follows from the saved position, in a task on the
    /// current runtime. After this it reconnects for as long as it takes.
    ///
    /// # Errors
    /// If the server cannot be reached, its settings need changing, or a rule does not fit a table.
    pub async fn start(self) -> Result<Following, FollowError> {
        let setup = Setup::new(self)?;
        with_log!(setup, Chosen => driver::start::<Chosen>(setup).await)
    }

    /// Looks at the server's settings and at PostgreSQL's slot, as `seawall doctor` does. It changes
    /// nothing, and can run beside a follower.
    ///
    /// # Errors
    /// If the server cannot be reached, or a rule does not fit a table.
    pub async fn check(&self) -> Result<Checked, FollowError> {
        let setup = Setup::new(self.clone())?;
        with_log!(setup, Chosen => <Chosen as log::Log>::check(&setup).await)
    }

    /// Loads the keys of the rows that have changed since `position` into the
    /// [loading caches](Self::loading_cache) that rules name, and returns how many there were.
    /// `position` is a [`Status::position`] from earlier. Nothing is invalidated.
    ///
    /// # Errors
    /// As [`start`](Self::start), and if the log no longer goes back so far or a load fails.
    pub async fn warm_since(&self, position: &str) -> Result<u64, FollowError> {
        let setup = Setup::new(self.clone())?;
        if !setup.actions.iter().any(|action| setup.loads(action)) {
            return Err(FollowError::Config(
                "no rule names a cache given by `loading_cache`".into(),
            ));
        }
        with_log!(setup, Chosen => <Chosen as log::Log>::warm(&Arc::new(setup), position.trim()).await)
    }
}

/// The URL may hold a password.
impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").field("rules", &self.rules).finish_non_exhaustive()
    }
}
