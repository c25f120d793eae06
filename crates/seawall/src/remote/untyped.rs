//! Invalidates the entries of a cache that is known only by its name.

use std::sync::Arc;

use seawall_remote::Key;
use serde::Serialize;

use super::Remote;
use super::format::key_text;
use super::format::part::Part;
use super::queue::Cover;
use crate::error::Error;

pub(crate) struct Untyped {
    remote: Arc<Remote>,
    prefix: Key,
    route_by: Option<Part>,
    clear: Cover,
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
        let (prefix, route_by) = (remote.names.prefix(name), route_by.map(Part::new));
        Ok(Self { remote: remote.clone(), clear: remote.clearing(&prefix), prefix, route_by })
    }

    pub async fn invalidate<K: Serialize>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<(), Error> {
        let Self { remote, prefix, route_by, clear } = self;
        let invalidation = |key: K| {
            let write = |text: &mut Key| key_text::write(&key, text);
            let address = remote.address(prefix, route_by.as_ref(), write)?;
            Ok(remote.invalidation(&address.key, clear))
        };
        let ticket = remote.open(keys.into_iter().map(invalidation).collect::<Result<_, Error>>()?);
        if let Some(cache) = remote.coherence.follower(prefix) {
            ticket.invalidations.iter().for_each(|one| cache.forget(&one.key));
        }
        remote.apply(ticket).await
    }

    /// `here` does it in this instance.
    pub async fn clear(&self, here: impl FnOnce()) -> Result<(), Error> {
        self.remote.invalidate(self.clear.to_vec(), here).await
    }
}
