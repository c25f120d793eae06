//! The little that differs among sqlx's drivers.

use futures_util::future::BoxFuture;
use sqlx::error::BoxDynError;
use sqlx::{Database, Encode, Error, Executor, Row, SqlStr};

use crate::catalog::facts::Fact;
use crate::dialect::Dialect;

type Answer<'c, T> = BoxFuture<'c, Result<T, Error>>;

/// A statement, with its arguments unless it is to be sent as plain text.
pub type Sql<DB> = (SqlStr, Option<<DB as Database>::Arguments>);

/// A database that [`Db`](crate::Db) can wrap: `sqlx::MySql`, `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait Backend: Driver {}

/// Spares generic code sqlx's bounds. It cannot be named outside this crate.
pub trait Driver: Database {
    const DIALECT: Dialect;

    fn execute(on: &mut Self::Connection, sql: Sql<Self>) -> Answer<'_, Self::QueryResult>;
    fn fetch_all(on: &mut Self::Connection, sql: Sql<Self>) -> Answer<'_, Vec<Self::Row>>;
    fn fetch_first(on: &mut Self::Connection, sql: Sql<Self>) -> Answer<'_, Option<Self::Row>>;
    fn fact(row: &Self::Row) -> Result<Fact, Error>;
    fn value(row: &Self::Row, at: usize) -> Result<Self::ValueRef<'_>, Error>;
    /// `None` unless the column holds text.
    fn text_at(row: &Self::Row, at: usize) -> Option<&str>;
    /// Bytes that differ for any two values of one type, or `None` for null.
    fn encode<'t>(value: &impl Encode<'t, Self>) -> Result<Option<Vec<u8>>, BoxDynError>;
    /// Whether `encode` still keeps that promise with the sqlx in use.
    fn tells_values_apart() -> bool;
    /// What `encode` was given, if that may have been text.
    fn text(encoded: &[u8]) -> Option<&str>;
    /// Where the pool connects to.
    fn address(pool: &sqlx::Pool<Self>) -> String;
}

macro_rules! backend {
    ($feature:literal, $name:ident, |$buffer:ident| $bytes:expr, |$text:ident| $inner:expr, |$options:ident| $address:expr) => {
        #[cfg(feature = $feature)]
        impl Backend for sqlx::$name {}

        #[cfg(feature = $feature)]
        impl Driver for sqlx::$name {
            const DIALECT: Dialect = Dialect::$name;

            fn execute(on: &mut Self::Connection, sql: Sql<Self>) -> Answer<'_, Self::QueryResult> {
                on.execute(sql)
            }

            fn fetch_all(on: &mut Self::Connection, sql: Sql<Self>) -> Answer<'_, Vec<Self::Row>> {
                on.fetch_all(sql)
            }

            fn fetch_first(
                on: &mut Self::Connection,
                sql: Sql<Self>,
            ) -> Answer<'_, Option<Self::Row>> {
                on.fetch_optional(sql)
            }

            fn fact(row: &Self::Row) -> Result<Fact, Error> {
                let text = |at| {
                    let bytes = row.try_get_unchecked::<Option<&str>, _>(at)?;
                    Ok(bytes.unwrap_or_default().to_owned())
                };
                (0..row.len()).map(text).collect()
            }

            fn value(row: &Self::Row, at: usize) -> Result<Self::ValueRef<'_>, Error> {
                row.try_get_raw(at)
            }

            fn text_at(row: &Self::Row, at: usize) -> Option<&str> {
                row.try_get(at).ok()
            }

            #[inline]
            fn encode<'t>(value: &impl Encode<'t, Self>) -> Result<Option<Vec<u8>>, BoxDynError> {
                let mut $buffer = Self::ArgumentBuffer::default();
                Ok((!value.encode_by_ref(&mut $buffer)?.is_null()).then(|| $bytes))
            }

            fn tells_values_apart() -> bool {
                let differ = |a: Result<_, _>, b: Result<_, _>| a.ok() != b.ok();
                differ(Self::encode(&"a"), Self::encode(&"b"))
                    && differ(Self::encode(&1), Self::encode(&2))
            }

            #[inline]
            fn text(encoded: &[u8]) -> Option<&str> {
                let $text = str::from_utf8(encoded).ok()?;
                $inner
            }

            fn address(pool: &sqlx::Pool<Self>) -> String {
                let $options = pool.connect_options();
                $address
            }
        }
    };
}

backend!("mysql", MySql, |bytes| bytes, |text| text.get(1..), |to| {
    format!("{:?}", (to.get_host(), to.get_port(), to.get_socket()))
});
backend!("postgres", Postgres, |buffer| std::mem::take(&mut *buffer), |text| Some(text), |to| {
    format!("{:?}", (to.get_host(), to.get_port(), to.get_socket(), to.get_options()))
});
// The driver shows its values only to `Debug`. And nothing tells whether the same path on another
// machine is the same database.
backend!(
    "sqlite",
    Sqlite,
    |values| format!("{values:?}").trim_start_matches("SqliteArgumentsBuffer").into(),
    |shown| shown.split('"').nth(1),
    |_to| fastrand::u128(..).to_string()
);

/// Runs each query, and returns all their rows.
pub async fn facts<DB: Driver>(
    connection: &mut DB::Connection,
    queries: &[&'static str],
) -> Result<Vec<Fact>, Error> {
    let mut facts = Vec::new();
    for query in queries {
        for row in DB::fetch_all(connection, (SqlStr::from_static(query), None)).await? {
            facts.push(DB::fact(&row)?);
        }
    }
    Ok(facts)
}
