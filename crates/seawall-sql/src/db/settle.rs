//! Invalidates what has been written.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::Db;
use super::backend::Backend;
use super::plans::Plan;
use crate::catalog::{Catalog, Effect};
use crate::statement::Reach;
use crate::tags;

/// How long a write waits for the catalog.
const PATIENCE: Duration = Duration::from_secs(1);
/// By then a write whose connection broke has ended, and other instances know of a new schema.
const DOUBT: Duration = Duration::from_secs(2);

pub struct Write {
    pub plan: Arc<Plan>,
    pub tags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The database has answered. A statement that it refused may still have done a part.
    Ended,
    RolledBack,
    Unknown,
}

impl Outcome {
    pub fn of<T>(result: &Result<T, sqlx::Error>) -> Self {
        match result {
            Ok(_) | Err(sqlx::Error::Database(_)) => Self::Ended,
            Err(_) => Self::Unknown,
        }
    }
}

impl<DB: Backend> Db<DB> {
    /// The writes have succeeded whatever happens here: what the remote tier does not take is queued.
    pub(super) async fn settle(&self, writes: Vec<Write>, outcome: Outcome) {
        let (mut all, mut again) = (BTreeSet::new(), outcome == Outcome::Unknown);
        let mut has_catalog = true;
        for Write { mut plan, tags } in writes {
            let mut is_known = plan.meaning.outline.reach == Reach::Nothing;
            if is_known && !self.0.plans.is_current(&plan) {
                // Without it, the whole database is invalidated.
                let catalog = if has_catalog { self.try_to_catch_up().await } else { None };
                (is_known, has_catalog) = (catalog.is_some(), catalog.is_some());
                plan = self.0.plans.renew(&plan, catalog);
            }
            let unknown = (!is_known).then(|| Effect::unknown(&plan.meaning.outline, DB::DIALECT));
            let effect = unknown.as_ref().unwrap_or(&plan.meaning.effect);
            if outcome != Outcome::RolledBack || effect.is_immediate {
                again |= effect.reach == Reach::Schema && self.0.wall.remote_status().is_some();
                self.add_tags(effect, tags, &mut all);
            }
        }
        if all.contains(&tags::whole(&self.0.database)) {
            self.0.broad_writes.fetch_add(1, Relaxed);
        }
        if !all.is_empty() {
            let _or_queued = self.invalidate(Vec::from_iter(all), again).await;
        }
    }

    /// The catalog, unless that takes long. Its load then goes on, for the next write.
    pub(super) async fn try_to_catch_up(&self) -> Option<Arc<Catalog>> {
        let load = self.unstoppably(|Db(db)| async move { db.plans.catch_up(&db.pool).await });
        timeout(PATIENCE, load).await.ok()?.ok()
    }

    fn add_tags(&self, effect: &Effect, own: Vec<String>, all: &mut BTreeSet<String>) {
        let databases = effect.elsewhere.iter();
        for database in databases.chain((effect.reach > Reach::Nothing).then_some(&self.0.database))
        {
            all.insert(tags::whole(database));
            all.extend((effect.reach == Reach::Schema).then(|| tags::schema(database)));
        }
        let named =
            |table: &String| if own.is_empty() { table.clone() } else { tags::some_rows(table) };
        all.extend(effect.named.iter().map(named).chain(effect.further.iter().cloned()));
        all.extend(own);
    }

    /// Invalidates `tags` now, and again after the replica's lag, or if it is `in_doubt`.
    pub(super) async fn invalidate(
        &self,
        tags: Vec<String>,
        in_doubt: bool,
    ) -> Result<(), seawall::Error> {
        let lag = self.0.replica.as_ref().map(|(_, lag)| *lag);
        if let Some(delay) =
            lag.max(in_doubt.then(|| DOUBT.saturating_add(lag.unwrap_or_default())))
        {
            let (wall, tags, errand) =
                (self.0.wall.clone(), tags.clone(), self.0.errands.subscribe());
            tokio::spawn(async move {
                sleep(delay).await;
                let _or_queued = wall.invalidate_tags(&tags).await;
                drop(errand);
            });
        }
        self.0.wall.invalidate_tags(&tags).await
    }

    /// Runs `work` in its caller's task, and in one of its own if the caller is cancelled. The
    /// database would otherwise commit with nobody left to invalidate.
    pub(super) fn unstoppably<F>(&self, work: impl FnOnce(Self) -> F) -> Unstoppable<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (work, errand) = (work(self.clone()), self.0.errands.subscribe());
        Unstoppable(Some(Box::pin(async move {
            let _until_the_end = errand;
            work.await
        })))
    }
}

pub struct Unstoppable<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Future for Unstoppable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that a panic leaves nothing to be polled again.
        let mut work = self.0.take().expect("polled after its end");
        let outcome = work.as_mut().poll(context);
        self.0 = outcome.is_pending().then_some(work);
        outcome
    }
}

impl<T: Send + 'static> Drop for Unstoppable<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
