//! Reads of the remote tier that never lease: `get`, and the plain hit of a cache with no local tier.

use std::sync::atomic::Ordering::Relaxed;

use seawall_local::Lookup;
use smallvec::SmallVec;

use super::versions::Versions;
use super::visit::Visit;
use crate::answer::Source;
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::flights::Need;
use crate::freshness::Standing;
use crate::load::{Load, bequeath};
use crate::local::Accept;
use crate::read::Want;

impl<K: Key, V: Value> Engine<K, V> {
    /// Answers the wants that the remote tier has an acceptable value for, and leaves the others
    /// as they were.
    #[inline]
    pub async fn glance<'a, Q: Lookup<K> + ?Sized>(
        &'a self,
        visit: &mut Visit<'_, K, V>,
        wants: &mut [Want<'a, Q, K, V>],
        accept: Accept,
    ) {
        let tier = visit.tier;
        let stamp = (tier.has_local() || Load::current().is_some()).then(|| self.tags().sequence());
        if tier.has_local() {
            self.start_copies(visit, wants);
        }
        let checked = tier.space.remote.coherence.moment();
        let all: SmallVec<[usize; 1]> = (0..wants.len()).collect();
        let sights = visit.look(wants, &all, &mut Versions::default()).await;

        for ((want, errand), sight) in wants.iter_mut().zip(&mut visit.errands).zip(&sights) {
            let step = std::mem::replace(&mut want.step, Step::Begin);
            let sight = match sight {
                Ok(sight) => sight,
                Err(fault) => {
                    tier.space
                        .counts
                        .faults
                        .fetch_add(u64::from(matches!(accept, Accept::Fresh)), Relaxed);
                    errand.fault = Some(fault.clone());
                    continue;
                }
            };
            let is_refreshing = || {
                sight.lease().is_some() || self.flights.lock(want.key).flight(want.key).is_some()
            };
            let found = self.seen(tier, sight, want.declared.is_some());
            let found =
                found.filter(|found| match (accept, found.standing(&self.local.freshness)) {
                    (Accept::Fresh, _) => found.age() < found.life.ttl,
                    (_, Some(Standing::Due)) => is_refreshing(),
                    (_, standing) => standing == Some(Standing::Settled),
                });
            let fill =
                found.and_then(|found| self.promote(tier, &found, &errand.address, checked, stamp));
            let Some(fill) = fill else { continue };
            tier.count_hit(&fill);
            want.step = Step::Done(match step {
                Step::Lead(lead) => self.deliver(lead, Source::Remote, |_| (), |_| fill).0,
                _ => {
                    bequeath(self.tags(), fill.tags.as_ref(), || fill.trusted_until);
                    fill.into_answer(Source::Remote)
                }
            });
        }
    }

    /// Starts a flight for each key that has none, so that what is found can pass the fence.
    fn start_copies<'a, Q: Lookup<K> + ?Sized>(
        &'a self,
        visit: &Visit<'_, K, V>,
        wants: &mut [Want<'a, Q, K, V>],
    ) {
        let load = Load::new(self.tags(), None, None, true);
        for (want, errand) in wants.iter_mut().zip(&visit.errands) {
            let mut fence = self.flights.lock(want.key);
            if fence.flight(want.key).is_none() {
                want.step =
                    Step::Lead(fence.start(want.key.to_key(), load.clone(), None, Need::Copy));
                drop(fence);
                self.list(visit.tier, want.key, &errand.address);
            }
        }
    }
}
