//! Walks the keys of every node, a page at a time.

use std::sync::Arc;
use std::time::Duration;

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
}

/// Some of the keys that one store holds.
#[derive(Debug)]
pub struct Page<'r> {
    /// It may not be the keys' home any longer.
    pub holder: &'r Client,
    /// Redis may repeat a key if its table shrinks meanwhile.
    pub keys: Vec<Key>,
}

impl Router {
    /// Connects to every node.
    pub async fn listing(&self) -> Result<Listing<'_>, Fault> {
        let mut nodes = Vec::new();
        for (_, client) in &self.clients {
            nodes.extend(client.connections().await?.into_iter().map(|node| (&**client, node)));
        }
        Ok(Listing { router: self, nodes })
    }
}

impl<'r> Listing<'r> {
    /// The keys with this prefix, from one node after another. Call it once.
    pub fn pages<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Page<'r>, Fault>> {
        let mut each = Vec::new();
        for (holder, node) in &self.nodes {
            each.push(node.keys(prefix).map_ok(move |mut keys| {
                keys.retain(|key| key.starts_with(prefix));
                Page { holder, keys }
            }));
        }
        let all = futures_util::stream::iter(each).flatten().boxed();
        Box::pin(futures_util::stream::try_unfold(all, |mut all| async {
            Ok(next_page(&mut all).await?.map(|page| (page, all)))
        }))
    }

    /// The page's keys, less those that the first side of their mirror or migration lists too.
    pub async fn without_copies(&self, Page { holder, keys }: Page<'_>) -> Result<Vec<Key>, Fault> {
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
                    Some(asking) => matches!(asking.await.remove(0)?, Reply::Found(Some(_))),
                    None => false,
                };
                own.extend((!is_copy).then(|| key.clone()));
            }
        }
        Ok(own)
    }
}

pub(crate) async fn next_page<T>(
    pages: &mut BoxStream<'_, Result<T, Fault>>,
) -> Result<Option<T>, Fault> {
    let silent = |_| Fault::unavailable("a node stopped listing its keys");
    tokio::time::timeout(PAGE_PATIENCE, pages.try_next()).await.map_err(silent)?
}

impl std::fmt::Debug for Listing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").field("nodes", &self.nodes.len()).finish()
    }
}
