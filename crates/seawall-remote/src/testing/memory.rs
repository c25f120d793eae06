//! A store in this process.

use std::collections::BTreeMap;
use std::fmt;
use std::future::ready;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::quality::FixedState;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Action, Connection, Fault, Key, Layout, Limits, Listener, Reply, Request, Status, Store,
};

/// What the nodes' clocks show when the store is made: far from any real time, so that a test
/// notices if the two are mixed.
const FIRST_MOMENT: Duration = Duration::from_secs(1_000_000_000);

/// A [`Store`] in memory, for instances in one test to share. Clones are the same store.
#[derive(Clone)]
pub struct MemoryStore {
    nodes: Arc<[Arc<Mutex<Node>>]>,
    channel: bool,
    rewind: Option<Duration>,
    made: Instant,
}

#[derive(Default)]
struct Node {
    values: Values,
    saved: Values,
    run: u64,
    listeners: Vec<Weak<Line>>,
}

/// Each with its expiry.
type Values = BTreeMap<Key, (Bytes, Option<Instant>)>;

struct Line {
    node: Arc<Mutex<Node>>,
    run: u64,
    made: Instant,
    listener: Option<Listener>,
    traffic: AtomicU64,
}

impl MemoryStore {
    /// One node with a channel, like Redis.
    pub fn new() -> Self {
        Self { nodes: [Arc::default()].into(), channel: true, rewind: None, made: Instant::now() }
    }

    /// Delivers no notices, like memcached.
    #[must_use]
    pub fn without_channel(self) -> Self {
        Self { channel: false, ..self }
    }

    /// Spreads its keys over so many empty nodes, at least one.
    #[must_use]
    pub fn with_nodes(self, count: usize) -> Self {
        Self { nodes: (0..count.max(1)).map(|_| Arc::default()).collect(), ..self }
    }

    /// Restarts with what was last [saved](Self::save), and says that this is no older than
    /// `rewind`, like Redis with `warm_restart`.
    #[must_use]
    pub fn with_warm_restart(self, rewind: Duration) -> Self {
        Self { rewind: Some(rewind), ..self }
    }

    /// Takes a snapshot for a warm restart.
    pub fn save(&self) {
        self.each(|node| node.saved = node.values.clone());
    }

    /// Breaks every connection, and loses every value that a warm restart does not bring back.
    pub fn restart(&self) {
        self.each(|node| {
            node.values = if self.rewind.is_some() { node.saved.clone() } else { Values::new() };
            node.run += 1;
            node.listeners.clear();
        });
    }

    /// Drops the values whose keys `chosen` picks, as a server short of memory might.
    pub fn evict(&self, mut chosen: impl FnMut(&str) -> bool) {
        self.each(|node| node.values.retain(|key, _| !chosen(&String::from_utf8_lossy(key))));
    }

    /// Everything that it holds, by key.
    pub fn contents(&self) -> BTreeMap<String, Bytes> {
        let mut contents = BTreeMap::new();
        self.each(|node| {
            let live = node.values.keys().filter_map(|key| Some((key, node.get(key)?)));
            contents.extend(live.map(|(key, value)| (String::from_utf8_lossy(key).into(), value)));
        });
        contents
    }

    fn each(&self, mut visit: impl FnMut(&mut Node)) {
        self.nodes.iter().for_each(|node| visit(&mut node.lock()));
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Store for MemoryStore {
    fn limits(&self) -> Limits {
        Limits { longest_key: 250, rewind: self.rewind }
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        let count = self.nodes.len();
        Box::pin(ready(Ok(Layout {
            nodes: (0..count).map(|index| format!("memory-{index}")).collect(),
            place: Arc::new(move |key| FixedState::default().hash_one(key) as usize % count),
            channel: self.channel,
        })))
    }

    fn connect<'a>(
        &'a self,
        name: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async move {
            let index = name.strip_prefix("memory-").and_then(|index| index.parse::<usize>().ok());
            let node = index.and_then(|index| self.nodes.get(index));
            let node = node.ok_or_else(|| Fault::config(format!("there is no node {name}")))?;
            let mut locked = node.lock();
            let line = Line {
                node: node.clone(),
                run: locked.run,
                made: self.made,
                listener,
                traffic: 0.into(),
            };
            let line = Arc::new(line);
            locked.listeners.retain(|line| line.strong_count() > 0);
            locked.listeners.push(Arc::downgrade(&line));
            Ok(line as Arc<dyn Connection>)
        })
    }
}

impl Node {
    fn get(&self, key: &Key) -> Option<Bytes> {
        let (value, expiry) = self.values.get(key)?;
        expiry.is_none_or(|expiry| Instant::now() < expiry).then(|| value.clone())
    }

    fn apply(&mut self, Request { key, action, .. }: &Request) -> Reply {
        let notice = match action {
            Action::Put(put) if put.only_if.is_met_by(self.get(key).as_deref()) => {
                let expiry = put.ttl.and_then(|ttl| Instant::now().checked_add(ttl));
                self.values.insert(key.clone(), (put.value.clone(), expiry));
                &put.notice
            }
            Action::Get | Action::Put(_) => return Reply::Found(self.get(key)),
            Action::Delete { notice } => {
                self.values.remove(key);
                notice
            }
        };
        for line in self.listeners.iter().filter_map(Weak::upgrade) {
            if let (Some(listener), Some(notice)) = (&line.listener, notice) {
                listener(notice);
            }
        }
        Reply::Done
    }
}

impl Line {
    fn with<T>(&self, work: impl FnOnce(&mut Node) -> T) -> Result<T, Fault> {
        let mut node = self.node.lock();
        if node.run == self.run { Ok(work(&mut node)) } else { Err(Fault::unavailable("reset")) }
    }
}

impl Connection for Line {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        Box::pin(ready(self.with(|node| {
            let mut replies = vec![Ok(Reply::Done); requests.len()];
            for reads in [true, false] {
                for (request, reply) in requests.iter().zip(&mut replies) {
                    if (request.action == Action::Get) == reads {
                        let answer = node.apply(request);
                        self.traffic.fetch_add(bytes(request, &answer) as u64, Relaxed);
                        *reply = Ok(answer);
                    }
                }
            }
            replies
        })))
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        let time = Some(FIRST_MOMENT + self.made.elapsed());
        Box::pin(ready(self.with(|node| Status { run: node.run + 1, time })))
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        let keys = self.with(|node| {
            node.values.keys().filter(|key| key.starts_with(prefix)).cloned().collect()
        });
        Box::pin(futures_util::stream::once(ready(keys)))
    }

    fn traffic(&self) -> u64 {
        self.traffic.load(Relaxed)
    }
}

fn bytes(request: &Request, reply: &Reply) -> usize {
    let sent = if let Action::Put(put) = &request.action { put.value.len() } else { 0 };
    let received = if let Reply::Found(Some(value)) = reply { value.len() } else { 0 };
    request.key.len() + sent + received
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("nodes", &self.nodes.len()).finish_non_exhaustive()
    }
}
