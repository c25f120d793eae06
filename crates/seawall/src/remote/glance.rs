//! A plain hit in the remote tier. It takes no lease and joins no flight, and is to `consult.rs`
//! what a plain local hit is to `Engine::read`.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use seawall_local::Lookup;
use seawall_remote::Fault;

use super::coherence::Moment;
use super::format::names::Address;
use super::look::Sight;
use super::tier::Tier;
use super::versions::{Version, Versions};
use crate::answer::{Answer, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::flights::{Lead, Need};
use crate::freshness::Standing;
use crate::load::{Load, bequeath};
use crate::local::Accept;
use crate::read::Want;
use crate::tags::MOST_TAGS;

/// What a glance that missed can tell the read that goes on from it.
#[derive(Default)]
pub(crate) enum Missed {
    #[default]
    Unknown,
    /// The key was empty, and this lane held this version.
    Empty(u8, Option<Version>),
    Failed(Fault),
}

struct Glance<'e, K, V> {
    engine: &'e Engine<K, V>,
    tier: &'e Tier<K, V>,
    accept: Accept,
    address: Address,
    stamp: u64,
    checked: Moment,
    /// The right to keep what is found.
    lead: Option<Lead<'e, K, V>>,
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Answers the want if the remote tier has a value that it would `accept`. For a read that
    /// can load, it does nothing where `consult` would do as well.
    #[inline]
    pub async fn glance<Q: Lookup<K> + ?Sized, E>(
        &self,
        tier: &Tier<K, V>,
        want: &mut Want<'_, Q, K, V>,
        accept: Accept,
    ) -> Result<(), Error<E>> {
        let is_get = matches!(accept, Accept::Fresh);
        let is_left = |tags: &Vec<String>| tier.has_local() && !is_get || tags.len() > MOST_TAGS;
        if want.declared.as_ref().is_some_and(is_left) {
            return Ok(());
        }
        let (address, stamp) = (tier.address(want.key)?, self.tags().sequence());
        let lead =
            tier.has_local().then(|| self.start_copy(tier, want.key, &address, is_get)).flatten();
        if tier.has_local() && lead.is_none() && !is_get {
            return Ok(());
        }
        let (space, checked) = (&*tier.space, tier.space.remote.coherence.moment());
        let mut glance = Glance { engine: self, tier, accept, address, stamp, checked, lead };

        // Hundreds of these may be waiting at once, so nothing large lives across an await.
        let mut unproven = None;
        if want.declared.is_none() {
            let lane = space.lane(&glance.address.key);
            let replies = space.glimpse(&glance.address.key, lane).await;
            match space.glimpsed(&glance.address, lane, replies) {
                Ok((sight, clear)) if sight.is_empty() => want.missed = Missed::Empty(lane, clear),
                Ok((sight, _)) if sight.is_unproven() => unproven = Some(Box::new(sight)),
                Ok((ref sight, _)) => glance.end(want, Ok(sight)),
                Err(fault) => glance.end(want, Err(&fault)),
            }
        }
        if want.declared.is_some() || unproven.is_some() {
            Box::pin(glance.with_tags(want, unproven)).await;
        }
        Ok(())
    }

    /// Glances at all the wants together.
    pub async fn glance_all<Q: Lookup<K>, E>(
        &self,
        tier: &Tier<K, V>,
        wants: &mut [Want<'_, Q, K, V>],
        accept: Accept,
    ) -> Result<(), Error<E>> {
        let mut glances = Vec::with_capacity(wants.len());
        for want in wants {
            glances.push(self.glance(tier, want, accept));
        }
        try_join_all(glances).await.map(drop)
    }

    /// Starts a flight, so that what is found can pass the fence. `None` if the key has one, or
    /// has an entry that a read which can load must weigh first.
    #[inline]
    fn start_copy<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        key: &Q,
        address: &Address,
        is_get: bool,
    ) -> Option<Lead<'_, K, V>> {
        let lead = self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            let is_free = fence.flight(key).is_none()
                && (is_get || self.local.find(values, key, None, |_, _| ()).is_none());
            is_free.then(|| fence.start(key.to_key(), tier.copying.clone(), None, Need::Copy))
        })?;
        self.list(tier, key, address);
        Some(lead)
    }
}

impl<K: Key, V: Value> Glance<'_, K, V> {
    /// Looks with the versions of the declared tags, or of those that a first look has shown.
    async fn with_tags<Q: Lookup<K> + ?Sized>(
        &mut self,
        want: &mut Want<'_, Q, K, V>,
        first: Option<Box<Sight>>,
    ) {
        let (space, mut versions) = (&self.tier.space, Versions::default());
        want.declared.iter().flatten().for_each(|tag| versions.want_tag(&space.remote.names, tag));
        let mut sights = Vec::from_iter(first.map(|sight| Ok(*sight)));
        match sights.is_empty() {
            true => sights = space.look(&[&self.address], &mut versions).await,
            false => space.look_again(&mut sights, &mut versions).await,
        }
        self.end(want, sights[0].as_ref());
    }

    #[inline]
    fn end<Q: Lookup<K> + ?Sized>(
        &mut self,
        want: &mut Want<'_, Q, K, V>,
        seen: Result<&Sight, &Fault>,
    ) {
        match seen.map(|sight| self.take(want, sight)) {
            Ok(Some(answer)) => want.step = Step::Done(answer),
            Ok(None) => {}
            Err(fault) => {
                // A read that can load counts it later.
                let is_get = matches!(self.accept, Accept::Fresh);
                self.tier.space.counts.faults.fetch_add(is_get.into(), Relaxed);
                want.missed = Missed::Failed(fault.clone());
            }
        }
    }

    #[inline]
    fn take<Q: Lookup<K> + ?Sized>(
        &mut self,
        want: &Want<'_, Q, K, V>,
        sight: &Sight,
    ) -> Option<Answer<V>> {
        let Self { engine, tier, .. } = *self;
        let found = engine.seen(tier, sight, want.declared.is_some())?;
        let is_acceptable = match (self.accept, found.standing(&engine.local.freshness)?) {
            (Accept::Fresh, _) => found.age() < found.life.ttl,
            // With no local tier, this is where others are served while one caller refreshes.
            (_, Standing::Due) if !tier.has_local() => {
                sight.lease().is_some() || engine.flights.lock(want.key).flight(want.key).is_some()
            }
            (_, standing) => standing == Standing::Settled,
        };
        if !is_acceptable {
            return None;
        }
        let has_tags = found.head.declared || !found.head.tags.is_empty();
        let is_kept = self.lead.is_some() || has_tags && Load::current().is_some();
        let fill = engine.promote(
            tier,
            &found,
            &self.address,
            self.checked,
            is_kept.then_some(self.stamp),
        )?;
        tier.count_hit(&fill);
        Some(match self.lead.take() {
            Some(lead) => engine.deliver(lead, Source::Remote, |_| (), |_| fill).0,
            None => {
                bequeath(engine.tags(), fill.tags.as_ref(), || fill.trusted_until);
                fill.into_answer(Source::Remote)
            }
        })
    }
}
