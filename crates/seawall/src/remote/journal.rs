//! How a write reaches the membership filters of other instances, on any store.
//!
//! A delete leaves no trace, and a filter would go on hiding the new row. So an instance with a
//! filter creates journals before it lists the origin's keys, and every writer, whatever its own
//! settings, adds its keys to the journals that it finds. A journal that is lost, or has moved on
//! too far, puts the filter in doubt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_local::Lookup;
use seawall_remote::{
    Companions, Coverage, Fault, Key as RemoteKey, Put, Reach, Reply, Request, Sending,
};
use tokio::time::sleep;

use super::Remote;
use super::format::journal::{Journal, Mark, unchanged};
use super::format::names::{Names, STRIPES};
use super::queue::Invalidation;
use super::space::Space;
use super::tier::Tier;
use crate::cache::{Key, Value};
use crate::error::Error;

/// How long writers keep up a journal that nobody reads, in milliseconds.
const LIFE: u64 = 3_600_000;
const ATTEMPTS: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// A cache's journals.
pub(super) struct Journals {
    pub keys: [RemoteKey; STRIPES],
    near: Companions,
}

/// Where an instance's writers take turns at one journal.
#[derive(Default)]
pub(super) struct Desk {
    /// The marks that are not written yet, and how many times some have been handed in.
    waiting: Mutex<(Vec<Mark>, u64)>,
    /// How many of those have been dealt with, and how far the last write got.
    done: tokio::sync::Mutex<(u64, Reach)>,
}

impl Desk {
    fn hand_in(&self, marks: Vec<Mark>) -> u64 {
        let (waiting, count) = &mut *self.waiting.lock();
        waiting.extend(marks);
        *count += 1;
        *count
    }
}

/// The first half of an announcement: the look for journals, which travels with the write.
pub(crate) struct Announcing<'r> {
    remote: &'r Remote,
    /// For each journal, its keys' marks and their places among the invalidations.
    journals: BTreeMap<RemoteKey, Vec<(usize, Mark)>>,
    looks: Sending<'r>,
    coverage: Coverage,
}

impl Remote {
    pub(super) fn journals(&self, prefix: &[u8]) -> Arc<Journals> {
        let make = |prefix: &RemoteKey| {
            let keys = Names::journals(prefix);
            Arc::new(Journals { near: self.router.companions(&keys), keys })
        };
        self.journals.lock().entry(prefix.into()).or_insert_with_key(make).clone()
    }

    pub(super) fn announce(
        &self,
        invalidations: &[Invalidation],
        coverage: &Coverage,
    ) -> Announcing<'_> {
        let (mut journals, mut caches) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (at, one) in invalidations.iter().enumerate().filter(|(_, one)| one.is_of_entry()) {
            let prefix = self.names.prefix_of(&one.key).unwrap_or_default();
            let all = caches.entry(prefix).or_insert_with(|| self.journals(prefix));
            // One on its own node, so that its writes need no other. With two sides, a reader may
            // go by either.
            let mark = Mark::of(&one.key);
            for stripe in self.router.neighbours(&one.key, &all.near, mark.stripe()) {
                let marks = journals.entry(all.keys[stripe].clone()).or_default();
                marks.extend(Some((at, mark)).filter(|own| marks.last() != Some(own)));
            }
        }
        let looks = self.router.send_to_all(journals.keys().cloned().map(Request::get), coverage);
        Announcing { remote: self, journals, looks, coverage: coverage.clone() }
    }

    fn write_journal(&self, key: &RemoteKey, journal: &Journal, seen: Option<&Bytes>) -> Request {
        let left = journal.expires.saturating_sub(self.router.time(key)).clamp(2000, LIFE);
        let (value, ttl) = (journal.to_bytes(), Some(Duration::from_millis(left)));
        Request::put(key.clone(), Put { value, ttl, only_if: unchanged(seen), notice: None })
    }

    /// Adds `marks` to the journal that `reply` shows, along with those of this instance's other
    /// writers, who would otherwise fight over it.
    async fn append(&self, key: RemoteKey, marks: Vec<Mark>, reply: Result<Reply, Fault>) -> Reach {
        let Ok(reply) = reply else { return Reach::None };
        let desk = self.appending.lock().entry(key.clone()).or_default().clone();
        let place = desk.hand_in(marks);
        let mut done = desk.done.lock().await;
        if done.0 < place {
            let ((marks, last), coverage) = (desk.waiting.lock().clone(), self.router.coverage());
            // A look counts only for writes that had committed before it.
            let reply = match done.0 + 1 == last {
                true => Ok(reply),
                false => {
                    self.router.send_to_all([Request::get(key.clone())], &coverage).await.remove(0)
                }
            };
            let has_worked = self.write_marks(key, &marks, reply, &coverage).await;
            *done = (last, if has_worked { coverage.reach() } else { Reach::None });
            // After a failure they stay, since one of their writers may next see another's success.
            desk.waiting.lock().0.drain(..if has_worked { marks.len() } else { 0 });
        }
        done.1
    }

    /// If the marks cannot be added, it deletes the journal.
    async fn write_marks(
        &self,
        key: RemoteKey,
        marks: &[Mark],
        mut reply: Result<Reply, Fault>,
        coverage: &Coverage,
    ) -> bool {
        for attempt in 0..ATTEMPTS {
            let Ok(Reply::Found(Some(seen))) = &reply else { break };
            let Some(mut journal) = Journal::parse(seen) else { return true };
            if !journal.add(marks) {
                return true;
            }
            let write = self.write_journal(&key, &journal, Some(seen));
            reply = self.router.send_to_all([write], coverage).await.remove(0);
            // The nearest instance would otherwise win every time.
            if attempt % 4 == 3 && matches!(reply, Ok(Reply::Found(Some(_)))) {
                sleep(LONGEST_PAUSE.mul_f32(fastrand::f32())).await;
            }
        }
        match reply {
            Ok(Reply::Done | Reply::Found(None)) => true,
            Ok(Reply::Found(_)) | Err(Fault::Refused(_)) => {
                self.router.send_to_all([Request::delete(key, None)], coverage).await[0].is_ok()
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
        for (reach, places) in join_all(appends).await.into_iter().zip(places) {
            match reach {
                Reach::None => places.into_iter().for_each(|at| applied[at] = false),
                reach => self.coverage.note(reach),
            }
        }
    }
}

impl<K: Key, V: Value> Tier<K, V> {
    /// The key's mark, and the stripe where it would be announced.
    pub fn mark<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<(Mark, usize), Error> {
        let (key, Space { remote, journals, .. }) = (self.address(key)?.key, &*self.space);
        let mark = Mark::of(&key);
        let stripe = remote.router.neighbours(&key, &journals.near, mark.stripe()).next();
        Ok((mark, stripe.unwrap_or(0)))
    }

    /// The stripe's journal, which is made if it is missing and renewed if it is old.
    pub async fn journal(&self, stripe: usize) -> Result<Journal, Fault> {
        let (remote, key) = (&self.space.remote, self.space.journals.keys[stripe].clone());
        let seen = remote.ask([Request::get(key.clone())]).await.remove(0)?.into_found();
        let now = remote.router.time(&key);
        if let Some(journal) = seen.as_deref().and_then(Journal::parse) {
            if journal.expires < now + LIFE / 2 {
                let renewed = Journal { expires: now + LIFE, ..journal.clone() };
                drop(remote.router.send([remote.write_journal(&key, &renewed, seen.as_ref())]));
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
