//! An instance: what its caches share.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use seawall_local::sync::Mutex;
use seawall_local::{Clock, Sweeper};

use crate::builder::{CacheBuilder, Settings};
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::{Error, refuse};
use crate::origin::{Guard, Limits, OriginBuilder};
use crate::tags::Tags;

/// An instance of Seawall: caches that share tags, origins and a sweeper thread. Make one per
/// process and clone it; two instances share nothing.
#[derive(Clone)]
pub struct Seawall(Arc<Instance>);

struct Instance {
    clock: Clock,
    sweeper: Sweeper,
    tags: Arc<Tags>,
    caches: Mutex<HashMap<String, Registered>>,
    origins: Mutex<HashMap<String, Arc<Guard>>>,
}

struct Registered {
    types: TypeId,
    type_names: &'static str,
    settings: Settings,
    engine: Weak<dyn Any + Send + Sync>,
}

/// Settings for a [`Seawall`]; see [`Seawall::builder`].
#[derive(Debug, Default)]
#[must_use]
pub struct SeawallBuilder {
    pub(crate) clock: Option<Clock>,
}

impl SeawallBuilder {
    /// For tests: TTLs and breakers follow the current Tokio runtime's clock, as deadlines always
    /// do, so that `tokio::time::pause` controls them all. There is no sweeper thread; call
    /// [`Seawall::sweep`].
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn tokio_clock(mut self) -> Self {
        let (runtime, start) = (tokio::runtime::Handle::current(), tokio::time::Instant::now());
        self.clock = Some(Clock::custom(move || {
            let _inside = runtime.enter();
            start.elapsed()
        }));
        self
    }

    /// As [`Seawall::local`].
    pub fn local(self) -> Seawall {
        Seawall(Arc::new(Instance {
            sweeper: if self.clock.is_some() { Sweeper::manual() } else { Sweeper::background() },
            clock: self.clock.unwrap_or_default(),
            tags: Arc::new(Tags::new()),
            caches: Mutex::default(),
            origins: Mutex::default(),
        }))
    }
}

impl Seawall {
    /// An instance that caches in this process alone, and needs no server.
    pub fn local() -> Self {
        Self::builder().local()
    }

    /// Starts an instance with settings.
    pub fn builder() -> SeawallBuilder {
        SeawallBuilder::default()
    }

    /// Starts building the cache called `name`.
    pub fn cache<K: Key, V: Value>(&self, name: impl Into<String>) -> CacheBuilder<K, V> {
        CacheBuilder::new(self.clone(), name.into())
    }

    /// Starts setting the limits of the origin called `name`. Build it before the caches that
    /// name it; an origin that is only named has the defaults.
    pub fn origin(&self, name: impl Into<String>) -> OriginBuilder {
        OriginBuilder::new(self.clone(), name.into())
    }

    /// Invalidates every entry that carries `tag`, in all of the instance's caches, and every
    /// running load that has or will gain it. The cost does not depend on how many there are.
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), Error> {
        self.0.tags.invalidate(tag.as_ref());
        Ok(())
    }

    /// Reclaims expired and invalidated entries now, on this thread, and calls their listeners.
    pub fn sweep(&self) {
        self.0.sweeper.sweep();
    }

    /// Finishes pending work before the process exits: removal listeners hear of every entry that
    /// has expired or been invalidated. The caches stay usable.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.sweep();
        Ok(())
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn sweeper(&self) -> &Sweeper {
        &self.0.sweeper
    }

    pub(crate) fn tags(&self) -> &Arc<Tags> {
        &self.0.tags
    }

    /// The origin called `name`, made with the default limits if it is new.
    pub(crate) fn guard(&self, name: &str) -> Arc<Guard> {
        let new = || Arc::new(Guard::new(Limits::default(), self.clock().clone()));
        self.0.origins.lock().entry(name.into()).or_insert_with(new).clone()
    }

    pub(crate) fn add_guard(&self, name: &str, limits: Limits) -> Result<Arc<Guard>, Error> {
        let mut origins = self.0.origins.lock();
        let late = "it is already in use; build it once, before the caches that name it";
        refuse("origin", name, &[(origins.contains_key(name), late)])?;
        let guard = Arc::new(Guard::new(limits, self.clock().clone()));
        origins.insert(name.into(), guard.clone());
        Ok(guard)
    }

    /// One name is one cache, or an invalidation through one handle would miss another's entries.
    pub(crate) fn register<K: Key, V: Value>(
        &self,
        name: &str,
        settings: Settings,
        has_closure: bool,
        build: impl FnOnce() -> Arc<Engine<K, V>>,
    ) -> Result<Arc<Engine<K, V>>, Error> {
        let (types, type_names) = (TypeId::of::<(K, V)>(), type_name::<(K, V)>());
        let mut caches = self.0.caches.lock();
        if let Some(known) = caches.get(name) {
            let other_types = format!(
                "it was built for {}, and now for {type_names}; give one of them another name",
                known.type_names
            );
            refuse("cache", name, &[(known.types != types, &other_types)])?;
            if let Some(engine) = known.engine.upgrade().and_then(|any| any.downcast().ok()) {
                let differs = known.settings != settings || has_closure;
                drop(caches);
                let other = "it exists with other settings; clone that handle, or use another name";
                return refuse("cache", name, &[(differs, other)]).map(|()| engine);
            }
        }
        let engine = build();
        let weak = Arc::<Engine<K, V>>::downgrade(&engine);
        caches.insert(name.into(), Registered { types, type_names, settings, engine: weak });
        Ok(engine)
    }
}

impl fmt::Debug for Seawall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seawall").finish_non_exhaustive()
    }
}
