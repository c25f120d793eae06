//! A cache's entries as an operator sees them: by the text of their keys, and whatever their types.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use seawall_remote::{Fault, Key};

use super::{Admin, NamedCache, unavailable, unlisted};
use crate::codec::CodecError;
use crate::error::Error;
use crate::remote::Untyped;
use crate::remote::format::record::Form;
use crate::remote::format::{payload, readings};

/// One key of a cache. Displayed, it is as docs/formats.md writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyText {
    pub(crate) remote_key: Key,
    pub(crate) prefix: usize,
}

/// What the remote tier holds under a key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspected {
    /// The key's text, whole even if the server needed it hashed.
    pub key: String,
    /// Whether it would be served.
    pub state: EntryState,
    /// Its tags, inherited ones too.
    pub tags: Vec<String>,
    /// Whether some instance holds a lease to load or write it.
    pub is_leased: bool,
    /// `None` until its first load has ended well.
    pub value: Option<InspectedValue>,
}

/// Whether an entry would be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryState {
    /// It is within its TTL.
    Fresh,
    /// It is past its TTL, and served only where a policy allows that.
    Stale,
    /// No policy serves it any longer.
    Expired,
    /// A tag or a `clear` has voided it. Its bytes stay until they expire or are purged.
    Invalidated,
    /// It has only a lease.
    Loading,
    /// It has only the mark of a load that ended without a value.
    Failed,
    /// It is not in Seawall's format.
    Unreadable,
}

/// The outcome of a load, as it is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InspectedValue {
    /// The time since it was loaded or set.
    pub age: Duration,
    /// The age at which it goes stale, if it ever does.
    pub ttl: Option<Duration>,
    /// The version that was declared for its type.
    pub version: u32,
    /// Its codec's name, if that is one of Seawall's own.
    pub codec: Option<&'static str>,
    pub(crate) form: Form,
    pub(crate) stored: Bytes,
}

impl InspectedValue {
    /// Whether it says that the origin has no such key.
    pub fn is_absent(&self) -> bool {
        self.form == Form::Absent
    }

    /// How many bytes it takes on the server, besides its key and head.
    pub fn stored_bytes(&self) -> usize {
        self.stored.len()
    }

    /// What its codec wrote. `None` for an absence, and for a value that could not be stored.
    ///
    /// # Errors
    /// If it is compressed and damaged.
    pub fn payload(&self) -> Result<Option<Cow<'_, [u8]>>, CodecError> {
        match self.form {
            Form::Absent | Form::Withheld => Ok(None),
            form => payload::unpack(form, &self.stored).map(Some),
        }
    }
}

impl fmt::Display for KeyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&readings::shown(&self.remote_key[self.prefix..]))
    }
}

impl Admin {
    /// How many keys each cache has in the remote tier. It lists them all, and tells `progress` of
    /// each page's number.
    ///
    /// # Errors
    /// As [`NamedCache::list`].
    pub async fn count_keys(
        &self,
        progress: impl FnMut(usize),
    ) -> Result<BTreeMap<String, u64>, Error> {
        self.0.remote().ok_or_else(no_remote)?.count_keys(progress).await.map_err(unlisted)
    }

    /// False if no valid entry in the remote tier has the tag. True if one has, or lately had.
    ///
    /// # Errors
    /// [`Error::Unavailable`], or [`Error::Config`] if the user may not read the namespace.
    pub async fn is_tag_in_use(&self, tag: &str) -> Result<bool, Error> {
        self.0.remote().ok_or_else(no_remote)?.is_tag_in_use(tag).await.map_err(|fault| match fault
        {
            Fault::Config(cause) => Error::Config(cause.to_string()),
            fault => unavailable(fault),
        })
    }

    /// The second half of [`Seawall::purge_tag`](crate::Seawall::purge_tag), for a tag that has been
    /// invalidated.
    ///
    /// # Errors
    /// As [`NamedCache::list`].
    pub async fn purge_tag(&self, tag: &str) -> Result<usize, Error> {
        self.0.remote().ok_or_else(no_remote)?.purge_tag(tag).await.map_err(unlisted)
    }

    /// The longest `warm_restart` of any server. A restart within it can undo an invalidation whose
    /// instance has exited.
    pub fn warm_restart(&self) -> Option<Duration> {
        self.0.remote()?.warm_restart()
    }
}

fn no_remote() -> Error {
    Error::Config("the instance has no remote tier".into())
}

impl NamedCache {
    pub(super) fn untyped(&self) -> Result<&Untyped, Error> {
        self.remote.as_ref().ok_or_else(no_remote)
    }

    /// The keys that somebody may mean by `typed`, since nothing here knows the cache's type of key:
    /// `42` may be a number or text, and `user:7` one text or two parts. A key's own text is always
    /// among them.
    pub fn readings(&self, typed: &str) -> Vec<KeyText> {
        self.remote.as_ref().map_or_else(Vec::new, |remote| remote.readings(typed))
    }

    /// As [`Admin::is_tag_in_use`], for the entries of this cache.
    pub async fn is_in_use(&self) -> Result<bool, Error> {
        self.untyped()?.is_in_use().await.map_err(unavailable)
    }

    /// What the remote tier holds under each key.
    ///
    /// # Errors
    /// [`Error::Unavailable`].
    pub async fn inspect(&self, keys: &[KeyText]) -> Result<Vec<Option<Inspected>>, Error> {
        self.untyped()?.inspect(keys).await.map_err(unavailable)
    }

    /// As [`invalidate`](Self::invalidate).
    pub async fn invalidate_texts(&self, keys: &[KeyText]) -> Result<(), Error> {
        self.clear_if_local();
        self.untyped()?.invalidate_at(keys.iter().map(|key| &key.remote_key)).await
    }

    /// Removes the copies that invalidated keys have left on servers from which they have moved.
    ///
    /// # Errors
    /// [`Error::Unavailable`].
    pub async fn purge_texts(&self, keys: &[KeyText]) -> Result<(), Error> {
        self.untyped()?
            .purge_strays(keys.iter().map(|key| &key.remote_key))
            .await
            .map_err(unavailable)
    }

    /// Shows `visit` the keys whose text starts with `start`, a page at a time and in no order, for as
    /// long as it returns true. Servers go on serving meanwhile. Invalidated entries are listed until
    /// they expire.
    ///
    /// # Errors
    /// [`Error::Unavailable`] after the others' keys if a node is down, and [`Error::Config`] if it does not list its keys.
    pub async fn list(
        &self,
        start: &str,
        visit: impl AsyncFnMut(Vec<KeyText>) -> bool,
    ) -> Result<(), Error> {
        self.untyped()?.list(start, visit).await.map_err(unlisted)
    }

    /// Removes from the remote tier the bytes of a cache that has been [cleared](Self::clear). Returns
    /// how many entries there were.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub async fn purge(&self) -> Result<usize, Error> {
        self.untyped()?.purge().await.map_err(unlisted)
    }
}
