//! Two sides that hold the same keys: a mirror or a migration.
//!
//! Either side may lack a value, or hold another that is just as valid. Neither ever holds one
//! that a write which reached both has replaced. `write.rs` and `copy.rs` keep that so, and
//! `fence.rs` covers the time while one side is out of reach.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::arrears::Arrears;
use super::copy::is_marker;
use super::fence::Fence;
use crate::client::{Client, Observer, Pending};
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};
use crate::route::{Pairing, Ring};

const PROBE_LIFE: Duration = Duration::from_secs(5);

pub(super) type Answer = Result<Reply, Fault>;

pub(super) struct Pair {
    pub sides: [Ring<Arc<Client>>; 2],
    pub pairing: Pairing,
    pub fence: Fence,
    /// The keys that are being mended.
    pub mending: Mutex<HashSet<Key>>,
    pub arrears: Arrears,
    pub observer: Arc<dyn Observer>,
    pub runtime: Handle,
}

/// A read that one side has been asked.
pub(super) struct Read<'p> {
    pair: &'p Arc<Pair>,
    key: Key,
    homes: [&'p Client; 2],
    /// Whether the other side serves too.
    has_spare: bool,
    side: usize,
    pending: Pending<'p>,
}

/// The same, after that side has missed or failed.
pub(super) struct SecondTry<'p>(Read<'p>, Answer);

impl Pair {
    pub fn new(
        sides: [Ring<Arc<Client>>; 2],
        pairing: Pairing,
        namespace: &Key,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let overlap = sides[0].members().iter().any(|member| has(&sides[1], &member.node));
        let (fence, runtime) = (Fence::new(namespace, overlap), Handle::current());
        Self {
            sides,
            pairing,
            fence,
            mending: Mutex::default(),
            arrears: Mutex::default(),
            observer,
            runtime,
        }
    }

    #[inline]
    pub fn homes(&self, key: &[u8]) -> [&Client; 2] {
        self.sides.each_ref().map(|side| &**side.node(key))
    }

    /// The side whose clocks and neighbours count.
    #[inline]
    pub fn chief(&self) -> usize {
        self.pairing.sole_side().unwrap_or(0)
    }

    /// The side that is read and filled alone, if one is.
    #[inline]
    pub fn sole_side(&self) -> Option<usize> {
        self.pairing.sole_side().or_else(|| self.fence.flagged())
    }

    /// Refuses sides that reach one server by two ways, on which each write would delete itself.
    pub async fn check_apart(&self, namespace: &Key) -> Result<(), Fault> {
        let [first, second] =
            self.sides.each_ref().map(|side| side.members().iter().map(|member| &member.node));
        let (mut keys, mut writes) = (Vec::new(), Vec::new());
        for node in first.clone() {
            let key = Key::from(
                &[namespace, format!("!probe:{:x}", fastrand::u128(..)).as_bytes()].concat()[..],
            );
            let put = Put {
                value: "probe".into(),
                ttl: Some(PROBE_LIFE),
                only_if: Condition::Missing,
                notice: None,
            };
            writes.push(node.send([Request::put(key.clone(), put)]));
            keys.push(key);
        }
        join_all(writes).await;
        let reads = Vec::from_iter(
            second
                .filter(|node| !has(&self.sides[0], node))
                .map(|node| node.send(keys.iter().cloned().map(Request::get))),
        );
        let is_found = join_all(reads)
            .await
            .iter()
            .flatten()
            .any(|reply| matches!(reply, Ok(Reply::Found(Some(_)))));
        first.zip(keys).for_each(|(node, key)| drop(node.send([Request::delete(key, None)])));
        match is_found {
            true => Err(Fault::config(
                "both sides of the pool reach one server, by different URLs: write it the same way in both",
            )),
            false => Ok(()),
        }
    }

    /// Whether every node of a side is up.
    pub fn is_whole(&self, side: usize) -> bool {
        self.sides[side].members().iter().all(|member| member.node.is_whole())
    }

    pub fn read<'p>(self: &'p Arc<Self>, key: Key, homes: [&'p Client; 2]) -> Read<'p> {
        let sole = self.sole_side();
        let side = sole.unwrap_or_else(|| self.pairing.side_to_read());
        let pending = homes[side].send([Request::get(key.clone())]);
        Read { pair: self, key, homes, has_spare: sole.is_none(), side, pending }
    }
}

impl<'p> Read<'p> {
    pub async fn first_reply(mut self) -> Result<Answer, SecondTry<'p>> {
        let reply = unmarked((&mut self.pending).await.remove(0));
        match &reply {
            _ if !self.has_spare => {}
            Ok(Reply::Found(Some(_))) if self.pair.pairing.audits(self.side) => {
                self.pair.mend(&self.key);
            }
            Ok(Reply::Found(None)) | Err(_) => {
                self.pending = self.homes[1 - self.side].send([Request::get(self.key.clone())]);
                return Err(SecondTry(self, reply));
            }
            _ => {}
        }
        Ok(reply)
    }
}

impl SecondTry<'_> {
    pub async fn reply(self) -> Answer {
        let Self(Read { pair, key, pending, .. }, first) = self;
        let second = unmarked(pending.await.remove(0));
        if first.is_ok() && matches!(second, Ok(Reply::Found(Some(_)))) {
            pair.mend(&key);
        }
        second.or(first)
    }
}

fn has(side: &Ring<Arc<Client>>, node: &Arc<Client>) -> bool {
    side.members().iter().any(|member| Arc::ptr_eq(&member.node, node))
}

pub(super) async fn ask(home: &Client, request: Request) -> Answer {
    home.send([request]).await.remove(0)
}

/// To a caller, a key that waits for a copy is empty.
pub(super) fn unmarked(answer: Answer) -> Answer {
    match answer {
        Ok(Reply::Found(Some(value))) if is_marker(&value) => Ok(Reply::Found(None)),
        answer => answer,
    }
}
