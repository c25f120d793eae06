//! The wrapper round a pool.
//!
//! ```text
//! text → plan (plans.rs) → key (key.rs) → the cache's read path → rows (rows.rs)
//!                        ↘ the database → invalidate (settle.rs)
//! ```

mod arguments;
pub(crate) mod backend;
mod builder;
mod key;
mod plans;
mod query;
mod query_as;
mod row_type;
mod rows;
mod run;
mod settle;
mod transaction;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use seawall::monitor::{Metric, Report, Source};
use seawall::{Cache, Seawall, Stats};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Execute, FromRow, Pool, SqlSafeStr};
use tokio::sync::watch;

pub use self::backend::Backend;
pub use self::builder::DbBuilder;
use self::key::QueryKey;
use self::plans::Plans;
pub use self::query::Query;
pub use self::query_as::QueryAs;
use self::rows::Rows;
use self::run::Target;
pub use self::transaction::Transaction;
use crate::reason::{Reason, Tally};
use crate::tags;

/// Why a statement failed. The database's own errors are [`Origin`](seawall::Error::Origin).
pub type Error = seawall::Error<sqlx::Error>;

fn origin(error: sqlx::Error) -> Error {
    Error::Origin(Arc::new(error))
}

/// A sqlx pool whose reads are cached, and whose writes invalidate them. Clones are cheap.
pub struct Db<DB: Backend>(Arc<Inner<DB>>);

struct Inner<DB: Backend> {
    wall: Seawall,
    pool: Pool<DB>,
    /// Where cached reads go, and how far behind it may be.
    replica: Option<(Pool<DB>, Duration)>,
    database: String,
    plans: Plans,
    rows: Cache<QueryKey, Rows>,
    /// Empty entries, each under the tags that it bears.
    bearers: Cache<Vec<String>, ()>,
    uncached: Tally,
    broad_writes: AtomicU64,
    /// Each task that has yet to invalidate something holds a receiver.
    errands: watch::Sender<()>,
}

impl<DB: Backend> Db<DB> {
    /// Wraps `pool`, and keeps its rows in a cache called `name`.
    ///
    /// # Errors
    /// If the database cannot be reached, or the instance already has a cache of that name.
    pub async fn new(wall: &Seawall, name: &str, pool: Pool<DB>) -> Result<Self, Error> {
        Self::builder(wall, name, pool).build().await
    }

    /// The same, with settings.
    pub fn builder(wall: &Seawall, name: &str, pool: Pool<DB>) -> DbBuilder<DB> {
        DbBuilder::new(wall, name, pool)
    }

    /// Starts a statement whose rows are `T`s. It is cached if that can be proved safe.
    pub fn query_as<T>(&self, sql: impl SqlSafeStr) -> QueryAs<'_, DB, T>
    where
        T: for<'r> FromRow<'r, DB::Row> + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        QueryAs::rows(Target::Pool(self), sql)
    }

    /// The same, for the first column alone.
    pub fn query_scalar<T>(&self, sql: impl SqlSafeStr) -> QueryAs<'_, DB, T>
    where
        (T,): for<'r> FromRow<'r, DB::Row>,
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        QueryAs::scalars(Target::Pool(self), sql)
    }

    /// Starts a statement with no rows to return. It takes text, or any query of sqlx's own, such as
    /// one from `query!` or a `QueryBuilder`.
    pub fn query<'q>(&self, sql: impl Execute<'q, DB>) -> Query<'_, DB> {
        Query::new(Target::Pool(self), sql)
    }

    /// Begins a transaction. Its reads are not cached, and its writes invalidate at its commit.
    pub async fn begin(&self) -> Result<Transaction<DB>, Error> {
        Transaction::begin(self.clone(), None).await
    }

    /// The same with a statement of your own, such as `BEGIN IMMEDIATE`.
    pub async fn begin_with(&self, sql: impl SqlSafeStr) -> Result<Transaction<DB>, Error> {
        Transaction::begin(self.clone(), Some(sql.into_sql_str())).await
    }

    /// The pool itself. Nothing done there is cached or invalidates.
    pub fn pool(&self) -> &Pool<DB> {
        &self.0.pool
    }

    /// Invalidates all the database's queries, and reads its catalog again. Call it after a
    /// migration, or another write that went round the wrapper.
    ///
    /// # Errors
    /// [`Queued`](seawall::Error::Queued) if the remote tier is out of reach.
    pub async fn invalidate_all(&self) -> Result<(), seawall::Error> {
        let (database, is_shared) = (&self.0.database, self.0.wall.remote_status().is_some());
        self.invalidate(vec![tags::schema(database), tags::whole(database)], is_shared).await
    }

    /// The counters of the cache of rows.
    pub fn stats(&self) -> Stats {
        self.0.rows.stats()
    }

    /// How many reads were not cached, for each reason that there has been.
    pub fn uncached(&self) -> BTreeMap<Reason, u64> {
        self.0.uncached.counts()
    }

    /// How many writes or transactions have invalidated all the database's queries.
    pub fn broad_writes(&self) -> u64 {
        self.0.broad_writes.load(Relaxed)
    }

    /// Waits for the invalidations that are still to come: those of cancelled writes, and those that
    /// are repeated for a replica. Call it before [`Seawall::shutdown`].
    pub async fn settled(&self) {
        self.0.errands.closed().await;
    }
}

impl<DB: Backend> Source for Inner<DB> {
    fn report(&self, report: &mut Report) {
        let name = self.rows.name();
        for (reason, count) in self.uncached.counts() {
            report.put(Metric::Uncached, &[name, &reason.to_string()], count as f64);
        }
        report.put(Metric::BroadWrites, &[name], self.broad_writes.load(Relaxed) as f64);
    }
}

impl<DB: Backend> Clone for Db<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: Backend> fmt::Debug for Db<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db").field("name", &self.0.rows.name()).finish_non_exhaustive()
    }
}
