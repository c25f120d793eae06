//! The one read path, for whatever a plain hit did not answer. A single read is a batch of one.
//!
//! ```text
//! local tier → join or start the flight → remote read → lease → origin guard → loader → fenced fill
//! ```
//!
//! A read loads the keys that it leads before it waits for any other, and waits for other
//! instances before it waits for this one, so batches that overlap cannot deadlock.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;

use seawall_local::Lookup;
use tokio::time::{Instant, timeout};

use crate::answer::{Answer, Loaded, Source};
use crate::cache::{Key, Value};
use crate::engine::{Began, Engine, Landing, Round, Step};
use crate::error::Error;
use crate::flights::{Lead, Need};
use crate::gate::Outcome;
use crate::load::{Load, bequeath};
use crate::local::Accept;
use crate::origin::{Pass, Turn};
use crate::remote::{Claims, Visit};
use crate::tags::MOST_TAGS;

/// A key that a read wants.
pub(crate) struct Want<'a, Q: ?Sized, K, V> {
    pub key: &'a Q,
    pub declared: Option<Vec<String>>,
    pub step: Step<'a, K, V>,
}

impl<'a, Q: ?Sized, K, V> Want<'a, Q, K, V> {
    pub fn new(key: &'a Q, declared: Option<Vec<String>>) -> Self {
        Self { key, declared, step: Step::Begin }
    }

    pub fn is_led(&self) -> bool {
        matches!(self.step, Step::Lead(_))
    }

    /// Call it on a want that is led.
    #[inline]
    pub fn take_lead(&mut self) -> Lead<'a, K, V> {
        match std::mem::replace(&mut self.step, Step::Begin) {
            Step::Lead(lead) => lead,
            _ => unreachable!("only a led key is landed"),
        }
    }

    /// `None` if the read failed, or was a `get` that missed.
    #[inline]
    pub fn answer(self) -> Option<Answer<V>> {
        if let Step::Done(answer) = self.step { Some(answer) } else { None }
    }

    /// Call it after a read has succeeded.
    #[inline]
    pub fn into_answer(self) -> Answer<V> {
        self.answer().expect("a read answers every key")
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Answers every want. `loader` is shown them all, and gives a result for each that
    /// [is led](Want::is_led), in order. It is called again only for keys it was not asked for.
    /// It `learns` if it can add tags.
    pub async fn read<'a, Q, E, L, F, I>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
        learns: bool,
        mut loader: L,
    ) -> Result<(), Error<E>>
    where
        Q: Lookup<K> + ?Sized,
        E: Send + Sync + 'static,
        L: FnMut(&[Want<'a, Q, K, V>]) -> F,
        F: Future<Output = Result<I, E>>,
        I: AsRef<[Loaded<V>]> + IntoIterator<Item = Loaded<V>>,
    {
        let time = if self.remote.is_some() { self.wall.clock().now() } else { 0 };
        let began = Began { sequence: self.tags().sequence(), time };
        let parent = Load::current();
        let lender = parent.as_ref().and_then(|parent| parent.lender(&self.origin));
        let mut turn = Turn { lender, permit: None, queueing_since: None };
        let mut waiting_since = None;
        self.declare(wants, parent.is_some(), began.sequence)?;

        let mut visit = None;
        if let Some(tier) = &self.remote {
            let visit = visit.insert(Box::new(Visit::new(tier, wants, learns)?));
            if !tier.has_local() {
                Box::pin(self.glance(visit, wants, Accept::Settled { declares: false })).await;
            }
        }

        loop {
            let has_permit = turn.secure_permit();
            let mut round = Round { parent: parent.as_ref(), has_permit, load: None };
            for want in wants.iter_mut() {
                self.advance(want, began, &mut round)?;
            }

            if let Some(load) = round.load {
                let claims = match &mut visit {
                    Some(visit) => Box::pin(self.consult(visit, wants, load.stamp)).await?,
                    None => None,
                };
                if (visit.is_none() || claims.is_some())
                    && !self.load(wants, &mut loader, &load, &mut turn, claims).await?
                {
                    continue;
                }
            }
            (turn.permit, turn.queueing_since) = (None, None);

            if let Some(pause) = visit.as_mut().and_then(|visit| visit.follow(wants)) {
                Box::pin(pause).await;
            } else if self.wait(wants, began, &mut waiting_since).await? {
                return Ok(());
            }
        }
    }

    /// Answers the wants that the remote tier has a fresh value for. Never loads.
    pub async fn get<'a, Q: Lookup<K> + ?Sized>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
    ) -> Result<(), Error> {
        if let Some(tier) = &self.remote {
            self.glance(&mut Visit::new(tier, wants, false)?, wants, Accept::Fresh).await;
        }
        Ok(())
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

    /// Runs the loader for the keys that the read leads, and ends their flights. Returns false if
    /// it was overtaken at the bulkhead, and those keys must begin again.
    async fn load<'a: 'g, 'g, Q, E, L, F, I>(
        &'a self,
        wants: &mut [Want<'a, Q, K, V>],
        loader: &mut L,
        load: &Arc<Load>,
        turn: &mut Turn<'g>,
        mut claims: Option<Box<Claims>>,
    ) -> Result<bool, Error<E>>
    where
        Q: Lookup<K> + ?Sized,
        E: Send + Sync + 'static,
        L: FnMut(&[Want<'a, Q, K, V>]) -> F,
        F: Future<Output = Result<I, E>>,
        I: AsRef<[Loaded<V>]> + IntoIterator<Item = Loaded<V>>,
    {
        let (mut led, mut needed) = (0, false);
        for want in wants.iter() {
            if let Step::Lead(lead) = &want.step {
                needed |= lead.need == Need::Value
                    && !claims.as_ref().is_some_and(|claims| claims.is_refresh(led));
                led += 1;
            }
        }
        // A batch that is overtaken keeps its place in the queue, for the sake of its other keys,
        // unless it holds a lease that whoever overtook it needs.
        let leave = (led == 1 || claims.is_some()).then_some(&load.overtaken);

        let mut renewal = claims.as_mut().map(|claims| Box::pin(claims.renew(None)));
        let entry = alongside(renewal.as_mut(), self.origin.enter(turn, needed, leave)).await;
        if !load.admit() {
            turn.permit = entry.ok().map(Pass::into_permit);
            wants.iter_mut().filter(|want| want.is_led()).for_each(|want| want.step = Step::Begin);
            return Ok(false);
        }

        let start = self.wall.clock().coarse();
        let loaded = match entry {
            Ok(pass) => {
                alongside(renewal.as_mut(), pass.run(load.scope(async { loader(wants).await })))
                    .await
            }
            Err(refusal) => Err(refusal),
        };
        drop(renewal);
        let took = self.wall.clock().coarse() - start;
        let landing = Landing { stamp: load.stamp, took, inherited: load.take_inherited() };
        let loaded = loaded.and_then(|all| {
            if fits(wants, all.as_ref(), &landing) { Ok(all) } else { Err(Error::TooManyTags) }
        });

        match (loaded, self.remote.as_deref().zip(claims.as_deref_mut())) {
            (Ok(all), None) => {
                for (want, loaded) in wants.iter_mut().filter(|want| want.is_led()).zip(all) {
                    want.step = Step::Done(self.land(want.take_lead(), loaded, &landing));
                }
            }
            (Ok(all), Some((tier, claims))) => {
                let mut fills = self.fills(wants, all, &landing);
                Box::pin(self.store(tier, claims, &mut fills)).await;
                for (want, fill) in wants.iter_mut().filter(|want| want.is_led()).zip(fills) {
                    let landed = self.deliver(
                        want.take_lead(),
                        Source::Origin,
                        |tally| tally.loads += 1,
                        |_| fill,
                    );
                    want.step = Step::Done(landed.0);
                }
            }
            (Err(error), remote) => {
                if let Some((tier, claims)) = remote {
                    Box::pin(self.release(tier, claims, wants, &error, load.stamp)).await;
                }
                self.fail_all(wants, error)?;
            }
        }
        Ok(true)
    }

    fn fills<Q: ?Sized>(
        &self,
        wants: &[Want<'_, Q, K, V>],
        all: impl IntoIterator<Item = Loaded<V>>,
        landing: &Landing,
    ) -> Vec<crate::fill::Fill<V>> {
        let fill = |(want, loaded): (&Want<'_, Q, K, V>, _)| {
            let declared =
                want.declared.as_ref().map(|names| self.tags().set(names, landing.stamp));
            self.fill(declared, loaded, landing)
        };
        wants.iter().filter(|want| want.is_led()).zip(all).map(fill).collect()
    }

    #[cold]
    fn fail_all<Q: Lookup<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        wants: &mut [Want<'_, Q, K, V>],
        error: Error<E>,
    ) -> Result<(), Error<E>> {
        let shared = Arc::new(error);
        let mut result = Ok(());
        for want in wants.iter_mut().filter(|want| want.is_led()) {
            self.fail(want.take_lead(), shared.clone());
            result = result.and(self.fall_back(want, &shared));
        }
        result
    }

    /// Waits for the flights that others lead. Returns false as soon as a key must begin again.
    async fn wait<Q: Lookup<K> + ?Sized, E: 'static>(
        &self,
        wants: &mut [Want<'_, Q, K, V>],
        began: Began,
        since: &mut Option<Instant>,
    ) -> Result<bool, Error<E>> {
        let first_wait = since.is_none();
        for want in wants {
            if let Step::Wait(waiter) = &want.step {
                let waited = since.get_or_insert_with(Instant::now).elapsed();
                let patience = self.origin.longest_load().saturating_sub(waited);
                if timeout(patience, poll_fn(|context| waiter.poll_open(context))).await.is_err() {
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
    fn must_begin<Q: Lookup<K> + ?Sized, E: 'static>(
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
        want.step = Step::Done(spare.ok_or_else(|| error.clone())?);
        Ok(())
    }
}

/// Runs `work`, and meanwhile `chore`, if there is one.
#[inline]
pub(crate) async fn alongside<T>(
    mut chore: Option<impl Future<Output = ()> + Unpin>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let outcome = work.as_mut().poll(context);
        if outcome.is_pending() {
            chore.take_if(|chore| Pin::new(chore).poll(context).is_ready());
        }
        outcome
    })
    .await
}

/// Whether every loaded entry stays within the limit on tags.
#[inline]
fn fits<Q: ?Sized, K, V>(
    wants: &[Want<'_, Q, K, V>],
    all: &[Loaded<V>],
    landing: &Landing,
) -> bool {
    let inherited = landing.inherited.as_ref().map_or(0, |list| list.tags.len());
    wants.iter().filter(|want| want.is_led()).zip(all).all(|(want, loaded)| {
        want.declared.as_ref().map_or(0, Vec::len) + loaded.tags.len() + inherited <= MOST_TAGS
    })
}
