//! Invalidates the entries of a cache that is known only by its name.

use std::sync::Arc;

use seawall_remote::{Fault, Key};
use serde::Serialize;

use super::Remote;
use super::format::key_text;
use super::format::part::Part;
use super::space::Space;
use crate::builder::Settings;
use crate::error::Error;

pub(crate) struct Untyped {
    pub(super) space: Space,
    pub(super) route_by: Option<Part>,
}

impl Untyped {
    pub fn new(
        remote: &Arc<Remote>,
        name: &str,
        pool: Option<&str>,
        route_by: Option<&str>,
    ) -> Result<Self, Error> {
        remote.check_name(name)?;
        pool.inspect(|pool| remote.assign(name, pool));
        // Nothing is stored from here, so any freshness will do.
        let space =
            Space::new(remote.clone(), remote.names.prefix(name), &Settings::new(name).freshness());
        Ok(Self { space, route_by: route_by.map(Part::new) })
    }

    pub async fn invalidate<K: Serialize>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<(), Error> {
        let Space { remote, prefix, .. } = &self.space;
        let address = |key: K| {
            let write = |text: &mut Key| key_text::write(&key, text);
            Ok(remote.address(prefix, self.route_by.as_ref(), write)?.key)
        };
        let keys: Vec<_> = keys.into_iter().map(address).collect::<Result<_, Error>>()?;
        self.invalidate_at(keys.iter()).await
    }

    pub async fn invalidate_at(&self, keys: impl Iterator<Item = &Key>) -> Result<(), Error> {
        let Space { remote, prefix, .. } = &self.space;
        let ticket = remote.open(keys.map(|key| self.space.invalidation(key)).collect());
        if let Some(cache) = remote.coherence.follower(prefix) {
            ticket.invalidations.iter().for_each(|one| cache.forget(&one.key));
        }
        remote.apply(ticket).await
    }

    /// `here` does it in this instance.
    pub async fn clear(&self, here: impl FnOnce()) -> Result<(), Error> {
        self.space.remote.invalidate(self.space.clear.to_vec(), here).await
    }

    pub async fn purge_strays(&self, keys: impl Iterator<Item = &Key>) -> Result<(), Fault> {
        self.space.remote.purge_strays(keys).await
    }

    /// The cache must have been cleared.
    pub async fn purge(&self) -> Result<usize, Fault> {
        self.space.remote.purge(&self.space.prefix, None).await
    }
}
