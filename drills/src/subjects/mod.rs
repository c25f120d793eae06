//! The caches under test, behind one interface.

mod amalgam;
mod by_hand;
mod seawall;

use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::amalgam::Amalgam;
pub use self::by_hand::ByHand;
pub use self::seawall::{Seawall, instance};
use crate::clock::ms;
use crate::wire::{Change, Key, Outcome, Version};
use crate::worker::Loader;

// Seawall's documented defaults. It is not told them, so a drill fails if they drift. Peers are
// given the TTL and the deadline.
pub const TTL: Duration = Duration::from_secs(60);
pub const DEADLINE: Duration = ms(100);
pub const COHERENCE_BOUND: Duration = Duration::from_secs(1);
pub const BULKHEAD: usize = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Subject {
    Seawall,
    ByHand,
    Amalgam,
    AmalgamStrict,
}

impl Subject {
    pub fn name(self) -> &'static str {
        match self {
            Self::Seawall => "Seawall",
            Self::ByHand => "moka + redis-rs by hand",
            Self::Amalgam => "amalgam-cache",
            Self::AmalgamStrict => "amalgam-cache `strict`",
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub key: Key,
    pub version: Version,
    /// Long enough for memcached to spill it to disk.
    text: String,
}

impl Row {
    pub fn new(key: Key, version: Version) -> Self {
        Self { key, version, text: format!("Row {key} in its version {version}. ").repeat(8) }
    }
}

/// What a peer's values must be.
pub trait Value: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<V: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Value for V {}

/// Another cache, with values of any type.
pub trait Peer<V>: Send + Sync + 'static {
    fn read_through(
        &self,
        key: Key,
        tag: impl FnOnce() -> Option<String> + Send,
        load: impl Future<Output = Option<V>> + Send + 'static,
    ) -> impl Future<Output = Result<Option<V>>> + Send;

    fn remove(&self, key: Key) -> impl Future<Output = Result<()>> + Send;
}

pub trait Cache: Send + Sync + 'static {
    /// Reads through the cache, declaring the key's tag if it has one.
    fn read(&self, key: Key, loader: Loader) -> impl Future<Output = Result<Option<Row>>> + Send;

    /// Reads from either tier, and never loads.
    fn get(&self, key: Key) -> impl Future<Output = Option<Row>> + Send;

    fn write(&self, row: Row, change: Change) -> impl Future<Output = Result<Outcome>> + Send;

    /// Whether it reaches every server and has nothing queued, as far as it can tell.
    fn settled(&self) -> bool {
        true
    }
}
