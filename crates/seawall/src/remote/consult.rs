//! The remote read and the lease: what a flight's leader does before it may ask the origin.

use std::sync::Arc;

use seawall_local::Lookup;

use super::bid::{Bid, Keeps};
use super::claims::Claims;
use super::coherence::Moment;
use super::format::record::Form;
use super::glance::Missed;
use super::look::Sight;
use super::versions::Versions;
use super::visit::Visit;
use crate::answer::{Answer, Note, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::fill::Fill;
use crate::flights::Need;
use crate::freshness::{Standing, back_off};
use crate::read::{Takes, Want};

impl<K: Key, V: Value> Engine<K, V> {
    /// Takes each key that the read leads to the remote tier. It comes back answered, following
    /// another instance's lease, or still led, with a claim to load it.
    pub async fn consult<'a, Q: Lookup<K> + ?Sized, E: Send + Sync + 'static>(
        &'a self,
        visit: &mut Visit<'_, K, V>,
        wants: &mut [Want<'a, Q, K, V>],
        stamp: u64,
    ) -> Result<Option<Box<Claims>>, Error<E>> {
        let (tier, coherence) = (visit.tier, &visit.tier.space.remote.coherence);
        let began = coherence.moment();
        let (mut asked, mut bids, mut versions) = (Vec::new(), Vec::new(), Versions::default());
        let mut glanced = Vec::new();
        for (at, (want, errand)) in wants.iter_mut().zip(&mut visit.errands).enumerate() {
            let missed = std::mem::take(&mut want.missed);
            if let Missed::Failed(fault) = &missed {
                errand.fault = Some(fault.clone());
            }
            if !want.is_led() {
                continue;
            }
            self.enrol(tier, want.key, &errand.address);
            errand.rings = coherence.bell(&errand.address.key).rings();
            match missed {
                _ if errand.fault.is_some() => {
                    bids.push(Bid { at, sight: None, keeps: Keeps::Nothing })
                }
                Missed::Empty(lane, version) => {
                    glanced.push((lane, version));
                    bids.push(Bid { at, sight: Some(Sight::default()), keeps: Keeps::Nothing });
                }
                _ => {
                    let names = &tier.space.remote.names;
                    want.declared.iter().flatten().for_each(|tag| versions.want_tag(names, tag));
                    asked.push(at);
                }
            }
        }

        let addresses: Vec<_> = asked.iter().map(|at| &visit.errands[*at].address).collect();
        let sights = tier.space.look(&addresses, &mut versions).await;
        for (at, sight) in asked.into_iter().zip(sights) {
            match sight {
                Ok(sight) => {
                    bids.extend(self.weigh(visit, &mut wants[at], at, sight, began, stamp)?)
                }
                Err(fault) => {
                    visit.errands[at].fault = Some(fault);
                    bids.push(Bid { at, sight: None, keeps: Keeps::Nothing });
                }
            }
        }
        if bids.is_empty() {
            return Ok(None);
        }
        glanced
            .into_iter()
            .for_each(|(lane, version)| versions.assume(tier.space.lane_key(lane), version));
        bids.sort_by_key(|bid| bid.at);
        let mut claims = Box::new(Claims::new(&tier.space, versions, began, visit.manner.learns));
        Box::pin(self.bid(visit, wants, bids, &mut claims)).await;
        Ok(Some(claims).filter(|claims| !claims.list.is_empty()))
    }

    /// Decides what to do about what a led key holds. Returns a bid if that is to load it.
    fn weigh<Q: Lookup<K> + ?Sized, E: Send + Sync + 'static>(
        &self,
        visit: &mut Visit<'_, K, V>,
        want: &mut Want<'_, Q, K, V>,
        at: usize,
        sight: Sight,
        checked: Moment,
        stamp: u64,
    ) -> Result<Option<Bid<V>>, Error<E>> {
        let is_out_of_time = sight.lease().is_some() && visit.followed_for() > self.patience();
        let (tier, errand, freshness) = (visit.tier, &visit.errands[at], &self.local.freshness);
        let takes = visit.manner.takes;
        let found = self.seen(tier, &sight, want.declared.is_some());
        // The load that this read waited for answers it, however short its TTL.
        let awaited = found.is_some_and(|found| Some(found.body.id) == errand.following);
        let standing = if awaited {
            Some(Standing::Settled)
        } else {
            found.and_then(|found| {
                Some(takes.judge(found.standing(freshness)?, || found.is_stale()))
            })
        };
        let found = found.filter(|_| standing.is_some());
        let fill = found
            .and_then(|found| self.promote(tier, &found, &errand.address, checked, Some(stamp)));

        let lease = sight.lease();
        let has_failed = errand.following.is_some()
            && sight.head.as_ref().is_some_and(|head| head.failed == errand.following);
        let error = if has_failed {
            Some(Error::FailedElsewhere)
        } else {
            is_out_of_time.then_some(Error::TimedOut)
        };
        let lead = want.take_lead();
        let serve = |lead, fill: Fill<V>| {
            visit.count_hit(&fill);
            self.deliver(lead, Source::Remote, |_| (), |_| fill).0
        };

        want.step = match (fill.zip(found), standing, error) {
            (Some((fill, _)), Some(Standing::Settled), _) => {
                Step::Done(serve(lead, Fill { stale: fill.stale && !awaited, ..fill }))
            }
            (Some((mut fill, found)), Some(Standing::Due), _) if lease.is_some() => {
                fill.life.due = freshness.put_off(found.age(), found.life.ttl);
                Step::Done(serve(lead, fill))
            }
            (Some((mut fill, found)), _, Some(_)) => {
                fill.life.due = back_off(found.age(), found.life.ttl);
                Step::Done(serve(lead, fill))
            }
            (Some((fill, _)), Some(Standing::Due), _) if takes == Takes::Usable => {
                Step::Done(Answer { note: Note::Due, ..serve(lead, fill) })
            }
            (None, _, Some(error)) => {
                self.fail(lead, Arc::new(error.clone()));
                return self.fall_back(want, &error).map(|()| None);
            }
            // The flight's waiters get the value now, and this read comes round again to refresh it.
            (Some((fill, _)), Some(Standing::Due), _)
                if lead.need == Need::Value && tier.has_local() && !errand.promoted =>
            {
                visit.errands[at].promoted = true;
                self.deliver(lead, Source::Remote, |_| (), |_| fill);
                Step::Begin
            }
            _ if lease.is_some() && lead.need == Need::Refresh && takes.can_be_put_off() => {
                self.defer(lead);
                Step::Begin
            }
            _ if lease.is_some() => {
                visit.errands[at].following = lease;
                Step::Follow(lead)
            }
            (fill, ..) => {
                want.step = Step::Lead(lead);
                let is_withheld = found.is_some_and(|found| found.body.form == Form::Withheld);
                let keeps = match (fill, standing) {
                    (_, Some(Standing::Settled)) if is_withheld => Keeps::StandIn,
                    (Some((fill, _)), Some(Standing::Due)) => Keeps::Servable(fill),
                    (None, _) if !is_withheld => Keeps::Nothing,
                    _ => Keeps::Spare,
                };
                return Ok(Some(Bid { at, sight: Some(sight), keeps }));
            }
        };
        Ok(None)
    }
}
