//! Seawall's remote tier: one contract over Redis, Valkey and memcached.
//!
//! Applications use the `seawall` crate. This one is for adding a kind of server: implement
//! [`Store`], and run [`conformance::check`] on it. [`open`] gives the built-in stores, and a
//! [`Client`] puts batching, deadlines, breakers and heartbeats around any.

mod client;
pub mod conformance;
#[cfg(any(feature = "memcached", feature = "redis"))]
mod dial;
mod fault;
mod key;
#[cfg(feature = "memcached")]
mod memcached;
mod open;
mod partition;
#[cfg(feature = "redis")]
mod redis;
mod request;
mod signal;
mod store;
pub mod testing;
#[cfg(any(feature = "memcached", feature = "redis"))]
mod url;

pub use client::{Client, Hearing, NodeStatus, Observer, Pending, Replies, Timing};
pub use fault::Fault;
pub use key::Key;
pub use open::open;
pub use partition::Partition;
pub use request::{Action, Condition, Put, Reply, Request};
pub use store::{Connection, Layout, Limits, Listener, Placement, Status, Store};
