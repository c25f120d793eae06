//! Removes the bytes of the entries that carry a tag.
//!
//! It walks the namespace's keys. A list of each tag's keys would cost every fill a write, and a
//! server short of memory would evict it first, as nothing reads it.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use seawall_remote::{Connection, Fault, Key, Reach, Request};

use super::Remote;
use super::format::record;
use super::versions::found;

/// Few enough that even large values do not hold up other reads.
const READ_AT_ONCE: usize = 64;
const PAGE_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// At least the keys with this prefix, from one node after another.
pub(super) fn pages<'a>(
    connections: &'a [Arc<dyn Connection>],
    prefix: &'a [u8],
) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
    let all = Vec::from_iter(connections.iter().map(|connection| connection.keys(prefix)));
    let all = stream::iter(all).flatten().boxed();
    Box::pin(stream::try_unfold(all, |mut all| async {
        let silent = |_| Fault::unavailable("a node stopped listing its keys");
        let page = tokio::time::timeout(PAGE_PATIENCE, all.try_next()).await.map_err(silent)??;
        Ok(page.map(|page| (page, all)))
    }))
}

impl Remote {
    /// Returns how many it removed. The tag must be invalid already.
    pub async fn purge(&self, tag: &str) -> Result<usize, Fault> {
        let (connections, mut removed) = (self.router.connections().await?, 0);
        let mut pages = pages(&connections, &self.names.namespace);
        while let Some(page) = pages.try_next().await? {
            for keys in page.chunks(READ_AT_ONCE) {
                removed += self.purge_among(keys, tag).await?;
            }
        }
        Ok(removed)
    }

    async fn purge_among(&self, keys: &[Key], tag: &str) -> Result<usize, Fault> {
        let coverage = self.router.coverage();
        let reads = self.router.send_to_all(keys.iter().cloned().map(Request::get), &coverage);
        let mut deletes = Vec::new();
        for (key, reply) in keys.iter().zip(reads.await) {
            let head = found(reply?).and_then(|raw| record::parse(&raw));
            if head.is_some_and(|(head, _)| head.tags.iter().any(|(own, _)| own == tag)) {
                deletes.push(Request::delete(key.clone(), None));
            }
        }
        let replies = self.router.send_to_all(deletes, &coverage).await;
        if coverage.reach() != Reach::All {
            return Err(Fault::unavailable("one side of the pool could not be reached"));
        }
        replies.into_iter().try_fold(0, |removed, reply| reply.map(|_| removed + 1))
    }
}
