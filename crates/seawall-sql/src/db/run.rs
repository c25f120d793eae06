//! Runs a statement at the database, and sees that what it wrote is invalidated.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::error::BoxDynError;
use sqlx::{Arguments, Encode, Type};

use super::backend::{Backend, Sql};
use super::plans::Plan;
use super::settle::{Outcome, Write};
use super::{Db, Error, Transaction, origin};
use crate::dialect::Dialect;
use crate::statement::Residue;

pub enum Target<'a, DB: Backend> {
    Pool(&'a Db<DB>),
    Transaction(&'a mut Transaction<DB>),
}

impl<DB: Backend> Target<'_, DB> {
    #[inline]
    pub fn db(&self) -> &Db<DB> {
        match self {
            Self::Pool(db) => db,
            Self::Transaction(transaction) => transaction.db(),
        }
    }
}

/// One of the driver's ways to run a statement.
pub type Verb<DB, R> = for<'c> fn(
    &'c mut <DB as sqlx::Database>::Connection,
    Sql<DB>,
) -> BoxFuture<'c, Result<R, sqlx::Error>>;

/// A statement that is ready to run.
pub struct Call<'a, DB: Backend> {
    pub target: Target<'a, DB>,
    pub plan: Arc<Plan>,
    pub arguments: Result<Option<DB::Arguments>, BoxDynError>,
    pub tags: Vec<String>,
}

impl<'a, DB: Backend> Call<'a, DB> {
    /// `None` in a transaction.
    #[inline]
    pub fn pool(&self) -> Option<&'a Db<DB>> {
        if let Target::Pool(db) = self.target { Some(db) } else { None }
    }

    #[inline]
    pub fn bind<'t, T: Encode<'t, DB> + Type<DB>>(&mut self, value: T) {
        if let Ok(arguments) = &mut self.arguments
            && let Err(cause) = arguments.get_or_insert_default().add(value)
        {
            self.arguments = Err(cause);
        }
    }

    /// Brings the plan up to date. A transaction holds a connection, and so cannot wait for the catalog.
    #[inline]
    pub async fn replan(&mut self) -> Result<(), Error> {
        if !self.target.db().0.plans.is_current(&self.plan) {
            let catalog = match self.pool() {
                Some(db) if self.plan.meaning.outline.is_write() => {
                    Box::pin(db.try_to_catch_up()).await
                }
                Some(Db(db)) => Some(Box::pin(db.plans.catch_up(&db.pool)).await?),
                None => None,
            };
            self.plan = self.target.db().0.plans.renew(&self.plan, catalog);
        }
        Ok(())
    }

    /// Whether it is sure to change nothing. Call [`replan`](Self::replan) first.
    pub fn only_reads(&self) -> bool {
        self.pool().is_some()
            && !self.plan.meaning.outline.is_write()
            && self.plan.meaning.effect.is_none()
    }

    pub async fn run<R: Send + 'static>(self, verb: Verb<DB, R>) -> Result<R, Error> {
        let only_reads = self.only_reads();
        let Self { target, plan, arguments, tags } = self;
        let sql =
            (plan.sql.clone(), arguments.map_err(|cause| origin(sqlx::Error::Encode(cause)))?);
        let outline = &plan.meaning.outline;
        if outline.residue == Residue::Boundary
            || outline.residue == Residue::Savepoint && matches!(target, Target::Pool(_))
        {
            let remedy = "a statement cannot begin or end a transaction; use `begin` and `commit`";
            return Err(Error::Invalid(remedy.into()));
        }
        // Closing a connection can be the end of a SQLite database, so there it stays.
        let leaves_state = outline.residue == Residue::State || plan.meaning.effect.leaves_state;
        let closes = leaves_state && DB::DIALECT != Dialect::Sqlite;
        if !outline.temporary.is_empty() {
            target.db().0.plans.note_temporary(&outline.temporary);
        }
        let db = match target {
            Target::Pool(db) => db,
            Target::Transaction(transaction) => {
                transaction.unfinished += 1;
                let result = verb(transaction.note(plan, tags, closes), sql).await;
                transaction.unfinished -= usize::from(result.is_ok());
                return result.map_err(origin);
            }
        };
        let mut connection = db.0.pool.acquire().await.map_err(origin)?;
        if closes {
            connection.close_on_drop();
        }
        if only_reads {
            return verb(&mut connection, sql).await.map_err(origin);
        }
        db.unstoppably(|db| async move {
            let result = verb(&mut connection, sql).await;
            drop(connection);
            db.settle(vec![Write { plan, tags }], Outcome::of(&result)).await;
            result.map_err(origin)
        })
        .await
    }
}
