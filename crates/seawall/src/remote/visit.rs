//! What a read remembers of the remote tier from one round to the next.

use std::time::Duration;

use seawall_local::Lookup;
use seawall_remote::Fault;
use tokio::time::{Instant, timeout};

use super::format::names::Address;
use super::format::record::Id;
use super::tier::Tier;
use crate::cache::{Key, Value};
use crate::engine::Step;
use crate::error::Error;
use crate::fill::Fill;
use crate::read::{Manner, Want};

/// A follower looks again after as long as it has waited for the lease, or with no notices after an
/// eighth of that, within these limits.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Visit<'t, K, V> {
    pub(super) tier: &'t Tier<K, V>,
    /// One for each want.
    pub(super) errands: Vec<Errand>,
    pub(super) manner: Manner,
    /// Whether another instance has just written a key that this read was about to lease.
    pub(super) is_contested: bool,
    following_since: Option<Instant>,
    /// The lease that it last waited for, and since when.
    awaited: Option<(Option<Id>, Instant)>,
}

#[derive(Default)]
pub(super) struct Errand {
    pub address: Address,
    /// The lease whose outcome the read is waiting for.
    pub following: Option<Id>,
    /// How often the key's bell had rung before the last look.
    pub rings: u64,
    /// Whether a value that is due for refresh has been handed to the local tier.
    pub promoted: bool,
    /// After one failure the key does without the remote tier, so that it costs one deadline.
    pub fault: Option<Fault>,
}

impl<'t, K: Key, V: Value> Visit<'t, K, V> {
    pub fn new<Q: Lookup<K> + ?Sized, E>(
        tier: &'t Tier<K, V>,
        wants: &[Want<'_, Q, K, V>],
        manner: Manner,
    ) -> Result<Self, Error<E>> {
        let mut errands = Vec::with_capacity(wants.len());
        for want in wants {
            let address = if want.is_done() { Address::default() } else { tier.address(want.key)? };
            errands.push(Errand { address, ..Errand::default() });
        }
        Ok(Self {
            tier,
            errands,
            manner,
            is_contested: false,
            following_since: None,
            awaited: None,
        })
    }

    pub(super) fn count_hit(&self, fill: &Fill<V>) {
        if !self.manner.is_background {
            self.tier.count_hit(fill);
        }
    }

    pub(super) fn followed_for(&self) -> Duration {
        self.following_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// If a key is following another instance's lease, waits until it is worth looking again.
    pub fn follow<Q: ?Sized>(
        &mut self,
        wants: &[Want<'_, Q, K, V>],
    ) -> Option<impl Future<Output = ()> + use<'t, K, V, Q>> {
        let errand =
            &self.errands[wants.iter().position(|want| matches!(want.step, Step::Follow(_)))?];
        let coherence = &self.tier.space.remote.coherence;
        let (bell, rings) = (coherence.bell(&errand.address.key), errand.rings);
        self.following_since.get_or_insert_with(Instant::now);
        self.awaited.take_if(|(lease, _)| *lease != errand.following);
        let waited = self.awaited.get_or_insert((errand.following, Instant::now())).1.elapsed();
        let pause = match (std::mem::take(&mut self.is_contested), coherence.moment().covered) {
            (true, _) => None,
            (false, true) => Some(waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
            (false, false) => Some((waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        };
        Some(async move {
            if let Some(pause) = pause {
                let _either_way = timeout(pause, bell.after(rings)).await;
            }
        })
    }
}
