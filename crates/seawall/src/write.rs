//! The write path: `invalidate`, `clear`, `set`, `update` and `modify`.
//!
//! ```text
//! queue the invalidation → void the flight, drop the local entry → delete, or lease and fill
//! ```

use std::sync::Arc;
use std::time::Duration;

use seawall_local::Lookup;
use tokio::time::{Instant, sleep};

use crate::answer::{Loaded, Source};
use crate::cache::{Key, Value};
use crate::engine::{Engine, Landing};
use crate::error::Error;
use crate::fill::Fill;
use crate::flights::Lead;
use crate::load::Load;
use crate::local::Values;
use crate::read::{Manner, alongside};
use crate::remote::{Notified, SURE_LEASE, Tier};
use crate::tags::MOST_TAGS;

/// The longest pause between attempts of `modify`.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

/// The tags for a key's new value.
pub(crate) struct Tagging {
    declared: Option<Vec<String>>,
    added: Vec<String>,
    /// Whether it was given none, and so keeps those of what it replaces.
    pub is_open: bool,
}

impl Tagging {
    fn new(declared: Option<Vec<String>>, added: Vec<String>) -> Self {
        Self { is_open: declared.is_none() && added.is_empty(), declared, added }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().flatten().chain(&self.added).map(String::as_str)
    }

    pub fn is_declared(&self) -> bool {
        self.declared.is_some()
    }

    pub fn keep(&mut self, names: Vec<String>, declared: bool) {
        (self.declared, self.added) =
            if declared { (Some(names), Vec::new()) } else { (None, names) };
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    fn notify<Q: Lookup<K> + ?Sized, E>(
        &self,
        keys: &[&Q],
    ) -> Result<Option<Notified<'_, K, V>>, Error<E>> {
        keys.iter().for_each(|key| self.announce(*key));
        let notified =
            self.remote.as_ref().map(|tier| tier.notify(keys.iter().copied())).transpose();
        notified.inspect_err(|_| keys.iter().for_each(|key| self.invalidate(*key)))
    }

    pub async fn invalidate_keys<Q: Lookup<K> + ?Sized>(&self, keys: &[&Q]) -> Result<(), Error> {
        let notified = self.notify(keys)?;
        keys.iter().for_each(|key| self.invalidate(*key));
        match notified {
            Some(notified) => Box::pin(notified.apply()).await,
            None => Ok(()),
        }
    }

    /// For an active cache: voids the keys' loads, and marks their values to be replaced.
    pub async fn outdate_all<Q: Lookup<K> + ?Sized>(&self, keys: &[&Q]) -> Result<(), Error> {
        let Some(notified) = self.notify(keys)? else {
            keys.iter().for_each(|key| self.outdate(*key));
            return Ok(());
        };
        keys.iter().for_each(|key| self.invalidate(*key));
        notified.outdate().await
    }

    pub async fn clear(&self) -> Result<(), Error> {
        let here = || self.local.validity.clear();
        if let Some(tier) = &self.remote {
            return Box::pin(tier.clear(here)).await;
        }
        here();
        Ok(())
    }

    /// Gives each key its value, with its declared tags.
    pub async fn set_all<Q: Lookup<K> + ?Sized>(
        &self,
        keys: &[&Q],
        values: impl AsRef<[(Loaded<V>, Option<Vec<String>>)]>
        + IntoIterator<Item = (Loaded<V>, Option<Vec<String>>)>,
    ) -> Result<(), Error> {
        let tags = |(loaded, declared): &(Loaded<V>, Option<Vec<String>>)| {
            loaded.tags.len() + declared.as_ref().map_or(0, Vec::len)
        };
        let (count, most_tags) = (values.as_ref().len(), values.as_ref().iter().map(tags).max());
        if count != keys.len() || most_tags > Some(MOST_TAGS) {
            self.invalidate_keys(keys).await?;
            let uneven =
                format!("{} keys were given {count} values, and were only invalidated", keys.len());
            return Err(if count == keys.len() {
                Error::TooManyTags
            } else {
                Error::Invalid(uneven)
            });
        }
        if let Some(tier) = &self.remote {
            let values = values.into_iter().collect();
            return Box::pin(self.set_everywhere(tier, keys, values)).await;
        }
        for (key, (loaded, declared)) in keys.iter().zip(values) {
            self.put_if(*key, loaded, declared.as_deref(), |_| true);
        }
        Ok(())
    }

    async fn set_everywhere<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        keys: &[&Q],
        values: Vec<(Loaded<V>, Option<Vec<String>>)>,
    ) -> Result<(), Error> {
        let Some(notified) = self.notify(keys)? else { return Ok(()) };
        let load = Load::new(self.tags(), None, None, true, Manner::default());
        let (mut leads, mut taggings, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for (key, (mut loaded, declared)) in keys.iter().zip(values) {
            let mut tagging = Tagging::new(declared, std::mem::take(&mut loaded.tags));
            leads.push(self.take_over(*key, &load, &mut tagging));
            taggings.push(tagging);
            plain.push(loaded);
        }
        let began = Instant::now();
        let (mut claims, is_applied) = notified.seize(self, keys, &mut taggings, false).await;

        let landing = Landing::at(load.stamp);
        let mut fills = Vec::new();
        for (loaded, tagging) in plain.into_iter().zip(taggings) {
            fills.push(self.tagged_fill(loaded, tagging, &landing));
        }
        self.store(tier, &mut claims, &mut fills).await;
        for ((key, lead), fill) in keys.iter().zip(leads).zip(fills) {
            self.hand_over(*key, lead, fill);
        }
        match claims.fault() {
            _ if !is_applied => Err(Error::Queued),
            Some(fault) => Err(Error::NotStored(fault.to_string())),
            None if keys.len() > 1 && began.elapsed() > SURE_LEASE && !claims.all_stored() => {
                Err(Error::NotStored(
                    "the batch took longer than its leases last; set fewer keys at a time".into(),
                ))
            }
            None => Ok(()),
        }
    }

    /// Runs `write` with the key leased, then fills it, or invalidates it if the lease was lost.
    pub async fn update<Q: Lookup<K> + ?Sized, E>(
        &self,
        key: &Q,
        declared: Option<Vec<String>>,
        learns: bool,
        write: impl Future<Output = Result<Loaded<V>, E>>,
    ) -> Result<Option<Arc<V>>, Error<E>> {
        let notified = self.notify(&[key])?;
        let load = Load::new(self.tags(), None, Load::current(), true, Manner::default());
        let mut taggings = [Tagging::new(declared, Vec::new())];
        let lead = self.take_over(key, &load, &mut taggings[0]);
        let mut claims = match notified {
            Some(notified) => Some(notified.seize(self, &[key], &mut taggings, learns).await.0),
            None => None,
        };

        let undo = Undo(self, key);
        let until = Instant::now().checked_add(self.origin.longest_load());
        let renewal = claims.as_mut().map(|claims| Box::pin(claims.renew(until)));
        let loaded = alongside(renewal, load.scope(write))
            .await
            .map_err(|error| Error::Origin(Arc::new(error)))?;
        let notified = self.notify(&[key])?;
        let announcing = notified.as_ref().map(Notified::announce);

        let [tagging] = taggings;
        let landing = Landing { stamp: load.stamp, took: 0, inherited: load.take_inherited() };
        let mut fills = [self.tagged_fill(loaded, tagging, &landing)];
        if fills[0].tags.iter().flat_map(|tags| tags.iter()).count() > MOST_TAGS {
            return Err(Error::TooManyTags);
        }
        if let Some((tier, claims)) = self.remote.as_ref().zip(claims.as_mut()) {
            self.store(tier, claims, &mut fills).await;
        }
        std::mem::forget(undo);
        let [fill] = fills;
        let value = self.hand_over(key, lead, fill);
        match (notified.zip(announcing), claims.filter(|claims| claims.all_stored())) {
            (Some((notified, announcing)), Some(claims)) => {
                notified.confirm(&claims, announcing).await.map_err(Error::widen)?;
            }
            (Some((notified, _)), None) => notified.apply().await.map_err(Error::widen)?,
            (None, _) => {}
        }
        Ok(value)
    }

    /// Replaces the key's value by `change` of it, as one step.
    pub async fn modify<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        mut change: impl FnMut(Option<&V>) -> V,
    ) -> Result<Arc<V>, Error> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            let swapped = match &self.remote {
                Some(tier) => Box::pin(self.swap(tier, key, &mut change)).await?,
                None => self.swap_here(key, &mut change),
            };
            if let Some(value) = swapped {
                return Ok(value);
            }
            if began.elapsed() > self.patience() {
                return Err(Error::Contended);
            }
            if self.remote.is_some() {
                sleep(pause.mul_f32(fastrand::f32())).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    fn swap_here<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        change: impl FnOnce(Option<&V>) -> V,
    ) -> Option<Arc<V>> {
        let fresh = |values: &Values<'_, K, V>| {
            self.local.find(values, key, None, |stored, age| {
                stored
                    .value
                    .clone()
                    .filter(|_| self.local.freshness.is_active || age.is_under(stored.ttl()))
            })?
        };
        let current = self.local.values.batch(|values| {
            let _fence = self.flights.lock(key);
            fresh(values)
        });
        let value = Arc::new(change(current.as_deref()));
        let is_current = |values: &Values<'_, K, V>| {
            fresh(values).as_ref().map(Arc::as_ptr) == current.as_ref().map(Arc::as_ptr)
        };
        self.put_if(key, Loaded::shared(value.clone()), None, is_current).then_some(value)
    }

    /// Invalidates the key here and leads it, so that its readers wait for the new value.
    fn take_over<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        load: &Arc<Load>,
        tagging: &mut Tagging,
    ) -> Lead<'_, K, V> {
        let (lead, had) = self.usurp(key, load, tagging.declared.as_deref());
        if let Some((tags, declared)) = had.filter(|_| tagging.is_open) {
            tagging.keep(tags.iter().map(|tag| tag.name().into()).collect(), declared);
        }
        lead
    }

    /// Ends a write's flight. Whoever took the key from it may hold what the write has replaced.
    fn hand_over<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        lead: Lead<'_, K, V>,
        fill: Fill<V>,
    ) -> Option<Arc<V>> {
        let (answer, is_kept) = self.deliver(lead, Source::Origin, |_| (), |_| fill);
        if !is_kept {
            self.invalidate(key);
        }
        answer.value
    }

    fn tagged_fill(&self, mut loaded: Loaded<V>, tagging: Tagging, landing: &Landing) -> Fill<V> {
        loaded.tags.extend(tagging.added);
        self.fill(
            tagging.declared.map(|names| self.tags().set(&names, landing.stamp)),
            loaded,
            landing,
        )
    }
}

/// Invalidates a key if its `update` fails, panics or is cancelled, since the write may have committed.
struct Undo<'e, K: Key, V: Value, Q: Lookup<K> + ?Sized>(&'e Engine<K, V>, &'e Q);

impl<K: Key, V: Value, Q: Lookup<K> + ?Sized> Drop for Undo<'_, K, V, Q> {
    fn drop(&mut self) {
        let _owed_when_dropped = self.0.notify::<Q, ()>(&[self.1]);
        self.0.invalidate(self.1);
    }
}
