//! Other programs' keys, which a follower deletes.

use futures_util::TryStreamExt;
use seawall_remote::{Fault, Key, Reach, Reply, Request, is_sendable};

use super::Remote;

/// memcached's limit.
const LONGEST_PLAIN: usize = 250;

impl Remote {
    /// Returns the keys that may still be there.
    pub async fn delete_plain(&self, mut keys: Vec<String>) -> Vec<String> {
        let coverage = self.router.coverage();
        let deletes = keys.iter().map(|key| Request::delete(Key::from(&**key), None));
        let mut replies = self.router.send_to_all(deletes, &coverage).await.into_iter();
        let is_whole = coverage.reach() == Reach::All;
        keys.retain(|key| match replies.next() {
            Some(Ok(Reply::Done)) => !is_whole,
            // A server cannot be holding a key that it has no way to be asked for.
            Some(Err(Fault::Refused(_))) => {
                key.len() <= LONGEST_PLAIN && is_sendable(key.as_bytes())
            }
            _ => true,
        });
        keys
    }

    pub async fn sweep_plain(
        &self,
        prefix: &str,
        picks: impl Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        let listing = self.router.listing().await;
        let mut pages = listing.pages(prefix.as_bytes());
        while let Some(page) = pages.try_next().await? {
            let names = page.keys.iter().filter_map(|key| str::from_utf8(key).ok());
            let picked = names.filter(|key| picks(key));
            if !self.delete_plain(picked.map(String::from).collect()).await.is_empty() {
                return Err(Fault::unavailable("some keys could not be deleted"));
            }
        }
        Ok(())
    }
}
