//! An entry of the local tier.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use once_cell::race::OnceBox;
use seawall_local::sync::atomic::AtomicU64;
use seawall_local::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use seawall_local::{Age, Span};

use crate::answer::{Answer, Note, Source};
use crate::fill::{Fill, Keep};
use crate::remote::Proof;
use crate::tags::{TagSet, Validity};

/// In `Stored::stamp`: the entry has the tags that a caller declared for its key.
const DECLARED: u64 = 1;
/// In `Stored::stamp`: `extra` is there for the proof alone, so a hit need not follow it.
const UNTAGGED: u64 = 2;
const FLAG_BITS: u32 = 2;

/// With a `u64` key, this fills one cache line of the table exactly.
pub(crate) struct Stored<V> {
    pub value: Option<Arc<V>>,
    extra: OnceBox<Extra>,
    /// The stamp, above the flags.
    stamp: AtomicU64,
    /// The age up to which a hit need look no further: the TTL, or less if the entry has a proof.
    vouched: AtomicSpan,
    /// The age at which a read should refresh it. A failed refresh puts this off.
    pub due: AtomicSpan,
}

#[derive(Clone)]
struct Extra {
    tags: TagSet,
    /// With the entry's TTL.
    proof: Option<(Arc<Proof>, Span)>,
}

pub(crate) struct AtomicSpan(AtomicU32);

impl AtomicSpan {
    #[inline]
    fn new(span: Span) -> Self {
        Self(AtomicU32::new(span.as_nanos().to_bits()))
    }

    #[inline]
    pub fn get(&self) -> Span {
        Span::from_nanos(f32::from_bits(self.0.load(Relaxed)))
    }

    pub fn set(&self, span: Span) {
        self.0.store(span.as_nanos().to_bits(), Relaxed);
    }
}

/// For removal listeners.
impl<V> Clone for Stored<V> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            extra: self.extra.clone(),
            stamp: AtomicU64::new(self.stamp.load(Acquire)),
            vouched: AtomicSpan::new(self.vouched.get()),
            due: AtomicSpan::new(self.due.get()),
        }
    }
}

impl<V> Stored<V> {
    #[inline]
    pub fn new(fill: Fill<V>) -> Self {
        let Fill { value, tags, declared, stamp, life, keep, .. } = fill;
        let proof = if let Keep::Proved(proof) = keep { Some((proof, life.ttl)) } else { None };
        let untagged = if proof.is_some() && tags.is_none() { UNTAGGED } else { 0 };
        Self {
            value,
            stamp: AtomicU64::new(stamp << FLAG_BITS | untagged | u64::from(declared)),
            vouched: AtomicSpan::new(if proof.is_some() { Span::ZERO } else { life.ttl }),
            due: AtomicSpan::new(life.due),
            extra: match (tags, proof) {
                (None, None) => OnceBox::new(),
                (tags, proof) => {
                    OnceBox::with_value(Box::new(Extra { tags: tags.unwrap_or_default(), proof }))
                }
            },
        }
    }

    #[inline]
    pub fn tags(&self) -> Option<&TagSet> {
        let extra = self.extra.get()?;
        (self.stamp.load(Relaxed) & UNTAGGED == 0).then_some(&extra.tags)
    }

    fn proof(&self) -> Option<&(Arc<Proof>, Span)> {
        self.extra.get()?.proof.as_ref()
    }

    pub fn ttl(&self) -> Span {
        self.proof().map_or(self.vouched.get(), |(_, ttl)| *ttl)
    }

    #[inline]
    pub fn vouched(&self) -> Span {
        self.vouched.get()
    }

    /// Whether this instance would know by now of an invalidation that another made a bound ago.
    #[inline]
    pub fn is_trusted(&self, age: Age<'_>, horizon: u64) -> bool {
        let Some((proof, ttl)) = self.proof() else { return age.is_before(horizon) };
        proof.in_use().is_some_and(|rest_until| {
            let vouched = age.at(rest_until).min(*ttl);
            if vouched != self.vouched.get() {
                self.vouched.set(vouched);
            }
            true
        })
    }

    pub fn trusted_until(&self, horizon: u64) -> u64 {
        self.proof().map_or(horizon, |(proof, _)| proof.until())
    }

    pub fn is_declared(&self) -> bool {
        self.stamp.load(Acquire) & DECLARED != 0
    }

    /// Whether it is still valid, and carries declared tags if those are wanted.
    #[inline(always)]
    pub fn holds(&self, validity: &Validity, declares: bool) -> bool {
        let stamp = self.stamp.load(Acquire);
        (!declares || stamp & DECLARED != 0) && validity.holds(stamp >> FLAG_BITS, self.tags())
    }

    /// Gives an entry with no tags those that a read declares, as if it had had them all along.
    /// Otherwise a plain `set` would put a key beyond the reach of its tags.
    pub fn adopt(&self, names: &[String], validity: &Validity) {
        if self.extra.get().is_none() && !names.is_empty() {
            validity.note_tags();
            let stamp = self.stamp.load(Acquire) >> FLAG_BITS;
            self.extra.get_or_init(|| {
                Box::new(Extra { tags: validity.tags.set(names, stamp), proof: None })
            });
            self.stamp.fetch_or(DECLARED, Release);
        }
    }

    /// Whether it is still valid. If so, and it has tags, hits need not look at them until an
    /// invalidation after `sequence`. An entry without any keeps its stamp, which `adopt` needs.
    pub fn revalidate(&self, validity: &Validity, sequence: u64) -> bool {
        let tagged = self.tags().is_some();
        let holds = self.holds(validity, false);
        if holds && tagged {
            let raise = |old: u64| Some(old.max(sequence << FLAG_BITS | old & DECLARED));
            let _ = self.stamp.fetch_update(Release, Relaxed, raise);
        }
        holds
    }

    /// Makes it stale and due. It must have no proof.
    pub fn outdate(&self) {
        self.vouched.set(Span::ZERO);
        self.due.set(Span::ZERO);
    }

    pub fn answer(&self, age: Age<'_>) -> Answer<V> {
        let age = age.exact();
        let stale = Span::from(age) >= self.ttl();
        Answer { value: self.value.clone(), source: Source::Local, age, stale, note: Note::Nothing }
    }
}
