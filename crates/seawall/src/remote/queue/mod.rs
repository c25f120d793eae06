//! Invalidations that the remote tier has not confirmed. Each is the delete of one remote key, be it
//! an entry or a version, and until it is confirmed this instance believes nothing under that key.

mod apply;
mod ledger;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use seawall_remote::{Coverage, Key, Reach, Request};
use tokio::sync::Notify;
use tokio::time::timeout;

pub(super) use self::apply::retry;
use self::ledger::Ledger;
use crate::error::Error;
use crate::remote::format::names::Names;
use crate::remote::format::notice::{Kind, Notice};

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
    ledger: Mutex<Ledger>,
    /// Whether anything is open or owed. Nearly every read needs to know only this.
    busy: AtomicBool,
    /// Notified when a ticket ends, and when something new is owed.
    settled: Notify,
    work: Notify,
    /// How often a node may have come back with old values.
    rewinds: AtomicU64,
    pub all_tags: Cover,
    pub rewind: Option<Duration>,
}

/// Invalidations that a caller is applying. Those that it does not confirm become owed when this
/// is dropped, so cancelling the caller loses none.
pub(super) struct Ticket<'q> {
    queue: &'q Queue,
    serial: u64,
    pub invalidations: Vec<Invalidation>,
    /// Its requests must be sent with this.
    pub coverage: Coverage,
    confirmed: Vec<bool>,
}

impl Invalidation {
    pub fn is_of_entry(&self) -> bool {
        self.guard.is_none() && self.cover.is_some()
    }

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
        let (ledger, busy, settled, work, rewinds) = Default::default();
        Self { ledger, busy, settled, work, rewinds, all_tags, rewind }
    }

    pub fn of_tag(&self, key: Key, stripe: usize, notice: Bytes) -> Invalidation {
        Invalidation { key, notice, guard: Some(stripe), cover: Some(self.all_tags.clone()) }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let mut ledger = self.ledger.lock();
        ledger.serial += 1;
        let result = change(&mut ledger);
        self.busy.store(!(ledger.open.is_empty() && ledger.owed.is_empty()), Release);
        if !ledger.owed.is_empty() {
            self.work.notify_one();
        }
        result
    }

    fn open(&self, invalidations: Vec<Invalidation>, coverage: Coverage) -> Ticket<'_> {
        self.change(|ledger| {
            let serial = ledger.serial;
            for invalidation in &invalidations {
                let open = ledger.open.entry(invalidation.key.clone()).or_default();
                open.tickets.insert(serial);
                open.latest = serial;
            }
            Ticket {
                queue: self,
                serial,
                confirmed: vec![false; invalidations.len()],
                invalidations,
                coverage,
            }
        })
    }

    /// Owes again what was done lately, for a node that may not have it.
    pub fn replay(&self) {
        self.change(|ledger| {
            let spilled = std::mem::take(&mut ledger.spilled).into_values();
            let covers: Vec<_> = spilled.flat_map(|(_, cover)| cover.to_vec()).collect();
            let done = std::mem::take(&mut ledger.done).into_iter().map(|(_, done)| done);
            ledger.done_bytes = 0;
            done.chain(covers).for_each(|invalidation| ledger.owe(invalidation, Reach::None));
        });
        self.rewinds.fetch_add(self.rewind.is_some().into(), Release);
    }

    #[inline]
    pub fn rewinds(&self) -> u64 {
        self.rewinds.load(Acquire)
    }

    pub fn owed(&self) -> usize {
        self.ledger.lock().owed.len()
    }

    /// Ends the task that retries.
    pub fn close(&self) {
        self.work.notify_one();
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.load(Acquire)
    }

    /// How far the invalidations of each request's key have got, after waiting for the tickets
    /// that are open now.
    pub async fn reaches(&self, requests: &[Request], patience: Duration) -> Vec<Reach> {
        let now = self.ledger.lock().serial;
        let is_open = |ledger: &Ledger, request: &Request| {
            ledger.open.get(&request.key).is_some_and(|open| open.tickets.first() <= Some(&now))
        };
        let none_is_open =
            |ledger: &Ledger| !requests.iter().any(|request| is_open(ledger, request));
        self.wait_until(none_is_open, patience).await;
        let ledger = self.ledger.lock();
        let reach = |one: &Request| match is_open(&ledger, one) {
            true => Reach::None,
            false => ledger.owed.get(&one.key).map_or(Reach::All, |debt| debt.reach),
        };
        requests.iter().map(reach).collect()
    }

    async fn wait_until(&self, holds: impl Fn(&Ledger) -> bool, patience: Duration) {
        let wait = async {
            loop {
                let settled = self.settled.notified();
                if holds(&self.ledger.lock()) {
                    return;
                }
                settled.await;
            }
        };
        let _either_way = timeout(patience, wait).await;
    }

    /// Gives what is open or owed a last chance, and reports the rest.
    pub async fn drain(&self) -> Result<(), Error> {
        self.wait_until(|ledger| ledger.open.is_empty() && ledger.owed.is_empty(), LAST_CHANCE)
            .await;
        let ledger = self.ledger.lock();
        let left = ledger.owed.keys().chain(ledger.open.keys());
        let left: Vec<_> = left.map(|key| String::from_utf8_lossy(key).into_owned()).collect();
        if left.is_empty() { Ok(()) } else { Err(Error::Unapplied(left)) }
    }
}

impl Ticket<'_> {
    /// For each key, whether a later ticket has been opened for it.
    pub fn overtaken(&self) -> Vec<bool> {
        let ledger = self.queue.ledger.lock();
        let latest = |one: &Invalidation| ledger.open.get(&one.key).map(|open| open.latest);
        self.invalidations.iter().map(|one| latest(one) > Some(self.serial)).collect()
    }

    /// Says of each invalidation whether it has been applied. Returns whether all have, on every copy.
    pub fn confirm(mut self, confirmed: Vec<bool>) -> bool {
        self.confirmed = confirmed;
        !self.confirmed.contains(&false) && self.coverage.reach() == Reach::All
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.queue.change(|ledger| {
            for (invalidation, confirmed) in self.invalidations.drain(..).zip(&self.confirmed) {
                if let Some(open) = ledger.open.get_mut(&invalidation.key) {
                    open.tickets.remove(&self.serial);
                    if open.tickets.is_empty() {
                        ledger.open.remove(&invalidation.key);
                    }
                }
                match if *confirmed { self.coverage.reach() } else { Reach::None } {
                    Reach::All => ledger.remember(invalidation, self.queue.rewind.is_some()),
                    reach => ledger.owe(invalidation, reach),
                }
            }
            if ledger.open.is_empty() {
                ledger.open.shrink_to(64);
            }
        });
        self.queue.settled.notify_waiters();
    }
}
