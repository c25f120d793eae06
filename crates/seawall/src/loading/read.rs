//! What a loading cache does around the one read path.
//!
//! ```text
//! local tier → filter → remote tier → gathered with other misses → `Engine::read`
//! ```
//!
//! Whichever step finds a value that is due serves it, and leaves its refresh to the background.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use seawall_local::{Age, Lookup};

use super::Shared;
use crate::answer::{Answer, Note, Source};
use crate::cache::{Key, Value};
use crate::engine::Step;
use crate::entries::load_led;
use crate::error::Error;
use crate::load::Load;
use crate::local::Accept;
use crate::read::{Manner, Takes, Waits, Want};
use crate::stored::Stored;

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    pub(super) const MANNER: Manner = Manner {
        learns: true,
        takes: Takes::Usable,
        waits: Waits::Yielding,
        skips_others: false,
        is_background: false,
        is_paced: false,
        is_untimed: false,
        is_suspect: false,
    };

    /// Call it on each local hit.
    #[inline(always)]
    pub(super) fn note_hit<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        stored: &Stored<V>,
        age: Age<'_>,
    ) {
        if !age.is_under(stored.due.get()) {
            self.note_due(key, !age.is_under(stored.ttl()));
        }
    }

    #[cold]
    fn note_due<Q: Lookup<K> + ?Sized>(&self, key: &Q, is_stale: bool) {
        let mut fence = self.engine.flights.lock(key);
        fence.tally().stale += u64::from(is_stale);
        if fence.flight(key).is_none() {
            drop(fence);
            self.queue_due(key.to_key());
        }
    }

    /// An active value does not end, so its refresh can wait for the rate, and for its changes to settle.
    fn queue_due(&self, key: K) {
        match self.settings.is_active() {
            false => self.due.push([key]),
            true if self.changed.holds(&key) => {}
            true => self.scheduled.push([key]),
        }
    }

    pub(super) fn answer<Q: Lookup<K> + ?Sized>(
        &self,
        want: Want<'_, Q, K, V>,
    ) -> Option<Answer<V>> {
        let key = want.key;
        let answer = want.answer()?;
        if answer.note == Note::Due {
            self.queue_due(key.to_key());
        }
        Some(answer)
    }

    /// Answers what can be answered without the origin.
    pub(super) async fn look<Q: Lookup<K> + ?Sized, X>(
        &self,
        wants: &mut [Want<'_, Q, K, V>],
    ) -> Result<(), Error<X>> {
        let tier = self.engine.remote.as_deref();
        if let Some(filter) = &self.engine.filter {
            let mut verdicts = Vec::with_capacity(wants.len());
            verdicts.extend(wants.iter().map(|want| filter.rules_out(want.key, tier)));
            let verdicts = try_join_all(verdicts).await.map_err(Error::widen)?;
            for (want, _) in wants.iter_mut().zip(verdicts).filter(|(_, is_out)| *is_out) {
                filter.answered.fetch_add(1, Relaxed);
                let (source, note) = (Source::Filter, Note::Nothing);
                want.step = Step::Done(Answer {
                    value: None,
                    source,
                    age: Duration::ZERO,
                    stale: false,
                    note,
                });
            }
        }
        match (tier, wants) {
            (None, _) => Ok(()),
            (_, [want]) if want.is_done() => Ok(()),
            (Some(tier), [want]) => self.engine.glance(tier, want, Accept::Usable).await,
            (Some(tier), wants) => {
                Box::pin(self.engine.glance_all(tier, wants, Accept::Usable)).await
            }
        }
    }

    /// A read of one key that the local tier did not answer.
    pub(super) async fn miss<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        key: &Q,
    ) -> Result<Answer<V>, Error<E>> {
        let mut wants = [Want::new(key, None)];
        self.look(&mut wants).await?;
        // A nested read must stay in its parent's task, for the permit and the tags.
        if !wants[0].is_done()
            && self.batch_size > 1
            && Load::current().is_none()
            && !self.engine.is_loading(key)
        {
            let missed = std::mem::take(&mut wants[0].missed);
            if let Some(outcome) = self.gather(key.to_key(), missed).await {
                wants[0].step = Step::Done(outcome?);
            }
        }
        if !wants[0].is_done() {
            Box::pin(self.read(&mut wants)).await?;
        }
        let [want] = wants;
        Ok(self.answer(want).expect("a read answers every key"))
    }

    /// A read of many keys that the local tier did not answer.
    pub(super) async fn miss_all<'a, Q: Lookup<K>>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
    ) -> Result<(), Error<E>> {
        self.look(wants).await?;
        let unanswered = wants.iter_mut().filter(|want| !want.is_done());
        let mut copies: Vec<_> = Vec::new();
        for want in unanswered {
            copies.push(Want {
                missed: std::mem::take(&mut want.missed),
                ..Want::new(want.key, None)
            });
        }
        let mut reads = Vec::new();
        for batch in copies.chunks_mut(self.batch_size) {
            reads.push(Ok(self.read(batch)));
        }
        stream::iter(reads)
            .try_for_each_concurrent(self.loads_at_once(), std::convert::identity)
            .await?;
        for (want, copy) in wants.iter_mut().filter(|want| !want.is_done()).zip(copies) {
            want.step = copy.step;
        }
        Ok(())
    }

    async fn read<'a, Q: Lookup<K> + ?Sized>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
    ) -> Result<(), Error<E>> {
        self.engine.read(wants, Self::MANNER, |wants| load_led(wants, &mut &self.loader)).await
    }

    /// For one read of many keys, or for refreshes: they must leave room for other callers.
    pub(super) fn loads_at_once(&self) -> usize {
        (self.engine.origin.limits.max_loads / 2).clamp(1, 1024)
    }
}
