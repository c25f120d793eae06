//! Copies a key to the side of a mirror or a migration that lacks it, in the background.
//!
//! Plain clients carry no lease, so the copy is checked instead. This proxy does not use it until
//! then, and drops it if the key has been written through here meanwhile, or if its source has
//! changed, as it does at a write through another proxy.

use std::rc::Rc;
use std::time::Duration;

use seawall_remote::Key;
use tokio::time::{Instant, sleep};

use super::Station;

/// Most differences are writes that are half done.
const SETTLING: Duration = Duration::from_millis(20);
/// How long another proxy's write may take to reach its second side.
const SKEW: Duration = Duration::from_millis(100);
/// Further keys are mended when they are next read.
const MOST_AT_ONCE: usize = 16_384;

impl Station {
    pub(super) fn mend(self: &Rc<Self>, key: &Key) {
        let mut mending = self.mending.borrow_mut();
        let is_up =
            || self.pool.homes(key).servers.iter().all(|home| !self.pool.node(*home).is_out());
        if mending.len() < MOST_AT_ONCE && is_up() && mending.insert(key.clone()) {
            let (station, key) = (self.clone(), key.clone());
            tokio::task::spawn_local(async move {
                sleep(SETTLING).await;
                let was_overtaken = Box::pin(station.copy(&key)).await == Some(false);
                station.mending.borrow_mut().remove(&key);
                // The write that spoiled it found this mend under way, and began none.
                if was_overtaken {
                    sleep(SKEW).await;
                    station.mend(&key);
                }
            });
        }
    }

    /// Returns whether the key was left alone throughout, or `None` if there is nothing to try again.
    async fn copy(&self, key: &[u8]) -> Option<bool> {
        let (pool, stamps) = (&self.pool, &self.pool.lasting.stamps);
        let (homes, dialect, stamp) = (pool.homes(key), pool.dialect, stamps.take(key));
        let is_clean = |home: &usize| pool.node(*home).ledger.is_clean(key, homes.view);
        let Some(stamp) = stamp.filter(|_| homes.servers.iter().all(is_clean)) else {
            return Some(false);
        };
        let [first, second] = homes.servers.map(|home| self.ask(home, dialect.exists(key)));
        let [source, target] =
            match [first.await?, second.await?].map(|reply| dialect.is_blank(&reply)) {
                [false, true] => homes.servers,
                [true, false] => [homes.servers[1], homes.servers[0]],
                _ => return Some(stamps.holds(stamp)),
            };

        let (export, ledger) = (
            || dialect.export(key, |command| self.ask(source, command)),
            &pool.node(target).ledger,
        );
        ledger.begin_copy(key).then_some(())?;
        let copied = async {
            let (asked, original) = (Instant::now(), export().await?);
            let import =
                dialect.import(key, &original, asked.elapsed()).filter(|_| stamps.holds(stamp))?;
            self.ask(target, import).await?;
            sleep(SKEW).await;
            Some(export().await?.content == original.content)
        };
        let is_alike = copied.await == Some(true);
        ledger.end_copy(key, || is_alike && stamps.holds(stamp));
        Some(stamps.holds(stamp))
    }
}
