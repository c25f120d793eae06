//! Walks the keys of every node, a page at a time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};

use super::{Route, Router};
use crate::client::Client;
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Reply, Request};
use crate::store::Connection;

const PAGE_PATIENCE: Duration = Duration::from_secs(30);
/// Few enough that even large values do not hold up other reads.
pub const READ_AT_ONCE: usize = 64;

/// A connection to each node, for listing its keys; see [`Router::listing`].
pub struct Listing<'r> {
    router: &'r Router,
    nodes: Vec<(&'r Client, Arc<dyn Connection>)>,
    /// Why some node is left out.
    fault: Option<Fault>,
}

/// Some of the keys that one store holds.
pub struct Page<'r> {
    /// It may not be the keys' home any longer.
    pub holder: &'r Client,
    /// Redis may repeat a key if its table shrinks meanwhile.
    pub keys: Vec<Key>,
    node: Arc<dyn Connection>,
}

impl Router {
    /// Connects to every node that is up.
    pub async fn listing(&self) -> Listing<'_> {
        let mut listing = Listing { router: self, nodes: Vec::new(), fault: None };
        for (_, client) in &self.clients {
            for connection in client.connections().await {
                match connection {
                    Ok(node) => listing.nodes.push((client, node)),
                    Err(fault) => listing.fault = Some(fault),
                }
            }
        }
        listing
    }

    /// Each store of `key`'s pool, any of which may have been its home once.
    pub fn stores_near(&self, key: &[u8]) -> impl Iterator<Item = &Client> {
        self.route(key).sides().iter().flat_map(|side| side.members()).map(|member| &*member.node)
    }
}

impl<'r> Listing<'r> {
    /// The keys with this prefix, from one node after another. If a node is down, an error follows
    /// the others' keys. Call it once.
    pub fn pages<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Page<'r>, Fault>> {
        let mut each = Vec::new();
        for (holder, node) in &self.nodes {
            each.push(node.keys(prefix).map_ok(move |mut keys| {
                keys.retain(|key| key.starts_with(prefix));
                Page { holder, keys, node: node.clone() }
            }));
        }
        let left_out = futures_util::stream::iter(self.fault.clone().map(Err));
        let all = futures_util::stream::iter(each).flatten().chain(left_out).boxed();
        Box::pin(futures_util::stream::try_unfold(all, |mut all| async {
            Ok(next_page(&mut all).await?.map(|page| (page, all)))
        }))
    }

    /// The page's keys, less those that the first side of their mirror or migration lists too.
    pub async fn without_copies(&self, Page { holder, keys, .. }: Page<'_>) -> Vec<Key> {
        let first_home = |key: &Key| {
            self.router.routes.iter().find_map(|(_, route)| {
                let Route::Pair(pair) = route else { return None };
                let [first, second] = pair.homes(key);
                (std::ptr::eq(second, holder) && !std::ptr::eq(first, holder)).then_some(first)
            })
        };
        let mut own = Vec::with_capacity(keys.len());
        for keys in keys.chunks(READ_AT_ONCE) {
            let ask = |key: &Key| Some(first_home(key)?.send([Request::get(key.clone())]));
            for (key, asking) in keys.iter().zip(Vec::from_iter(keys.iter().map(ask))) {
                let is_copy = match asking {
                    Some(asking) => matches!(asking.await.remove(0), Ok(Reply::Found(Some(_)))),
                    None => false,
                };
                own.extend((!is_copy).then(|| key.clone()));
            }
        }
        own
    }
}

impl Page<'_> {
    /// What the holder has under some of the page's keys, be it a value that counts as lost.
    pub async fn values(&self, keys: &[Key]) -> Result<Vec<(Key, Bytes)>, Fault> {
        let (mut values, mut lost) = (Vec::new(), Vec::new());
        for (key, reply) in
            keys.iter().zip(self.holder.send(keys.iter().cloned().map(Request::get)).await)
        {
            match reply?.into_found() {
                Some(value) => values.push((key.clone(), value)),
                None => lost.push(key.clone()),
            }
        }
        let remains = tokio::time::timeout(PAGE_PATIENCE, self.node.remains(&lost))
            .await
            .map_err(silent)??;
        values.extend(lost.into_iter().zip(remains).filter_map(|(key, value)| Some((key, value?))));
        Ok(values)
    }
}

fn silent(_: tokio::time::error::Elapsed) -> Fault {
    Fault::unavailable("a node stopped listing its keys")
}

pub(crate) async fn next_page<T>(
    pages: &mut BoxStream<'_, Result<T, Fault>>,
) -> Result<Option<T>, Fault> {
    tokio::time::timeout(PAGE_PATIENCE, pages.try_next()).await.map_err(silent)?
}

impl std::fmt::Debug for Listing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").field("nodes", &self.nodes.len()).finish()
    }
}
