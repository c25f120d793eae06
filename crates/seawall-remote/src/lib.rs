//! Seawall's remote tier: one contract over Redis, Valkey and memcached.

mod fault;
mod key;
mod request;
mod store;

pub use fault::Fault;
pub use key::Key;
pub use request::{Action, Condition, Put, Reply, Request};
pub use store::{Connection, Layout, Limits, Listener, Placement, Status, Store};
