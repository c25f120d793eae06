//! Each operation by hand, with no lease, no notice and no check.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_memcached::AsciiProtocol;
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::sync::Mutex;

use super::{Operation, Page, Shape};
use crate::contestants::TTL;

pub enum Bare {
    /// It has no tags and no expiry.
    Quick(quick_cache::sync::Cache<String, Arc<Page>>),
    /// The nodes of each side. It reads the first side and writes all. A tag is the set of its keys.
    Redis(Vec<Vec<MultiplexedConnection>>),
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
            (Self::Redis(sides), [key]) => {
                vec![sides[0][place(key, &sides[0])].clone().get(key).await?]
            }
            (Self::Redis(sides), _) => {
                let read = async |mut node: MultiplexedConnection,
                                  keys: Vec<&String>|
                       -> Result<Vec<_>> { Ok(node.mget(keys).await?) };
                on_nodes(&sides[..1], keys, read).await?.into_iter().flatten().collect()
            }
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
            Self::Redis(sides) => {
                let write = async |mut node: MultiplexedConnection, keys: Vec<&String>| {
                    let mut commands = redis::pipe();
                    for key in keys {
                        commands.set_ex(key, encoded()?, TTL.as_secs());
                        shape.tags(key).iter().for_each(|tag| _ = commands.sadd(tag, key));
                    }
                    Ok(commands.exec_async(&mut node).await?)
                };
                on_nodes(sides, keys, write).await?;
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
            Self::Redis(sides) => {
                let delete =
                    async |mut node: MultiplexedConnection, keys: Vec<&String>| -> Result<()> {
                        let members: Vec<String> = if is_tag {
                            node.smembers(format!("tag:{}", keys[0])).await?
                        } else {
                            Vec::new()
                        };
                        Ok(node.del((keys, members)).await?)
                    };
                on_nodes(sides, keys, delete).await?;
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

fn place(key: &str, nodes: &[MultiplexedConnection]) -> usize {
    key.bytes().next_back().map_or(0, usize::from) % nodes.len()
}

/// Gives each node its keys, all at once.
async fn on_nodes<'k, T>(
    sides: &[Vec<MultiplexedConnection>],
    keys: &'k [String],
    call: impl AsyncFn(MultiplexedConnection, Vec<&'k String>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut calls = Vec::new();
    for nodes in sides {
        for (at, node) in nodes.iter().enumerate() {
            let own = Vec::from_iter(keys.iter().filter(|key| place(key, nodes) == at));
            calls.extend((!own.is_empty()).then(|| call(node.clone(), own)));
        }
    }
    match calls.len() {
        1 => Ok(vec![calls.remove(0).await?]),
        _ => try_join_all(calls).await,
    }
}
