//! Two sides that hold the same keys: a mirror or a migration.
//!
//! Either side may lack a value, or hold another that is just as valid. Neither ever holds one
//! that a write which reached both has replaced. `write.rs` and `copy.rs` keep that so, and
//! `fence.rs` covers the time while one side is out of reach.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::copy::is_marker;
use super::fence::{Fence, Serving};
use crate::client::{Client, Observer, Pending};
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Reply, Request};
use crate::route::{Pairing, Ring};

pub(super) type Answer = Result<Reply, Fault>;

pub(super) struct Pair {
    pub sides: [Ring<Arc<Client>>; 2],
    pub pairing: Pairing,
    pub fence: Fence,
    /// The keys that are being mended.
    pub mending: Mutex<HashSet<Key>>,
    pub observer: Arc<dyn Observer>,
    pub runtime: Handle,
}

/// A read that one side has been asked.
pub(super) struct Read<'p> {
    pair: &'p Arc<Pair>,
    key: Key,
    homes: [&'p Client; 2],
    serving: Serving,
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
        let (fence, runtime) = (Fence::new(namespace), Handle::current());
        Self { sides, pairing, fence, mending: Mutex::default(), observer, runtime }
    }

    #[inline]
    pub fn homes(&self, key: &[u8]) -> [&Client; 2] {
        self.sides.each_ref().map(|side| &**side.node(key))
    }

    #[inline]
    pub fn serving(&self) -> Serving {
        self.pairing.sole_side().map_or_else(|| self.fence.serving(), Serving::Only)
    }

    /// Whether every node of a side is up.
    pub fn is_whole(&self, side: usize) -> bool {
        self.sides[side].members().iter().all(|member| member.node.is_whole())
    }

    pub fn read<'p>(self: &'p Arc<Self>, key: Key, homes: [&'p Client; 2]) -> Read<'p> {
        let serving = self.serving();
        let side = match serving {
            Serving::Both => self.pairing.side_to_read(),
            Serving::Rather(side) | Serving::Only(side) => side,
        };
        let pending = homes[side].send([Request::get(key.clone())]);
        Read { pair: self, key, homes, serving, side, pending }
    }
}

impl<'p> Read<'p> {
    pub async fn first_reply(mut self) -> Result<Answer, SecondTry<'p>> {
        let reply = unmarked((&mut self.pending).await.remove(0));
        match (&reply, self.serving) {
            (Ok(Reply::Found(Some(_))), Serving::Both) if self.pair.pairing.audits(self.side) => {
                self.pair.mend(&self.key);
            }
            (Ok(Reply::Found(None)), Serving::Both)
            | (Err(_), Serving::Both | Serving::Rather(_)) => {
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
