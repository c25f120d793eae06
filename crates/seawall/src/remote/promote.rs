//! Judges a value that the remote tier holds, and makes a fill of it.

use seawall_local::Span;

use super::coherence::Moment;
use super::format::names::Address;
use super::format::record::{Body, Form, Head, Id, to_span};
use super::look::Sight;
use super::space::count;
use super::tier::Tier;
use crate::answer::Note;
use crate::cache::{Key, Value};
use crate::codec::CodecError;
use crate::engine::Engine;
use crate::fill::{Fill, Keep};
use crate::freshness::{Freshness, Life, Standing};
use crate::tags::{Carried, TagSet};

/// A valid value in the remote tier, not yet decoded.
#[derive(Clone, Copy)]
pub(super) struct Found<'r> {
    pub head: &'r Head,
    pub body: &'r Body,
    pub payload: &'r [u8],
    pub life: Life,
    /// In milliseconds.
    age: u64,
}

impl Found<'_> {
    #[inline]
    pub fn age(&self) -> Span {
        to_span(self.age)
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.age() >= self.life.ttl
    }

    /// `None` if no policy could serve it.
    #[inline]
    pub fn standing(&self, freshness: &Freshness) -> Option<Standing> {
        let (age, Life { due, ttl, kept }) = (self.age(), self.life);
        (age < kept).then(|| freshness.standing(due, ttl, |span| age < span))
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    /// A record's value, if it was written for this version of the type. `now` is its node's time.
    #[inline]
    pub(super) fn found<'r>(
        &self,
        tier: &Tier<K, V>,
        head: &'r Head,
        payload: &'r [u8],
        now: u64,
    ) -> Option<Found<'r>> {
        let body = head.body.as_ref().filter(|body| body.shape == tier.shape)?;
        let (due, ttl) = (to_span(body.due), to_span(body.ttl));
        let life = match body.kept {
            0 => Life::NONE,
            _ => self.local.freshness.timetable(body.form == Form::Absent, due, ttl),
        };
        Some(Found { head, body, payload, life, age: now.saturating_sub(body.loaded_at) })
    }

    /// The valid value that a key was seen to hold, for a read that `declares` tags or not.
    #[inline]
    pub(super) fn seen<'r>(
        &self,
        tier: &Tier<K, V>,
        sight: &'r Sight,
        declares: bool,
    ) -> Option<Found<'r>> {
        self.found(tier, sight.entry(declares)?.0, sight.payload(), sight.now)
    }

    /// Whether a read that cannot load takes it.
    #[inline]
    pub(super) fn is_current(&self, found: &Found<'_>) -> bool {
        let Life { ttl, kept, .. } = found.life;
        found.age() < if self.local.freshness.is_active { kept } else { ttl }
    }

    /// Decodes a value that was valid at `checked`. `stamp` is from before then, and is needed only
    /// if the fill is going to a flight or to the load that the read is nested in.
    #[inline]
    pub(super) fn promote(
        &self,
        tier: &Tier<K, V>,
        found: &Found<'_>,
        address: &Address,
        checked: Moment,
        stamp: Option<u64>,
    ) -> Option<Fill<V>> {
        if found.body.form == Form::Withheld {
            return None;
        }
        let undecodable = |cause: CodecError| {
            if count(&tier.space.counts.undecodable) {
                tracing::warn!(cache = self.name, %cause, "an entry does not decode; raise the cache's `version`");
            }
        };
        let value = tier.decode(found).map_err(undecodable).ok()?;
        let Head { tags, declared, .. } = found.head;
        let tags = stamp.filter(|_| *declared || !tags.is_empty()).map(|stamp| {
            let carry = |(name, id): &(String, Id)| Carried {
                tag: self.tags().resolve(name, stamp),
                version: id.0,
            };
            TagSet { own: tags.iter().map(carry).collect(), inherited: None }
        });
        let mut fill = Fill {
            value,
            tags,
            declared: *declared,
            stamp: stamp.unwrap_or(0),
            life: found.life,
            age: found.age.saturating_mul(1_000_000),
            stale: found.is_stale(),
            trusted_until: u64::MAX,
            keep: Keep::No,
            note: Note::Nothing,
        };
        tier.vouch(&mut fill, address, checked, Some(found.body.id));
        Some(fill)
    }
}
