//! Tags and `clear` in the remote tier. Each is a random version under a key of its own, and is
//! invalidated by deleting that key. An entry holds while all the versions that it records stand.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::Either;
use seawall_remote::{Condition, Fault, Key, Put, Replies, Reply, Request};

use super::Remote;
use super::format::names::Names;
use super::format::record::Id;

/// Stored as these two numbers, little-endian.
#[derive(Clone, Copy)]
pub(crate) struct Version {
    pub id: u64,
    /// By its node's clock. Not every server can tell, or can lengthen a TTL without shortening it.
    pub expires: u64,
}

/// `Ok(None)` if the key is empty, or has yet to be fetched.
pub(super) type Known = Result<Option<Version>, Fault>;

/// The versions that one operation has fetched.
#[derive(Default)]
pub(super) struct Versions {
    known: HashMap<Key, Known>,
    wanted: Vec<Key>,
}

impl Version {
    /// Any bytes are some version, so that junk under the key does no harm.
    #[inline]
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let number = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).copied();
        let [id, expires] = [0, 8].map(|at| number(at).map_or(u64::MAX, u64::from_le_bytes));
        Self { id, expires }
    }

    #[inline]
    pub(super) fn read(reply: Result<Reply, Fault>) -> Known {
        Ok(found(reply?).map(|bytes| Self::parse(&bytes)))
    }

    fn to_bytes(self) -> Bytes {
        [self.id.to_le_bytes(), self.expires.to_le_bytes()].concat().into()
    }

    /// Gives it twice the life that is `needed`, so that few loads have to renew it.
    fn write(&mut self, remote: &Remote, key: &Key, needed: u64, only_if: Condition) -> Request {
        let life = needed.saturating_mul(2);
        self.expires = remote.router.time(key).saturating_add(life);
        let value = self.to_bytes();
        Request::put(key.clone(), Put { value, ttl: server_ttl(life), only_if, notice: None })
    }
}

/// `None` beyond ten years.
pub(super) fn server_ttl(millis: u64) -> Option<Duration> {
    (millis < 10 * 365 * 86_400_000).then(|| Duration::from_millis(millis))
}

impl Versions {
    /// Takes a version that was read some time ago, for want of a later one. It will do for a new
    /// record, which is at worst born invalid, and never for judging one.
    pub fn assume(&mut self, key: &Key, version: Option<Version>) {
        self.known.entry(key.clone()).or_insert(Ok(version));
    }

    /// Has the next [`fetch`](Self::fetch) or [`create`](Self::create) include `key`, if it is new.
    pub fn want(&mut self, key: &Key) {
        if !self.known.contains_key(key) {
            self.known.insert(key.clone(), Ok(None));
            self.wanted.push(key.clone());
        }
    }

    pub fn want_tag(&mut self, names: &Names, tag: &str) {
        self.want(&names.tag(tag));
        self.want(&names.epochs[Names::stripe(tag)]);
    }

    /// Has the next [`fetch`](Self::fetch) read again the keys that `other` wants.
    pub fn refresh(&mut self, other: Self) {
        self.wanted.extend(other.wanted);
    }

    pub fn want_all(&mut self, other: &Self) {
        other.wanted.iter().for_each(|key| self.want(key));
    }

    pub fn has_tag(&self, names: &Names, tag: &str) -> bool {
        self.known.contains_key(&names.tag(tag))
    }

    pub fn has_wants(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// `None` also if it was never fetched.
    #[inline]
    pub fn id(&self, key: &Key) -> Result<Option<Id>, Fault> {
        Ok(self.known.get(key).cloned().transpose()?.flatten().map(|version| Id(version.id)))
    }

    pub fn of_tag(&self, names: &Names, tag: &str) -> Result<Option<Id>, Fault> {
        let (own, epoch) = (self.id(&names.tag(tag))?, self.id(&names.epochs[Names::stripe(tag)])?);
        Ok(own.zip(epoch).map(|(own, epoch)| Id(own.0 ^ epoch.0.rotate_left(32))))
    }

    /// Reads the wanted versions in one round trip with `others`, whose replies it returns.
    pub async fn fetch(&mut self, remote: &Remote, mut others: Vec<Request>) -> Replies {
        let count = others.len();
        others.extend(self.wanted.iter().cloned().map(Request::get));
        let mut replies = remote.ask(others).await;
        for (key, reply) in self.wanted.drain(..).zip(replies.drain(count..)) {
            self.known.insert(key, Version::read(reply));
        }
        replies
    }

    /// Makes each of the keys that `needs` wants hold a version, to last `needed` milliseconds.
    /// Returns whether that worked.
    pub async fn create(&mut self, remote: &Remote, needs: Self, needed: u64) -> bool {
        let (mut made, mut requests) = (Vec::new(), Vec::new());
        for key in needs.wanted {
            if matches!(self.known.get(&key), None | Some(Ok(None))) {
                let mut version = Version { id: remote.token().id().0, expires: 0 };
                requests.push(version.write(remote, &key, needed, Condition::Missing));
                made.push((key, version));
            }
        }
        let mut has_worked = true;
        for ((key, made), reply) in made.into_iter().zip(remote.ask(requests).await) {
            let known = reply.and_then(|reply| match reply {
                Reply::Done => Ok(Some(made)),
                Reply::Found(Some(bytes)) => Ok(Some(Version::parse(&bytes))),
                Reply::Found(None) => {
                    Err(Fault::refused("a version was invalidated as it was made"))
                }
            });
            has_worked &= known.is_ok();
            self.known.insert(key, known);
        }
        has_worked
    }

    /// Has each version last `needed` milliseconds more. One that expires early only causes misses,
    /// so nothing waits for this.
    pub fn prolong(&mut self, remote: &Remote, needed: u64) {
        let mut requests = Vec::new();
        for (key, known) in &mut self.known {
            if let Ok(Some(version)) = known
                && version.expires < remote.router.time(key).saturating_add(needed)
            {
                let same = Condition::StartsWith(version.to_bytes());
                requests.push(version.write(remote, key, needed, same));
            }
        }
        drop(remote.router.send(requests));
    }
}

#[inline]
pub(super) fn found(reply: Reply) -> Option<Bytes> {
    if let Reply::Found(bytes) = reply { bytes } else { None }
}

impl Remote {
    /// Sends requests whose replies will be believed. One fails if this instance has an
    /// invalidation of its key that the node has not confirmed.
    #[inline]
    pub(super) fn ask<I: IntoIterator<Item = Request>>(
        &self,
        requests: I,
    ) -> impl Future<Output = Replies> + use<'_, I> {
        let rewinds = self.queue.rewinds();
        let replies = match self.queue.is_busy() {
            true => Either::Left(Box::pin(self.ask_warily(requests.into_iter().collect()))),
            false => Either::Right(self.router.send(requests)),
        };
        replies.map(move |mut replies| {
            // What is owed since the restart was not yet in doubt when these were sent.
            if self.queue.rewinds() != rewinds {
                replies.fill(Err(Fault::unavailable("a node restarted during the read")));
            }
            replies
        })
    }

    async fn ask_warily(&self, mut requests: Vec<Request>) -> Replies {
        let reaches = self.queue.reaches(&requests, self.deadline).await;
        let sent = Vec::from_iter(reaches.iter().map(|reach| self.router.shields(*reach)));
        let mut is_sent = sent.iter();
        requests.retain(|_| is_sent.next() == Some(&true));
        let mut replies = self.router.send(requests).await.into_iter();
        let doubt = Fault::unavailable("an invalidation of the key is queued");
        // A fence may have fallen while they were on their way.
        let reply = |(is_sent, reach): (bool, _)| {
            let reply = is_sent.then(|| replies.next()).flatten();
            reply.filter(|_| self.router.shields(reach)).unwrap_or_else(|| Err(doubt.clone()))
        };
        sent.into_iter().zip(reaches).map(reply).collect()
    }
}
