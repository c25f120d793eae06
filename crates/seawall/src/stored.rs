//! An entry of the local tier.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use once_cell::race::OnceBox;
use seawall_local::sync::atomic::AtomicU64;
use seawall_local::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use seawall_local::{Age, Span};

use crate::answer::{Answer, Source};
use crate::freshness::{Life, back_off};
use crate::tags::{TagSet, Validity};

/// The lowest bit of `Stored::stamp`: the entry has the tags that a caller declared for its key.
const DECLARED: u64 = 1;

/// With a `u64` key, this fills one cache line of the table exactly.
pub(crate) struct Stored<V> {
    pub value: Option<Arc<V>>,
    tags: OnceBox<TagSet>,
    /// The stamp, doubled to make room for `DECLARED`.
    stamp: AtomicU64,
    pub ttl: Span,
    /// The age at which a read should refresh it. A failed refresh puts this off.
    due: AtomicU32,
}

/// An entry on its way into a tier, or to a flight's waiters.
pub(crate) struct Fill<V> {
    pub value: Option<Arc<V>>,
    pub tags: Option<Box<TagSet>>,
    pub declared: bool,
    pub stamp: u64,
    pub ttl: Option<Duration>,
    /// How long its load ran, in nanoseconds.
    pub took: u64,
}

impl<V> Clone for Fill<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tags: self.tags.clone(), ..*self }
    }
}

/// For removal listeners.
impl<V> Clone for Stored<V> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            tags: self.tags.clone(),
            stamp: AtomicU64::new(self.stamp.load(Acquire)),
            ttl: self.ttl,
            due: AtomicU32::new(self.due.load(Relaxed)),
        }
    }
}

impl<V> Stored<V> {
    #[inline]
    pub fn new(fill: Fill<V>, life: &Life) -> Self {
        Self {
            value: fill.value,
            tags: fill.tags.map_or_else(OnceBox::new, OnceBox::with_value),
            stamp: AtomicU64::new(fill.stamp << 1 | u64::from(fill.declared)),
            ttl: life.ttl,
            due: AtomicU32::new(life.due.as_nanos().to_bits()),
        }
    }

    #[inline]
    pub fn tags(&self) -> Option<&TagSet> {
        self.tags.get()
    }

    #[inline]
    pub fn due(&self) -> Span {
        Span::from_nanos(f32::from_bits(self.due.load(Relaxed)))
    }

    pub fn is_declared(&self) -> bool {
        self.stamp.load(Acquire) & DECLARED != 0
    }

    /// Whether it is still valid, and carries declared tags if those are wanted.
    #[inline(always)]
    pub fn holds(&self, validity: &Validity, declares: bool) -> bool {
        let stamp = self.stamp.load(Acquire);
        (!declares || stamp & DECLARED != 0) && validity.holds(stamp >> 1, self.tags())
    }

    /// Gives an entry with no tags those that a read declares, as if it had had them all along.
    /// Otherwise a plain `set` would put a key beyond the reach of its tags.
    pub fn adopt(&self, names: &[String], validity: &Validity) {
        if self.tags().is_none() {
            validity.note_tags();
            let stamp = self.stamp.load(Acquire) >> 1;
            self.tags.get_or_init(|| Box::new(validity.tags.set(names, stamp)));
            self.stamp.fetch_or(DECLARED, Release);
        }
    }

    /// Whether it is still valid. If so, and it has tags, hits need not look at them until an
    /// invalidation after `sequence`. An entry without any keeps its stamp, which `adopt` needs.
    pub fn revalidate(&self, validity: &Validity, sequence: u64) -> bool {
        let tagged = self.tags().is_some();
        let holds = self.holds(validity, false);
        if holds && tagged {
            let raise = |old: u64| Some(old.max(sequence << 1 | old & DECLARED));
            let _ = self.stamp.fetch_update(Release, Relaxed, raise);
        }
        holds
    }

    pub fn answer(&self, age: Age<'_>) -> Answer<V> {
        let age = age.exact();
        let stale = Span::from(age) >= self.ttl;
        Answer { value: self.value.clone(), source: Source::Local, age, stale }
    }

    pub fn back_off(&self, age: Age<'_>) {
        self.due.store(back_off(age.exact().into(), self.ttl).as_nanos().to_bits(), Relaxed);
    }
}
