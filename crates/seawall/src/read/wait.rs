//! Waiting for the flights that other callers lead.

use std::future::poll_fn;
use std::time::Duration;

use seawall_local::Lookup;
use tokio::time::Instant;

use crate::cache::{Key, Value};
use crate::engine::{Began, Engine, Step};
use crate::error::Error;
use crate::gate::Outcome;

use super::{Waits, Want};
use crate::remote::{DEAD_LEASE, Missed};

impl<K: Key, V: Value> Engine<K, V> {
    /// How long a read waits for others' loads: the longest load, after the longest that a dead
    /// instance's lease can stand in the way.
    pub fn patience(&self) -> Duration {
        let lease = if self.remote.is_some() { DEAD_LEASE } else { Duration::ZERO };
        self.origin.longest_load().saturating_add(lease)
    }

    /// Waits for the flights that others lead. Returns false as soon as a key must begin again.
    pub(super) async fn wait<Q: Lookup<K> + ?Sized, E: 'static>(
        &self,
        wants: &mut [Want<'_, Q, K, V>],
        began: Began,
        waits: Waits,
        since: &mut Option<Instant>,
    ) -> Result<bool, Error<E>> {
        let first_wait = since.is_none();
        // What a glance saw will be out of date by the end of the wait.
        for want in wants.iter_mut().filter(|want| matches!(want.missed, Missed::Empty(..))) {
            want.missed = Missed::Unknown;
        }
        for want in wants {
            if let Step::Wait(waiter) = &want.step {
                let waited = since.get_or_insert_with(Instant::now).elapsed();
                let patience = self.patience().saturating_sub(waited);
                let opening = poll_fn(|context| waiter.poll_open(context));
                if waits.within(patience, opening).await.is_none() {
                    if first_wait {
                        self.give_up(want.key, waiter);
                    }
                    self.fall_back(want, &Error::TimedOut)?;
                }
            }
            if self.must_begin(want, began)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether `want` has neither an answer nor a flight to expect one from. If the flight that it
    /// waits for has ended, this takes its outcome.
    #[inline]
    pub fn must_begin<Q: Lookup<K> + ?Sized, E: 'static>(
        &self,
        want: &mut Want<'_, Q, K, V>,
        began: Began,
    ) -> Result<bool, Error<E>> {
        let Step::Wait(waiter) = &want.step else { return Ok(matches!(want.step, Step::Begin)) };
        match waiter.outcome().as_deref() {
            None => {}
            Some(Outcome::Loaded(fill)) => match self.share(fill, began, want.declared.is_some()) {
                Some(answer) => {
                    if let Some(names) = want.declared.as_deref().filter(|_| !fill.declared) {
                        self.attach(want.key, names);
                    }
                    want.step = Step::Done(answer);
                }
                None => return Ok(true),
            },
            // A leader with another type of error has none to share.
            Some(Outcome::Failed(error)) => match error.downcast_ref() {
                Some(error) => self.fall_back(want, error)?,
                None => return Ok(true),
            },
            Some(Outcome::Abandoned) => return Ok(true),
        }
        Ok(false)
    }

    pub fn fall_back<Q: Lookup<K> + ?Sized, E>(
        &self,
        want: &mut Want<'_, Q, K, V>,
        error: &Error<E>,
    ) -> Result<(), Error<E>> {
        let spare = self.spare(want.key, want.declared.as_deref());
        want.has_failed = spare.is_none();
        want.step = Step::Done(spare.ok_or_else(|| error.clone())?);
        Ok(())
    }
}
