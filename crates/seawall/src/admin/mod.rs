//! For programs that reach caches whose types they do not know, such as a follower.

mod inspect;

use std::fmt;

use seawall_remote::Fault;
use serde::Serialize;

pub use self::inspect::{EntryState, Inspected, InspectedValue, KeyText};
use crate::error::Error;
use crate::remote::Untyped;
use crate::wall::Seawall;

/// Reaches an instance's caches by name, and its servers' other keys; see [`Seawall::admin`].
#[derive(Clone, Debug)]
pub struct Admin(pub(crate) Seawall);

/// A cache by its name alone; see [`Admin::cache`].
pub struct NamedCache {
    wall: Seawall,
    name: String,
    remote: Option<Untyped>,
}

impl Admin {
    /// The cache called `name`, which need not be built in this instance. Its `pool` and `route_by`
    /// come from the file, or from the cache if this instance has built it.
    ///
    /// # Errors
    /// [`Error::Config`] if the name is too long.
    pub fn cache(&self, name: &str) -> Result<NamedCache, Error> {
        let Self(wall) = self;
        let (pool, route_by) = wall.file().placement(name);
        let route_by = wall.registry().built(name).map_or(route_by, |built| built.route_by);
        let untyped = |remote| Untyped::new(remote, name, pool.as_deref(), route_by.as_deref());
        let remote = wall.remote().map(untyped).transpose()?;
        Ok(NamedCache { wall: wall.clone(), name: name.into(), remote })
    }

    /// Invalidates every entry that has any tag.
    ///
    /// # Errors
    /// [`Error::Queued`], as for one tag.
    pub async fn invalidate_every_tag(&self) -> Result<(), Error> {
        let here = || self.0.tags().invalidate_all();
        if let Some(remote) = self.0.remote() {
            return remote.invalidate_every_tag(here).await;
        }
        here();
        Ok(())
    }

    /// Deletes other programs' keys from the pool of `[remote]`, exactly as they are given. Nothing
    /// is queued: it returns those that may still be there.
    pub async fn delete_plain(&self, keys: Vec<String>) -> Vec<String> {
        match self.0.remote() {
            Some(remote) => remote.delete_plain(keys).await,
            None => Vec::new(),
        }
    }

    /// Deletes the keys that start with `prefix` and that `picks` picks, by listing every node's.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if a node is down, and [`Error::Config`] if it does not list its keys.
    pub async fn sweep_plain(
        &self,
        prefix: &str,
        picks: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let Some(remote) = self.0.remote() else { return Ok(()) };
        remote.sweep_plain(prefix, picks).await.map_err(unlisted)
    }

    /// What the follower called `name` last saved. It is lost with the entries that it describes.
    ///
    /// # Errors
    /// [`Error::Unavailable`].
    pub async fn position(&self, name: &str) -> Result<Option<String>, Error> {
        let Some(remote) = self.0.remote() else { return Ok(None) };
        remote.position(name).await.map_err(unavailable)
    }

    /// Saves a follower's position in the remote tier, if there is one.
    ///
    /// # Errors
    /// [`Error::Unavailable`].
    pub async fn save_position(&self, name: &str, position: String) -> Result<(), Error> {
        let Some(remote) = self.0.remote() else { return Ok(()) };
        remote.save_position(name, position).await.map_err(unavailable)
    }

    /// What the instance's remote keys start with, less the colon.
    pub fn namespace(&self) -> Option<String> {
        self.0.remote().map(|remote| remote.namespace())
    }
}

fn unlisted(fault: Fault) -> Error {
    match fault {
        Fault::Refused(_) => Error::Config(format!("keys cannot be listed: {fault}")),
        fault => unavailable(fault),
    }
}

fn unavailable(fault: Fault) -> Error {
    Error::Unavailable(fault.to_string())
}

impl NamedCache {
    /// Invalidates keys that have the same values as the application's, whatever their types. A
    /// cache that this instance keeps only locally has no names for its keys, and is cleared.
    ///
    /// # Errors
    /// [`Error::Queued`], or [`Error::Invalid`] if a key lacks the part that `route_by` names.
    pub async fn invalidate<K: Serialize>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<(), Error> {
        self.clear_if_local();
        match &self.remote {
            Some(remote) => remote.invalidate(keys).await,
            None => Ok(()),
        }
    }

    fn clear_if_local(&self) {
        if let Some(built) = self.wall.registry().built(&self.name).filter(|built| !built.is_remote)
        {
            built.validity.clear();
        }
    }

    /// As [`Cache::clear`](crate::Cache::clear).
    pub async fn clear(&self) -> Result<(), Error> {
        let here =
            || _ = self.wall.registry().built(&self.name).inspect(|built| built.validity.clear());
        if let Some(remote) = &self.remote {
            return remote.clear(here).await;
        }
        here();
        Ok(())
    }
}

impl fmt::Debug for NamedCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamedCache").field("name", &self.name).finish_non_exhaustive()
    }
}
