//! How many of a key's copies a write has reached.

use std::sync::Arc;

use parking_lot::Mutex;

/// How far a write has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// No copy, as far as is known.
    None,
    /// Not every copy, or not all at about the same time.
    Some,
    /// The one copy that is in use while the fence of this id stands.
    Fenced(u64),
    /// Every copy.
    #[default]
    All,
}

impl Reach {
    /// What can be said of both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, weaker) | (weaker, Self::All) => weaker,
            (Self::None, _) | (_, Self::None) => Self::None,
            (one, other) if one == other => one,
            _ => Self::Some,
        }
    }
}

/// The least reach of the requests that were [sent](super::Router::send_to_all) with it and
/// succeeded. Clones share it.
#[derive(Clone, Debug)]
pub struct Coverage {
    /// `None` where every key has one home.
    pub(super) least: Option<Arc<Mutex<Reach>>>,
    pub(super) after: Reach,
}

impl Coverage {
    /// For deletes that were sent before, with this reach. Behind a fence that still stands they
    /// need not be applied again.
    #[must_use]
    pub fn after(self, reach: Reach) -> Self {
        Self { after: reach, ..self }
    }

    /// So far.
    pub fn reach(&self) -> Reach {
        self.least.as_ref().map_or(Reach::All, |reach| *reach.lock())
    }

    /// Counts one more request.
    pub fn note(&self, reach: Reach) {
        if let Some(least) = &self.least {
            let mut least = least.lock();
            *least = least.and(reach);
        }
    }
}
