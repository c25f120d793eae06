//! Invalidations that the remote tier has not confirmed. Each is the delete of one remote key, be it
//! an entry or a version, and until it is confirmed this instance believes nothing under that key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use seawall_remote::{Key, Request};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Remote;
use super::format::names::Names;
use super::format::notice::{Kind, Notice};
use crate::error::Error;

/// The room for what is owed, and again for what was done lately: over 100,000 usual keys.
const MOST_BYTES: usize = 32 << 20;
/// How far back invalidations are repeated after a failover. An old primary goes on confirming them
/// until this instance learns that it has been replaced.
const FAILOVER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
const RETRIED_AT_ONCE: usize = 1024;
/// How long `shutdown` tries for.
const LAST_CHANCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Invalidation {
    pub key: Key,
    pub notice: Bytes,
    /// The stripe whose guard must be deleted first.
    pub guard: Option<usize>,
    /// Broader ones that can stand in for any number like this.
    pub cover: Option<Cover>,
}

pub(super) type Cover = Arc<[Invalidation]>;

pub(super) struct Queue {
    state: Mutex<State>,
    /// Whether anything is open or owed. Nearly every read needs to know only this.
    busy: AtomicBool,
    /// Notified when a ticket ends, and when something new is owed.
    settled: Notify,
    work: Notify,
    /// How often a node may have come back with old values.
    rewinds: AtomicU64,
    all_tags: Cover,
    rewind: Option<Duration>,
}

#[derive(Default)]
struct State {
    serial: u64,
    /// The tickets whose callers are applying them.
    open: HashMap<Key, SmallVec<[u64; 1]>>,
    /// With the serial of the last time that each became owed.
    owed: BTreeMap<Key, (Invalidation, u64)>,
    owed_bytes: usize,
    done: VecDeque<(Instant, Invalidation)>,
    done_bytes: usize,
    /// The covers of what `done` had no room for, with the time of the last.
    spilled: BTreeMap<Key, (Instant, Cover)>,
}

/// Invalidations that a caller is applying. Those that it does not confirm become owed when this
/// is dropped, so cancelling the caller loses none.
pub(super) struct Ticket<'q> {
    queue: &'q Queue,
    serial: u64,
    pub invalidations: Vec<Invalidation>,
    confirmed: Vec<bool>,
}

impl Invalidation {
    fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.key.len() + self.notice.len()
    }
}

impl Queue {
    pub fn new(rewind: Option<Duration>, names: &Names, sender: u64) -> Self {
        let notice =
            Notice { sender, kind: Kind::Everything, subject: &names.namespace }.to_bytes();
        let epoch = |(stripe, key): (usize, &Key)| Invalidation {
            key: key.clone(),
            notice: notice.clone(),
            guard: Some(stripe),
            cover: None,
        };
        let all_tags = names.epochs.iter().enumerate().map(epoch).collect();
        let (state, busy, settled, work, rewinds) = Default::default();
        Self { state, busy, settled, work, rewinds, all_tags, rewind }
    }

    pub fn of_tag(&self, key: Key, stripe: usize, notice: Bytes) -> Invalidation {
        Invalidation { key, notice, guard: Some(stripe), cover: Some(self.all_tags.clone()) }
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        state.serial += 1;
        let result = change(&mut state);
        self.busy.store(!(state.open.is_empty() && state.owed.is_empty()), Release);
        if !state.owed.is_empty() {
            self.work.notify_one();
        }
        result
    }

    /// Call it before invalidating the local tier, so that a read which begins in between cannot
    /// bring the old value back from the remote one.
    pub fn open(&self, invalidations: Vec<Invalidation>) -> Ticket<'_> {
        self.change(|state| {
            let serial = state.serial;
            for invalidation in &invalidations {
                state.open.entry(invalidation.key.clone()).or_default().push(serial);
            }
            Ticket {
                queue: self,
                serial,
                confirmed: vec![false; invalidations.len()],
                invalidations,
            }
        })
    }

    /// Owes again what was done lately, for a node that may not have it.
    pub fn replay(&self) {
        self.change(|state| {
            let spilled = std::mem::take(&mut state.spilled).into_values();
            let covers: Vec<_> = spilled.flat_map(|(_, cover)| cover.to_vec()).collect();
            let done = std::mem::take(&mut state.done).into_iter().map(|(_, done)| done);
            state.done_bytes = 0;
            done.chain(covers).for_each(|invalidation| state.owe(invalidation));
        });
        self.rewinds.fetch_add(self.rewind.is_some().into(), Release);
    }

    #[inline]
    pub fn rewinds(&self) -> u64 {
        self.rewinds.load(Acquire)
    }

    pub fn owed(&self) -> usize {
        self.state.lock().owed.len()
    }

    /// Ends the task that retries.
    pub fn close(&self) {
        self.work.notify_one();
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.load(Acquire)
    }

    /// Which of the requests' keys are in doubt, after waiting for the tickets that are open now.
    pub async fn doubts(&self, requests: &[Request], patience: Duration) -> Vec<bool> {
        let now = self.state.lock().serial;
        let is_open = |state: &State, request: &Request| {
            state.open.get(&request.key).is_some_and(|tickets| tickets[0] <= now)
        };
        let none_is_open = |state: &State| !requests.iter().any(|request| is_open(state, request));
        self.wait_until(none_is_open, patience).await;
        let state = self.state.lock();
        requests
            .iter()
            .map(|one| is_open(&state, one) || state.owed.contains_key(&one.key))
            .collect()
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool, patience: Duration) {
        let wait = async {
            loop {
                let settled = self.settled.notified();
                if holds(&self.state.lock()) {
                    return;
                }
                settled.await;
            }
        };
        let _either_way = timeout(patience, wait).await;
    }

    /// Gives what is open or owed a last chance, and reports the rest.
    pub async fn drain(&self) -> Result<(), Error> {
        self.wait_until(|state| state.open.is_empty() && state.owed.is_empty(), LAST_CHANCE).await;
        let state = self.state.lock();
        let left = state.owed.keys().chain(state.open.keys());
        let left: Vec<_> = left.map(|key| String::from_utf8_lossy(key).into_owned()).collect();
        if left.is_empty() { Ok(()) } else { Err(Error::Unapplied(left)) }
    }
}

impl State {
    fn owe(&mut self, invalidation: Invalidation) {
        self.owed_bytes += invalidation.bytes();
        let replaced = self.owed.insert(invalidation.key.clone(), (invalidation, self.serial));
        self.owed_bytes -= replaced.map_or(0, |(replaced, _)| replaced.bytes());
        if self.owed_bytes > MOST_BYTES {
            self.collapse();
        }
    }

    /// Replaces the invalidations that take the most room by their cover.
    #[cold]
    fn collapse(&mut self) {
        let mut room = BTreeMap::<&Key, (usize, &Cover)>::new();
        for (owed, _) in self.owed.values() {
            if let Some(cover) = &owed.cover {
                room.entry(&cover[0].key).or_insert((0, cover)).0 += owed.bytes();
            }
        }
        let Some((bytes, cover)) = room.into_values().max_by_key(|(bytes, _)| *bytes) else {
            return;
        };
        let cover = cover.clone();
        tracing::warn!(instead = ?cover[0].key, "too many invalidations are queued; making a broader one");
        self.owed.retain(|_, (owed, _)| {
            owed.cover.as_ref().is_none_or(|own| own[0].key != cover[0].key)
        });
        self.owed_bytes -= bytes;
        cover.iter().for_each(|broader| self.owe(broader.clone()));
    }

    /// `spill` says that a node could come back without it, so that none may be forgotten.
    fn remember(&mut self, invalidation: Invalidation, spill: bool) {
        self.done_bytes += invalidation.bytes();
        self.done.push_back((Instant::now(), invalidation));
        while self.done_bytes > MOST_BYTES
            && let Some((at, oldest)) = self.done.pop_front()
        {
            self.done_bytes -= oldest.bytes();
            if spill {
                let cover = oldest.cover.clone().unwrap_or_else(|| [oldest].into());
                self.spilled.insert(cover[0].key.clone(), (at, cover));
            }
        }
    }

    fn forget_older_than(&mut self, window: Duration) {
        while let Some((_, oldest)) = self.done.pop_front_if(|(at, _)| at.elapsed() > window) {
            self.done_bytes -= oldest.bytes();
        }
        self.spilled.retain(|_, (at, _)| at.elapsed() <= window);
    }
}

impl Ticket<'_> {
    /// Says of each invalidation whether it has been applied. Returns whether all have.
    pub fn confirm(mut self, confirmed: Vec<bool>) -> bool {
        self.confirmed = confirmed;
        !self.confirmed.contains(&false)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.queue.change(|state| {
            for (invalidation, confirmed) in self.invalidations.drain(..).zip(&self.confirmed) {
                if let Some(tickets) = state.open.get_mut(&invalidation.key) {
                    tickets.retain(|ticket| *ticket != self.serial);
                    if tickets.is_empty() {
                        state.open.remove(&invalidation.key);
                    }
                }
                match confirmed {
                    true => state.remember(invalidation, self.queue.rewind.is_some()),
                    false => state.owe(invalidation),
                }
            }
            if state.open.is_empty() {
                state.open.shrink_to(64);
            }
        });
        self.queue.settled.notify_waiters();
    }
}

impl Remote {
    /// Applies a ticket's invalidations.
    pub(super) async fn apply(&self, ticket: Ticket<'_>) -> Result<(), Error> {
        let confirmed = self.delete(&ticket.invalidations).await;
        if ticket.confirm(confirmed) { Ok(()) } else { Err(Error::Queued) }
    }

    /// Returns which have been applied.
    pub(super) async fn delete(&self, invalidations: &[Invalidation]) -> Vec<bool> {
        let guard =
            |one: &Invalidation| Some(Request::delete(self.names.guards[one.guard?].clone(), None));
        let guards = self.client.send(invalidations.iter().filter_map(guard));
        let mut guards = guards.replies().await.into_iter();
        let delete =
            |one: &Invalidation| Request::delete(one.key.clone(), Some(one.notice.clone()));
        let deletes = self.client.send(invalidations.iter().map(delete));
        let deletes = deletes.replies().await;
        let mut confirmed = Vec::with_capacity(invalidations.len());
        for (one, deleted) in invalidations.iter().zip(deletes) {
            let guarded = one.guard.is_none() || guards.next().is_some_and(|reply| reply.is_ok());
            confirmed.push(guarded && deleted.is_ok());
        }
        confirmed
    }

    pub async fn drain(&self) -> Result<(), Error> {
        self.queue.drain().await
    }

    /// Tries once each invalidation that is owed.
    async fn pay(&self) {
        let mut after = Unbounded;
        loop {
            let (some, serials): (Vec<_>, Vec<_>) = {
                let state = self.queue.state.lock();
                let rest = state.owed.range((after, Unbounded)).map(|(_, owed)| owed.clone());
                rest.take(RETRIED_AT_ONCE).unzip()
            };
            let Some(last) = some.last() else { return };
            after = Excluded(last.key.clone());
            let confirmed = self.delete(&some).await;
            self.queue.change(|state| {
                for ((paid, serial), confirmed) in some.into_iter().zip(serials).zip(confirmed) {
                    // One that became owed again meanwhile may be for a later write.
                    if confirmed && state.owed.get(&paid.key).is_some_and(|owed| owed.1 == serial) {
                        state.owed.remove(&paid.key);
                        state.owed_bytes -= paid.bytes();
                        state.remember(paid, self.queue.rewind.is_some());
                    }
                }
            });
            self.queue.settled.notify_waiters();
        }
    }
}

/// Retries what is owed for as long as the instance lives.
pub(super) async fn retry(queue: Arc<Queue>, remote: Weak<Remote>) {
    loop {
        let _either_way = timeout(FAILOVER / 10, queue.work.notified()).await;
        let Some(remote) = remote.upgrade() else { return };
        let nodes = remote.client.status();
        let up = nodes.iter().filter(|node| node.fault.is_none()).count();
        // A node that is down will need what was done before it went.
        if up == nodes.len() {
            queue.state.lock().forget_older_than(queue.rewind.unwrap_or_default().max(FAILOVER));
        }
        let began = Instant::now();
        if up > 0 {
            remote.pay().await;
        }
        drop(remote);
        if queue.owed() > 0 {
            sleep(RETRY.max(began.elapsed())).await;
            queue.work.notify_one();
        }
    }
}
