//! The remote read and the lease: what a flight's leader does before it may ask the origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use seawall_local::Lookup;
use seawall_remote::{Fault, Reply};

use super::claim::{Claim, Hold};
use super::claims::Claims;
use super::coherence::Moment;
use super::format::names::Address;
use super::format::record::{Form, Head, Token};
use super::glance::Missed;
use super::lease::{Lease, Record};
use super::look::Sight;
use super::versions::Versions;
use super::visit::{Errand, Visit};
use crate::answer::Source;
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::fill::Fill;
use crate::flights::Need;
use crate::freshness::{Standing, back_off};
use crate::read::Want;

/// A key that this read means to load.
struct Bid {
    at: usize,
    /// `None` if the remote tier is out of reach.
    sight: Option<Sight>,
    /// The standing of the value to keep under the lease, if there is one.
    keeps: Option<Standing>,
}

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
        for (at, (want, errand)) in wants.iter_mut().zip(&mut visit.errands).enumerate() {
            let missed = std::mem::take(&mut want.missed);
            if let Missed::Failed(fault) = &missed {
                errand.fault = Some(fault.clone());
            }
            if !want.is_led() {
                continue;
            }
            self.list(tier, want.key, &errand.address);
            errand.rings = coherence.bell(&errand.address.key).rings();
            match missed {
                _ if errand.fault.is_some() => bids.push(Bid { at, sight: None, keeps: None }),
                Missed::Empty(lane, version) => {
                    versions.assume(tier.space.lane_key(lane), version);
                    bids.push(Bid { at, sight: Some(Sight::default()), keeps: None });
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
                    bids.push(Bid { at, sight: None, keeps: None });
                }
            }
        }
        if bids.is_empty() {
            return Ok(None);
        }
        bids.sort_by_key(|bid| bid.at);
        let mut claims = Box::new(Claims::new(&tier.space, versions, began, visit.learns));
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
    ) -> Result<Option<Bid>, Error<E>> {
        let is_out_of_time = sight.lease().is_some() && visit.followed_for() > self.patience();
        let (tier, errand, freshness) = (visit.tier, &mut visit.errands[at], &self.local.freshness);
        let found = self.seen(tier, &sight, want.declared.is_some());
        // The load that this read waited for answers it, however short its TTL.
        let awaited = found.is_some_and(|found| Some(found.body.id) == errand.following);
        let standing = if awaited {
            Some(Standing::Settled)
        } else {
            found.and_then(|found| found.standing(freshness))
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
            tier.count_hit(&fill);
            Step::Done(self.deliver(lead, Source::Remote, |_| (), |_| fill).0)
        };

        want.step = match (fill.zip(found), standing, error) {
            (Some((fill, _)), Some(Standing::Settled), _) => {
                serve(lead, Fill { stale: fill.stale && !awaited, ..fill })
            }
            (Some((mut fill, found)), Some(Standing::Due), _) if lease.is_some() => {
                fill.life.due = freshness.put_off(found.age(), found.life.ttl);
                serve(lead, fill)
            }
            (Some((mut fill, found)), _, Some(_)) => {
                fill.life.due = back_off(found.age(), found.life.ttl);
                serve(lead, fill)
            }
            (None, _, Some(error)) => {
                self.fail(lead, Arc::new(error.clone()));
                return self.fall_back(want, &error).map(|()| None);
            }
            // The flight's waiters get the value now, and this read comes round again to refresh it.
            (Some((fill, _)), Some(Standing::Due), _)
                if lead.need == Need::Value && tier.has_local() && !errand.promoted =>
            {
                errand.promoted = true;
                self.deliver(lead, Source::Remote, |_| (), |_| fill);
                Step::Begin
            }
            _ if lease.is_some() && lead.need == Need::Refresh => {
                self.defer(lead);
                Step::Begin
            }
            _ if lease.is_some() => {
                errand.following = lease;
                Step::Follow(lead)
            }
            (fill, ..) => {
                want.step = Step::Lead(lead);
                let is_withheld = found.is_some_and(|found| found.body.form == Form::Withheld);
                let keeps = if is_withheld { Some(Standing::Spare) } else { fill.and(standing) };
                return Ok(Some(Bid { at, sight: Some(sight), keeps }));
            }
        };
        Ok(None)
    }

    /// Leases the keys. One that another instance has just written follows that instead.
    async fn bid<Q: Lookup<K> + ?Sized>(
        &self,
        visit: &mut Visit<'_, K, V>,
        wants: &mut [Want<'_, Q, K, V>],
        bids: Vec<Bid>,
        claims: &mut Claims,
    ) {
        let space = &visit.tier.space;
        // A lease records its versions, so that a tag or `clear` frees the key at once.
        let (mut needs, mut hints) = (Versions::default(), Versions::default());
        for Bid { at, sight, .. } in &bids {
            let Some(sight) = sight else { continue };
            needs.want(space.lane_key(space.lane(&visit.errands[*at].address.key)));
            wants[*at]
                .declared
                .iter()
                .flatten()
                .for_each(|tag| needs.want_tag(&space.remote.names, tag));
            // A loader is likely to add the tags that it added last time.
            sight.tags().for_each(|tag| hints.want_tag(&space.remote.names, tag));
        }
        claims.create(needs).await;

        let mut requests = Vec::new();
        for Bid { at, sight, keeps } in &bids {
            let Errand { address, fault, .. } = &visit.errands[*at];
            let mut hold = fault.clone().map_or(Hold::Lost, Hold::Failed);
            if let Some(sight) = sight {
                let declared = wants[*at].declared.as_deref();
                hold = match record(claims, address, sight, keeps.is_some(), declared) {
                    Ok(record) => {
                        let mut lease = Lease::new(space, &address.key, record);
                        requests.push(lease.take(space, sight.unchanged(), None));
                        Hold::Leased(lease)
                    }
                    Err(fault) => Hold::Failed(fault),
                };
            }
            claims.list.push(Claim {
                is_refresh: *keeps == Some(Standing::Due),
                ..Claim::new(address, hold)
            });
        }

        let leases = space.remote.client.send(requests);
        if claims.has_leases() {
            claims.read_versions(hints).await;
        }
        let mut replies = leases.await.into_iter();
        let mut positions = bids.iter().map(|bid| bid.at);
        claims.list.retain_mut(|claim| {
            let (at, reply) = (positions.next(), claim.lease().and_then(|_| replies.next()));
            reply.iter().for_each(|reply| claim.note_taken(reply));
            if let (Some(at), Some(Ok(Reply::Found(other)))) = (at, reply) {
                visit.errands[at].following = other.and_then(|raw| Token::of(&raw)).map(Token::id);
                visit.is_contested = true;
                wants[at].step = Step::Follow(wants[at].take_lead());
                return false;
            }
            space.counts.faults.fetch_add(claim.fault().is_some().into(), Relaxed);
            true
        });
    }
}

/// What a key holds while it is leased: what it held, if it `keeps` its value.
fn record(
    claims: &Claims,
    address: &Address,
    sight: &Sight,
    keeps: bool,
    declared: Option<&[String]>,
) -> Result<Record, Fault> {
    if let Some(head) = sight.head.clone().filter(|_| keeps) {
        return Ok(Record { head, payload: sight.shared_payload() });
    }
    let tags = declared.into_iter().flatten().map(String::as_str);
    let failed = sight.head.as_ref().and_then(|head| head.failed);
    let head = Head { failed, ..claims.head(address, tags, declared.is_some())? };
    Ok(Record { head, ..Record::default() })
}
