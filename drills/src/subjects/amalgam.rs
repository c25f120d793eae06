//! amalgam-cache as in its own Redis example, with a remote tier, a backplane and a locker.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use amalgam::provider::{MessagePackSerializer, RedisBackplane, RedisIoOptions};
use amalgam::provider::{RedisDistributedCache, RedisDistributedLocker};
use amalgam::{ClearMode, EntryOptions};
use anyhow::Context;

use super::{Cache, DEADLINE, Peer, Row, TTL, Value};
use crate::wire::{Change, Key, Outcome, tag};
use crate::worker::Loader;

pub struct Amalgam<V: Value = Row>(amalgam::Cache<Option<V>>);

impl<V: Value> Amalgam<V> {
    /// `strict` is its documented choice of fenced fills over availability.
    pub async fn connect(url: &str, strict: bool) -> anyhow::Result<Self> {
        // By default it has no breaker, and each caller of a key waits two seconds in turn for a
        // dead server. With either timeout, a read fails when the locker's passes.
        let (io, rest) = (RedisIoOptions::new(DEADLINE, DEADLINE)?, Duration::from_secs(1));
        let remote = RedisDistributedCache::connect_with_options(url, io, <_>::default()).await?;
        let locker = RedisDistributedLocker::connect_with_options(url, io).await?;
        let builder = amalgam::Cache::builder()
            .default_options(EntryOptions::new(TTL))
            .distributed(Arc::new(remote))
            .distributed_circuit_breaker(rest)
            .serializer(Arc::new(MessagePackSerializer))
            .backplane(Arc::new(RedisBackplane::connect(url).await?))
            .distributed_locker(Arc::new(locker))
            // It renews its leases, and by default one that is orphaned blocks its key for 30 s.
            .lease_ttl(Duration::from_secs(2));
        Ok(Self(if strict { builder.strict() } else { builder }.try_build_ready().await?))
    }
}

impl<V: Value> Peer<V> for Amalgam<V> {
    async fn read_through(
        &self,
        key: Key,
        tag: impl FnOnce() -> Option<String> + Send,
        load: impl Future<Output = Option<V>> + Send + 'static,
    ) -> anyhow::Result<Option<V>> {
        let load = move |_| async move { Ok::<_, Infallible>(load.await) };
        Ok(self.0.get_or_set(key.to_string(), load).tags(tag()).await?)
    }

    async fn remove(&self, key: Key) -> anyhow::Result<()> {
        Ok(self.0.remove(key.to_string()).await?)
    }
}

impl Cache for Amalgam {
    async fn read(&self, key: Key, loader: Loader) -> anyhow::Result<Option<Row>> {
        self.read_through(key, || tag(key), async move { loader.load(key).await }).await
    }

    async fn get(&self, key: Key) -> Option<Row> {
        self.0.try_get(key.to_string()).await.ok()??
    }

    async fn write(&self, row: Row, change: Change) -> anyhow::Result<Outcome> {
        let (key, tag) = (row.key.to_string(), tag(row.key));
        match change {
            Change::Invalidate => self.remove(row.key).await?,
            Change::Set => self.0.set(key, Some(row)).tags(tag).await?,
            Change::InvalidateTag => self.0.remove_by_tag(tag.context("no tag")?).await?,
            Change::Clear => self.0.clear(ClearMode::Remove).await?,
        }
        Ok(Outcome::Applied)
    }
}
