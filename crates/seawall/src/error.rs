//! What can go wrong.

use std::convert::Infallible;
use std::sync::Arc;

use crate::tags::MOST_TAGS;

/// Why an operation failed. `E` is the loader's error.
///
/// This is a [`std::error::Error`] whenever `E` can be printed, so `anyhow::Error` works as `E`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// The loader failed. Every caller that shared the load gets the same error.
    #[error("the origin failed: {0:#}")]
    Origin(Arc<E>),
    /// The origin was running as many loads as it may, and there was no turn in time or no room
    /// to wait.
    #[error("the origin is overloaded; retry later, or raise its `max_loads` or `max_wait`")]
    Overloaded,
    /// The origin has been failing, and is being left alone for a while.
    #[error("the origin's breaker is open after repeated failures; retry after its cool-down")]
    BreakerOpen,
    /// The load passed the origin's deadline.
    #[error("the load passed its deadline; speed it up, or raise the origin's `deadline`")]
    TimedOut,
    /// A loader read the key that it was loading, directly or through other loaders.
    #[error("a loader read the key that it is loading; have it ask the origin instead")]
    Cycle,
    /// An entry would have carried more than 100,000 tags.
    #[error("an entry would carry over {MOST_TAGS} tags; use broader ones")]
    TooManyTags,
    /// An invalidation holds in this instance, and is queued for a remote copy that it has not
    /// reached. An instance without a remote tier never returns this.
    #[error("the invalidation holds in this instance and is queued for the remote tier")]
    Queued,
    /// A write has invalidated the old value everywhere, but the remote tier does not hold the new
    /// one, for this reason.
    #[error("the value was not stored in the remote tier: {0}")]
    NotStored(String),
    /// The read waited for a load in another instance, and that load failed or timed out.
    #[error("the load failed in another instance, whose caller has the cause; retry")]
    FailedElsewhere,
    /// [`modify`](crate::Cache::modify) or [`purge_tag`](crate::Seawall::purge_tag) needed the
    /// remote tier, and may or may not have taken effect. No read returns this.
    #[error("the remote tier is unavailable: {0}")]
    Unavailable(String),
    /// Other writers kept changing the key under [`modify`](crate::Cache::modify).
    #[error("the key kept changing, and was not modified; retry, or spread the writes over keys")]
    Contended,
    /// From [`shutdown`](crate::Seawall::shutdown): the remote keys that are still to be deleted.
    #[error("{} invalidations have not reached the remote tier; retry once it is up", .0.len())]
    Unapplied(Vec<String>),
    /// From [`refresh`](crate::LoadingCache::refresh): the keys are invalidated, but some will be
    /// loaded only when they are next read.
    #[error(
        "the refresh queue is full, so keys were only invalidated; slow down, or raise `queue_capacity`"
    )]
    QueueFull,
    /// So many keys were left by a [warm-up](crate::LoadingCache::warm), or by an active cache's
    /// refresh queue at [`shutdown`](crate::Seawall::shutdown).
    #[error("{0} keys were not loaded; the cache's `last_error` has the cause")]
    Unloaded(u64),
    /// A warm-up's stream, a listing of the origin's keys or a list of hot keys failed.
    #[error("the keys could not be listed: {0}")]
    Unlisted(String),
    /// From [`shutdown`](crate::Seawall::shutdown): a list of hot keys could not be written.
    #[error("the hot keys were not saved: {0}")]
    NotSaved(String),
    /// A key cannot be encoded, or a batch has not one value for each key.
    #[error("{0}")]
    Invalid(String),
    /// An instance, a cache or an origin cannot be built as asked.
    #[error("{0}")]
    Config(String),
}

impl Error {
    /// The same error as an `Error<E>`, for a function that both invalidates and reads:
    /// `cache.invalidate(&id).await.map_err(Error::widen)?`.
    pub fn widen<E>(self) -> Error<E> {
        self.with_origin(|never| match **never {})
    }
}

impl<E> Clone for Error<E> {
    fn clone(&self) -> Self {
        self.with_origin(Arc::clone)
    }
}

impl<E> Error<E> {
    pub(crate) fn with_origin<F>(&self, convert: impl FnOnce(&Arc<E>) -> Arc<F>) -> Error<F> {
        match self {
            Self::Origin(error) => Error::Origin(convert(error)),
            Self::Overloaded => Error::Overloaded,
            Self::BreakerOpen => Error::BreakerOpen,
            Self::TimedOut => Error::TimedOut,
            Self::Cycle => Error::Cycle,
            Self::TooManyTags => Error::TooManyTags,
            Self::Queued => Error::Queued,
            Self::NotStored(reason) => Error::NotStored(reason.clone()),
            Self::FailedElsewhere => Error::FailedElsewhere,
            Self::Unavailable(reason) => Error::Unavailable(reason.clone()),
            Self::Contended => Error::Contended,
            Self::Unapplied(keys) => Error::Unapplied(keys.clone()),
            Self::QueueFull => Error::QueueFull,
            Self::Unloaded(keys) => Error::Unloaded(*keys),
            Self::Unlisted(cause) => Error::Unlisted(cause.clone()),
            Self::NotSaved(cause) => Error::NotSaved(cause.clone()),
            Self::Invalid(message) => Error::Invalid(message.clone()),
            Self::Config(message) => Error::Config(message.clone()),
        }
    }
}

/// Refuses to build `kind` `name` for the first of `faults` that applies.
pub(crate) fn refuse(kind: &str, name: &str, faults: &[(bool, &str)]) -> Result<(), Error> {
    match faults.iter().find(|(applies, _)| *applies) {
        Some((_, fault)) => Err(Error::Config(format!("{kind} {name:?}: {fault}"))),
        None => Ok(()),
    }
}
