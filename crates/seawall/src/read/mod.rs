//! The one read path, for whatever a plain hit did not answer. A single read is a batch of one.
//!
//! ```text
//! local tier → join or start the flight → remote read → lease → origin guard → loader → fenced fill
//! ```
//!
//! A read loads the keys that it leads before it waits for any other, and waits for other
//! instances before it waits for this one, so batches that overlap cannot deadlock.

mod lead;
mod manner;
mod wait;
mod want;

use seawall_local::Lookup;

pub(crate) use self::lead::alongside;
pub(crate) use self::manner::{Manner, Takes, Waits};
pub(crate) use self::want::Want;
use crate::answer::Loaded;
use crate::cache::{Key, Value};
use crate::engine::{Began, Engine, Round, Step};
use crate::error::Error;
use crate::load::{Load, bequeath};
use crate::origin::Turn;
use crate::remote::Visit;
use crate::tags::MOST_TAGS;

impl<K: Key, V: Value> Engine<K, V> {
    /// Answers every want. `loader` is shown them all, and gives a result for each that
    /// [is led](Want::is_led), in order. It is called again only for keys it was not asked for.
    pub async fn read<'a, Q, E, L, F, I>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
        manner: Manner,
        mut loader: L,
    ) -> Result<(), Error<E>>
    where
        Q: Lookup<K> + ?Sized,
        E: Send + Sync + 'static,
        L: FnMut(&[Want<'a, Q, K, V>]) -> F,
        F: Future<Output = Result<I, E>>,
        I: AsRef<[Loaded<V>]> + IntoIterator<Item = Loaded<V>>,
    {
        let began = Began { is_background: manner.is_background, ..self.began() };
        let parent = Load::current();
        let lender = parent.as_ref().and_then(|parent| parent.lender(&self.origin));
        let mut turn = Turn { lender, manner, ..Turn::default() };
        let mut waiting_since = None;
        self.declare(wants, parent.is_some(), began.sequence)?;

        let visit =
            self.remote.as_deref().map(|tier| Visit::new(tier, wants, manner).map(Box::new));
        let mut visit = visit.transpose()?;

        loop {
            let has_permit = turn.secure_permit();
            let mut round = Round { parent: parent.as_ref(), has_permit, manner, load: None };
            for want in wants.iter_mut() {
                self.advance(want, began, &mut round)?;
            }

            if let Some(load) = round.load {
                let claims = match &mut visit {
                    Some(visit) => Box::pin(self.consult(visit, wants, load.stamp)).await?,
                    None => None,
                };
                if visit.is_none() || claims.is_some() {
                    if manner.is_paced && !Box::pin(self.keep_pace(wants)).await {
                        return Ok(());
                    }
                    if !self.load(wants, &mut loader, &load, &mut turn, claims).await? {
                        continue;
                    }
                }
            }
            (turn.permit, turn.queueing_since) = (None, None);

            if manner.skips_others {
                if !wants.iter().any(|want| matches!(want.step, Step::Begin)) {
                    return Ok(());
                }
            } else if let Some(pause) = visit.as_mut().and_then(|visit| visit.follow(wants)) {
                Box::pin(pause).await;
            } else if self.wait(wants, began, manner.waits, &mut waiting_since).await? {
                return Ok(());
            }
        }
    }

    #[inline]
    pub fn began(&self) -> Began {
        let time = if self.remote.is_some() { self.wall.clock().now() } else { 0 };
        Began { sequence: self.tags().sequence(), time, is_background: false }
    }

    /// Waits for the led keys' turn at the background rate. Returns false if that is too far off to
    /// hold them meanwhile.
    fn keep_pace<Q: ?Sized>(
        &self,
        wants: &[Want<'_, Q, K, V>],
    ) -> impl Future<Output = bool> + use<'_, Q, K, V> {
        let led = wants.iter().filter(|want| want.is_led()).count();
        self.origin.pace.take(led, self.wall.remote().map(|remote| &**remote))
    }

    /// Checks the declared tags, and passes them on to the load that the read is nested in.
    #[inline]
    fn declare<Q: ?Sized, E>(
        &self,
        wants: &[Want<'_, Q, K, V>],
        nested: bool,
        began: u64,
    ) -> Result<(), Error<E>> {
        for names in wants.iter().filter_map(|want| want.declared.as_ref()) {
            if names.len() > MOST_TAGS {
                return Err(Error::TooManyTags);
            }
            if nested {
                bequeath(self.tags(), Some(&self.tags().set(names, began)), || u64::MAX);
            }
        }
        Ok(())
    }

    /// Begins a key, or begins it again if its flight has ended with nothing for this read.
    #[inline]
    fn advance<'a, Q: Lookup<K> + ?Sized, E: 'static>(
        &'a self,
        want: &mut Want<'a, Q, K, V>,
        began: Began,
        round: &mut Round<'_>,
    ) -> Result<(), Error<E>> {
        if matches!(want.step, Step::Follow(_))
            && let Step::Follow(lead) = std::mem::replace(&mut want.step, Step::Begin)
        {
            want.step = self.resume(lead, want.declared.as_deref(), round);
        }
        if self.must_begin(want, began)? {
            // The old waiter is dropped only now, and wakes the others to join the new flight.
            want.step = self.begin(want.key, want.declared.as_deref(), round)?;
        }
        Ok(())
    }
}
