//! A cache's parts, and the steps that change a key under its fence. Nothing here waits; `read.rs`
//! puts the steps in order.

use std::any::Any;
use std::sync::Arc;

use seawall_local::{Age, Lookup, Span};

use crate::answer::{Answer, Loaded, Source};
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::fill::{Fill, Keep};
use crate::flights::{Fence, Flight, Flights, Lead, Need};
use crate::freshness::{Standing, back_off};
use crate::gate::{Gate, Outcome, Waiter};
use crate::load::{Load, bequeath};
use crate::local::{Local, Values};
use crate::origin::Guard;
use crate::remote::Tier;
use crate::stats::Tally;
use crate::stored::Stored;
use crate::tags::{Inherited, TagSet, Tags};
use crate::wall::Seawall;

/// Callers past this many on one key get `Error::Overloaded`.
const MOST_WAITERS: usize = 100_000;

pub(crate) struct Engine<K, V> {
    pub local: Local<K, V>,
    pub remote: Option<Box<Tier<K, V>>>,
    pub flights: Flights<K, V>,
    pub origin: Arc<Guard>,
    pub name: String,
    pub wall: Seawall,
}

/// Where a read stands with one key.
pub(crate) enum Step<'e, K, V> {
    Begin,
    Lead(Lead<'e, K, V>),
    /// It leads the flight, and waits for the instance that holds the lease.
    Follow(Lead<'e, K, V>),
    Wait(Waiter<V>),
    Done(Answer<V>),
}

/// One pass of a read over its keys. Those that it comes to lead share one load.
pub(crate) struct Round<'r> {
    /// The load that the read is nested in.
    pub parent: Option<&'r Arc<Load>>,
    /// Whether it has borrowed that load's permit.
    pub has_permit: bool,
    pub load: Option<Arc<Load>>,
}

/// When a read began.
#[derive(Clone, Copy)]
pub(crate) struct Began {
    pub sequence: u64,
    /// Zero without a remote tier.
    pub time: u64,
}

/// What all the keys of a finished load have in common.
pub(crate) struct Landing {
    pub stamp: u64,
    pub took: u64,
    pub inherited: Option<Arc<Inherited>>,
}

impl Landing {
    /// Of a value that was given, not loaded.
    pub fn at(stamp: u64) -> Self {
        Self { stamp, took: 0, inherited: None }
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    pub fn tags(&self) -> &Tags {
        &self.local.validity.tags
    }

    /// Serves the key from the local tier, joins its flight or starts one.
    #[inline]
    pub fn begin<Q: Lookup<K> + ?Sized, E>(
        &self,
        key: &Q,
        declared: Option<&[String]>,
        round: &mut Round<'_>,
    ) -> Result<Step<'_, K, V>, Error<E>> {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            let mut flight = fence.flight(key);
            if let Some(outdated) =
                flight.take_if(|flight| flight.yields || self.is_outdated(flight))
            {
                outdated.void = true;
            }

            let mut need = Need::Value;
            let served = self.local.find(values, key, declared, |stored, age| {
                let serve = match self.local.standing(stored, age) {
                    Standing::Settled => true,
                    Standing::Due => flight.is_some(),
                    Standing::Spare => return None,
                };
                need = Need::Refresh;
                serve.then(|| self.local.serve(stored, age))
            });
            if let Some(answer) = served.flatten() {
                fence.tally().hits += 1;
                fence.tally().stale += u64::from(answer.stale);
                return Ok(Step::Done(answer));
            }

            if let Some(flight) = flight
                && let Some(waiter) = self.join(flight, round)?
            {
                return Ok(Step::Wait(waiter));
            }

            let (load, tags) = self.enlist(declared, round);
            Ok(Step::Lead(fence.start(key.to_key(), load, tags, need)))
        })
    }

    /// The round's load, and the declared tags as they stand at its start.
    #[inline]
    fn enlist(
        &self,
        declared: Option<&[String]>,
        round: &mut Round<'_>,
    ) -> (Arc<Load>, Option<TagSet>) {
        let load = round.load.get_or_insert_with(|| {
            Load::new(self.tags(), Some(&self.origin), round.parent.cloned(), round.has_permit)
        });
        (load.clone(), declared.map(|names| self.tags().set(names, load.stamp)))
    }

    /// Moves a flight that has been following a lease to this round's load, waiters and all.
    pub fn resume<'e>(
        &self,
        lead: Lead<'e, K, V>,
        declared: Option<&[String]>,
        round: &mut Round<'_>,
    ) -> Step<'e, K, V> {
        let resumed = lead.with(|flight| {
            if !flight.void {
                (flight.load, flight.tags) = self.enlist(declared, round);
            }
            !flight.void
        });
        if resumed { Step::Lead(lead) } else { Step::Begin }
    }

    /// Whether a tag or `clear` has already doomed what the flight will bring.
    pub fn is_outdated(&self, flight: &Flight<K, V>) -> bool {
        let sequence = self.tags().sequence();
        flight.load.stamp != sequence
            && (!self.local.validity.holds(flight.load.stamp, flight.tags.as_ref())
                || flight.load.inherited_void(sequence))
    }

    /// Joins `flight`, or voids it and returns `None` for the caller to lead instead.
    fn join<E>(
        &self,
        flight: &mut Flight<K, V>,
        round: &Round<'_>,
    ) -> Result<Option<Waiter<V>>, Error<E>> {
        if let Some(parent) = round.parent {
            if parent.lineage().any(|load| std::ptr::eq(load, &*flight.load)) {
                return Err(Error::Cycle);
            }
            // Its leader may be queueing for a permit that this read's parent holds. Neither of
            // these conditions lets the leader overtake the read in turn.
            let is_deeper = || parent.depth(&self.origin) >= flight.load.depth(&self.origin);
            if (round.has_permit || is_deeper()) && flight.load.overtake() {
                flight.void = true;
                return Ok(None);
            }
        }
        let gate = flight.gate.get_or_insert_with(Gate::new);
        if Arc::strong_count(gate) > MOST_WAITERS {
            return Err(Error::Overloaded);
        }
        Ok(Some(gate.join()))
    }

    /// Makes an entry of what a loader gave.
    #[inline]
    pub fn fill(&self, declared: Option<TagSet>, loaded: Loaded<V>, landing: &Landing) -> Fill<V> {
        let Loaded { value, ttl, tags: added } = loaded;
        let Landing { stamp, took, inherited } = landing;
        let added = (!added.is_empty()).then(|| self.tags().set(&added, *stamp));
        Fill {
            life: self.local.freshness.life(value.is_none(), ttl, *took),
            value,
            declared: declared.is_some(),
            tags: union(declared, added, inherited),
            stamp: *stamp,
            age: 0,
            stale: false,
            trusted_until: u64::MAX,
            keep: Keep::Followed,
        }
    }

    /// Ends a flight with what its loader gave.
    #[inline]
    pub fn land(&self, lead: Lead<'_, K, V>, loaded: Loaded<V>, landing: &Landing) -> Answer<V> {
        let count = |tally: &mut Tally| tally.loads += 1;
        self.deliver(lead, Source::Origin, count, |declared| self.fill(declared, loaded, landing)).0
    }

    /// Ends a flight with a fill, which is made from the flight's declared tags. It is stored
    /// unless an invalidation came first; returns whether none did.
    #[inline]
    pub fn deliver(
        &self,
        lead: Lead<'_, K, V>,
        source: Source,
        count: impl FnOnce(&mut Tally),
        fill: impl FnOnce(Option<TagSet>) -> Fill<V>,
    ) -> (Answer<V>, bool) {
        self.local.values.batch(|values| {
            let (mut fence, flight) = lead.land();
            let fill = fill(flight.tags);
            bequeath(self.tags(), fill.tags.as_ref(), || fill.trusted_until);
            // It also keeps a value that is not stored from being dropped under the fence.
            let answer = fill.answer(source);
            // Opened on the way out, also if the weigher panics.
            let _opening =
                flight.gate.map(|gate| Opening(gate, Some(Outcome::Loaded(fill.clone()))));

            count(fence.tally());
            let holds = !flight.void && self.local.validity.holds(fill.stamp, fill.tags.as_ref());
            if holds {
                self.local.put(values, flight.key, fill);
            }
            drop(fence);
            (answer, holds)
        })
    }

    /// Ends a flight with an `Error`, and leaves the origin alone for a while if the key still
    /// has something to serve.
    pub fn fail(&self, lead: Lead<'_, K, V>, error: Arc<dyn Any + Send + Sync>) {
        self.call_off(lead, Outcome::Failed(error), |tally| tally.failures += 1, back_off);
    }

    /// Ends a refresh that another instance is already making.
    pub fn defer(&self, lead: Lead<'_, K, V>) {
        let put_off = |age, ttl| self.local.freshness.put_off(age, ttl);
        self.call_off(lead, Outcome::Abandoned, |_| (), put_off);
    }

    /// `due` is when to refresh the key's entry next, given its age and TTL.
    fn call_off(
        &self,
        lead: Lead<'_, K, V>,
        outcome: Outcome<V>,
        count: impl FnOnce(&mut Tally),
        due: impl FnOnce(Span, Span) -> Span,
    ) {
        self.local.values.batch(|values| {
            let (mut fence, flight) = lead.land();
            let _opening = flight.gate.map(|gate| Opening(gate, Some(outcome)));
            count(fence.tally());
            if !flight.void {
                self.local.find(values, &flight.key, None, |stored, age| {
                    stored.due.set(due(age.exact().into(), stored.ttl()));
                });
            }
            drop(fence);
        });
    }

    /// What to serve now that a load has failed. It is looked up afresh, since the entry that the
    /// read first saw may have expired or been invalidated during the load.
    pub fn spare<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        declared: Option<&[String]>,
    ) -> Option<Answer<V>> {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            let serve = |stored: &_, age: Age<'_>| self.local.serve(stored, age);
            let answer = self.local.find(values, key, declared, serve)?;
            fence.tally().stale += u64::from(answer.stale);
            Some(answer)
        })
    }

    /// A waiter's answer from its flight's value. `None` if it may have been invalidated before the
    /// read `began`: a flight can learn of a tag after the waiter has joined, or be out of touch
    /// with the other instances.
    pub fn share(&self, fill: &Fill<V>, began: Began, declares: bool) -> Option<Answer<V>> {
        let (tags, has_its_tags) = (fill.tags.as_ref(), fill.declared || !declares);
        let holds = has_its_tags && self.local.validity.holds(fill.stamp, tags);
        let is_newer = fill.stamp >= began.sequence && (has_its_tags || self.local.adopts);
        ((is_newer || holds) && began.time < fill.trusted_until).then(|| {
            bequeath(self.tags(), tags, || fill.trusted_until);
            fill.answer(Source::Flight)
        })
    }

    /// Gives declared tags to an entry that a load without them has just stored.
    pub fn attach<Q: Lookup<K> + ?Sized>(&self, key: &Q, declared: &[String]) {
        self.local.values.batch(|values| {
            let _fence = self.flights.lock(key);
            self.local.find(values, key, Some(declared), |_, _| ());
        });
    }

    /// Frees a key whose leader is neither finishing nor being dropped.
    pub fn give_up<Q: Lookup<K> + ?Sized>(&self, key: &Q, waiter: &Waiter<V>) {
        if let Some(flight) = self.flights.lock(key).flight(key)
            && flight.gate.as_ref().is_some_and(|gate| Arc::ptr_eq(gate, &waiter.gate))
        {
            flight.void = true;
        }
    }

    /// `set` without a remote tier, if the local one is as `expected`.
    pub fn put_if<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        loaded: Loaded<V>,
        declared: Option<&[String]>,
        expected: impl FnOnce(&Values<'_, K, V>) -> bool,
    ) -> bool {
        // So that a value that is not stored is dropped outside the fence.
        let _value = loaded.value.clone();
        let stamp = self.tags().sequence();
        let declared = declared.map(|names| self.tags().set(names, stamp));
        let mut fill = self.fill(declared, loaded, &Landing::at(stamp));
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            if !expected(values) {
                return false;
            }
            if fill.tags.is_none()
                && let Some((tags, declared)) = self.current_tags(values, &mut fence, key)
            {
                (fill.tags, fill.declared) = (Some(tags), declared);
            }
            fence.void(key);
            self.local.put(values, key.to_key(), fill);
            true
        })
    }

    /// Invalidates the key, and starts the flight that will bring its new value. Also returns the
    /// tags that it had.
    pub fn usurp<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        load: &Arc<Load>,
        declared: Option<&[String]>,
    ) -> (Lead<'_, K, V>, Option<(TagSet, bool)>) {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            let had = self.current_tags(values, &mut fence, key);
            fence.void(key);
            self.local.remove(values, key);
            let tags = declared.map(|names| self.tags().set(names, load.stamp));
            let tags = tags.or_else(|| had.clone().filter(|had| had.1).map(|had| had.0));
            (fence.start(key.to_key(), load.clone(), tags, Need::Value), had)
        })
    }

    /// The tags of the key's entry, or else of its flight, and whether they were declared.
    fn current_tags<Q: Lookup<K> + ?Sized>(
        &self,
        values: &Values<'_, K, V>,
        fence: &mut Fence<'_, K, V>,
        key: &Q,
    ) -> Option<(TagSet, bool)> {
        let of_entry = |old: &Stored<V>, _: Age<'_>| Some((old.tags()?.clone(), old.is_declared()));
        self.local.find(values, key, None, of_entry).flatten().or_else(|| {
            let flight = fence.flight(key).filter(|flight| !self.is_outdated(flight))?;
            Some((flight.tags.clone()?, true))
        })
    }

    pub fn invalidate<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            fence.void(key);
            self.local.remove(values, key);
        });
    }
}

#[inline]
fn union(
    declared: Option<TagSet>,
    added: Option<TagSet>,
    inherited: &Option<Arc<Inherited>>,
) -> Option<TagSet> {
    if declared.is_none() && added.is_none() && inherited.is_none() {
        return None;
    }
    let own = declared.into_iter().chain(added).flat_map(|set| set.own).collect();
    Some(TagSet { own, inherited: inherited.clone() })
}

/// Opens a gate when dropped.
struct Opening<V>(Arc<Gate<V>>, Option<Outcome<V>>);

impl<V> Drop for Opening<V> {
    fn drop(&mut self) {
        if let Some(outcome) = self.1.take() {
            self.0.open(outcome);
        }
    }
}
