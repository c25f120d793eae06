//! A statement with no rows to return.

use std::fmt;

use sqlx::{Encode, Execute, Type};

use super::Error;
use super::backend::Backend;
use super::run::{Call, Target};

/// A statement to execute; see [`Db::query`](crate::Db::query).
#[must_use]
pub struct Query<'a, DB: Backend>(Call<'a, DB>);

impl<'a, DB: Backend> Query<'a, DB> {
    pub(super) fn new<'q>(target: Target<'a, DB>, mut sql: impl Execute<'q, DB>) -> Self {
        let arguments = sql.take_arguments();
        Self(Call { plan: target.db().0.plans.get(sql.sql()), target, arguments, tags: Vec::new() })
    }

    /// Gives the next placeholder its value.
    pub fn bind<'t, T: Encode<'t, DB> + Type<DB>>(mut self, value: T) -> Self {
        self.0.bind(value);
        self
    }

    /// Invalidates these tags, and spares the queries on its tables that [name others](crate::QueryAs::tags).
    pub fn tags(mut self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// Runs it. Outside a transaction its tables are invalidated before this returns, and even if
    /// this is cancelled. An invalidation that has to be queued is no error.
    pub async fn execute(mut self) -> Result<DB::QueryResult, Error> {
        self.0.replan().await?;
        self.0.run(DB::execute).await
    }
}

impl<DB: Backend> fmt::Debug for Query<'_, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.0.plan.sql.as_str()).finish()
    }
}
