//! The contract that a kind of server fulfils.
//!
//! A store only speaks its server's protocol. Deadlines, breakers, batching, reconnecting and
//! heartbeats belong to the `Client`, which may drop any of these futures at any point.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Reply, Request};

/// A set of servers that hold bytes under keys.
///
/// A store may lose any value at any time. It must never bring one back: what was deleted or
/// replaced stays so across a restart or a failover, unless [`Limits::rewind`] says otherwise.
pub trait Store: Send + Sync + 'static {
    /// What is known without asking a server.
    fn limits(&self) -> Limits;

    /// Finds out which nodes there are now. It is asked again at every heartbeat.
    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>>;

    /// Connects to one of the layout's nodes.
    ///
    /// A `listener` is given only if the layout has a channel. It then gets the notice of every
    /// write that the node applies once this has returned, in order, until the connection breaks.
    fn connect<'a>(
        &'a self,
        node: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>>;
}

/// One connection to one node. It never reconnects: once broken, it fails every call.
pub trait Connection: Send + Sync + 'static {
    /// Sends a batch, and gives a result for each request, in order. Many calls run at once.
    ///
    /// Each request is atomic, and the batch is not. Its reads do not see its writes, which may be
    /// applied in any order. The outer error says that the connection is broken, and that any of the writes may yet be applied.
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>>;

    /// Asks the node whether it is well and takes writes. Before this returns `Ok`, the listener
    /// has had the notice of every write that was acknowledged to anyone before it was called.
    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>>;

    /// Lists, in pages, at least the keys with this prefix that the node holds throughout. The
    /// connection is used for nothing else.
    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>>;

    /// The bytes sent and received so far, which tell a busy connection from a stalled one.
    fn traffic(&self) -> u64;

    /// For a purge: what it still has of these keys' values that count as lost, as after a restart.
    fn remains<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<Vec<Option<Bytes>>, Fault>> {
        Box::pin(async { Ok(vec![None; keys.len()]) })
    }

    /// What the node says of its settings and its state. The connection may not outlast it.
    fn facts(&self) -> BoxFuture<'_, Result<Facts, Fault>> {
        Box::pin(async { Ok(Facts::Hidden) })
    }

    /// As [`keys`](Self::keys), for the bytes that each of the node's items needs.
    fn sizes(&self) -> BoxStream<'_, Result<Vec<u32>, Fault>> {
        Box::pin(futures_util::stream::iter([Err(Fault::refused(
            "the server does not tell its items' sizes",
        ))]))
    }
}

/// A node's account of itself, under the server's own names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Facts {
    /// The fields of `INFO` and, if the user may ask for them, `dbsize` and a few settings.
    Redis(BTreeMap<String, String>),
    /// The lines of `stats slabs`, `stats` and `stats settings`. A later one wins.
    Memcached(BTreeMap<String, String>),
    /// It is a proxy, or has no way to tell.
    Hidden,
}

/// Receives notices.
pub type Listener = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// The fixed properties of a [`Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// In bytes, and at least 250.
    pub longest_key: usize,
    /// How far back a node may have gone when its [`Status::run`] changes. `None` if it starts
    /// afresh.
    pub rewind: Option<Duration>,
}

/// A store's nodes, and where keys live.
#[derive(Clone)]
pub struct Layout {
    /// A name for each node that takes writes: its address, with no password. Never empty.
    pub nodes: Vec<String>,
    /// The index in `nodes` of a key's node.
    pub place: Placement,
    /// Whether the nodes deliver notices. This never changes.
    pub channel: bool,
}

/// See [`Layout::place`].
pub type Placement = Arc<dyn Fn(&[u8]) -> usize + Send + Sync>;

/// Estimates the part of all keys that each of so many nodes gets.
pub(crate) fn shares_of(nodes: usize, place: &Placement) -> Vec<f64> {
    let (mut shares, tries) = (vec![0.0; nodes], if nodes == 1 { 1 } else { 8192_u32 });
    (0..tries).for_each(|key| shares[place(&key.to_le_bytes())] += 1.0 / f64::from(tries));
    shares
}

impl Layout {
    /// One node that holds every key.
    pub fn single(node: impl Into<String>, channel: bool) -> Self {
        Self { nodes: vec![node.into()], place: Arc::new(|_| 0), channel }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, channel, .. } = self;
        f.debug_struct("Layout").field("nodes", nodes).field("channel", channel).finish()
    }
}

/// A node's answer to a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Changes when the node restarts or fails over. Zero if that cannot be told from here.
    pub run: u64,
    /// The node's clock, since the Unix epoch, if it can be read to the millisecond.
    pub time: Option<Duration>,
}
