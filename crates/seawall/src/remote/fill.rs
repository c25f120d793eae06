//! The fenced fill: a load's values go to the remote tier under their leases, and only then to the
//! local one.

use std::collections::BTreeSet;
use std::time::Duration;

use seawall_local::{Lookup, Span};
use seawall_remote::Fault;

use super::claim::{Claim, Hold};
use super::claims::Claims;
use super::coherence::Moment;
use super::format::names::{Names, STRIPES};
use super::format::record::{Form, Head, Id, to_millis};
use super::lease::Record;
use super::space::count;
use super::tier::Tier;
use crate::answer::{Note, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::fill::{Fill, Keep};
use crate::freshness::{DUE, back_off};
use crate::read::Want;
use crate::stats::Tally;
use crate::tags::{Carried, TagSet};

/// The entries of a batch share their inherited tags locally, but each remote record lists them.
const MOST_TAGS_IN_ALL: usize = 1_000_000;
/// Nothing built from an entry whose tags have no versions can be stored, so it is refreshed soon.
const UNVERIFIED_LIFE: Duration = Duration::from_secs(5);

/// A fill's tags, by whether their remote versions come with them.
#[derive(Default)]
struct Listed<'f> {
    versioned: BTreeSet<(&'f str, u64)>,
    others: BTreeSet<&'f str>,
    /// Those of the others whose versions were not read before the load.
    late: Vec<&'f str>,
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Stores each fill under its claim, and sets the terms on which this instance may use it.
    pub async fn store(&self, tier: &Tier<K, V>, claims: &mut Claims, fills: &mut [Fill<V>]) {
        let lists = sort_tags(claims, fills);
        let names = &tier.space.remote.names;
        let late = Vec::from_iter(lists.iter().flat_map(|listed| listed.late.iter().copied()));
        let moved = if late.is_empty() { [false; STRIPES] } else { claims.learn(&late).await };

        for (at, (fill, listed)) in fills.iter().zip(&lists).enumerate() {
            let is_doubtful = listed.late.iter().any(|tag| moved[Names::stripe(tag)]);
            if claims.list[at].lease().is_some() {
                match head(claims, at, fill, listed) {
                    Ok(head) => prepare(
                        tier,
                        &mut claims.list[at],
                        head,
                        Some(fill).filter(|_| !is_doubtful),
                    ),
                    Err(fault) => claims.list[at].hold = Hold::Failed(fault),
                }
            }
        }

        let (checked, versions) = claims.end().await;
        // A version can go without a notice, as in a flush. What still carries it here would keep
        // everything built from it out of both tiers.
        let inherited = lists.iter().find(|listed| !listed.versioned.is_empty());
        for (tag, version) in inherited.iter().flat_map(|listed| &listed.versioned) {
            if versions.has_tag(names, tag)
                && versions.of_tag(names, tag).is_ok_and(|now| now != Some(Id(*version)))
            {
                self.tags().invalidate(tag);
            }
        }

        for (at, fill) in fills.iter_mut().enumerate() {
            judge(tier, claims, at, fill, checked);
            if let Some(Fault::Refused(cause)) = claims.list[at].fault()
                && count(&tier.space.counts.not_stored)
            {
                tracing::warn!(cache = self.name, %cause, "a value was not stored in the remote tier");
            }
        }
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
        let router = &tier.space.remote.router;
        // This instance's own bulkhead and breaker are no reason for another not to try.
        let has_failed = !matches!(error, Error::Overloaded | Error::BreakerOpen);
        for claim in claims.list.iter_mut().filter(|_| has_failed) {
            let now = router.time(&claim.address.key);
            let Some(lease) = claim.lease().filter(|lease| !lease.is_shared()) else { continue };
            let head = &mut lease.record.head;
            head.failed = Some(lease.token.id());
            let due =
                self.found(tier, head, &[], now).map(|found| back_off(found.age(), found.life.ttl));
            head.body.iter_mut().zip(due).for_each(|(body, due)| body.due = to_millis(due));
        }
        let checked = Moment { time: claims.end().await.0, ..claims.began };

        for (want, claim) in wants.iter_mut().filter(|want| want.is_led()).zip(&claims.list) {
            if let Hold::Stored(Record { head, payload }) = &claim.hold
                && let Some(found) =
                    self.found(tier, head, payload, router.time(&claim.address.key))
                && found.standing(&self.local.freshness).is_some()
                && let Some(mut fill) =
                    self.promote(tier, &found, &claim.address, checked, Some(stamp))
            {
                fill.life.due = back_off(found.age(), found.life.ttl);
                let stale = u64::from(fill.stale);
                let count = |tally: &mut Tally| {
                    tally.failures += 1;
                    tally.stale += stale;
                };
                want.step =
                    Step::Done(self.deliver(want.take_lead(), Source::Remote, count, |_| fill).0);
            }
        }
    }
}

/// The tags of each fill that has a lease.
fn sort_tags<'f, V>(claims: &mut Claims, fills: &'f [Fill<V>]) -> Vec<Listed<'f>> {
    let inherited = |fill: &Fill<V>| Some(fill.tags.as_ref()?.inherited.as_ref()?.tags.len());
    if fills.iter().filter_map(inherited).sum::<usize>() > MOST_TAGS_IN_ALL {
        let fault = Fault::refused("the batch's entries carry over a million tags");
        claims.list.iter_mut().for_each(|claim| claim.hold = Hold::Failed(fault.clone()));
    }
    let sort = |(fill, claim): (&'f Fill<V>, &Claim)| match (&fill.tags, &claim.hold) {
        (Some(tags), Hold::Leased(_)) => Listed::new(tags, claims),
        _ => Listed::default(),
    };
    fills.iter().zip(&claims.list).map(sort).collect()
}

impl<'f> Listed<'f> {
    fn new(tags: &'f TagSet, claims: &Claims) -> Self {
        let (mut versioned, mut others) = (BTreeSet::new(), BTreeSet::new());
        for carried in tags.inherited.iter().flat_map(|list| &list.tags) {
            match carried.version {
                Carried::LOCAL => others.insert(carried.name()),
                version => versioned.insert((carried.name(), version)),
            };
        }
        // A nested read passes on the tags that it declares, and then again with their versions.
        versioned.iter().for_each(|(name, _)| _ = others.remove(name));
        others.extend(tags.own.iter().map(Carried::name));
        let late = others.iter().copied().filter(|name| claims.version(name) == Ok(None)).collect();
        Self { versioned, others, late }
    }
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

/// Puts `fill` in its lease. With none, only the tags stay, for the next load to read beforehand.
fn prepare<K: Key, V: Value>(
    tier: &Tier<K, V>,
    claim: &mut Claim,
    head: Head,
    fill: Option<&Fill<V>>,
) {
    let Hold::Leased(lease) = &mut claim.hold else { return };
    let Record { head: old, .. } =
        std::mem::replace(&mut lease.record, Record { head, ..Record::default() });
    let Some(fill) = fill else { return };
    let head = &mut lease.record.head;
    // Other instances' copies rest on the earlier stand-in, and nothing has invalidated them.
    if let Some(earlier) = old.body.filter(|earlier| earlier.form == Form::Withheld)
        && (&old.tags, old.clear) == (&head.tags, head.clear)
    {
        lease.stand_in = earlier.id;
    }
    let (body, payload) = tier.encode(fill, lease.token.id(), &claim.address.key);
    head.body = Some(body);
    match payload {
        Ok(payload) => lease.record.payload = payload,
        Err(fault) => claim.withheld = lease.withhold().then_some(fault),
    }
}

/// Sets the terms on which a fill is kept and shared, by how its claim ended.
fn judge<K: Key, V: Value>(
    tier: &Tier<K, V>,
    claims: &Claims,
    at: usize,
    fill: &mut Fill<V>,
    checked: u64,
) {
    let (claim, began) = (&claims.list[at], claims.began);
    for carried in fill.tags.iter_mut().flat_map(|tags| &mut tags.own) {
        let version = claim.stored().and_then(|_| claims.version(carried.name()).ok()?);
        carried.version = version.map_or(Carried::UNVERIFIED, |id| id.0);
    }
    match (claim.stored(), &claim.hold) {
        (Some(body), _) => {
            if tier.space.is_active && body.ttl == 0 {
                fill.outdate();
            }
            tier.vouch(fill, &claim.address, Moment { time: checked, ..began }, Some(body.id))
        }
        (None, Hold::Failed(fault)) => {
            let inherited = fill.tags.as_ref().and_then(|tags| tags.inherited.as_ref());
            fill.trusted_until = inherited.map_or(u64::MAX, |list| list.trusted_until);
            fill.note = Note::Unshared;
            // A server that is only full still delivers its notices.
            let covered =
                began.covered && inherited.is_none() && matches!(fault, Fault::Refused(_));
            tier.vouch(fill, &claim.address, Moment { covered, ..began }, None);
            let refresh_by = match (covered, &fill.tags) {
                (false, _) => {
                    Span::from_nanos(fill.trusted_until.saturating_sub(checked) as f32 * DUE)
                }
                (true, Some(_)) => UNVERIFIED_LIFE.into(),
                (true, None) => Span::FOREVER,
            };
            fill.life.due = fill.life.due.min(refresh_by);
        }
        // It may have been invalidated at any point since the load began.
        (None, _) => {
            (fill.keep, fill.trusted_until, fill.note) = (Keep::No, began.time + 1, Note::Void)
        }
    }
}
