//! The right to fill a key, held in the key itself: deleting the key voids it, and the fill is a
//! write on condition that it still stands.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_remote::{Condition, Fault, Key, Put, Request};
use tokio::time::{Instant, sleep};

use super::format::notice::Kind;
use super::format::record::{self, Body, Form, Head, Id, Token};
use super::space::Space;
use super::versions::server_ttl;

/// How long a lease lasts unless it is renewed, in milliseconds. memcached may end it a second early.
pub(super) const LEASE: u64 = 2000;
/// No lease runs out sooner.
pub(crate) const SURE_LEASE: Duration = Duration::from_millis(LEASE - 1000);
/// The longest that it takes to find that a lease has run out.
pub(crate) const DEAD_LEASE: Duration = Duration::from_millis(LEASE + 500);
pub(super) const RENEWAL: Duration = Duration::from_millis(LEASE / 4);
/// How long a record outlives its value, so that a server's rounding never cuts a TTL short.
const GRACE: u64 = 1000;
/// The end of a shorter lease is not announced. That would wake every instance for each miss, and any
/// that waits is about to look again (`visit.rs`).
const BRIEF: Duration = Duration::from_millis(5);
const RELEASE_ATTEMPTS: usize = 8;

/// A record without its token.
#[derive(Default)]
pub(super) struct Record {
    pub head: Head,
    pub payload: Bytes,
}

/// Dropping it releases the key, leaving its record there.
pub(super) struct Lease {
    /// `None` once there is nothing to release.
    space: Option<Arc<Space>>,
    key: Key,
    pub token: Token,
    pub record: Record,
    /// The id for a stand-in, should the record's value have to be withheld.
    pub stand_in: Id,
    /// The value that the key held when it was leased.
    replaces: Option<Id>,
    began: Instant,
}

impl Record {
    pub fn drop_value(&mut self) {
        (self.head.body, self.payload) = (None, Bytes::new());
    }
}

impl Lease {
    pub fn new(space: &Arc<Space>, key: &Key, record: Record) -> Self {
        let (token, replaces) = (space.remote.token(), record.head.body.map(|body| body.id));
        Self {
            space: Some(space.clone()),
            key: key.clone(),
            token,
            record,
            stand_in: token.id(),
            replaces,
            began: Instant::now(),
        }
    }

    /// The right to write over a stand-in, which any number of instances can have at once. It needs
    /// no taking, renewing or releasing.
    pub fn shared(key: &Key, token: Token, record: Record) -> Self {
        let (stand_in, began) = (token.id(), Instant::now());
        Self { space: None, key: key.clone(), token, record, stand_in, replaces: None, began }
    }

    pub fn is_shared(&self) -> bool {
        self.space.is_none()
    }

    /// The write that takes it, or renews it.
    pub fn take(&mut self, space: &Space, only_if: Condition, notice: Option<Bytes>) -> Request {
        self.record.head.lease = Some(space.remote.router.time(&self.key) + LEASE);
        space.write(&self.key, self.token, &self.record, only_if, notice)
    }

    /// The write that ends it, and the token that the record will then have.
    pub fn end(&mut self, space: &Space) -> (Request, Token) {
        let is_stand_in = self.record.head.body.is_some_and(|body| body.form == Form::Withheld);
        let next = if self.is_shared() && is_stand_in { self.token } else { space.remote.token() };
        // Copies of an active value never expire, so its successor must displace them.
        let is_successor = self.record.head.body.is_some_and(|body| Some(body.id) != self.replaces);
        let kind = if space.is_active && is_successor { Kind::Key } else { Kind::Released };
        let is_news = kind == Kind::Key || self.began.elapsed() >= BRIEF;
        let notice = is_news.then(|| space.remote.notice(kind, &self.key));
        self.record.head.lease = None;
        (space.write(&self.key, next, &self.record, self.token.stands(), notice), next)
    }

    /// For an active cache, when the key turns out to hold `found`. If that is still the value which
    /// this replaces, only marked as changed, then this one is newer and may follow it, marked too.
    /// Otherwise a key that changes faster than it loads would keep its first value.
    pub fn outlive_change(&mut self, found: &[u8]) -> bool {
        let is_marked = |old: Body| Some(old.id) == self.replaces && old.ttl == 0;
        let is_marked = record::parse(found).and_then(|(head, _)| head.body).is_some_and(is_marked);
        let own = self.record.head.body.as_mut().filter(|own| Some(own.id) != self.replaces);
        let Some((own, token)) = own.zip(Token::of(found)).filter(|_| is_marked) else {
            return false;
        };
        (own.due, own.ttl, self.token) = (0, 0, token);
        true
    }

    /// Leaves a stand-in for the record's value. Returns false if it had no value to leave out.
    pub fn withhold(&mut self) -> bool {
        let Some(body) = self.record.head.body.as_mut().filter(|body| body.form != Form::Withheld)
        else {
            return false;
        };
        (body.id, body.form, self.record.payload) = (self.stand_in, Form::Withheld, Bytes::new());
        true
    }

    pub fn forget(mut self) -> Record {
        self.space = None;
        std::mem::take(&mut self.record)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(space) = self.space.take() {
            let (request, _) = self.end(&space);
            space.remote.runtime.spawn(release(space.clone(), request));
        }
    }
}

/// Spares other instances the wait for the lease to run out.
async fn release(space: Arc<Space>, request: Request) {
    let router = &space.remote.router;
    for _ in 0..RELEASE_ATTEMPTS {
        match router.send([request.clone()]).await.remove(0) {
            Ok(_) => return,
            Err(Fault::Refused(_)) => {
                return drop(router.send([Request::delete(request.key, None)]));
            }
            Err(_) => sleep(RENEWAL / 10).await,
        }
    }
}

impl Space {
    /// A write of a record, to last as long as its value and no less than a lease.
    pub fn write(
        &self,
        key: &Key,
        token: Token,
        Record { head, payload }: &Record,
        only_if: Condition,
        notice: Option<Bytes>,
    ) -> Request {
        let age = |loaded_at| self.remote.router.time(key).saturating_sub(loaded_at);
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
