//! One store made of several, each with the keys of certain prefixes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Reply, Request};
use crate::store::{Connection, Layout, Limits, Listener, Status, Store};

/// Less than a client's, so that one silent pool does not hide the others' layouts.
const PATIENCE: Duration = Duration::from_secs(1);
/// Stands for whatever nodes a pool may have that cannot be found. It is never heard, so nothing
/// relies on notices meanwhile.
const UNKNOWN: &str = "?";

/// Named pools beside a main store, which has every key that is not [assigned](Self::assign).
///
/// It has a channel only if they all do, and the shortest of their limits on keys.
pub struct Partition {
    /// The main store comes first.
    pools: Vec<Pool>,
    prefixes: Arc<ArcSwap<Vec<(Key, usize)>>>,
    channel: OnceLock<bool>,
}

struct Pool {
    /// What its nodes' names start with.
    label: String,
    store: Arc<dyn Store>,
    /// The last layout that was found, and why a later one was not.
    known: Mutex<(Option<Layout>, Option<Fault>)>,
}

impl Partition {
    /// Puts `pools` beside `main`, with no keys yet.
    pub fn new(main: Arc<dyn Store>, pools: Vec<(String, Arc<dyn Store>)>) -> Self {
        let named = pools.into_iter().map(|(name, store)| (label(&name), store));
        let pool = |(label, store)| Pool { label, store, known: Mutex::default() };
        let pools = [(String::new(), main)].into_iter().chain(named).map(pool).collect();
        Self { pools, prefixes: Arc::default(), channel: OnceLock::new() }
    }

    /// Sends the keys that start with `prefix` to the pool of this name, if there is one. Call it
    /// before any such key is used.
    pub fn assign(&self, prefix: &[u8], pool: &str) {
        if let Some(pool) = self.pools.iter().position(|known| known.label == label(pool)) {
            self.prefixes.rcu(|all| {
                let others = all.iter().filter(|(other, _)| other[..] != *prefix).cloned();
                others.chain([(prefix.into(), pool)]).collect::<Vec<_>>()
            });
        }
    }
}

fn label(pool: &str) -> String {
    format!("pool {pool:?} at ")
}

impl Pool {
    async fn survey(&self) -> Result<(), Fault> {
        let silent = |_| Err(Fault::unavailable(format!("no layout came within {PATIENCE:?}")));
        let layout = timeout(PATIENCE, self.store.layout()).await.unwrap_or_else(silent);
        let mut known = self.known.lock();
        match layout {
            Ok(layout) => *known = (Some(layout), None),
            Err(fault) => known.1 = Some(fault),
        }
        match &*known {
            (None, Some(fault @ Fault::Config(_))) => {
                Err(Fault::config(format!("{}{fault}", self.label)))
            }
            _ => Ok(()),
        }
    }
}

impl Store for Partition {
    fn limits(&self) -> Limits {
        let strictest = |a: Limits, b: Limits| Limits {
            longest_key: a.longest_key.min(b.longest_key),
            rewind: a.rewind.max(b.rewind),
        };
        self.pools
            .iter()
            .map(|pool| pool.store.limits())
            .fold(self.pools[0].store.limits(), strictest)
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        Box::pin(async {
            let surveys = Vec::from_iter(self.pools.iter().map(Pool::survey));
            join_all(surveys).await.into_iter().collect::<Result<(), _>>()?;
            let (mut nodes, mut places, mut channel) = (Vec::new(), Vec::new(), true);
            for Pool { label, known, .. } in &self.pools {
                let (layout, fault) = &*known.lock();
                places.push((nodes.len(), layout.as_ref().map(|layout| layout.place.clone())));
                channel &= layout.as_ref().is_none_or(|layout| layout.channel);
                let own = layout.iter().flat_map(|layout| &layout.nodes).map(String::as_str);
                nodes.extend(
                    own.chain(fault.as_ref().map(|_| UNKNOWN)).map(|node| format!("{label}{node}")),
                );
            }
            let prefixes = self.prefixes.clone();
            let place = Arc::new(move |key: &[u8]| {
                let pool = prefixes
                    .load()
                    .iter()
                    .find(|(prefix, _)| key.starts_with(prefix))
                    .map_or(0, |(_, pool)| *pool);
                let (first, place) = &places[pool];
                first + place.as_ref().map_or(0, |place| place(key))
            });
            Ok(Layout { nodes, place, channel: *self.channel.get_or_init(|| channel) })
        })
    }

    fn connect<'a>(
        &'a self,
        node: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async move {
            let named = self.pools[1..]
                .iter()
                .find_map(|pool| Some((pool, node.strip_prefix(&pool.label)?)));
            let (pool, node) = named.unwrap_or((&self.pools[0], node));
            let (layout, fault) = pool.known.lock().clone();
            if node == UNKNOWN {
                return Err(
                    fault.map_or(Fault::unavailable("it has just been found"), Fault::unavailable)
                );
            }
            if listener.is_some() && layout.is_some_and(|layout| !layout.channel) {
                return Err(Fault::unavailable("it has no channel"));
            }
            let connection = pool.store.connect(node, listener).await?;
            Ok(Arc::new(Labelled { connection, label: pool.label.clone() }) as _)
        })
    }
}

/// Gives a redirection the name that its node has in the whole layout.
struct Labelled {
    connection: Arc<dyn Connection>,
    label: String,
}

impl Connection for Labelled {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        Box::pin(async move {
            let mut replies = self.connection.send(requests).await?;
            for reply in &mut replies {
                if let Err(Fault::Moved(to)) = reply {
                    *to = format!("{}{to}", self.label).into();
                }
            }
            Ok(replies)
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        self.connection.probe()
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        self.connection.keys(prefix)
    }

    fn traffic(&self) -> u64 {
        self.connection.traffic()
    }
}
