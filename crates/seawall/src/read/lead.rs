//! What the leader of a flight does: origin guard, loader, fenced fill.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use seawall_local::Lookup;
use tokio::time::sleep;
use tracing::{Instrument, info_span};

use crate::answer::{Loaded, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Landing, Step};
use crate::error::Error;
use crate::flights::Need;
use crate::gate::Outcome;
use crate::load::Load;
use crate::origin::{Pass, Turn};
use crate::remote::{Claims, Tier};
use crate::stats::Tally;
use crate::tags::MOST_TAGS;

use super::Want;

const QUEUED_LEASE: Duration = Duration::from_millis(250);

impl<K: Key, V: Value> Engine<K, V> {
    /// Runs the loader for the keys that the read leads, and ends their flights. Returns false if
    /// it was overtaken or lost its leases at the bulkhead, and those keys must go round again.
    pub(super) async fn load<'a: 'g, 'g, Q, E, L, F, I>(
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
        // Their waiters must not have to wait for this load.
        for want in wants.iter_mut().filter(|want| matches!(want.step, Step::Follow(_))) {
            want.step = Step::Begin;
        }
        let (led, needed) = urgency(wants, claims.as_deref());
        // A batch that is overtaken keeps its place in the queue, for the sake of its other keys,
        // unless it holds a lease that whoever overtook it needs.
        let leave = (led == 1 || claims.is_some()).then_some(&load.overtaken);

        // Leases are not held for long in a queue: the loads ahead may be waiting for them, through
        // another instance. And only once, or busy instances would pass them round without end.
        let had_claims = claims.is_some();
        let hold = if turn.has_let_go { Duration::ZERO } else { QUEUED_LEASE };
        let letting_go = claims.as_ref().is_some_and(|claims| claims.has_leases()).then(|| {
            Box::pin(async {
                sleep(hold).await;
                claims = None;
            })
        });
        let entry = alongside(letting_go, self.origin.enter(turn, needed, leave)).await;
        let is_admitted = load.admit();
        if !is_admitted || claims.is_some() != had_claims {
            turn.permit = entry.ok().map(Pass::into_permit);
            turn.has_let_go |= is_admitted;
            for want in wants.iter_mut().filter(|want| want.is_led()) {
                let lead = want.take_lead();
                want.step = if is_admitted { Step::Follow(lead) } else { Step::Begin };
            }
            return Ok(false);
        }

        let start = self.wall.clock().coarse();
        let loaded = match entry {
            Ok(pass) => {
                let renewal = claims.as_mut().map(|claims| Box::pin(claims.renew(None)));
                let span = info_span!(
                    "seawall.load",
                    cache = self.name,
                    origin = self.origin.name,
                    keys = led
                );
                let loading = load.scope(async { loader(wants).await }).instrument(span);
                alongside(renewal, pass.run(loading, || load.is_excused())).await
            }
            // A refresh that finds no room is only put off.
            Err(refusal @ Error::Overloaded) if !needed => Err(refusal),
            Err(refusal) => {
                self.origin.meter.count(&refusal);
                Err(refusal)
            }
        };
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
                Box::pin(self.land_everywhere(
                    tier,
                    claims,
                    wants,
                    all.into_iter().collect(),
                    &landing,
                ))
                .await;
            }
            (Err(error), remote) => {
                if let Some((tier, claims)) = remote {
                    Box::pin(self.release(tier, claims, wants, &error, load.stamp)).await;
                }
                if matches!(error, Error::Overloaded) && !needed {
                    self.skip_refresh(wants);
                } else {
                    // The background has no use for a spare value, and wants the cause.
                    let cause = turn.manner.is_background.then(|| error.clone());
                    self.fail_all(wants, error)?;
                    cause.map_or(Ok(()), Err)?;
                }
            }
        }
        Ok(true)
    }

    /// Fills the remote tier under the claims, and then the local one.
    async fn land_everywhere<Q: ?Sized>(
        &self,
        tier: &Tier<K, V>,
        claims: &mut Claims,
        wants: &mut [Want<'_, Q, K, V>],
        all: Vec<Loaded<V>>,
        landing: &Landing,
    ) {
        let mut fills = Vec::with_capacity(all.len());
        for (want, loaded) in wants.iter().filter(|want| want.is_led()).zip(all) {
            let declared =
                want.declared.as_ref().map(|names| self.tags().set(names, landing.stamp));
            fills.push(self.fill(declared, loaded, landing));
        }
        self.store(tier, claims, &mut fills).await;
        for (want, fill) in wants.iter_mut().filter(|want| want.is_led()).zip(fills) {
            let count = |tally: &mut Tally| tally.loads += 1;
            let (answer, _) = self.deliver(want.take_lead(), Source::Origin, count, |_| fill);
            want.step = Step::Done(answer);
        }
    }

    /// Ends a refresh that found the bulkhead full. Whoever has nothing to serve after all, since
    /// the entry has gone meanwhile, begins again and queues.
    #[cold]
    fn skip_refresh<Q: Lookup<K> + ?Sized>(&self, wants: &mut [Want<'_, Q, K, V>]) {
        for want in wants.iter_mut().filter(|want| want.is_led()) {
            self.fail_with(want.take_lead(), Outcome::Abandoned);
            want.step =
                self.spare(want.key, want.declared.as_deref()).map_or(Step::Begin, Step::Done);
        }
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
}

/// How many keys are led, and whether one has nothing to serve meanwhile. Only then does the load
/// queue at a full bulkhead.
#[inline]
fn urgency<Q: ?Sized, K, V>(wants: &[Want<'_, Q, K, V>], claims: Option<&Claims>) -> (usize, bool) {
    let (mut led, mut needed) = (0, false);
    for want in wants {
        if let Step::Lead(lead) = &want.step {
            needed |= lead.need == Need::Value && !claims.is_some_and(|all| all.is_refresh(led));
            led += 1;
        }
    }
    (led, needed)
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
