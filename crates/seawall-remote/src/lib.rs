//! Seawall's remote tier: one contract over Redis, Valkey and memcached.
//!
//! Applications use the `seawall` crate. This one is for adding a kind of server: implement
//! [`Store`], and run [`conformance::check`] on it. [`open`] gives the built-in stores, and a
//! [`Client`] puts batching, deadlines, breakers and heartbeats around any. A [`Router`] joins
//! several into the rings, mirrors and migrations of [`route`].

pub mod checkup;
mod client;
pub mod conformance;
#[cfg_attr(not(any(feature = "memcached", feature = "redis")), allow(unused))]
mod dial;
mod endpoint;
mod fault;
pub mod file;
mod key;
#[cfg(feature = "memcached")]
mod memcached;
mod open;
#[cfg(feature = "tls")]
pub mod pem;
#[cfg(feature = "redis")]
mod redis;
mod request;
pub mod route;
mod router;
mod signal;
pub mod slabs;
mod store;
mod task;
pub mod testing;
#[cfg_attr(not(any(feature = "memcached", feature = "redis")), allow(unused))]
mod url;

pub use client::{Client, DEADLINE, Hearing, NodeStatus, Observer, Pending, Replies, Timing};
pub use dial::Stream;
pub use endpoint::{Endpoint, Protocol};
pub use fault::Fault;
pub use key::{Key, is_sendable};
#[cfg(feature = "memcached")]
pub use memcached::wire::frame as memcached_frame;
pub use open::{endpoint, open};
pub use request::{Action, Condition, Put, Reply, Request};
pub use router::{
    Companions, Coverage, Listing, Page, Pools, READ_AT_ONCE, Reach, Router, Sending,
};
pub use store::{Connection, Facts, Layout, Limits, Listener, Placement, Status, Store};

pub use crate::url::Credentials;

/// For `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::memcached::fuzz::memcached;
    pub use crate::redis::cluster::fuzz as cluster;
}
