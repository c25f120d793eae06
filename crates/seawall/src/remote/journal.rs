//! How a write reaches the membership filters of other instances, on any store.
//!
//! A delete leaves no trace, and a filter would go on hiding the new row. So an instance with a
//! filter creates journals before it lists the origin's keys, and every writer, whatever its own
//! settings, adds its keys to the journals that it finds. A journal that is lost, or has moved on
//! too far, puts the filter in doubt.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use seawall_local::Lookup;
use seawall_remote::{Fault, Key as RemoteKey, Pending, Put, Reply, Request};

use super::Remote;
use super::format::journal::{Journal, Mark, unchanged};
use super::format::names::{Names, STRIPES};
use super::queue::Invalidation;
use super::tier::Tier;
use super::versions::found;
use crate::cache::{Key, Value};
use crate::error::Error;

/// How long writers keep up a journal that nobody reads, in milliseconds.
const LIFE: u64 = 3_600_000;
const ATTEMPTS: usize = 16;

/// The first half of an announcement: the look for journals, which travels with the write.
pub(crate) struct Announcing<'r> {
    remote: &'r Remote,
    /// For each journal, its keys' marks and their places among the invalidations.
    journals: BTreeMap<RemoteKey, Vec<(usize, Mark)>>,
    looks: Pending<'r>,
}

impl Remote {
    pub(super) fn announce(&self, invalidations: &[Invalidation]) -> Announcing<'_> {
        let (mut journals, mut caches) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (at, one) in invalidations.iter().enumerate().filter(|(_, one)| one.is_of_entry()) {
            let prefix = self.names.prefix_of(&one.key).unwrap_or_default();
            let all = caches.entry(prefix).or_insert_with(|| Names::journals(&prefix.into()));
            let (mark, stripe) = self.locate(all, &one.key);
            journals.entry(all[stripe].clone()).or_default().push((at, mark));
        }
        let looks = self.client.send(journals.keys().cloned().map(Request::get));
        Announcing { remote: self, journals, looks }
    }

    /// A key's mark and its journal: one on its own node, so that its writes need no other.
    fn locate(&self, journals: &[RemoteKey; STRIPES], key: &[u8]) -> (Mark, usize) {
        let mark = Mark::of(key);
        let stripe = |nth: usize| (mark.stripe() + nth) % STRIPES;
        let near = self.client.neighbour(key, (0..STRIPES).map(|nth| &journals[stripe(nth)][..]));
        (mark, stripe(near.unwrap_or(0)))
    }

    fn write_journal(&self, key: &RemoteKey, journal: &Journal, seen: Option<&Bytes>) -> Request {
        let left = journal.expires.saturating_sub(self.client.time(key)).clamp(2000, LIFE);
        let (value, ttl) = (journal.to_bytes(), Some(Duration::from_millis(left)));
        Request::put(key.clone(), Put { value, ttl, only_if: unchanged(seen), notice: None })
    }

    /// Adds `marks` to the journal, if `reply` shows one, or else deletes it. Returns whether that
    /// worked.
    async fn append(
        &self,
        key: RemoteKey,
        marks: Vec<Mark>,
        mut reply: Result<Reply, Fault>,
    ) -> bool {
        for _ in 0..ATTEMPTS {
            let Ok(Reply::Found(Some(seen))) = &reply else { break };
            let Some(mut journal) = Journal::parse(seen) else { return true };
            if !journal.add(&marks) {
                return true;
            }
            let write = self.write_journal(&key, &journal, Some(seen));
            reply = self.client.send([write]).await.remove(0);
        }
        match reply {
            Ok(Reply::Done | Reply::Found(None)) => true,
            Ok(Reply::Found(_)) | Err(Fault::Refused(_)) => {
                self.client.send([Request::delete(key, None)]).await[0].is_ok()
            }
            Err(_) => false,
        }
    }
}

impl Announcing<'_> {
    /// Announces the keys that are `applied`, and unsets that for those that it cannot. They are
    /// announced when they are retried.
    pub async fn finish(self, applied: &mut [bool]) {
        let (mut appends, mut places) = (Vec::new(), Vec::new());
        for ((key, mut keys), reply) in self.journals.into_iter().zip(self.looks.await) {
            keys.retain(|(at, _)| applied[*at]);
            if !keys.is_empty() && reply != Ok(Reply::Found(None)) {
                let (own_places, marks): (Vec<_>, _) = keys.into_iter().unzip();
                appends.push(self.remote.append(key, marks, reply));
                places.push(own_places);
            }
        }
        for (has_worked, places) in join_all(appends).await.into_iter().zip(places) {
            places.into_iter().for_each(|at| applied[at] = has_worked);
        }
    }
}

impl<K: Key, V: Value> Tier<K, V> {
    /// The key's mark, and the stripe where it would be announced.
    pub fn mark<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<(Mark, usize), Error> {
        Ok(self.space.remote.locate(&self.space.journals, &self.address(key)?.key))
    }

    /// The stripe's journal, which is made if it is missing and renewed if it is old.
    pub async fn journal(&self, stripe: usize) -> Result<Journal, Fault> {
        let (remote, key) = (&self.space.remote, self.space.journals[stripe].clone());
        let seen = found(remote.ask([Request::get(key.clone())]).await.remove(0)?);
        let now = remote.client.time(&key);
        if let Some(journal) = seen.as_deref().and_then(Journal::parse) {
            if journal.expires < now + LIFE / 2 {
                let renewed = Journal { expires: now + LIFE, ..journal.clone() };
                drop(remote.client.send([remote.write_journal(&key, &renewed, seen.as_ref())]));
            }
            return Ok(journal);
        }
        let new =
            Journal { id: remote.token().id().0, count: 0, expires: now + LIFE, marks: vec![] };
        match remote.ask([remote.write_journal(&key, &new, seen.as_ref())]).await.remove(0)? {
            Reply::Done => Ok(new),
            Reply::Found(other) => (other.as_deref().and_then(Journal::parse))
                .ok_or_else(|| Fault::refused("a journal was deleted as it was made")),
        }
    }
}
