//! A cache's parts, and the steps that change a key under its fence. Nothing here waits; `read/` and
//! `write.rs` put the steps in order.

mod land;
mod replace;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use seawall_local::{Age, Lookup};

pub(crate) use self::land::Landing;
use crate::answer::{Answer, Note, Source};
use crate::attribute::Owners;
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::fill::Fill;
use crate::filter::Filter;
use crate::flights::{Flight, Flights, Lead, Need};
use crate::freshness::Standing;
use crate::gate::{Gate, Waiter};
use crate::load::{Load, bequeath};
use crate::local::Local;
use crate::origin::Guard;
use crate::read::{Manner, Takes, Waits};
use crate::remote::{Tier, WriteKey};
use crate::tags::{TagSet, Tags};
use crate::wall::Seawall;

/// Callers past this many on one key get `Error::Overloaded`.
const MOST_WAITERS: usize = 100_000;

pub(crate) struct Engine<K, V> {
    pub local: Local<K, V>,
    pub remote: Option<Box<Tier<K, V>>>,
    pub flights: Flights<K, V>,
    pub filter: Option<Box<Filter>>,
    pub origin: Arc<Guard>,
    pub owners: Owners,
    /// `None` for a key without serde.
    pub write_key: Option<WriteKey<K>>,
    /// The reads that another's load has answered.
    pub shared: AtomicU64,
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
    pub manner: Manner,
    pub load: Option<Arc<Load>>,
}

/// When a read began.
#[derive(Clone, Copy)]
pub(crate) struct Began {
    pub sequence: u64,
    /// Zero without a remote tier.
    pub time: u64,
    pub is_background: bool,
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
                let (takes, is_stale) = (round.manner.takes, || !age.is_under(stored.ttl()));
                let note = match takes.judge(self.local.standing(stored, age), is_stale) {
                    Standing::Settled => Some(Note::Nothing),
                    Standing::Due if flight.is_some() => Some(Note::Nothing),
                    Standing::Due => (takes == Takes::Usable).then_some(Note::Due),
                    Standing::Spare => return None,
                };
                need = Need::Refresh;
                note.map(|note| Answer { note, ..self.local.serve(stored, age) })
            });
            if let Some(answer) = served.flatten() {
                if !round.manner.is_background {
                    fence.tally().hits += 1;
                    fence.tally().stale += u64::from(answer.stale);
                    fence.tally().absent += u64::from(answer.value.is_none());
                }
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
            Load::new(
                self.tags(),
                Some(&self.origin),
                round.parent.cloned(),
                round.has_permit,
                round.manner,
            )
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
            // Nested reads joined it because it had a permit. If it may have to queue for one again,
            // which their parents may hold, they must begin again and overtake it.
            let goes_on = !flight.void && (round.has_permit || !flight.load.is_admitted());
            if goes_on {
                (flight.load, flight.tags) = self.enlist(declared, round);
            }
            goes_on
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
        // The task that leads it may need the very thread that would wait.
        if round.manner.waits == Waits::Blocking && flight.load.manner.waits != Waits::Blocking {
            flight.void = true;
            return Ok(None);
        }
        let gate = flight.gate.get_or_insert_with(Gate::new);
        if Arc::strong_count(gate) > MOST_WAITERS {
            return Err(Error::Overloaded);
        }
        Ok(Some(gate.join()))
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
            self.shared.fetch_add((!began.is_background).into(), Relaxed);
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

    /// Frees a key whose leader is past its deadline, and is not being dropped.
    pub fn give_up<Q: Lookup<K> + ?Sized>(&self, key: &Q, waiter: &Waiter<V>) {
        if let Some(flight) = self.flights.lock(key).flight(key)
            && !flight.load.manner.is_untimed
            && flight.gate.as_ref().is_some_and(|gate| Arc::ptr_eq(gate, &waiter.gate))
        {
            flight.void = true;
        }
    }
}
