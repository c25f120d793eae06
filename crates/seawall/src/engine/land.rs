//! The ways that a flight ends.

use std::any::Any;
use std::sync::Arc;

use seawall_local::Span;

use crate::answer::{Answer, Loaded, Note, Source};
use crate::cache::{Key, Value};
use crate::fill::{Fill, Keep};
use crate::flights::Lead;
use crate::freshness::{Life, back_off};
use crate::gate::{Gate, Outcome};
use crate::load::bequeath;
use crate::stats::Tally;
use crate::tags::{Inherited, TagSet};

use super::Engine;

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
    /// Makes an entry of what a loader gave.
    #[inline]
    pub fn fill(&self, declared: Option<TagSet>, loaded: Loaded<V>, landing: &Landing) -> Fill<V> {
        let Loaded { value, ttl, tags: added, is_kept } = loaded;
        let Landing { stamp, took, inherited } = landing;
        let added = (!added.is_empty()).then(|| self.tags().set(&added, *stamp));
        Fill {
            life: match is_kept {
                true => self.local.freshness.life(value.is_none(), ttl, *took),
                false => Life::NONE,
            },
            value,
            declared: declared.is_some(),
            tags: union(declared, added, inherited),
            stamp: *stamp,
            age: 0,
            stale: false,
            trusted_until: u64::MAX,
            keep: Keep::Followed,
            note: Note::Nothing,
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
            let mut fill = fill(flight.tags);
            if flight.is_overtaken {
                fill.outdate();
            }
            bequeath(self.tags(), fill.tags.as_ref(), || fill.trusted_until);
            // It also keeps a value that is not stored from being dropped under the fence.
            let mut answer = fill.answer(source);
            // Opened on the way out, also if the weigher panics.
            let _opening =
                flight.gate.map(|gate| Opening(gate, Some(Outcome::Loaded(fill.clone()))));

            count(fence.tally());
            let holds = !flight.void && self.local.validity.holds(fill.stamp, fill.tags.as_ref());
            if holds {
                self.local.put(values, flight.key, fill);
            } else {
                answer.note = Note::Void;
            }
            drop(fence);
            (answer, holds)
        })
    }

    /// Ends a flight with an `Error`, and leaves the origin alone for a while if the key still
    /// has something to serve.
    pub fn fail(&self, lead: Lead<'_, K, V>, error: Arc<dyn Any + Send + Sync>) {
        self.fail_with(lead, Outcome::Failed(error));
    }

    pub fn fail_with(&self, lead: Lead<'_, K, V>, outcome: Outcome<V>) {
        self.call_off(lead, outcome, |tally| tally.failures += 1, back_off);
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
