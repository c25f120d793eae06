//! A transaction, which notes its writes and invalidates them at its end.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::pool::PoolConnection;
use sqlx::{Execute, FromRow, SqlSafeStr, SqlStr};
use sqlx_core::transaction::TransactionManager;

use super::backend::Backend;
use super::plans::Plan;
use super::run::Target;
use super::settle::{Outcome, Unstoppable, Write};
use super::{Db, Error, Query, QueryAs, origin};
use crate::dialect::Dialect;
use crate::statement::Reach;

/// Past this many, statements are no longer told apart, and the whole database is invalidated.
const MOST_STATEMENTS: usize = 10_000;

/// A transaction; see [`Db::begin`]. It is rolled back if it is dropped.
#[must_use]
pub struct Transaction<DB: Backend> {
    db: Db<DB>,
    /// Until the end. sqlx's own transaction would hide it, and it may have to be closed.
    connection: Option<PoolConnection<DB>>,
    /// By the address of a statement's outline, and by whether it named tags.
    writes: HashMap<(usize, bool), Write>,
    /// Statements that failed or were given up. In MySQL one can end the transaction, as a deadlock does,
    /// and later ones then commit by themselves.
    pub(super) unfinished: usize,
}

impl<DB: Backend> Transaction<DB> {
    pub(super) async fn begin(db: Db<DB>, sql: Option<SqlStr>) -> Result<Self, Error> {
        db.try_to_catch_up().await;
        let connection = Some(db.0.pool.acquire().await.map_err(origin)?);
        let mut transaction =
            Self { db: db.clone(), connection, writes: HashMap::default(), unfinished: 0 };
        // If this stopped half way, the pool would get a connection with a transaction open.
        let begin = |_| async move {
            DB::TransactionManager::begin(transaction.connection(), sql).await.map_err(origin)?;
            Ok(transaction)
        };
        db.unstoppably(begin).await
    }

    /// As [`Db::query_as`]. It sees the transaction's own writes, and is never cached.
    pub fn query_as<T>(&mut self, sql: impl SqlSafeStr) -> QueryAs<'_, DB, T>
    where
        T: for<'r> FromRow<'r, DB::Row> + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        QueryAs::rows(Target::Transaction(self), sql)
    }

    /// As [`Db::query_scalar`].
    pub fn query_scalar<T>(&mut self, sql: impl SqlSafeStr) -> QueryAs<'_, DB, T>
    where
        (T,): for<'r> FromRow<'r, DB::Row>,
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        QueryAs::scalars(Target::Transaction(self), sql)
    }

    /// As [`Db::query`].
    pub fn query<'q>(&mut self, sql: impl Execute<'q, DB>) -> Query<'_, DB> {
        Query::new(Target::Transaction(self), sql)
    }

    /// Commits, and then invalidates what was written, even if this is cancelled. An invalidation
    /// that has to be queued is no error.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.end(true).await
    }

    /// Rolls back. Only what MySQL may not have undone is invalidated.
    pub async fn rollback(mut self) -> Result<(), Error> {
        self.end(false).await
    }

    pub(super) fn db(&self) -> &Db<DB> {
        &self.db
    }

    fn connection(&mut self) -> &mut PoolConnection<DB> {
        self.connection.as_mut().expect("only the end takes the connection")
    }

    /// Notes a statement that is about to run, and lends the connection for it. A read counts too,
    /// since a function may write, and the catalog is not asked while a connection is held.
    pub(super) fn note(
        &mut self,
        mut plan: Arc<Plan>,
        mut tags: Vec<String>,
        closes: bool,
    ) -> &mut DB::Connection {
        if self.writes.len() >= MOST_STATEMENTS && plan.meaning.outline.reach < Reach::Schema {
            plan = self.db.0.plans.get(SqlStr::from_static("CALL anything()"));
        }
        // A read's tags are not for invalidating.
        if !plan.meaning.outline.is_write() {
            tags.clear();
        }
        let entry = self.writes.entry((Arc::as_ptr(&plan.meaning.outline).addr(), tags.is_empty()));
        entry.or_insert(Write { plan, tags: Vec::new() }).tags.extend(tags);
        if closes {
            self.connection().close_on_drop();
        }
        self.connection()
    }

    fn end(&mut self, commits: bool) -> Unstoppable<Result<(), Error>> {
        let (connection, writes) = (self.connection.take(), std::mem::take(&mut self.writes));
        let is_undone = !commits && self.unfinished == 0;
        self.db.unstoppably(|db| async move {
            let mut connection = connection.expect("a transaction ends once");
            let result = match commits {
                true => DB::TransactionManager::commit(&mut connection).await,
                false => DB::TransactionManager::rollback(&mut connection).await,
            };
            if result.is_err() {
                DB::TransactionManager::start_rollback(&mut connection);
            }
            drop(connection);
            if commits || DB::DIALECT == Dialect::MySql {
                let outcome = if is_undone { Outcome::RolledBack } else { Outcome::of(&result) };
                db.settle(writes.into_values().collect(), outcome).await;
            }
            result.map_err(origin)
        })
    }
}

impl<DB: Backend> Drop for Transaction<DB> {
    fn drop(&mut self) {
        if self.connection.is_some() {
            drop(self.end(false));
        }
    }
}

impl<DB: Backend> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("db", &self.db).finish_non_exhaustive()
    }
}
