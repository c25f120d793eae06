//! What a loader gives to the cache, and what a read gives to its caller.

use std::sync::Arc;
use std::time::Duration;

/// A value, with where it came from and how old it is.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer<V> {
    /// `None` if the key is absent at the origin.
    pub value: Option<Arc<V>>,
    /// Who supplied it.
    pub source: Source,
    /// The time since it was loaded or set. It can read a few milliseconds high.
    pub age: Duration,
    /// Whether it is past its TTL or, in an active cache, waiting to be refreshed.
    pub stale: bool,
    pub(crate) note: Note,
}

/// What an answer leaves for the background to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Note {
    Nothing,
    /// Its entry is due for a refresh that nobody is known to be making.
    Due,
    /// An invalidation kept it from being stored.
    Void,
    /// The remote tier was out of reach or full, and does not have it.
    Unshared,
}

/// Who supplied an [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The local tier.
    Local,
    /// The remote tier, perhaps after a wait for another instance's load.
    Remote,
    /// Another caller's load, which this read waited for.
    Flight,
    /// This read's own loader.
    Origin,
    /// The [membership filter](crate::CacheBuilder::filter), which knows the key to be absent.
    Filter,
}

impl<V> Clone for Answer<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

/// A value or an absence, with a TTL or tags for its entry alone. `V`, `Option<V>` and
/// `Option<Loaded<V>>` convert into it.
///
/// ```
/// # use std::time::Duration;
/// # use seawall::Loaded;
/// let breaking = Loaded::new("Storm nears coast").ttl(Duration::from_secs(5)).tag("author:7");
/// ```
#[derive(Debug)]
#[must_use]
pub struct Loaded<V> {
    pub(crate) value: Option<Arc<V>>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) tags: Vec<String>,
    pub(crate) is_kept: bool,
}

impl<V> Loaded<V> {
    /// A value.
    pub fn new(value: V) -> Self {
        Self::shared(Arc::new(value))
    }

    /// A value that is already in an `Arc`, or the `Option<Arc<V>>` from another read.
    pub fn shared(value: impl Into<Option<Arc<V>>>) -> Self {
        Self { value: value.into(), ..Self::absent() }
    }

    /// The origin has no such key.
    pub fn absent() -> Self {
        Self { value: None, ttl: None, tags: Vec::new(), is_kept: true }
    }

    /// Replaces the cache's TTL for this entry. Jitter still applies.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Gives it only to the callers who shared its load, in any instance. The next read loads again.
    pub fn uncached(mut self) -> Self {
        self.is_kept = false;
        self
    }

    /// Adds a tag. If it was invalidated while the loader ran, the value is not stored.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }
}

impl<V> From<V> for Loaded<V> {
    fn from(value: V) -> Self {
        Self::new(value)
    }
}

impl<V> From<Option<V>> for Loaded<V> {
    fn from(value: Option<V>) -> Self {
        value.map_or_else(Self::absent, Self::new)
    }
}

impl<V> From<Option<Loaded<V>>> for Loaded<V> {
    fn from(loaded: Option<Self>) -> Self {
        loaded.unwrap_or_else(Self::absent)
    }
}
