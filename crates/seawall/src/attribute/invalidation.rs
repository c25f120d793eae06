//! `#[invalidates]`.

use std::borrow::Borrow;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use seawall_local::Lookup;

use super::{Outcome, Site, names};
use crate::cache::{Cache, Key, Value};
use crate::error::Error;

/// What a write is to invalidate. Dropping it does so too, since a write that is cancelled or panics
/// may have committed.
pub struct Invalidation<K: Key, V: Value> {
    cache: Cache<K, V>,
    keys: Vec<K>,
    tags: Vec<String>,
    all: bool,
}

impl<K: Key, V: Value> Invalidation<K, V> {
    /// Starts with no keys.
    pub fn new(cache: &Cache<K, V>, tags: Option<Vec<String>>, all: bool) -> Self {
        Self { cache: cache.clone(), keys: Vec::new(), tags: tags.unwrap_or_default(), all }
    }

    /// Adds keys.
    #[must_use]
    pub fn keys<'k, Q: Lookup<K> + ?Sized + 'k>(
        mut self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Self {
        self.keys.extend(keys.into_iter().map(Q::to_key));
        self
    }

    /// Adds keys that an expression has made.
    #[must_use]
    pub fn made_keys(mut self, keys: impl IntoIterator<Item: Borrow<K>>) -> Self {
        self.keys.extend(keys.into_iter().map(|key| key.borrow().clone()));
        self
    }

    fn take(&mut self) -> (Vec<K>, Vec<String>, bool) {
        (
            std::mem::take(&mut self.keys),
            std::mem::take(&mut self.tags),
            std::mem::take(&mut self.all),
        )
    }

    /// Its first poll makes every part hold in this instance, and queues it for the others.
    fn apply(&mut self) -> BoxFuture<'_, Result<(), Error>> {
        let ((keys, tags, all), cache) = (self.take(), &self.cache);
        Box::pin(async move {
            let mut parts = Vec::new();
            if !keys.is_empty() {
                parts.push(cache.entries(&keys).invalidate().boxed());
            }
            if all {
                parts.push(cache.clear().boxed());
            }
            if !tags.is_empty() {
                parts.push(cache.0.wall.invalidate_tags(&tags).boxed());
            }
            // So few are all polled before `join_all` yields.
            join_all(parts).await.into_iter().collect()
        })
    }
}

impl<K: Key, V: Value> Drop for Invalidation<K, V> {
    fn drop(&mut self) {
        if self.all || !self.keys.is_empty() || !self.tags.is_empty() {
            let _or_left_to_the_queue = self.apply().now_or_never();
        }
    }
}

impl<O: Outcome> Site<O> {
    /// Runs `body`, and invalidates unless it fails.
    pub async fn invalidate<K: Key, V: Value, Keys, Tags>(
        self,
        invalidation: Option<Invalidation<K, V>>,
        body: impl Future<Output = O::Output>,
        result_keys: impl FnOnce(&O::Success) -> Keys,
        unless: impl FnOnce(&O::Success) -> bool,
        result_tags: impl FnOnce(&O::Success) -> Tags,
        map_err: Option<impl FnOnce(Error<O::Error>) -> O::Error>,
    ) -> O::Output
    where
        Keys: IntoIterator<Item = K>,
        Tags: IntoIterator<Item: ToString>,
    {
        let Some(mut invalidation) = invalidation else { return body.await };
        let success = match O::split(body.await) {
            Ok(success) if !unless(&success) => success,
            result => {
                invalidation.take();
                return O::join(result);
            }
        };
        invalidation.keys.extend(result_keys(&success));
        invalidation.tags.extend(names(result_tags(&success)));
        let applied = match self.traits.blocks {
            false => invalidation.apply().await,
            true => invalidation.apply().now_or_never().unwrap_or(Err(Error::Queued)),
        };
        self.written(success, applied, map_err)
    }
}
