//! Seawall's remote tier: one contract over Redis, Valkey and memcached.

mod client;
mod fault;
mod key;
mod request;
mod signal;
mod store;
pub mod testing;

pub use client::{Client, Hearing, NodeStatus, Observer, Pending, Replies, Timing};
pub use fault::Fault;
pub use key::Key;
pub use request::{Action, Condition, Put, Reply, Request};
pub use store::{Connection, Layout, Limits, Listener, Placement, Status, Store};

/// The store at a URL.
pub fn open(_url: &str) -> Result<std::sync::Arc<dyn Store>, Fault> {
    Err(Fault::config("no kind of server is built in"))
}
