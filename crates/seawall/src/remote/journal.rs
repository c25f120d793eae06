//! How a write reaches the membership filters of other instances, on any store.
//!
//! A delete leaves no trace, and a filter would go on hiding the new row. So an instance with a
//! filter creates journals before it lists the origin's keys, and every writer, whatever its own
//! settings, adds its keys to the journals that it finds. A journal that is lost, or has moved on
//! too far, puts its stripe in doubt.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use seawall_local::Lookup;
use seawall_remote::{Fault, Key as RemoteKey, Pending, Put, Reply, Request};

use super::Remote;
use super::format::journal::{Journal, Mark, unchanged};
use super::format::names::Names;
use super::format::notice::Kind;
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
        let mut journals = BTreeMap::<_, Vec<_>>::new();
        for (at, one) in invalidations.iter().enumerate().filter(|(_, one)| one.is_of_entry()) {
            let (prefix, mark) =
                (self.names.prefix_of(&one.key).unwrap_or_default(), Mark::of(&one.key));
            journals.entry(Names::journal(prefix, mark.stripe())).or_default().push((at, mark));
        }
        let looks = self.client.send(journals.keys().cloned().map(Request::get));
        Announcing { remote: self, journals, looks }
    }

    /// Puts a journal's stripe in doubt.
    fn of_journal(&self, key: RemoteKey) -> Invalidation {
        Invalidation { notice: self.notice(Kind::Released, &key), key, guard: None, cover: None }
    }

    fn write_journal(&self, key: &RemoteKey, journal: &Journal, seen: Option<&Bytes>) -> Request {
        let left = journal.expires.saturating_sub(self.client.time(key)).clamp(2000, LIFE);
        let (value, ttl) = (journal.to_bytes(), Some(Duration::from_millis(left)));
        Request::put(key.clone(), Put { value, ttl, only_if: unchanged(seen), notice: None })
    }

    /// Adds `marks` to the journal, if `reply` shows one. If it cannot, it deletes the journal.
    async fn append(&self, key: RemoteKey, marks: Vec<Mark>, mut reply: Result<Reply, Fault>) {
        for _ in 0..ATTEMPTS {
            let seen = match reply {
                Ok(Reply::Found(Some(seen))) => seen,
                Ok(_) => return,
                Err(_) => break,
            };
            let Some(mut journal) = Journal::parse(&seen) else { return };
            if !journal.add(&marks) {
                return;
            }
            let write = self.write_journal(&key, &journal, Some(&seen));
            reply = self.client.send([write]).await.remove(0);
        }
        let ticket = self.queue.open(vec![self.of_journal(key.clone())]);
        let is_done = match reply {
            Ok(Reply::Done) => true,
            // Its node has cost one deadline already.
            Err(Fault::Unavailable(_)) => false,
            _ => self.client.send([Request::delete(key, None)]).await[0].is_ok(),
        };
        if is_done {
            ticket.confirm(vec![true]);
        }
    }
}

impl Announcing<'_> {
    /// Announces the keys that are `applied`. The others will be when they are retried.
    pub async fn finish(self, applied: &[bool]) {
        let mut appends = Vec::new();
        for ((key, marks), reply) in self.journals.into_iter().zip(self.looks.await) {
            let marks = marks.into_iter().filter(|(at, _)| applied[*at]).map(|(_, mark)| mark);
            let marks = Vec::from_iter(marks);
            if !marks.is_empty() && reply != Ok(Reply::Found(None)) {
                appends.push(self.remote.append(key, marks, reply));
            }
        }
        join_all(appends).await;
    }
}

impl<K: Key, V: Value> Tier<K, V> {
    pub fn mark<Q: Lookup<K> + ?Sized, E>(&self, key: &Q) -> Result<Mark, Error<E>> {
        Ok(Mark::of(&self.address(key)?.key))
    }

    /// The stripe's journal, which is made if it is missing and renewed if it is old.
    pub async fn journal(&self, stripe: usize) -> Result<Journal, Fault> {
        let (remote, key) = (&self.space.remote, Names::journal(&self.space.prefix, stripe));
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
