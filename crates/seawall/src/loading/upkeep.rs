//! What a loading cache does unasked: the filter, and the keys of `refresh_tag`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{Stream, TryStreamExt, stream};
use seawall_local::Sweep;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::loader::Lister;
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::filter::Filter;
use crate::readiness::Unready;
use crate::remote::format::names::STRIPES;

/// A pass over a table or the origin is followed by a rest this many times as long.
pub(super) const REST_PER_WORK: u32 = 10;
/// How often a filter's journals are read when no read asks for them.
const JOURNAL_POLL: Duration = Duration::from_millis(500);
/// The soonest that a listing is repeated because it failed, or the filter is in doubt.
pub(super) const SHORTEST_REST: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 1_000_000_000;

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    /// Runs a pass over the local tier off the runtime's workers, and returns how long to rest.
    pub(super) async fn pass(
        self: &Arc<Self>,
        pass: impl FnOnce(&Self) + Send + 'static,
    ) -> Duration {
        let (shared, began) = (self.clone(), Instant::now());
        let _or_a_listener_panicked = tokio::task::spawn_blocking(move || pass(&shared)).await;
        began.elapsed() * REST_PER_WORK
    }

    /// Has the reclaimer queue what `refresh_tag` has invalidated, without waiting for the sweeper.
    /// An active cache must also find what the local tier did not hold.
    pub(super) async fn reload_tags(self: Arc<Self>) {
        let mut asked = self.tags_asked.subscribe();
        asked.mark_changed();
        while asked.changed().await.is_ok() {
            let count = *asked.borrow_and_update();
            if count > 0 {
                let rest = self.pass(|shared| shared.engine.local.reclaimer.sweep()).await;
                while self.settings.is_active() && !self.republish().await {
                    sleep(SHORTEST_REST).await;
                }
                self.tags_queued.send_replace(count);
                sleep(rest).await;
            }
        }
    }

    pub(super) async fn rebuild_filter(self: Arc<Self>, period: Duration, unready: Unready) {
        let Some((filter, lister)) = self.engine.filter.as_deref().zip(self.lister.as_ref()) else {
            return;
        };
        let mut unready = Some(unready);
        loop {
            let began = Instant::now();
            let outcome = self.build_edition(filter, lister).await;
            let (has_worked, ended) = (outcome.is_ok(), Instant::now());
            outcome.unwrap_or_else(|cause| self.report_listing(cause));
            unready.take();

            sleep(((ended - began) * REST_PER_WORK).max(SHORTEST_REST).min(period)).await;
            while has_worked && filter.is_whole() && ended.elapsed() < period {
                sleep(JOURNAL_POLL.min(period.saturating_sub(ended.elapsed()))).await;
            }
        }
    }

    async fn build_edition(&self, filter: &Filter, lister: &Lister<K>) -> Result<(), String> {
        filter.begin();
        if !self.read_journals(filter).await {
            return Err("the filter cannot follow writes while the remote tier is down".into());
        }
        let (mut pages, mut hashes) = (pin!(self.pages(lister)), Vec::new());
        while let Some(page) = pages.try_next().await? {
            hashes.extend(page.iter().map(|key| filter.hash(key)));
            if hashes.len() > MOST_LISTED {
                return Err("there are over a billion keys, or the pages do not end".into());
            }
            tokio::task::yield_now().await;
        }
        let listed = tokio::task::spawn_blocking(move || Filter::condense(&hashes)).await;
        filter.publish(listed.map_err(|stopped| stopped.to_string())?);
        Ok(())
    }

    /// Keeps the filter from falling behind while no read needs the journals.
    pub(super) async fn follow_journals(self: Arc<Self>) {
        while let Some(filter) =
            self.engine.filter.as_deref().filter(|_| self.engine.remote.is_some())
        {
            sleep(JOURNAL_POLL).await;
            self.read_journals(filter).await;
        }
    }

    async fn read_journals(&self, filter: &Filter) -> bool {
        let Some(tier) = &self.engine.remote else { return true };
        !join_all((0..STRIPES).map(|stripe| filter.catch_up(tier, stripe))).await.contains(&false)
    }

    /// The origin's keys. Each page is one load under its guard.
    pub(super) fn pages<'s>(
        &'s self,
        lister: &'s Lister<K>,
    ) -> impl Stream<Item = Result<Vec<K>, String>> + 's {
        stream::try_unfold(None, move |after: Option<K>| async move {
            let page = self.engine.origin.guard(lister(after.clone())).await;
            let page = page.map_err(|error| error.to_string())?;
            // A lister that ignores `after` has given everything the first time.
            let last = page.last().cloned().filter(|last| Some(last) != after.as_ref());
            Ok(last.map(|last| (page, Some(last))))
        })
    }

    pub(super) fn report_listing(&self, cause: String) {
        tracing::warn!(cache = self.engine.name, cause, "keys were not listed");
        self.report(Error::Unlisted(cause));
    }
}
