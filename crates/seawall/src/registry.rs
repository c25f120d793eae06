//! An instance's caches, by name.

use std::any::{Any, TypeId, type_name};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use seawall_local::sync::Mutex;
use seawall_monitor::Report;

use crate::builder::Settings;
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::{Error, refuse};
use crate::report::AnyCache;
use crate::tags::Validity;

#[derive(Default)]
pub(crate) struct Registry(Mutex<BTreeMap<String, Registered>>);

struct Registered {
    types: TypeId,
    type_names: &'static str,
    settings: Settings,
    engine: Weak<dyn AnyCache>,
    validity: Weak<Validity>,
}

/// A live cache of this instance, whatever its types.
pub(crate) struct Built {
    pub validity: Arc<Validity>,
    pub is_remote: bool,
    pub route_by: Option<String>,
}

impl Registry {
    /// One name is one cache, or an invalidation through one handle would miss another's entries.
    pub fn register<K: Key, V: Value>(
        &self,
        name: &str,
        settings: Settings,
        has_closure: bool,
        build: impl FnOnce() -> Arc<Engine<K, V>>,
    ) -> Result<Arc<Engine<K, V>>, Error> {
        let (types, type_names) = (TypeId::of::<(K, V)>(), type_name::<(K, V)>());
        let mut caches = self.0.lock();
        if let Some(known) = caches.get(name) {
            let other_types = format!(
                "it was built for {}, and now for {type_names}; give one of them another name",
                known.type_names
            );
            refuse("cache", name, &[(known.types != types, &other_types)])?;
            let live = known.engine.upgrade().map(|any| any as Arc<dyn Any + Send + Sync>);
            if let Some(engine) = live.and_then(|any| any.downcast().ok()) {
                let differs = known.settings != settings || has_closure;
                drop(caches);
                let other = "it exists with other settings; clone that handle, or use another name";
                return refuse("cache", name, &[(differs, other)]).map(|()| engine);
            }
        }
        let engine = build();
        let weak = Arc::<Engine<K, V>>::downgrade(&engine);
        let validity = Arc::downgrade(&engine.local.validity);
        caches.insert(
            name.into(),
            Registered { types, type_names, settings, engine: weak, validity },
        );
        Ok(engine)
    }

    pub fn built(&self, name: &str) -> Option<Built> {
        let caches = self.0.lock();
        let Registered { settings, validity, .. } = caches.get(name)?;
        let (is_remote, route_by) = (settings.codec.is_some(), settings.route_by.clone());
        Some(Built { validity: validity.upgrade()?, is_remote, route_by })
    }

    /// Reports on each cache, and runs `more`. The names stay locked throughout, or one could seem taken by a
    /// cache that only the report keeps alive.
    pub fn report(&self, report: &mut Report, more: impl FnOnce(&mut Report)) {
        let caches = self.0.lock();
        for Registered { engine, settings, .. } in caches.values() {
            engine.upgrade().inspect(|engine| engine.report(settings, report));
        }
        more(report);
    }
}
