//! An entry on its way into the local tier, or to a flight's waiters.

use std::sync::Arc;
use std::time::Duration;

use seawall_local::Span;

use crate::answer::{Answer, Note, Source};
use crate::freshness::Life;
use crate::remote::Proof;
use crate::tags::TagSet;

pub(crate) struct Fill<V> {
    pub value: Option<Arc<V>>,
    pub tags: Option<TagSet>,
    /// Whether `tags` include those that a caller declared for the key.
    pub declared: bool,
    pub stamp: u64,
    pub life: Life,
    /// In nanoseconds. Zero unless it comes from the remote tier.
    pub age: u64,
    pub stale: bool,
    /// A read that begins at this time or later may be owed another instance's invalidation, and
    /// must not be handed this.
    pub trusted_until: u64,
    pub keep: Keep,
    pub note: Note,
}

/// On what terms the local tier keeps a [`Fill`].
#[derive(Clone)]
pub(crate) enum Keep {
    /// Until this instance hears otherwise, which it is sure to.
    Followed,
    /// For as long as the proof holds.
    Proved(Arc<Proof>),
    /// It does not.
    No,
}

impl<V> Clone for Fill<V> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            tags: self.tags.clone(),
            keep: self.keep.clone(),
            ..*self
        }
    }
}

impl<V> Fill<V> {
    #[cold]
    pub fn outdate(&mut self) {
        (self.life.due, self.life.ttl, self.stale) = (Span::ZERO, Span::ZERO, true);
    }

    #[inline]
    pub fn answer(&self, source: Source) -> Answer<V> {
        let age = Duration::from_nanos(self.age);
        Answer { value: self.value.clone(), source, age, stale: self.stale, note: self.note }
    }

    #[inline]
    pub fn into_answer(mut self, source: Source) -> Answer<V> {
        Answer { value: self.value.take(), ..self.answer(source) }
    }
}
