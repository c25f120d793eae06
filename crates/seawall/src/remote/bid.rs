//! Taking the leases for the keys that a read means to load.

use std::sync::atomic::Ordering::Relaxed;

use seawall_local::Lookup;
use seawall_remote::{Fault, Reply, Request};

use super::claim::{Claim, Hold};
use super::claims::Claims;
use super::format::record::{Head, Token};
use super::lease::{Lease, Record};
use super::look::Sight;
use super::versions::Versions;
use super::visit::{Errand, Visit};
use crate::answer::Source;
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::fill::Fill;
use crate::flights::Need;
use crate::read::Want;

pub(super) struct Bid<V> {
    /// The position of its want.
    pub at: usize,
    /// `None` if the remote tier is out of reach.
    pub sight: Option<Sight>,
    pub keeps: Keeps<V>,
}

/// What stays in a key while it is loaded.
pub(super) enum Keeps<V> {
    Nothing,
    /// A value for the case that the load fails.
    Spare,
    /// A value that others are served meanwhile.
    Servable(Fill<V>),
    /// Word that the value cannot be stored, so that waiting for another's load would not help.
    StandIn,
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Leases the keys. One that another instance has just written follows that instead.
    pub(super) async fn bid<Q: Lookup<K> + ?Sized>(
        &self,
        visit: &mut Visit<'_, K, V>,
        wants: &mut [Want<'_, Q, K, V>],
        bids: Vec<Bid<V>>,
        claims: &mut Claims,
    ) {
        let (space, names) = (&visit.tier.space, &visit.tier.space.remote.names);
        // A lease records its versions, so that a tag or `clear` frees the key at once.
        let (mut needs, mut hints) = (Versions::default(), Versions::default());
        for Bid { at, sight, .. } in &bids {
            let Some(sight) = sight else { continue };
            needs.want(space.lane_key(space.lane(&visit.errands[*at].address.key)));
            wants[*at].declared.iter().flatten().for_each(|tag| needs.want_tag(names, tag));
            // A loader is likely to bring the tags that it brought last time.
            sight.tags().for_each(|tag| hints.want_tag(names, tag));
        }
        claims.create(needs).await;

        let (mut requests, mut offers) = (Vec::new(), Vec::new());
        for bid in &bids {
            let (errand, declared) = (&visit.errands[bid.at], wants[bid.at].declared.as_deref());
            let (hold, request) = offer(claims, errand, bid, declared)
                .unwrap_or_else(|fault| (Hold::Failed(fault), None));
            offers.push((Claim::new(&errand.address, hold), request.is_some()));
            requests.extend(request);
        }
        let leases = space.remote.router.send(requests);
        if offers.iter().any(|(claim, _)| claim.fault().is_none()) {
            claims.read_versions(hints).await;
        }

        let mut replies = leases.await.into_iter();
        for (Bid { at, keeps, .. }, (mut claim, has_reply)) in bids.into_iter().zip(offers) {
            let (want, reply) = (&mut wants[at], has_reply.then(|| replies.next()).flatten());
            reply.iter().for_each(|reply| claim.note_taken(reply));
            space.counts.faults.fetch_add(claim.fault().is_some().into(), Relaxed);
            let is_unkept = matches!(&want.step, Step::Lead(lead) if lead.need == Need::Value);
            match (reply, keeps) {
                (Some(Ok(Reply::Found(other))), _) => {
                    visit.errands[at].following =
                        other.and_then(|raw| Token::of(&raw)).map(Token::id);
                    visit.is_contested = true;
                    want.step = Step::Follow(want.take_lead());
                }
                // A refresh that neither tier would keep is no use.
                (_, Keeps::Servable(fill)) if is_unkept && claim.fault().is_some() => {
                    visit.count_hit(&fill);
                    want.step = Step::Done(
                        self.deliver(want.take_lead(), Source::Remote, |_| (), |_| fill).0,
                    );
                }
                (_, keeps) => {
                    claim.is_refresh = matches!(keeps, Keeps::Servable(_));
                    claims.list.push(claim);
                }
            }
        }
    }
}

/// A bid's lease, and the write that takes it.
fn offer<V>(
    claims: &Claims,
    Errand { address, fault, .. }: &Errand,
    Bid { sight, keeps, .. }: &Bid<V>,
    declared: Option<&[String]>,
) -> Result<(Hold, Option<Request>), Fault> {
    let Some(sight) = sight else {
        return Ok((fault.clone().map_or(Hold::Lost, Hold::Failed), None));
    };
    let record = match sight.head.clone().filter(|_| !matches!(keeps, Keeps::Nothing)) {
        Some(head) => Record { head, payload: sight.shared_payload() },
        None => {
            let tags = declared.into_iter().flatten().map(String::as_str);
            let failed = sight.head.as_ref().and_then(|head| head.failed);
            let head = Head { failed, ..claims.head(address, tags, declared.is_some())? };
            Record { head, ..Record::default() }
        }
    };
    if let (Keeps::StandIn, Some(token)) = (keeps, sight.token()) {
        return Ok((Hold::Leased(Lease::shared(&address.key, token, record)), None));
    }
    let mut lease = Lease::new(&claims.space, &address.key, record);
    let request = lease.take(&claims.space, sight.unchanged(), None);
    Ok((Hold::Leased(lease), Some(request)))
}
