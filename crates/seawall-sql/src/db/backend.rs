//! The little that differs among sqlx's drivers.

use futures_util::future::BoxFuture;
use sqlx::{Database, Error, Executor, Row, SqlStr};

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
    /// Where the pool connects to.
    fn address(pool: &sqlx::Pool<Self>) -> String;
}

macro_rules! backend {
    ($feature:literal, $name:ident, |$options:ident| $address:expr) => {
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

            fn address(pool: &sqlx::Pool<Self>) -> String {
                let $options = pool.connect_options();
                $address
            }
        }
    };
}

backend!("mysql", MySql, |to| format!("{:?}", (to.get_host(), to.get_port(), to.get_socket())));
backend!("postgres", Postgres, |to| {
    format!("{:?}", (to.get_host(), to.get_port(), to.get_socket(), to.get_options()))
});
// Nothing tells whether the same path on another machine is the same database.
backend!("sqlite", Sqlite, |_to| fastrand::u128(..).to_string());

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
