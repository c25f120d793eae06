//! The fenced fill: a load's values go to the remote tier under their leases, and only then to the
//! local one.

use std::collections::BTreeSet;

use seawall_local::{Lookup, Span};
use seawall_remote::Fault;

use super::claims::{Claim, Claims};
use super::coherence::Moment;
use super::format::names::{Names, STRIPES};
use super::format::record::{Body, Form, Head, Id, to_millis};
use super::space::count;
use super::tier::Tier;
use super::versions::Versions;
use crate::answer::Source;
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::fill::{Fill, Keep};
use crate::freshness::{DUE, back_off};
use crate::read::Want;
use crate::tags::Carried;

/// The entries of a batch share their inherited tags locally, but each remote record lists them.
const MOST_TAGS_IN_ALL: usize = 1_000_000;

/// A fill's tags, by whether their remote versions come with them.
#[derive(Default)]
struct Listed<'f> {
    versioned: BTreeSet<(&'f str, u64)>,
    others: BTreeSet<&'f str>,
    /// The stripes of those whose versions were not read before the load.
    late: [bool; STRIPES],
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Stores each fill under its claim, and sets the terms on which this instance may use it.
    /// Returns why each was not stored, unless that is because an invalidation came first.
    pub async fn store(
        &self,
        tier: &Tier<K, V>,
        claims: &mut Claims,
        fills: &mut [Fill<V>],
    ) -> Vec<Option<Fault>> {
        let heads = self.heads(claims, fills).await;
        let mut refusals = vec![None; fills.len()];
        let mut stand_ins = Vec::new();
        for ((claim, head), (fill, refusal)) in
            claims.list.iter_mut().zip(heads).zip(fills.iter().zip(&mut refusals))
        {
            stand_ins.push(head.and_then(|head| prepare(tier, claim, head, fill, refusal)));
        }
        let longest = fills.iter().map(|fill| to_millis(fill.life.kept)).max().unwrap_or(0);
        claims.versions.prolong(&tier.space.remote, Claims::needed(longest));
        let checked = claims.end().await;

        // A value that a server will not take leaves a record without it.
        for ((claim, stand_in), refusal) in claims.list.iter_mut().zip(stand_ins).zip(&mut refusals)
        {
            let refused =
                claim.outcome.clone().err().filter(|fault| matches!(fault, Fault::Refused(_)));
            match claim.held() {
                Some(lease) if refused.is_some() => {
                    lease.drop_value();
                    (lease.head.body, *refusal) = (stand_in, refused);
                }
                _ => claim.retire(),
            }
        }
        claims.end().await;

        for (at, (fill, refusal)) in fills.iter_mut().zip(&mut refusals).enumerate() {
            judge(tier, claims, at, fill, checked);
            *refusal = claims.list[at].outcome.clone().err().or(refusal.take());
            if let Some(Fault::Refused(cause)) = refusal
                && count(&tier.space.counts.not_stored)
            {
                tracing::warn!(cache = self.name, %cause, "a value was not stored in the remote tier");
            }
        }
        refusals
    }

    /// The head of each fill that can be stored. For the others, the claim says why not.
    async fn heads(&self, claims: &mut Claims, fills: &[Fill<V>]) -> Vec<Option<Head>> {
        let inherited = |fill: &Fill<V>| Some(fill.tags.as_ref()?.inherited.as_ref()?.tags.len());
        let is_too_many = fills.iter().filter_map(inherited).sum::<usize>() > MOST_TAGS_IN_ALL;
        let (mut lists, mut late) = (Vec::new(), Versions::default());
        for (at, fill) in fills.iter().enumerate() {
            if is_too_many && claims.list[at].held().is_some() {
                claims.list[at]
                    .give_up(Fault::refused("the batch's entries carry over a million tags"));
            }
            let is_held = claims.list[at].held().is_some();
            lists.push(is_held.then(|| list(claims, fill, &mut late)));
        }
        let moved = if late.has_wants() { claims.learn(late).await } else { [false; STRIPES] };

        let mut heads = Vec::new();
        for (at, (fill, listed)) in fills.iter().zip(lists).enumerate() {
            heads.push(listed.and_then(|listed| {
                let head = head(claims, at, fill, &listed);
                let claim = &mut claims.list[at];
                let head = head.map_err(|fault| claim.give_up(fault)).ok()?;
                if listed.late.into_iter().zip(moved).any(|(late, moved)| late && moved) {
                    // The tags stay, for the next load to read their versions beforehand.
                    let lease = claim.held()?;
                    lease.drop_value();
                    lease.head = head;
                    return None;
                }
                Some(head)
            }));
        }
        heads
    }

    /// Ends the leases of a load that failed, and answers the wants that have a value under theirs.
    pub async fn release<Q: Lookup<K> + ?Sized, E>(
        &self,
        tier: &Tier<K, V>,
        claims: &mut Claims,
        wants: &mut [Want<'_, Q, K, V>],
        error: &Error<E>,
        stamp: u64,
    ) {
        let client = &tier.space.remote.client;
        // This instance's own bulkhead and breaker are no reason for another not to try.
        let has_failed = !matches!(error, Error::Overloaded | Error::BreakerOpen);
        for claim in claims.list.iter_mut().filter(|_| has_failed) {
            let now = client.time(&claim.address.key);
            let Some(lease) = claim.held() else { continue };
            lease.head.failed = Some(lease.token.id());
            let due = self
                .found(tier, &lease.head, &[], now)
                .map(|found| back_off(found.age(), found.life.ttl));
            lease.head.body.iter_mut().zip(due).for_each(|(body, due)| body.due = to_millis(due));
        }
        let checked = Moment { time: claims.end().await, ..claims.began };

        for (want, claim) in wants.iter_mut().filter(|want| want.is_led()).zip(&claims.list) {
            let Some(lease) = claim.lease.as_ref().filter(|_| claim.outcome == Ok(true)) else {
                continue;
            };
            if let Some(found) =
                self.found(tier, &lease.head, &lease.payload, client.time(&claim.address.key))
                && found.standing(&self.local.freshness).is_some()
                && let Some(mut fill) =
                    self.promote(tier, &found, &claim.address, checked, Some(stamp))
            {
                fill.life.due = back_off(found.age(), found.life.ttl);
                let stale = u64::from(fill.stale);
                let count = |tally: &mut crate::stats::Tally| {
                    tally.failures += 1;
                    tally.stale += stale;
                };
                want.step =
                    Step::Done(self.deliver(want.take_lead(), Source::Remote, count, |_| fill).0);
            }
        }
    }
}

/// Sorts a fill's tags, and has `late` want the versions that are not known yet.
fn list<'f, V>(claims: &Claims, fill: &'f Fill<V>, late: &mut Versions) -> Listed<'f> {
    let mut listed = Listed::default();
    for carried in fill.tags.iter().flat_map(|tags| tags.iter()) {
        match carried.version {
            Carried::LOCAL => listed.others.insert(carried.name()),
            version => listed.versioned.insert((carried.name(), version)),
        };
    }
    // A nested read passes on the tags that it declares, and then again with their versions.
    let own: BTreeSet<_> = fill.tags.iter().flat_map(|tags| &tags.own).map(Carried::name).collect();
    let inherited =
        listed.versioned.iter().map(|(name, _)| name).filter(|name| !own.contains(*name));
    inherited.for_each(|name| _ = listed.others.remove(name));

    for name in listed.others.iter().filter(|name| claims.version(name) == Ok(None)) {
        late.want_tag(&claims.space.remote.names, name);
        listed.late[Names::stripe(name)] = true;
    }
    listed
}

fn head<V>(claims: &Claims, at: usize, fill: &Fill<V>, listed: &Listed<'_>) -> Result<Head, Fault> {
    let mut head =
        claims.head(&claims.list[at].address, listed.others.iter().copied(), fill.declared)?;
    for &(name, version) in &listed.versioned {
        if version == Carried::UNVERIFIED {
            return Err(Fault::unavailable("it was built from a value that the remote tier lacks"));
        }
        head.tags.push((name.into(), Id(version)));
    }
    Ok(head)
}

/// Puts a fill in its lease. Returns the body to leave if its value is refused.
fn prepare<K: Key, V: Value>(
    tier: &Tier<K, V>,
    claim: &mut Claim,
    head: Head,
    fill: &Fill<V>,
    refusal: &mut Option<Fault>,
) -> Option<Body> {
    let key = claim.address.key.clone();
    let lease = claim.held()?;
    let (body, payload) = tier.encode(fill, lease.token.id(), &key);
    // Other instances' copies rest on the earlier stand-in, and nothing has invalidated them.
    let is_same = (&lease.head.tags, lease.head.clear) == (&head.tags, head.clear);
    let earlier = lease.head.body.filter(|earlier| earlier.form == Form::Withheld && is_same);
    let stand_in = Body { id: earlier.unwrap_or(body).id, form: Form::Withheld, ..body };

    let (body, payload) = payload.map(|payload| (body, payload)).unwrap_or_else(|fault| {
        *refusal = Some(fault);
        (stand_in, Default::default())
    });
    (lease.head, lease.payload) = (Head { body: Some(body), ..head }, payload);
    Some(stand_in)
}

/// Sets the terms on which a fill is kept and shared, by how its claim ended.
fn judge<K: Key, V: Value>(
    tier: &Tier<K, V>,
    claims: &Claims,
    at: usize,
    fill: &mut Fill<V>,
    checked: u64,
) {
    let (Claim { address, lease, outcome, .. }, began) = (&claims.list[at], claims.began);
    let stored = lease.as_ref().and_then(|lease| lease.head.body).filter(|_| *outcome == Ok(true));
    for carried in fill.tags.iter_mut().flat_map(|tags| &mut tags.own) {
        let version = stored.and_then(|_| claims.version(carried.name()).ok()?);
        carried.version = version.map_or(Carried::UNVERIFIED, |id| id.0);
    }
    match (stored, outcome) {
        (Some(body), _) => {
            tier.vouch(fill, address, Moment { time: checked, ..began }, Some(body.id))
        }
        // It was invalidated at some point after the load began.
        (None, Ok(_)) => (fill.keep, fill.trusted_until) = (Keep::No, began.time + 1),
        (None, Err(fault)) => {
            let inherited = fill.tags.as_ref().and_then(|tags| tags.inherited.as_ref());
            fill.trusted_until = inherited.map_or(u64::MAX, |list| list.trusted_until);
            // A server that is only full still delivers its notices.
            let covered =
                began.covered && inherited.is_none() && matches!(fault, Fault::Refused(_));
            tier.vouch(fill, address, Moment { covered, ..began }, None);
            if !covered {
                let left = fill.trusted_until.saturating_sub(checked);
                fill.life.due = fill.life.due.min(Span::from_nanos(left as f32 * DUE));
            }
        }
    }
}
