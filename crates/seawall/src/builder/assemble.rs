//! Puts a cache together from its settings.

use std::sync::{Arc, OnceLock};

use seawall_local::Cause;

use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::filter::Filter;
use crate::flights::Flights;
use crate::local::Local;
use crate::reclaim::Reclaimer;
use crate::remote::{Coding, Tier};
use crate::stored::Stored;
use crate::tags::Validity;

use super::CacheBuilder;

/// Room for absent keys: a quarter of the capacity in entries, and at least this many.
const ABSENT_KEYS: usize = 10_000;

impl<K: Key, V: Value, Tiers> CacheBuilder<K, V, Tiers> {
    pub(super) fn engine(self, coding: Option<Coding<K, V>>) -> Arc<Engine<K, V>> {
        let Self { wall, name, mut settings, weigher, listener, write_key, .. } = self;
        if settings.remote_only {
            settings.entries = Some(0);
        }
        let validity = Arc::new(Validity::new(wall.tags().clone()));

        let mut values = match settings.bytes.zip(weigher) {
            Some((bytes, weigh)) => {
                seawall_local::Cache::weighed(bytes, move |key, stored: &Stored<V>| {
                    stored.value.as_ref().map_or(0, |value| weigh(key, value))
                })
            }
            None => seawall_local::Cache::builder(settings.capacity()),
        };
        values =
            values.prefetch(|stored| stored.value.as_ref().map_or(0, |v| Arc::as_ptr(v).addr()));
        if let Some(listener) = listener {
            let validity = validity.clone();
            values = values.on_removal(move |key, stored, cause| {
                // Tags and `clear` leave entries in place, where anything may remove them first.
                let cause = if stored.holds(&validity, false) { cause } else { Cause::Invalidated };
                if let Some(value) = stored.value {
                    listener(key, value, cause);
                }
            });
        }
        let absent_keys = match (settings.entries, settings.bytes) {
            (Some(0), _) | (_, Some(0)) => 0,
            (entries, _) => (entries.unwrap_or(0) / 4).max(ABSENT_KEYS),
        };
        let [values, absent] = [values, seawall_local::Cache::builder(absent_keys)].map(|table| {
            let table = table.clock(wall.clock().clone()).sweeper(wall.sweeper().clone());
            settings.idle.into_iter().fold(table, seawall_local::Builder::idle).build()
        });

        let freshness = settings.freshness();
        let tables = [values.clone(), absent.clone()];
        let reclaimer = Arc::new(Reclaimer {
            tables,
            validity: validity.clone(),
            swept: 0.into(),
            reloads: OnceLock::new(),
        });
        wall.sweeper().add(Arc::<Reclaimer<K, V>>::downgrade(&reclaimer));
        let remote = wall
            .remote()
            .zip(coding)
            .map(|(remote, coding)| Box::new(Tier::new(remote.clone(), &name, coding, &settings)));
        let adopts = remote.is_none();
        let local = Local { values, absent, validity, freshness, adopts, reclaimer };
        let origin = wall.guard(&settings.origin);
        let filter = settings.filter.map(|_| Box::new(Filter::new(local.validity.clone())));
        let engine = Arc::new(Engine {
            local,
            remote,
            flights: Flights::new(),
            filter,
            origin,
            write_key,
            shared: 0.into(),
            owners: Default::default(),
            name,
            wall,
        });
        engine.remote.iter().for_each(|tier| tier.follow(&engine));
        engine
    }
}
