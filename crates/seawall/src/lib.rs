//! Read-through caching that keeps the flood off a database.
//!
//! ```
//! use std::time::Duration;
//! use seawall::{Cache, Seawall};
//!
//! # async fn title_from_database(id: u64) -> std::io::Result<Option<String>> {
//! #     Ok(Some(format!("Article {id}")))
//! # }
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let wall = Seawall::local();
//! let titles: Cache<u64, String> = wall.cache("titles").ttl(Duration::from_secs(60)).build()?;
//!
//! // However many callers miss together, the database is asked once.
//! let title = titles.get_or_load(&42, || title_from_database(42)).await?;
//! assert_eq!(title.unwrap().as_str(), "Article 42");
//!
//! // After a write commits. A load that is still running cannot bring the old title back.
//! titles.invalidate(&42).await?;
//! assert_eq!(titles.get(&42).await?, None);
//! # Ok(()) }
//! ```
//!
//! [`Seawall::connect`] gives the same across processes, over Redis, Valkey or memcached.
//!
//! Start with [`Seawall`] and [`Cache`], or with [`macro@cached`] on a function. A [`LoadingCache`]
//! also batches, refreshes and warms itself. [`CacheBuilder`] and [`OriginBuilder`] list the settings
//! and their defaults. Reads that wait need a Tokio runtime with its timer enabled.

mod admin;
mod answer;
#[doc(hidden)]
pub mod attribute;
mod builder;
mod cache;
pub mod codec;
mod config;
mod engine;
mod entries;
mod entry;
mod error;
mod fill;
mod filter;
mod flights;
mod freshness;
mod gate;
mod load;
mod loading;
mod local;
#[cfg(all(test, seawall_loom))]
mod loom_tests;
mod origin;
mod read;
mod readiness;
mod reclaim;
mod registry;
mod remote;
mod report;
mod stats;
mod stored;
mod tags;
mod wall;
mod wall_builder;
mod write;

pub use admin::{Admin, EntryState, Inspected, InspectedValue, KeyText, NamedCache};
pub use answer::{Answer, Loaded, Source};
pub use builder::{AllTiers, CacheBuilder, LocalOnly, OwnCodec};
pub use cache::{Cache, Key, Value};
pub use entries::Entries;
pub use entry::Entry;
pub use error::Error;
pub use loading::{Batched, BoxError, Listed, Loader, LoadingCache, Progress};
pub use origin::{BreakerState, Origin, OriginBuilder, OriginStats};
pub use remote::RemoteStatus;
#[cfg(fuzzing)]
pub use remote::fuzz;
pub use seawall_local::{Cause, Lookup};
pub use seawall_macros::{cache_put, cached, invalidates};
pub use seawall_monitor::{self as monitor, Monitor};
pub use seawall_remote::{Fault, NodeStatus, Store, route, testing};
pub use stats::Stats;
pub use wall::Seawall;
pub use wall_builder::SeawallBuilder;

/// Has the tests compile and run the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/guide.md")]
#[doc = include_str!("../../../docs/remote.md")]
#[doc = include_str!("../../../docs/pools.md")]
#[doc = include_str!("../../../docs/attributes.md")]
#[doc = include_str!("../../../docs/loading.md")]
#[cfg_attr(feature = "dashboard", doc = include_str!("../../../docs/monitoring.md"))]
struct Manual;
