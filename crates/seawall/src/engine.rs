//! A cache's parts, and the steps that change a key under its fence. Nothing here waits; `read.rs`
//! puts the steps in order.

use std::any::Any;
use std::sync::Arc;

use seawall_local::{Age, Lookup};

use crate::answer::{Answer, Loaded, Source};
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::flights::{Flight, Flights, Lead};
use crate::gate::{Gate, Outcome, Waiter};
use crate::load::{Load, bequeath};
use crate::local::{Local, Standing};
use crate::origin::Guard;
use crate::stored::{Fill, Stored};
use crate::tags::{Inherited, MOST_TAGS, TagSet, Tags};
use crate::wall::Seawall;

/// Callers past this many on one key get `Error::Overloaded`.
const MOST_WAITERS: usize = 100_000;

pub(crate) struct Engine<K, V> {
    pub local: Local<K, V>,
    pub flights: Flights<K, V>,
    pub origin: Arc<Guard>,
    pub name: String,
    pub wall: Seawall,
}

/// Where a read stands with one key.
pub(crate) enum Step<'e, K, V> {
    Begin,
    Lead(Lead<'e, K, V>),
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
    /// Whether it leads a key with nothing to serve, and so must queue at a full bulkhead.
    pub needed: bool,
}

/// What all the keys of a finished load have in common.
pub(crate) struct Landing {
    pub stamp: u64,
    pub took: u64,
    pub inherited: Option<Arc<Inherited>>,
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
            if let Some(outdated) = flight.take_if(|flight| self.is_outdated(flight)) {
                outdated.void = true;
            }

            let mut needed = true;
            let served = self.local.find(values, key, declared, |stored, age| {
                let serve = match self.local.standing(stored, age) {
                    Standing::Settled => true,
                    Standing::Due => flight.is_some(),
                    Standing::Spare => return None,
                };
                needed = false;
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

            round.needed |= needed;
            let load = round.load.get_or_insert_with(|| {
                Load::new(self.tags(), &self.origin, round.parent.cloned(), round.has_permit)
            });
            let tags = declared.map(|names| self.tags().set(names, load.stamp));
            Ok(Step::Lead(fence.start(key.to_key(), load.clone(), tags)))
        })
    }

    /// Whether a tag or `clear` has already doomed what the flight will bring.
    fn is_outdated(&self, flight: &Flight<K, V>) -> bool {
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

    /// Ends a flight with its value, which is stored unless an invalidation came first.
    #[inline]
    pub fn land(&self, lead: Lead<'_, K, V>, loaded: Loaded<V>, landing: &Landing) -> Answer<V> {
        let Loaded { value, ttl, tags: added } = loaded;
        let Landing { stamp, took, inherited } = landing;
        let added = (!added.is_empty()).then(|| self.tags().set(&added, *stamp));

        self.local.values.batch(|values| {
            let (mut fence, flight) = lead.land();
            let declared = flight.tags.is_some();
            let tags = union(flight.tags, added, inherited);
            bequeath(self.tags(), tags.as_deref());
            let fill =
                Fill { value: value.clone(), tags, declared, stamp: *stamp, ttl, took: *took };
            // Opened on the way out, also if the weigher panics.
            let _opening =
                flight.gate.map(|gate| Opening(gate, Some(Outcome::Loaded(fill.clone()))));

            fence.tally().loads += 1;
            if !flight.void && self.local.validity.holds(fill.stamp, fill.tags.as_deref()) {
                self.local.put(values, flight.key, fill);
            }
            drop(fence);
        });
        Answer::just_loaded(value, Source::Origin)
    }

    /// Ends a flight with an `Error`, and leaves the origin alone for a while if the key still
    /// has something to serve.
    pub fn fail(&self, lead: Lead<'_, K, V>, error: Arc<dyn Any + Send + Sync>) {
        self.local.values.batch(|values| {
            let (mut fence, flight) = lead.land();
            let _opening = flight.gate.map(|gate| Opening(gate, Some(Outcome::Failed(error))));
            fence.tally().failures += 1;
            if !flight.void {
                self.local.find(values, &flight.key, None, |stored, age| stored.back_off(age));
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

    /// A waiter's answer from its flight's value. `None` if a tag or `clear` may have invalidated
    /// it before the read `began`: a flight can learn of a tag after the waiter has joined.
    pub fn share(&self, fill: &Fill<V>, began: u64, declares: bool) -> Option<Answer<V>> {
        let tags = fill.tags.as_deref();
        let holds = (fill.declared || !declares) && self.local.validity.holds(fill.stamp, tags);
        (fill.stamp >= began || holds).then(|| {
            bequeath(self.tags(), tags);
            Answer::just_loaded(fill.value.clone(), Source::Flight)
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

    pub fn set<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        loaded: Loaded<V>,
        declared: Option<Vec<String>>,
    ) -> Result<(), Error> {
        let Loaded { value, ttl, tags: added } = loaded;
        if added.len() + declared.as_ref().map_or(0, Vec::len) > MOST_TAGS {
            self.invalidate(key);
            return Err(Error::TooManyTags);
        }
        let stamp = self.tags().sequence();
        let resolve = |names: &Vec<String>| self.tags().set(names, stamp);
        let tags = union(
            declared.as_ref().map(resolve),
            (!added.is_empty()).then(|| resolve(&added)),
            &None,
        );
        // A clone, so that a value that is not stored is dropped outside the fence.
        let mut fill =
            Fill { value: value.clone(), tags, declared: declared.is_some(), stamp, ttl, took: 0 };
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            // Given no tags, it keeps those of the entry that it replaces, or else of the flight.
            if fill.tags.is_none() {
                let flight = fence.flight(key).filter(|flight| !self.is_outdated(flight));
                fill.tags = flight.and_then(|flight| flight.tags.clone()).map(Box::new);
                fill.declared = fill.tags.is_some();
                self.local.find(values, key, None, |old: &Stored<V>, _| {
                    if let Some(tags) = old.tags() {
                        (fill.tags, fill.declared) = (Some(tags.clone().into()), old.is_declared());
                    }
                });
            }
            fence.void(key);
            self.local.put(values, key.to_key(), fill);
        });
        Ok(())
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
) -> Option<Box<TagSet>> {
    if declared.is_none() && added.is_none() && inherited.is_none() {
        return None;
    }
    let own = declared.into_iter().chain(added).flat_map(|set| set.own).collect();
    Some(Box::new(TagSet { own, inherited: inherited.clone() }))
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
