//! Trust in a local entry that notices do not cover. It lasts for the bound from when the remote
//! tier last bore the entry out, and the entries in use are borne out again, in batches, in time.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use super::format::names::Address;
use super::format::record::Id;
use super::space::Space;
use super::versions::Versions;

/// How long a recheck waits for others to go with it, as a part of the bound.
const GATHERING: u32 = 100;
const RECHECKED_AT_ONCE: usize = 512;

pub(crate) struct Proof {
    until: AtomicU64,
    /// Whether a recheck is under way, or cannot help.
    asked: AtomicBool,
    space: Arc<Space>,
    address: Address,
    /// The load whose value the entry is. `None` if the remote tier never saw it.
    body: Option<Id>,
}

/// A task is on its way for these whenever there are any.
pub(super) type Rechecks = Mutex<Vec<Arc<Proof>>>;

impl Proof {
    pub(super) fn new(
        space: &Arc<Space>,
        address: &Address,
        body: Option<Id>,
        until: u64,
    ) -> Arc<Self> {
        let (space, address) = (space.clone(), address.clone());
        Arc::new(Self { until: until.into(), asked: body.is_none().into(), space, address, body })
    }

    pub fn until(&self) -> u64 {
        self.until.load(Acquire)
    }

    /// Notes that the entry is wanted now. If it is trusted, returns until when reads may take that
    /// for granted: half a bound before the end, so that one of them asks for a recheck in time,
    /// and after that for a little while at a time.
    pub fn in_use(self: &Arc<Self>) -> Option<u64> {
        let coherence = &self.space.remote.coherence;
        let (until, bound) = (self.until(), coherence.bound);
        let now = coherence.clock.now();
        let left = until.checked_sub(now).filter(|left| *left > 0)?;
        if self.body.is_none() {
            return Some(until);
        }
        if left <= bound / 5 * 3 && !self.asked.load(Acquire) && !self.asked.swap(true, AcqRel) {
            let mut rechecks = self.space.rechecks.lock();
            rechecks.push(self.clone());
            if rechecks.len() == 1 {
                self.space.remote.runtime.spawn(recheck(self.space.clone()));
            }
        }
        Some(until.saturating_sub(bound / 2).max(now + bound / 6).min(until))
    }
}

async fn recheck(space: Arc<Space>) {
    let coherence = &space.remote.coherence;
    tokio::time::sleep(Duration::from_nanos(coherence.bound) / GATHERING).await;
    let proofs = std::mem::take(&mut *space.rechecks.lock());
    for proofs in proofs.chunks(RECHECKED_AT_ONCE) {
        let addresses: Vec<_> = proofs.iter().map(|proof| &proof.address).collect();
        let asked = coherence.clock.now();
        let sights = space.look(&addresses, &mut Versions::default()).await;
        // After a fault the proof just runs out.
        for (proof, sight) in proofs.iter().zip(sights) {
            let Ok(sight) = sight else { continue };
            let stands = sight.entry(false).map(|(_, body)| body.id) == proof.body;
            proof.until.store(if stands { asked + coherence.bound } else { 0 }, Release);
            proof.asked.store(!stands, Release);
        }
    }
}
