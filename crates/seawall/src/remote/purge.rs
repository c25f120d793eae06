//! Removes the bytes of entries that are already invalid.
//!
//! It walks the keys. A list of each tag's keys would cost every fill a write, and a server short
//! of memory would evict it first, as nothing reads it.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use seawall_remote::{Client, Fault, Key, Page, READ_AT_ONCE, Reach, Request};

use super::Remote;
use super::format::record;

impl Remote {
    /// Of the entries whose keys have this prefix, those that carry `tag`, or else all. Returns how many
    /// copies it removed. A node that is down fails it only after the others have had their turn.
    pub(super) async fn purge(&self, prefix: &[u8], tag: Option<&str>) -> Result<usize, Fault> {
        let (listing, mut removed, mut outcome) = (self.router.listing().await, 0, Ok(()));
        let mut pages = listing.pages(prefix);
        while let Some(mut page) = pages.try_next().await? {
            page.keys.retain(|key| self.names.is_entry(key));
            if let Some(tag) = tag {
                page.keys = carrying(tag, &page).await?;
            }
            outcome = outcome.and(self.remove(page.holder, &page.keys).await);
            removed += page.keys.len();
        }
        outcome.map(|()| removed)
    }

    pub async fn purge_tag(&self, tag: &str) -> Result<usize, Fault> {
        self.purge(&self.names.namespace, Some(tag)).await
    }

    /// Deletes the copies that invalidated keys have left on nodes from which they have moved.
    pub(super) async fn purge_strays(&self, keys: impl Iterator<Item = &Key>) -> Result<(), Fault> {
        let mut deletes = Vec::new();
        for key in keys {
            let others =
                self.router.stores_near(key).filter(|store| !self.router.is_home(store, key));
            deletes.extend(others.map(|store| store.send([Request::delete(key.clone(), None)])));
        }
        join_all(deletes).await.into_iter().flatten().try_for_each(|reply| reply.map(drop))
    }

    /// The keys' homes must be told together, or one could copy from the other. And the holder may be
    /// no home: the keys may have moved, or be of a cache whose pool this instance has not looked up.
    /// No home copies from such a holder, and each has its own turn.
    async fn remove(&self, holder: &Client, keys: &[Key]) -> Result<(), Fault> {
        let (at_home, strays): (Vec<_>, Vec<_>) = keys
            .iter()
            .map(|key| Request::delete(key.clone(), None))
            .partition(|delete| self.router.is_home(holder, &delete.key));
        let coverage = self.router.coverage();
        let (at_home, strays) = (self.router.send_to_all(at_home, &coverage), holder.send(strays));
        at_home.await.into_iter().chain(strays.await).try_for_each(|reply| reply.map(drop))?;
        match coverage.reach() {
            Reach::All => Ok(()),
            _ => Err(Fault::unavailable("one side of the pool could not be reached")),
        }
    }
}

async fn carrying(tag: &str, page: &Page<'_>) -> Result<Vec<Key>, Fault> {
    let mut tagged = Vec::new();
    for keys in page.keys.chunks(READ_AT_ONCE) {
        for (key, raw) in page.values(keys).await? {
            let has_it = record::parse(&raw)
                .is_some_and(|(head, _)| head.tags.iter().any(|(own, _)| own == tag));
            tagged.extend(has_it.then_some(key));
        }
    }
    Ok(tagged)
}
