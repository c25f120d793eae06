//! The right to fill a key, held in the key itself: deleting the key voids it, and the fill is a
//! write on condition that it still stands.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_remote::{Condition, Fault, Key, Put, Reply, Request};
use tokio::time::{sleep, timeout};

use super::format::notice::Kind;
use super::format::record::{self, Head, Token};
use super::space::Space;
use super::versions::server_ttl;

/// How long a lease lasts unless it is renewed, in milliseconds. memcached may end it a second early.
pub(super) const LEASE: u64 = 2000;
pub(super) const RENEWAL: Duration = Duration::from_millis(LEASE / 4);
/// How long a record outlives its value, so that a server's rounding never cuts a TTL short.
const GRACE: u64 = 1000;
/// How long a release waits for a node that is down. A frozen one may yet take the lease.
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it releases the key, leaving `head` and `payload` there.
pub(super) struct Lease {
    space: Arc<Space>,
    key: Key,
    pub token: Token,
    pub head: Head,
    pub payload: Bytes,
    /// Whether the key is known not to hold it.
    pub is_over: bool,
}

impl Lease {
    pub fn new(space: &Arc<Space>, key: &Key, head: Head, payload: Bytes) -> Self {
        let token = space.remote.token();
        Self { space: space.clone(), key: key.clone(), token, head, payload, is_over: false }
    }

    /// The write that takes it, or renews it.
    pub fn take(&mut self, only_if: Condition, notice: Option<Bytes>) -> Request {
        self.head.lease = Some(self.space.remote.client.time(&self.key) + LEASE);
        self.space.write(&self.key, self.token, &self.head, &self.payload, only_if, notice)
    }

    /// The write that ends it, and the token that the record will then have.
    pub fn end(&mut self) -> (Request, Token) {
        let (remote, only_if) = (&self.space.remote, self.token.stands());
        let (next, notice) = (remote.token(), Some(remote.notice(Kind::Released, &self.key)));
        self.head.lease = None;
        (self.space.write(&self.key, next, &self.head, &self.payload, only_if, notice), next)
    }

    /// Whether the reply to a write of it says that it was applied.
    pub fn note(&mut self, reply: &Result<Reply, Fault>) -> Result<bool, Fault> {
        let applied = *reply.as_ref().map_err(Fault::clone)? == Reply::Done;
        self.is_over = !applied;
        Ok(applied)
    }

    pub fn drop_value(&mut self) {
        (self.head.body, self.payload) = (None, Bytes::new());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_over {
            let (request, _) = self.end();
            self.space.remote.runtime.spawn(release(self.space.clone(), request));
        }
    }
}

/// Spares other instances the wait for the lease to run out.
async fn release(space: Arc<Space>, request: Request) -> Option<Infallible> {
    let client = &space.remote.client;
    for _attempt in 0..2 {
        match client.send([request.clone()]).replies().await.pop()?.err()? {
            Fault::Refused(_) => {
                drop(client.send([Request::delete(request.key, None)]));
                return None;
            }
            _ => {
                sleep(space.remote.deadline / 10).await;
                timeout(RELEASE_PATIENCE, client.recovery(&request.key)).await.ok()?;
            }
        }
    }
    None
}

impl Space {
    /// A write of a record, to last as long as its value and no less than a lease.
    pub fn write(
        &self,
        key: &Key,
        token: Token,
        head: &Head,
        payload: &[u8],
        only_if: Condition,
        notice: Option<Bytes>,
    ) -> Request {
        let age = |loaded_at| self.remote.client.time(key).saturating_sub(loaded_at);
        let life = match head.body {
            Some(body) => body.kept.saturating_sub(age(body.loaded_at)).saturating_add(GRACE),
            // Its tags tell the next load which versions to read first.
            None if head.lease.is_none() && !head.tags.is_empty() => self.usual_life.min(60_000),
            None => 0,
        };
        let (value, ttl) = (record::write(token, head, payload), server_ttl(life.max(LEASE)));
        Request::put(key.clone(), Put { value, ttl, only_if, notice })
    }
}
