//! A statement with typed rows, and its way through the cache.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use seawall::{Answer, Loaded};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Encode, FromRow, SqlSafeStr, Type};

use super::arguments::Arguments;
use super::backend::{Backend, Sql};
use super::key::{Form, QueryKey};
use super::row_type::{RowType, check_carried};
use super::rows::Rows;
use super::run::{Call, Target};
use super::{Db, Error, origin};
use crate::reason::Reason;
use crate::tags;

/// A statement whose rows are `T`s; see [`Db::query_as`].
#[must_use]
pub struct QueryAs<'a, DB: Backend, T> {
    call: Call<'a, DB>,
    /// The arguments for the key, for as long as there is a chance of caching.
    arguments: Result<Arguments, Reason>,
    decode: Decode<DB, T>,
    first_column: bool,
}

type Decode<DB, T> = fn(&<DB as sqlx::Database>::Row) -> Result<T, sqlx::Error>;

impl<'a, DB: Backend, T> QueryAs<'a, DB, T>
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    pub(super) fn rows(target: Target<'a, DB>, sql: impl SqlSafeStr) -> Self
    where
        T: for<'r> FromRow<'r, DB::Row>,
    {
        Self::new(target, sql, |row| T::from_row(row), false)
    }

    pub(super) fn scalars(target: Target<'a, DB>, sql: impl SqlSafeStr) -> Self
    where
        (T,): for<'r> FromRow<'r, DB::Row>,
    {
        Self::new(target, sql, |row| Ok(<(T,)>::from_row(row)?.0), true)
    }

    #[inline]
    fn new(
        target: Target<'a, DB>,
        sql: impl SqlSafeStr,
        decode: Decode<DB, T>,
        first_column: bool,
    ) -> Self {
        let plan = target.db().0.plans.get(sql.into_sql_str());
        let outline = &plan.meaning.outline;
        let arguments = match target {
            _ if outline.is_write() => Err(Reason::Write),
            Target::Transaction(_) => Err(Reason::Transaction),
            Target::Pool(_) => outline.doubt.map_or(Ok(Arguments::default()), Err),
        };
        let call = Call { target, plan, arguments: Ok(Some(Default::default())), tags: Vec::new() };
        Self { call, arguments, decode, first_column }
    }

    /// Gives the next placeholder its value, which also becomes part of the key.
    #[inline]
    pub fn bind<'t, A: Encode<'t, DB> + Type<DB>>(mut self, value: A) -> Self {
        if let Ok(arguments) = &mut self.arguments
            && let Err(reason) = arguments.push::<DB, A>(&value)
        {
            self.arguments = Err(reason);
        }
        self.call.bind(value);
        self
    }

    /// For a read: only these tags invalidate it, and the writes to its tables that name no tags.
    /// Each write that names some must name one of these if it can change the result. For a write,
    /// as [`Query::tags`](crate::Query::tags).
    pub fn tags(mut self, tags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.call.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// All the rows.
    pub fn fetch_all(
        self,
    ) -> impl Future<Output = Result<Arc<Vec<T>>, Error>> + Send + use<'a, DB, T> {
        let gather = |rows: Vec<T>| Some(rows).filter(|rows| !rows.is_empty());
        self.fetch(false, gather).map_ok(Option::unwrap_or_default)
    }

    /// The first row, if there is one.
    pub fn fetch_optional(
        self,
    ) -> impl Future<Output = Result<Option<Arc<T>>, Error>> + Send + use<'a, DB, T> {
        self.fetch(true, |mut rows| rows.pop())
    }

    /// The first row, or else sqlx's `RowNotFound`.
    pub fn fetch_one(self) -> impl Future<Output = Result<Arc<T>, Error>> + Send + use<'a, DB, T> {
        self.fetch_optional().map(|row| row?.ok_or_else(|| origin(sqlx::Error::RowNotFound)))
    }

    /// `gather` makes the result of the rows that are wanted.
    #[inline]
    async fn fetch<R>(
        self,
        first_row: bool,
        gather: fn(Vec<T>) -> Option<R>,
    ) -> Result<Option<Arc<R>>, Error>
    where
        R: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let Self { mut call, arguments, decode, first_column } = self;
        call.replan().await?;
        let convert = move |rows: &[DB::Row]| {
            let wanted = rows.iter().take(if first_row { 1 } else { usize::MAX });
            wanted.map(decode).collect::<Result<Vec<T>, _>>()
        };
        let keep = move |raw: &[DB::Row]| {
            let typed = convert(raw)?;
            let carried = if first_column { Ok(()) } else { check_carried::<DB, T>(raw, &typed) };
            Ok(gather(typed).map_or_else(Loaded::absent, |rows| Rows::loaded(rows, carried)))
        };
        let reason = match (call.key::<T>(arguments, Form { first_row, first_column }), call.pool())
        {
            (Ok(key), Some(db)) => {
                let Some(rows) = call.read_through(db, &key, keep).await?.value else {
                    return Ok(None);
                };
                if let Some(rows) = rows.typed() {
                    return Ok(Some(rows));
                }
                // Another release wrote them, for a type of the same name and fields.
                let _or_queued = Box::pin(db.0.rows.invalidate(&key)).await;
                Reason::Unencodable
            }
            (key, _) => key.err().unwrap_or(Reason::Transaction),
        };
        let rows = Box::pin(call.read_past(reason, first_row)).await?;
        Ok(gather(convert(&rows).map_err(origin)?).map(Arc::new))
    }
}

impl<DB: Backend> Call<'_, DB> {
    #[inline]
    fn key<T: DeserializeOwned + 'static>(
        &self,
        arguments: Result<Arguments, Reason>,
        form: Form,
    ) -> Result<QueryKey, Reason> {
        let arguments = arguments?;
        self.plan.meaning.doubt.map_or(Ok(()), Err)?;
        self.arguments.as_ref().map_err(|_| Reason::Unencodable)?;
        let (plan, tags) = (self.plan.clone(), self.tags.clone());
        Ok(QueryKey { plan, row: RowType::of::<T>(), form, arguments, tags })
    }

    /// Takes the cache's read path. The arguments are used up only if this call loads.
    #[inline]
    fn read_through<'r>(
        &'r mut self,
        db: &'r Db<DB>,
        key: &'r QueryKey,
        keep: impl FnOnce(&[DB::Row]) -> Result<Loaded<Rows>, sqlx::Error> + 'r,
    ) -> impl Future<Output = Result<Answer<Rows>, Error>> {
        let (Db(db), arguments) = (db, &mut self.arguments);
        let tags = || tags::of_query(&db.database, &key.plan.meaning.tables, &key.tags);
        // It is made only on a miss, and boxed, or a hit would spend its time copying the future.
        db.rows.entry(key).tags(tags).read(move || {
            Box::pin(async move {
                let pool = db.replica.as_ref().map_or(&db.pool, |(replica, _)| replica);
                let mut connection = pool.acquire().await?;
                let sql = (key.plan.sql.clone(), arguments.as_mut().ok().and_then(Option::take));
                let verb = if key.form.first_row { first::<DB> } else { DB::fetch_all };
                keep(&verb(&mut connection, sql).await?)
            })
        })
    }

    /// Goes to the database. An entry that is being loaded from this read still gets its tables' tags,
    /// by first reading an empty entry that has them.
    async fn read_past(self, reason: Reason, first_row: bool) -> Result<Vec<DB::Row>, Error> {
        let Db(db) = self.target.db();
        db.uncached.count(reason);
        if db.wall.is_loading() && reason != Reason::Write {
            let tags = tags::of_query(&db.database, &self.plan.meaning.tables, &self.tags);
            db.bearers.entry(&tags).tags(|| tags.clone()).or_load(async || Ok(Some(()))).await?;
        }
        // A write is not over until all its rows have been read.
        let verb = if first_row && self.only_reads() { first::<DB> } else { DB::fetch_all };
        self.run(verb).await
    }
}

fn first<DB: Backend>(
    connection: &mut DB::Connection,
    sql: Sql<DB>,
) -> BoxFuture<'_, Result<Vec<DB::Row>, sqlx::Error>> {
    Box::pin(async { Ok(Vec::from_iter(DB::fetch_first(connection, sql).await?)) })
}

impl<DB: Backend, T> fmt::Debug for QueryAs<'_, DB, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueryAs").field(&self.call.plan.sql.as_str()).finish()
    }
}
