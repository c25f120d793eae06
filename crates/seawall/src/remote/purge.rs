//! Removes the bytes of entries that are already invalid.
//!
//! It walks the keys. A list of each tag's keys would cost every fill a write, and a server short
//! of memory would evict it first, as nothing reads it.

use futures_util::TryStreamExt;
use seawall_remote::{Client, Fault, Key, Page, READ_AT_ONCE, Reach, Request};

use super::Remote;
use super::format::record;
use super::versions::found;

impl Remote {
    /// Of the entries whose keys have this prefix, those that carry `tag`, or else all. Returns how many
    /// copies it removed.
    pub(super) async fn purge(&self, prefix: &[u8], tag: Option<&str>) -> Result<usize, Fault> {
        let (listing, mut removed) = (self.router.listing().await?, 0);
        let mut pages = listing.pages(prefix);
        while let Some(Page { holder, mut keys }) = pages.try_next().await? {
            keys.retain(|key| self.names.is_entry(key));
            if let Some(tag) = tag {
                keys = carrying(tag, holder, &keys).await?;
            }
            self.remove(holder, &keys).await?;
            removed += keys.len();
        }
        Ok(removed)
    }

    pub async fn purge_tag(&self, tag: &str) -> Result<usize, Fault> {
        self.purge(&self.names.namespace, Some(tag)).await
    }

    /// The keys' homes must be told together, or one could copy from the other. And the holder may be
    /// no home: the keys may have moved, or be of a cache whose pool this instance has not looked up.
    async fn remove(&self, holder: &Client, keys: &[Key]) -> Result<(), Fault> {
        let deletes = |keys: &mut dyn Iterator<Item = &Key>| {
            Vec::from_iter(keys.map(|key| Request::delete(key.clone(), None)))
        };
        let coverage = self.router.coverage();
        let at_home = self.router.send_to_all(deletes(&mut keys.iter()), &coverage);
        let strays =
            holder.send(deletes(&mut keys.iter().filter(|key| !self.router.is_home(holder, key))));
        at_home.await.into_iter().chain(strays.await).try_for_each(|reply| reply.map(drop))?;
        match coverage.reach() {
            Reach::All => Ok(()),
            _ => Err(Fault::unavailable("one side of the pool could not be reached")),
        }
    }
}

async fn carrying(tag: &str, holder: &Client, keys: &[Key]) -> Result<Vec<Key>, Fault> {
    let mut tagged = Vec::new();
    for keys in keys.chunks(READ_AT_ONCE) {
        for (key, reply) in
            keys.iter().zip(holder.send(keys.iter().cloned().map(Request::get)).await)
        {
            let head = found(reply?).and_then(|raw| record::parse(&raw));
            if head.is_some_and(|(head, _)| head.tags.iter().any(|(own, _)| own == tag)) {
                tagged.push(key.clone());
            }
        }
    }
    Ok(tagged)
}
