//! Works off a backlog: in batches, at the origin's background rate, and again after a failure.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::Semaphore;

use super::Shared;
use super::backlog::{Backlog, Tries};
use crate::answer::Note;
use crate::cache::{Key, Value};
use crate::engine::Step;
use crate::entries::load_led;
use crate::error::Error;
use crate::read::{Manner, Takes, Want};

/// Enough to single out a bad key in a batch of a thousand.
const MOST_FAILURES: u32 = 4;

/// Why keys are being loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chore {
    /// Reads are being served values that will soon end. It cannot wait behind a warm-up, so it is
    /// not paced. It is tried again only to find a bad key, since the next read will ask anyway.
    Due,
    /// A read or the schedule would like them, and will ask again.
    Wanted,
    /// They have changed, and are tried for as long as it takes.
    Changed,
    Warming,
}

/// What became of one read of a batch.
struct Attempt<K> {
    left: Vec<K>,
    loaded: usize,
    /// Whether the keys or the loader failed, and not just the guard or another instance.
    has_failed: bool,
    /// Whether it was only that the keys' turn at the rate had not come.
    was_early: bool,
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    /// Never ends.
    pub(super) async fn work(&self, backlog: &Backlog<K>, chore: Chore) {
        let origin = &self.engine.origin;
        let pace = Some(&origin.pace).filter(|_| chore != Chore::Due);
        let size = pace.map_or(self.batch_size, |pace| self.batch_size.min(pace.largest_batch));
        let own_lanes = || Arc::new(Semaphore::new(self.loads_at_once()));
        let lanes = &*pace.map_or_else(own_lanes, |pace| pace.lanes.clone());

        let departures = stream::repeat(()).then(move |()| async move {
            backlog.ready(size, self.settings.gather).await;
            if let Some(pace) = pace {
                pace.admit(size).await;
            }
            let lane = lanes.acquire().await;
            let (keys, tries) = backlog.take(size);
            pace.inspect(|pace| pace.refund(size - keys.len()));
            (keys, tries, lane)
        });
        let run = move |(keys, tries, _lane): (Vec<K>, Tries, _)| async move {
            let _held_throughout = _lane;
            let attempt = self.attempt(&keys, tries, chore).await;
            pace.inspect(|pace| pace.refund(keys.len().saturating_sub(attempt.loaded)));
            self.settle(backlog, keys.len(), attempt, tries, chore);
        };
        departures.for_each_concurrent(None, run).await;
    }

    async fn attempt(&self, keys: &[K], tries: Tries, chore: Chore) -> Attempt<K> {
        let (engine, is_due) = (&*self.engine, chore == Chore::Due);
        let must_share = chore == Chore::Changed && self.settings.is_active();
        if must_share && engine.remote.is_some() {
            // A local copy from an outage says nothing of what the other instances are served.
            keys.iter().for_each(|key| engine.invalidate(key));
        }
        let manner = Manner {
            learns: true,
            takes: match (is_due, tries.failed) {
                (false, _) => Takes::Fresh,
                (true, 0) => Takes::Settled,
                (true, _) => Takes::Nothing,
            },
            is_suspect: tries.failed >= 2,
            skips_others: is_due,
            is_background: true,
            is_paced: !is_due,
            ..Manner::default()
        };
        let mut wants: Vec<_> = keys.iter().map(|key| Want::new(key, None)).collect();
        let mut loaded = 0;
        let calls = std::sync::atomic::AtomicUsize::new(0);
        let mut loader = |keys: Vec<K>| {
            loaded += keys.len();
            calls.fetch_add(1, Relaxed);
            (self.loader)(keys).inspect(|rows| _ = calls.fetch_sub(rows.is_ok().into(), Relaxed))
        };
        let read = engine.read(&mut wants, manner, |wants| load_led(wants, &mut loader));
        // The panic hook has reported a loader's panic, and the other keys still need loading.
        let outcome = AssertUnwindSafe(read).catch_unwind().await;

        let was_early = matches!(outcome, Ok(Ok(()))) && wants.iter().any(Want::is_led);
        // These come of the keys themselves, and would come again.
        let has_failed = calls.load(Relaxed) > 0
            || matches!(
                outcome,
                Err(_) | Ok(Err(Error::Invalid(_) | Error::TooManyTags | Error::Cycle))
            );
        if let Ok(Err(error)) = outcome {
            self.report(error);
        }
        let is_current = |want: &Want<'_, K, K, V>| match &want.step {
            Step::Done(answer) => match answer.note {
                Note::Void if chore == Chore::Changed => false,
                Note::Unshared if must_share => false,
                _ if is_due => !has_failed,
                _ => !answer.stale,
            },
            _ => false,
        };
        let left = wants.iter().filter(|want| !is_current(want)).map(|want| want.key.clone());
        Attempt { left: left.collect(), loaded, has_failed, was_early }
    }

    fn settle(
        &self,
        backlog: &Backlog<K>,
        taken: usize,
        attempt: Attempt<K>,
        mut tries: Tries,
        chore: Chore,
    ) {
        let Attempt { mut left, has_failed, was_early, .. } = attempt;
        tries.all += u32::from(!was_early);
        tries.failed += u32::from(has_failed);
        let gives_up = match chore {
            Chore::Due => !has_failed || tries.failed >= MOST_FAILURES - 1 || taken == 1,
            Chore::Wanted => tries.all >= MOST_FAILURES,
            Chore::Changed => false,
            Chore::Warming if self.engine.origin.is_healthy() => tries.failed >= MOST_FAILURES,
            // It failed as a probe, which says little about its keys.
            Chore::Warming => tries.failed >= 5 * MOST_FAILURES,
        };
        if chore == Chore::Warming {
            self.warmed.fetch_add((taken - left.len()) as u64, Relaxed);
        }
        let given_up = if gives_up { std::mem::take(&mut left).len() } else { 0 };
        backlog.settle(taken, left, tries, given_up);
    }

    /// Keeps the error for [`LoadingCache::last_error`](super::LoadingCache::last_error). That the
    /// breaker is open says less than what opened it.
    pub(super) fn report(&self, error: Error<E>) {
        let mut last = self.last_error.lock();
        if last.is_none() || !matches!(error, Error::BreakerOpen) {
            *last = Some(error);
        }
    }
}
