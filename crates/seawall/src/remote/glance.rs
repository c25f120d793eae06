//! A plain hit in the remote tier. It takes no lease and joins no flight, and is to `consult.rs`
//! what a plain local hit is to `Engine::read`.

use std::mem::replace;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seawall_local::Lookup;
use seawall_remote::{Fault, Reply, Request};

use super::coherence::Moment;
use super::format::names::{Address, LANES};
use super::look::Sight;
use super::tier::Tier;
use super::versions::{Known, Version, Versions};
use crate::answer::{Answer, Note, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Step};
use crate::error::Error;
use crate::flights::{Lead, Need};
use crate::freshness::Standing;
use crate::load::{Load, bequeath};
use crate::local::Accept;
use crate::read::Want;
use crate::tags::MOST_TAGS;

/// Up to so many declared tags are checked where they come in the replies, with no table.
const FEW_TAGS: usize = 8;

/// What a glance that missed can tell the read that goes on from it.
#[derive(Default)]
pub(crate) enum Missed {
    #[default]
    Unknown,
    /// The key was empty, and this lane held this version.
    Empty(u8, Option<Version>),
    Failed(Fault),
    /// A `set` had taken the key, and its value was on the way.
    BeingSet,
}

struct Glance<'e, K, V> {
    engine: &'e Engine<K, V>,
    tier: &'e Tier<K, V>,
    accept: Accept,
    address: Address,
    lane: u8,
    stamp: u64,
    checked: Moment,
    /// The right to keep what is found.
    lead: Option<Lead<'e, K, V>>,
    /// What a first look saw, if that was not enough.
    first: Option<Box<Sight>>,
}

type Paired<'e, 'w, 'a, Q, K, V> = (Glance<'e, K, V>, &'w mut Want<'a, Q, K, V>);

impl<K: Key, V: Value> Engine<K, V> {
    /// Answers the want if the remote tier has a value that it would `accept`. Hundreds of these
    /// may be waiting at once, so nothing large lives across an await.
    #[inline]
    pub async fn glance<Q: Lookup<K> + ?Sized, E>(
        &self,
        tier: &Tier<K, V>,
        want: &mut Want<'_, Q, K, V>,
        accept: Accept,
    ) -> Result<(), Error<E>> {
        let Some(mut glance) = self.begin_glance(tier, want, accept)? else { return Ok(()) };
        let (names, tags) =
            (&tier.space.remote.names, want.declared.as_deref().unwrap_or_default());
        if tags.len() <= FEW_TAGS {
            let keys = [glance.address.key.clone(), tier.space.lane_key(glance.lane).clone()];
            let keys = keys.into_iter().chain(tags.iter().flat_map(|tag| names.tag_keys(tag)));
            let asking = tier.space.remote.ask(keys.map(Request::get));
            if let [entry, clear, of_tags @ ..] = &mut asking.await[..]
                && glance.end_plainly(
                    want,
                    replace(entry, Ok(Reply::Done)),
                    &Version::read(clear),
                    of_tags,
                )
            {
                return Ok(());
            }
        }
        Box::pin(end_with_tags(&mut [(glance, want)])).await;
        Ok(())
    }

    /// Glances at all the wants together.
    pub async fn glance_all<Q: Lookup<K> + ?Sized, E>(
        &self,
        tier: &Tier<K, V>,
        wants: &mut [Want<'_, Q, K, V>],
        accept: Accept,
    ) -> Result<(), Error<E>> {
        let (mut plain, mut tagged) = (Vec::with_capacity(wants.len()), Vec::new());
        for want in wants.iter_mut().filter(|want| !want.is_done()) {
            if let Some(glance) = self.begin_glance(tier, want, accept)? {
                if want.declared.is_none() { &mut plain } else { &mut tagged }.push((glance, want));
            }
        }
        let lanes = plain.iter().fold(0_u64, |lanes, (glance, _)| lanes | 1 << glance.lane);
        let lanes = Vec::from_iter((0..LANES as u8).filter(|lane| lanes >> lane & 1 == 1));
        let keys = lanes.iter().map(|lane| tier.space.lane_key(*lane));
        let keys = keys.chain(plain.iter().map(|(glance, _)| &glance.address.key));
        let asking = tier.space.remote.ask(keys.cloned().map(Request::get));
        let mut replies = asking.await.into_iter();
        let clears =
            Vec::from_iter(replies.by_ref().take(lanes.len()).map(|reply| Version::read(&reply)));
        for ((mut glance, want), entry) in plain.into_iter().zip(replies) {
            let clear = &clears[lanes.partition_point(|lane| *lane < glance.lane)];
            if !glance.end_plainly(want, entry, clear, &[]) {
                tagged.push((glance, want));
            }
        }
        end_with_tags(&mut tagged).await;
        Ok(())
    }

    /// Glances again, for up to a deadline, at an active cache's keys that a `set` has taken. Its
    /// readers have no loader, and must not find a gap.
    pub async fn outwait_sets<Q: Lookup<K> + ?Sized, E>(
        &self,
        tier: &Tier<K, V>,
        wants: &mut [Want<'_, Q, K, V>],
        accept: Accept,
    ) -> Result<(), Error<E>> {
        let is_being_set = |want: &Want<'_, Q, K, V>| matches!(want.missed, Missed::BeingSet);
        let mut waited = Duration::ZERO;
        while tier.space.is_active
            && waited < tier.space.remote.deadline
            && wants.iter().any(is_being_set)
        {
            let pause = (waited / 2).max(Duration::from_millis(1));
            tokio::time::sleep(pause).await;
            waited += pause;
            wants.iter_mut().for_each(|want| want.missed = Missed::Unknown);
            self.glance_all(tier, wants, accept).await?;
        }
        Ok(())
    }

    /// `None` for a read that can load, where `consult` would do as well.
    #[inline]
    fn begin_glance<'e, Q: Lookup<K> + ?Sized, E>(
        &'e self,
        tier: &'e Tier<K, V>,
        want: &Want<'_, Q, K, V>,
        accept: Accept,
    ) -> Result<Option<Glance<'e, K, V>>, Error<E>> {
        let is_get = !matches!(accept, Accept::Settled { .. });
        let can_consult = tier.has_local() && !is_get;
        if want.declared.as_ref().is_some_and(|tags| can_consult || tags.len() > MOST_TAGS) {
            return Ok(None);
        }
        let (address, stamp) = (tier.address(want.key)?, self.tags().sequence());
        let lead =
            tier.has_local().then(|| self.start_copy(tier, want.key, &address, is_get)).flatten();
        if can_consult && lead.is_none() {
            return Ok(None);
        }
        let (lane, checked) = (tier.space.lane(&address.key), tier.space.remote.coherence.moment());
        Ok(Some(Glance {
            engine: self,
            tier,
            accept,
            address,
            lane,
            stamp,
            checked,
            lead,
            first: None,
        }))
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
        self.enrol(tier, key, address);
        Some(lead)
    }
}

/// Looks with the versions of the declared tags, or of those that a first look has shown.
async fn end_with_tags<K: Key, V: Value, Q: Lookup<K> + ?Sized>(
    all: &mut [Paired<'_, '_, '_, Q, K, V>],
) {
    let Some(space) = all.first().map(|(glance, _)| &glance.tier.space) else { return };
    let (mut versions, mut addresses) = (Versions::default(), Vec::new());
    for (glance, want) in all.iter().filter(|(glance, _)| glance.first.is_none()) {
        want.declared.iter().flatten().for_each(|tag| versions.want_tag(&space.remote.names, tag));
        addresses.push(&glance.address);
    }
    let mut new =
        if addresses.is_empty() { Vec::new() } else { space.look(&addresses, &mut versions).await }
            .into_iter();

    let is_new = Vec::from_iter(all.iter().map(|(glance, _)| glance.first.is_none()));
    let mut seen =
        Vec::from_iter(all.iter_mut().filter_map(|(glance, _)| Some(Ok(*glance.first.take()?))));
    if !seen.is_empty() {
        space.look_again(&mut seen, &mut versions).await;
    }
    let mut seen = seen.into_iter();
    for ((glance, want), is_new) in all.iter_mut().zip(is_new) {
        let sight = if is_new { new.next() } else { seen.next() };
        sight.iter().for_each(|sight| glance.end(want, sight.as_ref()));
    }
}

impl<K: Key, V: Value> Glance<'_, K, V> {
    /// `of_tags` has the replies for each declared tag's keys. Returns false if the value has other
    /// tags, or seems invalid.
    #[inline]
    fn end_plainly<Q: Lookup<K> + ?Sized>(
        &mut self,
        want: &mut Want<'_, Q, K, V>,
        entry: Result<Reply, Fault>,
        clear: &Known,
        of_tags: &[Result<Reply, Fault>],
    ) -> bool {
        match (entry.map(Reply::into_found), clear) {
            (Ok(None), Ok(clear)) => want.missed = Missed::Empty(self.lane, *clear),
            (Ok(raw), Ok(clear)) => {
                let version = |tag: &str| {
                    let at = want.declared.iter().flatten().position(|declared| declared == tag)?;
                    let [own, epoch] = of_tags.as_chunks().0.get(at)?.each_ref().map(Version::read);
                    Some(Version::of_tag(own.ok()??, epoch.ok()??))
                };
                let sight =
                    self.tier.space.glimpse(&self.address, raw, (self.lane, *clear), version);
                if sight.is_unproven() {
                    self.first = Some(Box::new(sight));
                    return false;
                }
                self.end(want, Ok(&sight));
            }
            (Err(ref fault), _) | (_, &Err(ref fault)) => self.end(want, Err(fault)),
        }
        true
    }

    #[inline]
    fn end<Q: Lookup<K> + ?Sized>(
        &mut self,
        want: &mut Want<'_, Q, K, V>,
        seen: Result<&Sight, &Fault>,
    ) {
        match seen.map(|sight| self.take(want, sight)) {
            Ok(Some(answer)) => want.step = Step::Done(answer),
            Ok(None) if seen.is_ok_and(Sight::is_being_set) => want.missed = Missed::BeingSet,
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
        let standing = found.standing(&engine.local.freshness)?;
        let is_acceptable = match (self.accept, standing) {
            (Accept::Fresh, _) => engine.is_current(&found),
            (Accept::Usable, _) => standing != Standing::Spare,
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
        let answer = match self.lead.take() {
            Some(lead) => engine.deliver(lead, Source::Remote, |_| (), |_| fill).0,
            None => {
                bequeath(engine.tags(), fill.tags.as_ref(), || fill.trusted_until);
                fill.into_answer(Source::Remote)
            }
        };
        let is_due = standing == Standing::Due && sight.lease().is_none();
        Some(Answer { note: if is_due { Note::Due } else { Note::Nothing }, ..answer })
    }
}
