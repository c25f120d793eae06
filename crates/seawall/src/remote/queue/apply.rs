//! Sends invalidations, and sends again those that are owed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};
use std::time::Duration;

use seawall_remote::{Coverage, Reach, Request};
use tokio::time::{Instant, sleep, timeout};

use crate::error::Error;
use crate::remote::Remote;
use crate::remote::format::names::STRIPES;

use super::ledger::Debt;
use super::{Invalidation, Queue, Ticket};

/// How far back invalidations are repeated after a failover. An old primary goes on confirming them
/// until this instance learns that it has been replaced.
const FAILOVER: Duration = Duration::from_secs(10);
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(500);
const REST_PER_WORK: u32 = 20;
const RETRIED_AT_ONCE: usize = 1024;

impl Remote {
    /// Call it before invalidating the local tier, so that a read which begins in between cannot
    /// bring the old value back from the remote one.
    pub(in crate::remote) fn open(&self, invalidations: Vec<Invalidation>) -> Ticket<'_> {
        self.queue.open(invalidations, self.router.coverage())
    }

    /// Applies invalidations everywhere. `here` does so in this instance.
    pub(in crate::remote) async fn invalidate(
        &self,
        invalidations: Vec<Invalidation>,
        here: impl FnOnce(),
    ) -> Result<(), Error> {
        let ticket = self.open(invalidations);
        here();
        self.apply(ticket).await
    }

    /// Applies a ticket's invalidations.
    pub(in crate::remote) async fn apply(&self, ticket: Ticket<'_>) -> Result<(), Error> {
        let confirmed = self.delete(&ticket.invalidations, &ticket.coverage).await;
        if ticket.confirm(confirmed) { Ok(()) } else { Err(Error::Queued) }
    }

    /// Returns which have been applied.
    pub(in crate::remote) async fn delete(
        &self,
        invalidations: &[Invalidation],
        coverage: &Coverage,
    ) -> Vec<bool> {
        let stripes = BTreeSet::from_iter(invalidations.iter().filter_map(|one| one.guard));
        let guard = |stripe: &usize| Request::delete(self.names.guards[*stripe].clone(), None);
        let guards = self.router.send_to_all(stripes.iter().map(guard), coverage);
        let mut guarded = [false; STRIPES];
        for (reply, stripe) in guards.await.into_iter().zip(stripes) {
            guarded[stripe] = reply.is_ok();
        }
        let delete =
            |one: &Invalidation| Request::delete(one.key.clone(), Some(one.notice.clone()));
        let deletes = self.router.send_to_all(invalidations.iter().map(delete), coverage);
        let announcing = self.announce(invalidations, coverage);
        let deletes = deletes.await;
        let mut confirmed = Vec::with_capacity(invalidations.len());
        for (one, deleted) in invalidations.iter().zip(deletes) {
            let is_guarded = one.guard.is_none_or(|stripe| guarded[stripe]);
            confirmed.push(is_guarded && deleted.is_ok());
        }
        announcing.finish(&mut confirmed).await;
        confirmed
    }

    pub async fn drain(&self) -> Result<(), Error> {
        self.queue.drain().await
    }

    /// Tries once each invalidation that is owed, if it would get further now.
    async fn pay(&self) {
        let mut after = Unbounded;
        loop {
            let (troubles, mut kinds) = (self.router.troubles(), BTreeMap::<_, Vec<_>>::new());
            {
                let ledger = self.queue.ledger.lock();
                let next = || ledger.owed.range((after.clone(), Unbounded)).take(RETRIED_AT_ONCE);
                let Some((last, _)) = next().last() else { return };
                // Each try makes every instance drop the key, and nothing has changed since the last.
                let is_futile =
                    |(at, then): (Instant, u64)| Some(then) == troubles && at.elapsed() < FAILOVER;
                for (key, debt) in next() {
                    if self.router.would_get_further(key, debt.reach)
                        && !debt.tried.is_some_and(is_futile)
                    {
                        let done = if debt.is_cover { Reach::None } else { debt.reach };
                        kinds.entry((self.router.kind(key), done)).or_default().push(debt.clone());
                    }
                }
                after = Excluded(last.clone());
            }
            for ((_, done), debts) in kinds {
                self.settle(debts, done, troubles).await;
            }
        }
    }

    /// `done` is how far each of `debts` has got.
    async fn settle(&self, debts: Vec<Debt>, done: Reach, troubles: Option<u64>) {
        let (some, serials): (Vec<_>, Vec<_>) =
            debts.into_iter().map(|debt| (debt.invalidation, debt.serial)).unzip();
        let coverage = self.router.coverage().after(done);
        let confirmed = self.delete(&some, &coverage).await;
        self.queue.change(|ledger| {
            for ((paid, serial), confirmed) in some.into_iter().zip(serials).zip(confirmed) {
                // One that became owed again meanwhile may be for a later write.
                let debt = ledger.owed.get_mut(&paid.key).filter(|debt| debt.serial == serial);
                let Some(debt) = debt else { continue };
                debt.tried = troubles.map(|troubles| (Instant::now(), troubles));
                if confirmed {
                    (debt.reach, debt.is_cover) = (coverage.reach(), false);
                }
                if debt.reach == Reach::All {
                    ledger.owed.remove(&paid.key);
                    ledger.owed_bytes -= paid.bytes();
                    ledger.remember(paid, self.queue.rewind.is_some());
                }
            }
        });
        self.queue.settled.notify_waiters();
    }
}

/// Retries what is owed for as long as the instance lives.
pub(in crate::remote) async fn retry(queue: Arc<Queue>, remote: Weak<Remote>) {
    loop {
        let _either_way = timeout(FAILOVER / 10, queue.work.notified()).await;
        let Some(remote) = remote.upgrade() else { return };
        let nodes = remote.router.status();
        // A node that is down will need what was done before it went.
        if nodes.iter().all(|node| node.fault.is_none()) {
            queue.ledger.lock().forget_older_than(queue.rewind.unwrap_or_default().max(FAILOVER));
        }
        let began = Instant::now();
        remote.pay().await;
        drop(remote);
        if queue.owed() > 0 {
            sleep((began.elapsed() * REST_PER_WORK).clamp(SHORTEST_REST, LONGEST_REST)).await;
            queue.work.notify_one();
        }
    }
}
