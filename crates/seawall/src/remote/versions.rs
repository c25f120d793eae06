//! Tags and `clear` in the remote tier. Each is a random version under a key of its own, and is
//! invalidated by deleting that key. An entry holds while all the versions that it records stand.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use seawall_remote::{Condition, Fault, Key, Put, Replies, Reply, Request};
use smallvec::SmallVec;

use super::Remote;
use super::format::names::Names;
use super::format::record::Id;

/// Stored as these two numbers, little-endian.
#[derive(Clone, Copy)]
struct Version {
    id: u64,
    /// By its node's clock. Not every server can tell, or can lengthen a TTL without shortening it.
    expires: u64,
}

/// `Ok(None)` if the key is empty, or has yet to be fetched.
type Known = Result<Option<Version>, Fault>;

pub(super) type Requests = SmallVec<[Request; 2]>;

/// The versions that one operation has fetched.
#[derive(Default)]
pub(super) struct Versions {
    /// A plain hit needs one version, and so no map.
    first: Option<(Key, Known)>,
    rest: HashMap<Key, Known>,
    wanted: SmallVec<[Key; 1]>,
}

impl Version {
    /// Any bytes are some version, so that junk under the key does no harm.
    fn parse(bytes: &[u8]) -> Self {
        let number = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).copied();
        let [id, expires] = [0, 8].map(|at| number(at).map_or(u64::MAX, u64::from_le_bytes));
        Self { id, expires }
    }

    fn to_bytes(self) -> Bytes {
        [self.id.to_le_bytes(), self.expires.to_le_bytes()].concat().into()
    }

    /// Gives it twice the life that is `needed`, so that few loads have to renew it.
    fn write(&mut self, remote: &Remote, key: &Key, needed: u64, only_if: Condition) -> Request {
        let life = needed.saturating_mul(2);
        self.expires = remote.client.time(key).saturating_add(life);
        let value = self.to_bytes();
        Request::put(key.clone(), Put { value, ttl: server_ttl(life), only_if, notice: None })
    }
}

/// `None` beyond ten years.
pub(super) fn server_ttl(millis: u64) -> Option<Duration> {
    (millis < 10 * 365 * 86_400_000).then(|| Duration::from_millis(millis))
}

impl Versions {
    #[inline]
    fn known(&self, key: &Key) -> Option<&Known> {
        match &self.first {
            Some((first, known)) if first == key => Some(known),
            _ => self.rest.get(key),
        }
    }

    #[inline]
    fn note(&mut self, key: Key, known: Known) {
        match &self.first {
            Some((first, _)) if *first != key => _ = self.rest.insert(key, known),
            _ => self.first = Some((key, known)),
        }
    }

    /// Has the next [`fetch`](Self::fetch) or [`create`](Self::create) include `key`, if it is new.
    #[inline]
    pub fn want(&mut self, key: &Key) {
        if self.known(key).is_none() {
            self.note(key.clone(), Ok(None));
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
        self.known(&names.tag(tag)).is_some()
    }

    pub fn has_wants(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// `None` also if it was never fetched.
    #[inline]
    pub fn id(&self, key: &Key) -> Result<Option<Id>, Fault> {
        Ok(self.known(key).cloned().transpose()?.flatten().map(|version| Id(version.id)))
    }

    pub fn of_tag(&self, names: &Names, tag: &str) -> Result<Option<Id>, Fault> {
        let (own, epoch) = (self.id(&names.tag(tag))?, self.id(&names.epochs[Names::stripe(tag)])?);
        Ok(own.zip(epoch).map(|(own, epoch)| Id(own.0 ^ epoch.0.rotate_left(32))))
    }

    /// Reads the wanted versions in one round trip with `others`, whose replies it returns.
    #[inline]
    pub async fn fetch(&mut self, remote: &Remote, mut others: Requests) -> Replies {
        let count = others.len();
        others.extend(self.wanted.iter().cloned().map(Request::get));
        let mut replies = remote.ask(others).await;
        for (key, reply) in std::mem::take(&mut self.wanted).into_iter().zip(replies.drain(count..))
        {
            self.note(key, reply.map(|reply| found(reply).map(|bytes| Version::parse(&bytes))));
        }
        replies
    }

    /// Makes each of the keys that `needs` wants hold a version, to last `needed` milliseconds.
    /// Returns whether that worked.
    pub async fn create(&mut self, remote: &Remote, needs: Self, needed: u64) -> bool {
        let (mut made, mut requests) = (Vec::new(), Requests::new());
        for key in needs.wanted {
            if matches!(self.known(&key), None | Some(Ok(None))) {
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
            self.note(key, known);
        }
        has_worked
    }

    /// Has each version last `needed` milliseconds more. One that expires early only causes misses,
    /// so nothing waits for this.
    pub fn prolong(&mut self, remote: &Remote, needed: u64) {
        let first = self.first.iter_mut().map(|(key, known)| (&*key, known));
        let mut requests = Requests::new();
        for (key, known) in first.chain(&mut self.rest) {
            if let Ok(Some(version)) = known
                && version.expires < remote.client.time(key).saturating_add(needed)
            {
                let same = Condition::StartsWith(version.to_bytes());
                requests.push(version.write(remote, key, needed, same));
            }
        }
        drop(remote.client.send(requests));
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
    pub(super) async fn ask(&self, requests: Requests) -> Replies {
        let rewinds = self.queue.rewinds();
        let mut replies = match self.queue.is_busy() {
            true => Box::pin(self.ask_warily(requests)).await,
            false => self.client.send(requests).replies().await,
        };
        // What is owed since the restart was not yet in doubt when these were sent.
        if self.queue.rewinds() != rewinds {
            replies.fill(Err(Fault::unavailable("a node restarted during the read")));
        }
        replies
    }

    async fn ask_warily(&self, mut requests: Requests) -> Replies {
        let doubts = self.queue.doubts(&requests, self.deadline).await;
        let mut is_doubted = doubts.iter();
        requests.retain(|_| is_doubted.next() == Some(&false));
        let mut replies = self.client.send(requests).replies().await.into_iter();
        let doubt = Fault::unavailable("an invalidation of the key is queued");
        let reply = |doubted| if doubted { Some(Err(doubt.clone())) } else { replies.next() };
        doubts.into_iter().filter_map(reply).collect()
    }
}
