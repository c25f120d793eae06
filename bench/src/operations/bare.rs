//! Each operation by hand, with no lease, no notice and no check.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_memcached::AsciiProtocol;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::sync::Mutex;

use super::{Operation, Page, Shape};
use crate::contestants::TTL;

pub enum Bare {
    /// It has no tags and no expiry.
    Quick(quick_cache::sync::Cache<String, Arc<Page>>),
    /// A tag is the set of its keys.
    Redis(MultiplexedConnection),
    /// A connection for each task. It has no tags.
    Memcached(Vec<Mutex<async_memcached::Client>>),
}

impl Bare {
    pub async fn call(
        &self,
        task: usize,
        operation: Operation,
        keys: &[String],
        shape: Shape,
        page: &Page,
    ) -> Result<()> {
        use Operation::*;
        if matches!(operation, Hit | AttributeHit | LoadingHit | Lacking | Miss | Modify) {
            let expected = if matches!(operation, Lacking | Miss) { 0 } else { keys.len() };
            ensure!(self.get(task, keys).await?.len() == expected, "the bare client missed");
        }
        match operation {
            Miss | Set | Update | Modify => self.set(task, keys, shape, page).await,
            Invalidate | InvalidateTag => self.delete(task, keys, operation == InvalidateTag).await,
            _ => Ok(()),
        }
    }

    async fn get(
        &self,
        task: usize,
        keys: &[String],
    ) -> Result<smallvec::SmallVec<[Arc<Page>; 1]>> {
        let found: Vec<Option<Vec<u8>>> = match (self, keys) {
            (Self::Quick(cache), _) => {
                return Ok(keys.iter().filter_map(|key| cache.get(key)).collect());
            }
            (Self::Redis(connection), [key]) => vec![connection.clone().get(key).await?],
            (Self::Redis(connection), _) => connection.clone().mget(keys).await?,
            (Self::Memcached(all), _) => match all[task].lock().await.get_multi(keys).await {
                Err(async_memcached::Error::Protocol(async_memcached::Status::NotFound)) => {
                    Vec::new()
                }
                values => values?.into_iter().map(|value| value.data).collect(),
            },
        };
        found.iter().flatten().map(|bytes| Ok(Arc::new(rmp_serde::from_slice(bytes)?))).collect()
    }

    async fn set(&self, task: usize, keys: &[String], shape: Shape, page: &Page) -> Result<()> {
        let encoded = || rmp_serde::to_vec_named(&page.clone());
        match self {
            Self::Quick(cache) => {
                keys.iter().for_each(|key| cache.insert(key.clone(), Arc::new(page.clone())))
            }
            Self::Redis(connection) => {
                let mut commands = redis::pipe();
                for key in keys {
                    commands.set_ex(key, encoded()?, TTL.as_secs());
                    shape.tags(key).iter().for_each(|tag| _ = commands.sadd(tag, key));
                }
                commands.exec_async(&mut connection.clone()).await?;
            }
            Self::Memcached(all) => {
                let values = keys.iter().map(|_| encoded()).collect::<Result<Vec<_>, _>>()?;
                let pairs = Vec::from_iter(keys.iter().zip(values.iter().map(Vec::as_slice)));
                all[task].lock().await.set_multi(&pairs, Some(TTL.as_secs() as i64), None).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, task: usize, keys: &[String], is_tag: bool) -> Result<()> {
        match self {
            Self::Quick(cache) => keys.iter().for_each(|key| _ = cache.remove(key)),
            Self::Redis(connection) => {
                let (mut connection, tag) = (connection.clone(), format!("tag:{}", keys[0]));
                let members: Vec<String> =
                    if is_tag { connection.smembers(tag).await? } else { Vec::new() };
                () = connection.del((keys, members)).await?;
            }
            // Only the last is answered, which shows that all have run.
            Self::Memcached(all) => {
                let mut client = all[task].lock().await;
                if keys.len() > 1 {
                    client.delete_multi_no_reply(&keys[1..]).await?;
                }
                let _found_or_not = client.delete(&keys[0]).await;
            }
        }
        Ok(())
    }
}
