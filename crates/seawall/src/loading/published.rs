//! Keeps an active cache whole and current. Its readers may have no loader, so whatever goes stale or
//! missing in the remote tier stays so unless the publisher knows of the key.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::Shared;
use super::upkeep::{REST_PER_WORK, SHORTEST_REST};
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::readiness::Unready;

/// How often the local tier is searched for due entries, in each period of a schedule.
const SEARCHES: u32 = 10;

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    /// Remembers keys that are being warmed or refreshed, unless the origin can list them.
    pub(super) fn publish<'k>(&self, keys: impl IntoIterator<Item = &'k K>) {
        if !self.settings.is_active() || self.lister.is_some() {
            return;
        }
        let mut published = self.published.lock();
        for key in keys {
            if published.len() < self.settings.queue_capacity {
                published.insert(key.clone());
            } else if !published.contains(key) && self.unpublished.fetch_add(1, Relaxed) == 0 {
                self.report_listing("an active cache has more keys than its `queue_capacity`; raise that, or give it `origin_keys`".into());
            }
        }
    }

    /// Loads those of the published keys that are missing or due. Returns false if they could not
    /// all be listed.
    pub(super) async fn republish(&self) -> bool {
        let keys = match &self.lister {
            Some(lister) => {
                self.pages(lister).map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed()
            }
            None => stream::iter(self.published.lock().clone()).map(Ok).boxed(),
        };
        match self.warm(keys).await {
            Err(Error::Unlisted(cause)) => {
                self.report_listing(cause);
                false
            }
            _ => true,
        }
    }

    pub(super) async fn refresh_published(
        self: Arc<Self>,
        period: Duration,
        mut unready: Option<Unready>,
    ) {
        loop {
            let began = Instant::now();
            let rest = match self.republish().await {
                true => period,
                false => period.min(began.elapsed() * REST_PER_WORK + SHORTEST_REST),
            };
            unready.take();
            sleep(rest.saturating_sub(began.elapsed())).await;
        }
    }

    /// Refreshes the local tier's entries as they come due, read or not.
    pub(super) async fn refresh_held(self: Arc<Self>, period: Duration) {
        let mut rest = Duration::ZERO;
        loop {
            sleep(rest.max(period / SEARCHES)).await;
            let search = |shared: &Self| {
                shared.engine.local.values.for_each(|key, stored, age, _| {
                    if !age.is_under(stored.due.get()) {
                        shared.scheduled.push([key.clone()]);
                    }
                });
            };
            rest = self.pass(search).await;
        }
    }
}
