//! Gathers single misses into one load.
//!
//! A batch's read begins only after its last key has joined, so no caller gets a value from before
//! its own call. The read leaves alone the keys that others are loading, and their callers wait for
//! those themselves: one slow load must not hold up a whole batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::Shared;
use crate::answer::{Answer, Source};
use crate::cache::{Key, Value};
use crate::entries::load_led;
use crate::error::Error;
use crate::read::{Manner, Want};
use crate::remote::Missed;

/// A batch leaves once no key has joined it for this long.
const QUIET: Duration = Duration::from_millis(1);
/// A batch that fails is tried in this many parts, and further only if one of them succeeds.
const PARTS: usize = 4;

pub(super) struct Gatherer<K, V, E> {
    open: Mutex<Option<Open<K, V, E>>>,
    under_way: AtomicUsize,
    was_crowded: AtomicBool,
}

/// The batch that is filling, and the room that it has left.
type Open<K, V, E> = (mpsc::UnboundedSender<Miss<K, V, E>>, usize);

struct Miss<K, V, E> {
    key: K,
    missed: Missed,
    reply: Reply<V, E>,
}

/// Dropping it leaves the key to its caller.
type Reply<V, E> = oneshot::Sender<Result<Answer<V>, Error<E>>>;

impl<K, V, E> Default for Gatherer<K, V, E> {
    fn default() -> Self {
        Self { open: Mutex::new(None), under_way: 0.into(), was_crowded: false.into() }
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    /// `None` if the caller must read the key itself.
    pub(super) async fn gather(
        self: &Arc<Self>,
        key: K,
        missed: Missed,
    ) -> Option<Result<Answer<V>, Error<E>>> {
        let (reply, answer) = oneshot::channel();
        if let Some(new) = self.join_batch(Miss { key, missed, reply }) {
            let shared = self.clone();
            tokio::spawn(async move {
                let misses = shared.collect(new).await;
                shared.gatherer.under_way.fetch_add(1, Relaxed);
                let _ended = Ended(&shared.gatherer.under_way);
                shared.load_together(misses).await;
            });
        }
        answer.await.ok()
    }

    /// Returns the batch if it is a new one.
    fn join_batch(
        &self,
        mut miss: Miss<K, V, E>,
    ) -> Option<mpsc::UnboundedReceiver<Miss<K, V, E>>> {
        let (mut open, mut new) = (self.gatherer.open.lock(), None);
        loop {
            let (batch, room) = open.take().unwrap_or_else(|| {
                let (batch, misses) = mpsc::unbounded_channel();
                new = Some(misses);
                (batch, self.batch_size)
            });
            match batch.send(miss) {
                Ok(()) => {
                    *open = (room > 1).then_some((batch, room - 1));
                    return new;
                }
                Err(has_left) => miss = has_left.0,
            }
        }
    }

    async fn collect(
        &self,
        mut batch: mpsc::UnboundedReceiver<Miss<K, V, E>>,
    ) -> Vec<Miss<K, V, E>> {
        let Gatherer { under_way, was_crowded, .. } = &self.gatherer;
        let (mut misses, began) = (Vec::new(), Instant::now());
        tokio::task::yield_now().await;
        // A caller that misses one key after another has nobody to wait for.
        let is_alone =
            batch.len() == 1 && under_way.load(Relaxed) == 0 && !was_crowded.load(Relaxed);
        while !is_alone
            && began.elapsed() < self.settings.gather
            && timeout(QUIET, batch.recv_many(&mut misses, self.batch_size))
                .await
                .is_ok_and(|count| count > 0)
        {}
        batch.close();
        while batch.recv_many(&mut misses, self.batch_size).await > 0 {}
        was_crowded.store(misses.len() > 1, Relaxed);
        misses
    }

    async fn load_together(&self, misses: Vec<Miss<K, V, E>>) {
        let mut seats = HashMap::<K, Seat<K, V, E>>::default();
        for Miss { key, missed, reply } in misses.into_iter().filter(|miss| !miss.reply.is_closed())
        {
            let seat = || Seat { key: key.clone(), missed, replies: Vec::new() };
            seats.entry(key.clone()).or_insert_with(seat).replies.push(reply);
        }
        // The callers have nothing to do with each other, so one's bad key must not fail the rest.
        let mut failed = Vec::from_iter(self.try_batch(seats.into_values().collect()).await);
        let (mut may_split, mut origin_answers) = (true, false);
        loop {
            let mut parts = Vec::new();
            for (mut seats, error) in failed {
                if seats.len() == 1 || !may_split {
                    seats.drain(..).for_each(|seat| seat.answer(Err(error.clone())));
                }
                let size = seats.len().div_ceil(PARTS);
                while !seats.is_empty() {
                    parts.push(self.try_batch(seats.split_off(seats.len().saturating_sub(size))));
                }
            }
            if parts.is_empty() {
                return;
            }
            let outcomes = join_all(parts).await;
            origin_answers |= outcomes.iter().any(Option::is_none);
            (failed, may_split) = (outcomes.into_iter().flatten().collect(), origin_answers);
        }
    }

    /// Answers the seats. Those for which the loader failed it returns instead, with the error.
    async fn try_batch(
        &self,
        mut seats: Vec<Seat<K, V, E>>,
    ) -> Option<(Vec<Seat<K, V, E>>, Error<E>)> {
        let keys: Vec<_> = seats.iter().map(|seat| seat.key.clone()).collect();
        let mut wants = Vec::with_capacity(keys.len());
        for (key, seat) in keys.iter().zip(&mut seats) {
            wants.push(Want { missed: std::mem::take(&mut seat.missed), ..Want::new(key, None) });
        }
        let (began, manner) = (self.engine.began(), Manner { skips_others: true, ..Self::MANNER });
        let read = self.engine.read(&mut wants, manner, |wants| load_led(wants, &mut &self.loader));
        let error = read.await.err();

        let mut failed = Vec::new();
        for (mut want, seat) in wants.into_iter().zip(seats) {
            match &error {
                Some(Error::Origin(_)) if want.has_failed => failed.push(seat),
                Some(error) if want.has_failed => seat.answer(Err(error.clone())),
                // A flight that it joined may have ended meanwhile.
                _ => match (self.engine.must_begin(&mut want, began), want.answer()) {
                    (_, Some(answer)) => {
                        self.engine.shared.fetch_add(seat.replies.len() as u64 - 1, Relaxed);
                        seat.answer(Ok(answer));
                    }
                    (Err(error), None) => seat.answer(Err(error)),
                    (Ok(_), None) => {}
                },
            }
        }
        error.filter(|_| !failed.is_empty()).map(|error| (failed, error))
    }
}

/// A key of a batch, and its callers.
struct Seat<K, V, E> {
    key: K,
    missed: Missed,
    replies: Vec<Reply<V, E>>,
}

impl<K, V, E> Seat<K, V, E> {
    fn answer(self, mut outcome: Result<Answer<V>, Error<E>>) {
        for reply in self.replies {
            let _or_cancelled = reply.send(outcome.clone());
            if let Ok(Answer { source: source @ Source::Origin, .. }) = &mut outcome {
                *source = Source::Flight;
            }
        }
    }
}

struct Ended<'c>(&'c AtomicUsize);

impl Drop for Ended<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
