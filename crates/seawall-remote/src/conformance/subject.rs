//! The store under test, connected.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Verdict, require, same};
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};
use crate::store::{Connection, Layout, Store};

pub(super) struct Subject<'s> {
    pub store: &'s dyn Store,
    pub layout: Layout,
    /// One for each node.
    pub connections: Vec<Arc<dyn Connection>>,
    prefix: String,
}

impl<'s> Subject<'s> {
    pub async fn connect(store: &'s dyn Store) -> Verdict<Self> {
        let layout = store.layout().await?;
        require(!layout.nodes.is_empty(), "the layout has no node")?;
        let mut connections = Vec::new();
        for node in &layout.nodes {
            connections.push(store.connect(node, None).await?);
        }
        let prefix = format!("seawall:conformance:{:016x}:", fastrand::u64(..));
        Ok(Self { store, layout, connections, prefix })
    }

    /// The same keys, on connections of its own.
    pub async fn rival(&self) -> Verdict<Self> {
        Ok(Self { prefix: self.prefix.clone(), ..Self::connect(self.store).await? })
    }

    pub fn key(&self, name: impl std::fmt::Display) -> Key {
        format!("{}{name}", self.prefix).as_str().into()
    }

    pub fn node_of(&self, key: &Key) -> usize {
        (self.layout.place)(key)
    }

    /// Sends each node its share as one batch.
    pub async fn send(&self, requests: &[Request]) -> Verdict<Vec<Reply>> {
        let mut replies = vec![Reply::Done; requests.len()];
        for (node, connection) in self.connections.iter().enumerate() {
            let (places, share): (Vec<_>, Vec<_>) = (requests.iter().cloned().enumerate())
                .filter(|(_, request)| self.node_of(&request.key) == node)
                .unzip();
            let results = connection.send(&share).await?;
            same(results.len(), share.len())?;
            for (at, result) in places.into_iter().zip(results) {
                replies[at] = result?;
            }
        }
        Ok(replies)
    }

    pub async fn ask(&self, request: Request) -> Verdict<Reply> {
        Ok(self.send(&[request]).await?.remove(0))
    }

    pub async fn get(&self, key: &Key) -> Verdict<Reply> {
        self.ask(Request::get(key.clone())).await
    }

    pub async fn set(&self, key: &Key, value: impl AsRef<[u8]>) -> Verdict {
        same(self.ask(Request::put(key.clone(), put(value))).await?, Reply::Done)
    }
}

pub(super) fn put(value: impl AsRef<[u8]>) -> Put {
    let (value, ttl) = (Bytes::copy_from_slice(value.as_ref()), Some(Duration::from_secs(600)));
    Put { value, ttl, only_if: Condition::Always, notice: None }
}

pub(super) fn found(value: impl AsRef<[u8]>) -> Reply {
    Reply::Found(Some(Bytes::copy_from_slice(value.as_ref())))
}

pub(super) const MISSING: Reply = Reply::Found(None);
