//! The settings of a cache that owns its loader.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::{CacheBuilder, LocalOnly, OwnCodec};
use crate::cache::{Key, Value};
use crate::codec::MessagePack;
use crate::error::{Error, refuse};
use crate::loading::{Extras, KeyLines, Loader, LoadingCache};
use crate::remote::Coding;

impl<K: Key, V: Value> CacheBuilder<K, V> {
    /// Builds a cache that owns `loader`. Call it inside a Tokio runtime, and once for each name.
    pub fn build_with<E: Send + Sync + 'static>(
        self,
        loader: impl Loader<K, V, Error: Into<E>>,
    ) -> Result<LoadingCache<K, V, E>, Error>
    where
        K: Serialize,
        V: Serialize + DeserializeOwned,
    {
        self.codec(MessagePack).build_with(loader)
    }
}

impl<K: Key + Serialize, V: Value> CacheBuilder<K, V, OwnCodec> {
    /// Builds a cache that owns `loader`, as above.
    pub fn build_with<E: Send + Sync + 'static>(
        mut self,
        loader: impl Loader<K, V, Error: Into<E>>,
    ) -> Result<LoadingCache<K, V, E>, Error> {
        let coding = self.coding();
        self.finish_with(coding, loader)
    }
}

impl<K: Key, V: Value> CacheBuilder<K, V, LocalOnly> {
    /// Builds a cache that owns `loader`, as above.
    pub fn build_with<E: Send + Sync + 'static>(
        self,
        loader: impl Loader<K, V, Error: Into<E>>,
    ) -> Result<LoadingCache<K, V, E>, Error> {
        self.finish_with(None, loader)
    }
}

/// Settings for a [`LoadingCache`].
impl<K: Key, V: Value, Tiers> CacheBuilder<K, V, Tiers> {
    /// The most keys in one call of a [`Batched`](crate::Batched) loader. The default is 100.
    pub fn batch_size(mut self, keys: usize) -> Self {
        self.settings.batch_size = keys;
        self
    }

    /// The longest that a miss waits for others to share its load. The default is 5 ms. It waits
    /// only while others keep coming, and a miss that is alone does not wait.
    pub fn gather(mut self, longest: Duration) -> Self {
        self.settings.gather = longest;
        self
    }

    /// How many changed keys may wait to be [refreshed](LoadingCache::refresh). As many again may
    /// wait for having been missed, and for being due. The default is 100,000.
    pub fn queue_capacity(mut self, keys: usize) -> Self {
        self.settings.queue_capacity = keys;
        self
    }

    /// How long a changed key must go without another change before it is loaded, so that a burst
    /// costs one load. The default is 100 ms. In an active cache, one that keeps changing is loaded
    /// after 20 times that.
    pub fn refresh_delay(mut self, delay: Duration) -> Self {
        self.settings.refresh_delay = delay;
        self
    }

    /// Makes the cache [active](Self::active), and loads each entry of the local tier again once a
    /// period, read or not. With [`origin_keys`](Self::origin_keys), it loads all of those.
    pub fn refresh_every(mut self, period: Duration) -> Self {
        self.settings.refresh_every = Some(period);
        self
    }

    /// Says how to list every key that the origin has. `page` gets the last key of the page before,
    /// and gives those that follow it: `WHERE id > ? ORDER BY id LIMIT 10000`. An empty page, or one
    /// that ends with that key again, ends the listing.
    pub fn origin_keys<F, X: Display>(
        mut self,
        page: impl FnOnce(Option<K>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<K>, X>> + Send + 'static,
    {
        self.extras.lister = Some(Box::new(move |after| {
            let page = page.clone()(after);
            Box::pin(async { page.await.map_err(|error| format!("{error:#}")) })
        }));
        self
    }

    /// Answers keys that the origin does not have without asking it, from a filter of
    /// [`origin_keys`](Self::origin_keys) that is rebuilt once a period.
    ///
    /// A new row is let through as soon as any instance has called `invalidate`, `set`, `update` or
    /// `refresh` for its key. One that nobody announces stays hidden until the next rebuild.
    pub fn filter(mut self, rebuild_every: Duration) -> Self {
        self.settings.filter = Some(rebuild_every);
        self
    }

    /// Saves up to 100,000 of the local tier's hottest keys, and no values, in this file at
    /// [`shutdown`](crate::Seawall::shutdown), and warms those that it lists now.
    pub fn hot_keys(mut self, file: impl Into<PathBuf>) -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        (self.settings.hot_keys, self.extras.key_lines) =
            (Some(file.into()), Some(KeyLines::new()));
        self
    }

    fn finish_with<E: Send + Sync + 'static>(
        mut self,
        coding: Option<Coding<K, V>>,
        loader: impl Loader<K, V, Error: Into<E>>,
    ) -> Result<LoadingCache<K, V, E>, Error> {
        let coding = self.settle(coding, true)?;
        let has_no_keys = self.settings.filter.is_some() && self.extras.lister.is_none();
        refuse("cache", &self.name, &[(has_no_keys, "`filter` needs `origin_keys`")])?;
        let runtime = Handle::try_current().map_err(|_| {
            Error::Config(format!(
                "cache {:?}: call `build_with` inside a Tokio runtime",
                self.name
            ))
        })?;
        let extras =
            Extras { lister: self.extras.lister.take(), key_lines: self.extras.key_lines.take() };
        let settings = self.settings.clone();
        Ok(LoadingCache::new(self.register(coding, true)?, settings, loader, extras, &runtime))
    }
}
