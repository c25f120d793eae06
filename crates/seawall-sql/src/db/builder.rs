//! A wrapper's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall::Seawall;
use sqlx::Pool;
use tokio::sync::watch;

use super::backend::{Backend, facts};
use super::plans::Plans;
use super::rows::{AsEncoded, Rows};
use super::{Db, Error, Inner, key::QueryKey, origin};
use crate::catalog::facts::identity;
use crate::dialect::Dialect;

const MAX_BYTES: usize = 64 << 20;

/// Settings for a [`Db`]. The file's `[cache.NAME]` and `[origin.NAME]` win over them.
#[must_use]
pub struct DbBuilder<DB: Backend> {
    wall: Seawall,
    name: String,
    pool: Pool<DB>,
    replica: Option<(Pool<DB>, Duration)>,
    ttl: Option<Duration>,
    max_bytes: usize,
}

impl<DB: Backend> DbBuilder<DB> {
    pub(super) fn new(wall: &Seawall, name: &str, pool: Pool<DB>) -> Self {
        let (wall, name) = (wall.clone(), name.into());
        Self { wall, name, pool, replica: None, ttl: None, max_bytes: MAX_BYTES }
    }

    /// How long rows are kept if nothing invalidates them. The default is 60 s.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Bounds the rows in the local tier. The default is 64 MiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Loads cached reads from `pool`, which may be up to `lag` behind. Each invalidation is then
    /// repeated after `lag`, since a load in between may have cached the old rows.
    pub fn replica(mut self, pool: Pool<DB>, lag: Duration) -> Self {
        self.replica = Some((pool, lag));
        self
    }

    /// Asks the database who it is, and reads its catalog.
    pub async fn build(self) -> Result<Db<DB>, Error> {
        let Self { wall, name, pool, replica, ttl, max_bytes } = self;
        if !DB::tells_values_apart() {
            return Err(Error::Config(
                "this version of sqlx hides arguments; upgrade seawall-sql".into(),
            ));
        }
        let mut connection = pool.acquire().await.map_err(origin)?;
        let identity = facts::<DB>(&mut connection, &[identity(DB::DIALECT)]).await;
        drop(connection);
        let mut identity = identity.map_err(origin)?.concat();
        let database = identity.first().cloned().unwrap_or_default();
        if database.is_empty() && DB::DIALECT == Dialect::MySql {
            return Err(Error::Config(format!("{name:?}: the pool's URL needs a database's name")));
        }
        identity.push(DB::address(&pool));

        let options = replica.as_ref().map_or(&pool, |(replica, _)| replica).options();
        let guard = wall.origin(&name).max_loads(options.get_max_connections() as usize);
        let guard = guard.max_wait(options.get_acquire_timeout());
        let _unless_the_application_has = guard.ignore_errors(is_the_statements_own).build();
        let rows = wall
            .cache(&name)
            .max_bytes(max_bytes, |key: &QueryKey, rows: &Rows| key.weight() + rows.weight());
        let rows = ttl.into_iter().fold(rows, seawall::CacheBuilder::ttl).codec(AsEncoded);
        let rows = rows.build().map_err(seawall::Error::widen)?;
        let bearers =
            wall.cache(format!("{name}.tables")).build().map_err(seawall::Error::widen)?;
        let plans = Plans::new(&wall, &name, &identity, &pool).await?;
        if plans.is_blind() {
            tracing::warn!(
                "triggers are hidden from this user, so each write invalidates every query; \
                 run GRANT TRIGGER, EXECUTE, SHOW VIEW ON `{database}`.* TO the user"
            );
        }
        let ((uncached, broad_writes), errands) = (Default::default(), watch::Sender::new(()));
        let inner = Arc::new(Inner {
            wall,
            pool,
            replica,
            database,
            plans,
            rows,
            bearers,
            uncached,
            broad_writes,
            errands,
        });
        inner.wall.monitor().watch(Arc::<Inner<DB>>::downgrade(&inner));
        Ok(Db(inner))
    }
}

/// Whether an error says nothing against the database's health.
fn is_the_statements_own(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
    match error {
        // The classes of SQLSTATE for connections, resources, interruptions and the system.
        Database(error) => error.code().is_none_or(|code| {
            code.len() != 5
                || !["08", "53", "57", "58", "70"].iter().any(|class| code.starts_with(class))
        }),
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => false,
        _ => true,
    }
}

impl<DB: Backend> fmt::Debug for DbBuilder<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
