//! moka in front of redis-rs, as applications write it: no lock and no channel between instances.

use anyhow::Context;
use redis::aio::ConnectionManager;
use redis::{FromRedisValue, Pipeline, pipe};
use tokio::time::timeout;

use super::{Cache, DEADLINE, Peer, Row, TTL, Value};
use crate::wire::{Change, Key, Outcome, tag};
use crate::worker::Loader;

pub struct ByHand<V = Row> {
    local: moka::future::Cache<Key, Option<V>>,
    remote: ConnectionManager,
}

impl<V: Value> ByHand<V> {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let local = moka::future::Cache::builder().max_capacity(10_000).time_to_live(TTL).build();
        Ok(Self { local, remote: redis::Client::open(url)?.get_connection_manager().await? })
    }

    async fn ask<T: FromRedisValue>(&self, commands: &Pipeline) -> anyhow::Result<T> {
        Ok(timeout(DEADLINE, commands.query_async(&mut self.remote.clone())).await??)
    }

    async fn fetch(&self, key: Key) -> Option<Option<V>> {
        let (bytes,): (Option<Vec<u8>>,) = self.ask(pipe().get(key)).await.ok()?;
        rmp_serde::from_slice(&bytes?).ok()
    }

    async fn store(&self, key: Key, tag: Option<String>, row: Option<&V>) -> anyhow::Result<()> {
        let mut commands = pipe();
        commands.set_ex(key, rmp_serde::to_vec(&row)?, TTL.as_secs());
        if let Some(tag) = tag {
            commands.sadd(tag, key);
        }
        self.ask(&commands).await
    }
}

impl<V: Value> Peer<V> for ByHand<V> {
    async fn read_through(
        &self,
        key: Key,
        tag: impl FnOnce() -> Option<String> + Send,
        load: impl Future<Output = Option<V>> + Send + 'static,
    ) -> anyhow::Result<Option<V>> {
        let miss = async {
            if let Some(row) = self.fetch(key).await {
                return row;
            }
            let row = load.await;
            _ = self.store(key, tag(), row.as_ref()).await;
            row
        };
        Ok(self.local.get_with(key, miss).await)
    }

    async fn remove(&self, key: Key) -> anyhow::Result<()> {
        let removed = self.ask(pipe().del(key)).await;
        self.local.invalidate(&key).await;
        removed
    }
}

impl Cache for ByHand {
    async fn read(&self, key: Key, loader: Loader) -> anyhow::Result<Option<Row>> {
        self.read_through(key, || tag(key), async move { loader.load(key).await }).await
    }

    async fn get(&self, key: Key) -> Option<Row> {
        match self.local.get(&key).await {
            Some(row) => row,
            None => self.fetch(key).await?,
        }
    }

    async fn write(&self, row: Row, change: Change) -> anyhow::Result<Outcome> {
        match change {
            Change::Invalidate => self.remove(row.key).await?,
            Change::Set => {
                self.local.insert(row.key, Some(row.clone())).await;
                self.store(row.key, tag(row.key), Some(&row)).await?;
            }
            Change::InvalidateTag => {
                let tag = tag(row.key).context("no tag")?;
                let (keys,): (Vec<Key>,) = self.ask(pipe().smembers(tag)).await?;
                for key in keys {
                    self.remove(key).await?;
                }
            }
            Change::Clear => {
                self.ask::<()>(pipe().cmd("FLUSHDB")).await?;
                self.local.invalidate_all();
            }
        }
        Ok(Outcome::Applied)
    }
}
