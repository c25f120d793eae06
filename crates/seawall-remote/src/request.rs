//! What a store is asked, and what it answers.

use std::time::Duration;

use bytes::Bytes;

use crate::key::Key;

/// One operation on one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// No longer than the store's limit, and free of spaces and ASCII control characters.
    pub key: Key,
    /// What to do.
    pub action: Action,
    /// Whether another node sent it here with [`Fault::Moved`](crate::Fault::Moved).
    pub redirected: bool,
}

/// What a [`Request`] does. If the store has a channel, a write's notice goes to the node's listeners
/// after the write and before its answer. That of an unconditional write may go even if it fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Answered with [`Reply::Found`].
    Get,
    /// Answered with [`Reply::Done`], or with what was [found](Reply::Found) instead.
    Put(Box<Put>),
    /// Answered with [`Reply::Done`]. It works on a full server, and its notice is sent even if
    /// there was no value.
    Delete {
        /// For the listeners. Not empty.
        notice: Option<Bytes>,
    },
}

/// A write of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Put {
    /// Any bytes.
    pub value: Bytes,
    /// When the value may go; `None` is never. A server may be up to a second off either way, and
    /// may keep a value for good if it would outlast 2037.
    pub ttl: Option<Duration>,
    /// What the key must hold.
    pub only_if: Condition,
    /// For the listeners, if the value is stored. Not empty.
    pub notice: Option<Bytes>,
}

/// What a key must hold for a [`Put`] to be applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Anything or nothing.
    Always,
    /// Nothing.
    Missing,
    /// A value that starts with these bytes.
    StartsWith(Bytes),
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The write was applied.
    Done,
    /// The key's value. Nothing was written.
    Found(Option<Bytes>),
}

impl Request {
    /// Reads `key`.
    #[inline]
    pub fn get(key: Key) -> Self {
        Self { key, action: Action::Get, redirected: false }
    }

    /// Writes `key`.
    pub fn put(key: Key, put: Put) -> Self {
        Self { key, action: Action::Put(Box::new(put)), redirected: false }
    }

    /// Deletes `key`.
    pub fn delete(key: Key, notice: Option<Bytes>) -> Self {
        Self { key, action: Action::Delete { notice }, redirected: false }
    }

    /// What the listeners are told of it.
    pub fn notice(&self) -> Option<&[u8]> {
        match &self.action {
            Action::Get => None,
            Action::Put(put) => put.notice.as_deref(),
            Action::Delete { notice } => notice.as_deref(),
        }
    }
}

impl Reply {
    /// The key's value, if one was found.
    #[inline]
    pub fn into_found(self) -> Option<Bytes> {
        if let Self::Found(value) = self { value } else { None }
    }
}

impl Condition {
    /// Whether a key that holds `value` meets it.
    pub fn is_met_by(&self, value: Option<&[u8]>) -> bool {
        match self {
            Self::Always => true,
            Self::Missing => value.is_none(),
            Self::StartsWith(start) => value.is_some_and(|value| value.starts_with(start)),
        }
    }
}
