//! Seawall's local tier: a bounded, concurrent, in-process cache. It is synchronous, needs no
//! runtime and is useful alone.
//!
//! ```
//! use std::time::Duration;
//! use seawall_local::Cache;
//!
//! let titles: Cache<String, String> = Cache::builder(10_000).ttl(Duration::from_secs(60)).build();
//! titles.insert("home".into(), "Front page".into());
//!
//! assert_eq!(titles.peek("home", |title| title.len()), Some(10));
//! assert!(titles.remove("home"));
//! assert_eq!(titles.get("home"), None);
//! ```
//!
//! A hit takes no lock. It writes to the entry only while the entry is earning its place, so
//! threads that read the same hot keys do not slow each other. Writes lock one shard.
//!
//! For loading, tags and protection of the origin, use the `seawall` crate.

mod batch;
mod builder;
mod cache;
mod clock;
mod column;
mod eviction;
mod expiry;
mod lookup;
mod node;
mod reads;
mod reclaim;
mod removals;
mod sampler;
mod shard;
mod stats;
mod sweeper;
#[doc(hidden)]
pub mod sync;
#[allow(unsafe_code)]
mod table;

pub use batch::Batch;
pub use builder::Builder;
pub use cache::Cache;
pub use clock::Clock;
pub use expiry::{Age, Span};
pub use lookup::Lookup;
pub use removals::Cause;
pub use sampler::Sampler;
pub use stats::Stats;
pub use sweeper::{Sweep, Sweeper};
