//! Lets the database keep the cache right.
//!
//! [`Db`] wraps a sqlx pool. It caches the rows of each query, and a write through it invalidates
//! the tables that it changes.
//!
//! ```
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect(":memory:").await?;
//! let db = seawall_sql::Db::new(&seawall::Seawall::local(), "news", pool).await?;
//! db.query("CREATE TABLE articles (id INTEGER PRIMARY KEY, title TEXT)").execute().await?;
//!
//! let title = |id: i64| {
//!     db.query_scalar::<String>("SELECT title FROM articles WHERE id = ?").bind(id).fetch_optional()
//! };
//! assert_eq!(title(1).await?, None);
//! db.query("INSERT INTO articles VALUES (1, 'Storm')").execute().await?;
//! assert_eq!(*title(1).await?.unwrap(), "Storm");
//! # Ok(()) }
//! ```
//!
//! A [`Follower`] reads the log of MySQL, MariaDB or PostgreSQL, and so also invalidates what other
//! programs and people write. Each database is behind a feature.

// Each database uses its own part of what is shared.
#![cfg_attr(not(all(feature = "mysql", feature = "postgres", feature = "sqlite")), allow(unused))]

// For maintainers:
//
// db/ (plan, key, read path, invalidate) → statement/ (what the text says) → catalog/ (what that touches)
// follow/mysql/, follow/postgres/ → watch.rs (rows to keys) → apply.rs → held.rs → saved.rs
//
// - Doubt goes one way. A read that is not understood is not cached, and a write or an event that is
//   not understood invalidates more. Triggers and routines are judged by their words, with no grammar.
// - The catalog is a cached entry with a tag of its own, and a query's tables are part of its key. So
//   rows that were tagged under an old schema are never found under a new one (`db/plans.rs`).
// - A write that has been sent outlives its caller until it has invalidated (`db/settle.rs`).
// - The last invalidation for a commit comes after the commit is seen to be visible (`follow/held.rs`),
//   and the saved position passes nothing that is held or queued (`follow/driver.rs`).

mod catalog;
mod db;
mod dialect;
mod follow;
#[cfg(fuzzing)]
pub mod fuzz;
mod reason;
mod statement;
mod tags;

pub use db::{Backend, Db, DbBuilder, Error, Query, QueryAs, Transaction};
pub use follow::{Checked, FollowError, Follower, Following, Problem, Rule, State, Status};
pub use reason::Reason;

/// Has the tests compile the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/sql.md")]
#[doc = include_str!("../../../docs/follow.md")]
struct Manual;
