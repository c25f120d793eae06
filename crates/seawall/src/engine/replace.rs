//! What a write does to a key in this instance.

use std::sync::Arc;

use seawall_local::{Age, Lookup};

use crate::answer::Loaded;
use crate::cache::{Key, Value};
use crate::flights::{Fence, Lead, Need};
use crate::load::Load;
use crate::local::Values;
use crate::stored::Stored;
use crate::tags::TagSet;

use super::{Engine, Landing};

impl<K: Key, V: Value> Engine<K, V> {
    /// `set` without a remote tier, if the local one is as `expected`.
    pub fn put_if<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        loaded: Loaded<V>,
        declared: Option<&[String]>,
        expected: impl FnOnce(&Values<'_, K, V>) -> bool,
    ) -> bool {
        self.announce(key);
        // So that a value that is not stored is dropped outside the fence.
        let _value = loaded.value.clone();
        let stamp = self.tags().sequence();
        let declared = declared.map(|names| self.tags().set(names, stamp));
        let mut fill = self.fill(declared, loaded, &Landing::at(stamp));
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            if !expected(values) {
                return false;
            }
            if fill.tags.is_none()
                && let Some((tags, declared)) = self.current_tags(values, &mut fence, key)
            {
                (fill.tags, fill.declared) = (Some(tags), declared);
            }
            fence.void(key);
            self.local.put(values, key.to_key(), fill);
            true
        })
    }

    /// Invalidates the key, and starts the flight that will bring its new value. Also returns the
    /// tags that it had.
    pub fn usurp<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        load: &Arc<Load>,
        declared: Option<&[String]>,
    ) -> (Lead<'_, K, V>, Option<(TagSet, bool)>) {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            let had = self.current_tags(values, &mut fence, key);
            fence.void(key);
            self.local.remove(values, key);
            let tags = declared.map(|names| self.tags().set(names, load.stamp));
            let tags = tags.or_else(|| had.clone().filter(|had| had.1).map(|had| had.0));
            (fence.start(key.to_key(), load.clone(), tags, Need::Value), had)
        })
    }

    /// The tags of the key's entry, or else of its flight, and whether they were declared.
    fn current_tags<Q: Lookup<K> + ?Sized>(
        &self,
        values: &Values<'_, K, V>,
        fence: &mut Fence<'_, K, V>,
        key: &Q,
    ) -> Option<(TagSet, bool)> {
        let of_entry = |old: &Stored<V>, _: Age<'_>| Some((old.tags()?.clone(), old.is_declared()));
        self.local.find(values, key, None, of_entry).flatten().or_else(|| {
            let flight = fence.flight(key).filter(|flight| !self.is_outdated(flight))?;
            Some((flight.tags.clone()?, true))
        })
    }

    /// Tells the membership filter that the key may now exist.
    #[inline]
    pub fn announce<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        if let Some(filter) = &self.filter {
            filter.announce(key);
        }
    }

    /// Leaves the key's value to be served as stale, and so too what its flight brings. Only for a
    /// cache with no remote tier.
    pub fn outdate<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            match values.get(key).filter(|(stored, _)| stored.holds(&self.local.validity, false)) {
                Some((stored, _)) => {
                    stored.outdate();
                    fence.flight(key).into_iter().for_each(|flight| flight.is_overtaken = true);
                }
                None => {
                    fence.void(key);
                    self.local.remove(values, key);
                }
            }
        });
    }

    /// Whether a read of the key would find a load to wait for.
    pub fn is_loading<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> bool {
        self.flights.lock(key).flight(key).is_some_and(|flight| !flight.yields)
    }

    pub fn invalidate<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        self.local.values.batch(|values| {
            let mut fence = self.flights.lock(key);
            fence.void(key);
            self.local.remove(values, key);
        });
    }
}
