//! Tags and `clear` in the remote tier. Each is a random version under a key of its own, and is
//! invalidated by deleting that key. An entry holds while all the versions that it records stand.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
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
    pub(super) fn read(reply: &Result<Reply, Fault>) -> Known {
        match reply {
            Ok(Reply::Found(Some(bytes))) => Ok(Some(Self::parse(bytes))),
            other => other.clone().map(|_| None),
        }
    }

    /// What an entry records for a tag, given what the tag's own key and its epoch's hold.
    #[inline]
    pub(super) fn of_tag(own: Self, epoch: Self) -> Id {
        Id(own.id ^ epoch.id.rotate_left(32))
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
        names.tag_keys(tag).iter().for_each(|key| self.want(key));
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

    /// `None` also if it was never fetched.
    #[inline]
    pub fn id(&self, key: &Key) -> Result<Option<Id>, Fault> {
        Ok(self.get(key)?.map(|version| Id(version.id)))
    }

    #[inline]
    fn get(&self, key: &Key) -> Known {
        self.known.get(key).cloned().unwrap_or(Ok(None))
    }

    pub fn of_tag(&self, names: &Names, tag: &str) -> Result<Option<Id>, Fault> {
        let [own, epoch] = names.tag_keys(tag).each_ref().map(|key| self.get(key));
        Ok(own?.zip(epoch?).map(|(own, epoch)| Version::of_tag(own, epoch)))
    }

    /// Reads the wanted versions in one round trip with `others`, whose replies it returns.
    pub async fn fetch(&mut self, remote: &Remote, mut others: Vec<Request>) -> Replies {
        let count = others.len();
        others.extend(self.wanted.iter().cloned().map(Request::get));
        let mut replies = remote.ask(others).await;
        for (key, reply) in self.wanted.drain(..).zip(replies.drain(count..)) {
            self.known.insert(key, Version::read(&reply));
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
