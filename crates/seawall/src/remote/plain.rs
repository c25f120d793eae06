//! Keys that are no entries: those of other programs, and followers' positions.

use std::time::Duration;

use futures_util::TryStreamExt;
use seawall_remote::{Condition, Fault, Key, Put, Reach, Reply, Request};

use super::Remote;
use super::format::readings::is_sendable;
use super::versions::found;

/// A follower that is gone leaves nothing for good. One that comes back later starts afresh.
pub(super) const POSITION_LIFE: Duration = Duration::from_secs(28 * 86_400);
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

    pub async fn position(&self, name: &str) -> Result<Option<String>, Fault> {
        let reply = self.ask([Request::get(self.names.position(name))]).await.remove(0)?;
        Ok(found(reply).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// It needs no condition: a write that arrives late only makes a follower repeat some work.
    pub async fn save_position(&self, name: &str, position: String) -> Result<(), Fault> {
        let (value, ttl) = (position.into(), Some(POSITION_LIFE));
        let put = Put { value, ttl, only_if: Condition::Always, notice: None };
        let saving = self.router.send([Request::put(self.names.position(name), put)]);
        saving.await.remove(0).map(drop)
    }
}
