//! A cache's settings.

mod assemble;
mod loading;
mod settings;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use seawall_local::Cause;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::settings::Settings;
use crate::cache::{Cache, Key, Value};
use crate::codec::{Codec, MessagePack};
use crate::config::{Code, Draft};
use crate::error::{Error, refuse};
use crate::loading::Extras;
use crate::remote::format::key_text;
use crate::remote::{Coding, WriteKey};
use crate::wall::Seawall;

/// Marks a [`CacheBuilder`] whose cache uses every tier of its instance.
#[derive(Debug)]
pub enum AllTiers {}

/// Marks a [`CacheBuilder`] whose cache stays in this process.
#[derive(Debug)]
pub enum LocalOnly {}

/// Marks a [`CacheBuilder`] that has been given a [`Codec`].
#[derive(Debug)]
pub enum OwnCodec {}

type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;
type Listener<K, V> = Box<dyn Fn(K, Arc<V>, Cause) + Send + Sync>;

/// Settings for a [`Cache`]; see [`Seawall::cache`].
#[must_use]
pub struct CacheBuilder<K, V, Tiers = AllTiers> {
    wall: Seawall,
    name: String,
    settings: Settings,
    weigher: Option<Weigher<K, V>>,
    listener: Option<Listener<K, V>>,
    codec: Option<Box<dyn Codec<V>>>,
    write_key: Option<WriteKey<K>>,
    extras: Extras<K>,
    tiers: PhantomData<Tiers>,
}

impl<K: Key, V: Value> CacheBuilder<K, V> {
    pub(crate) fn new(wall: Seawall, name: String) -> Self {
        let settings = Settings::new(&name);
        Self {
            wall,
            name,
            settings,
            weigher: None,
            listener: None,
            codec: None,
            write_key: None,
            extras: Extras { lister: None, key_lines: None },
            tiers: PhantomData,
        }
    }

    /// Keeps the cache in this process, so that its keys and values need no serde.
    pub fn local_only(self) -> CacheBuilder<K, V, LocalOnly> {
        self.with_codec(None)
    }

    /// Writes values to the remote tier with `codec`, not with [`MessagePack`]. They then need
    /// serde only if it does.
    pub fn codec(self, codec: impl Codec<V>) -> CacheBuilder<K, V, OwnCodec> {
        self.with_codec(Some(Box::new(codec)))
    }

    fn with_codec<Tiers>(self, codec: Option<Box<dyn Codec<V>>>) -> CacheBuilder<K, V, Tiers> {
        let Self { wall, name, settings, weigher, listener, extras, .. } = self;
        CacheBuilder {
            wall,
            name,
            settings,
            weigher,
            listener,
            codec,
            write_key: None,
            extras,
            tiers: PhantomData,
        }
    }

    /// Builds the cache, or returns the live one of this name if its settings are the same and
    /// include no closure. Contradictory settings, and a name with other types, are refused.
    pub fn build(self) -> Result<Cache<K, V>, Error>
    where
        K: Serialize,
        V: Serialize + DeserializeOwned,
    {
        self.codec(MessagePack).build()
    }
}

impl<K: Key + Serialize, V: Value> CacheBuilder<K, V, OwnCodec> {
    /// Builds the cache, as above.
    pub fn build(mut self) -> Result<Cache<K, V>, Error> {
        let coding = self.coding();
        self.finish(coding)
    }

    fn coding(&mut self) -> Option<Coding<K, V>> {
        self.write_key = Some(key_text::write);
        self.codec.take().map(|value| Coding { key: key_text::write, value })
    }
}

impl<K: Key, V: Value> CacheBuilder<K, V, LocalOnly> {
    /// Builds the cache, as above.
    pub fn build(self) -> Result<Cache<K, V>, Error> {
        self.finish(None)
    }
}

impl<K: Key, V: Value, Tiers> CacheBuilder<K, V, Tiers> {
    /// How long a value is fresh, at most. The default is 60 s. `Duration::MAX` never expires.
    /// Zero keeps nothing fresh, while callers that miss together still share a load.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = Some(ttl);
        self
    }

    /// How long a key is remembered as absent. The default is 10 s, or the TTL if that is shorter.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.settings.absent_ttl = Some(ttl);
        self
    }

    /// Shortens each entry's TTL by a random part of this fraction, so that entries loaded
    /// together do not expire together. The default is 0.1.
    pub fn jitter(mut self, fraction: f32) -> Self {
        self.settings.jitter = fraction;
        self
    }

    /// Serves a value this long past its TTL while one caller refreshes it, or after a refresh
    /// has failed. With `Duration::MAX` expiry is only logical: a value stays until it is
    /// replaced, invalidated or evicted.
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.settings.while_revalidate = window;
        self
    }

    /// Serves a value this long past its TTL if its load fails, times out or is refused.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.settings.if_error = window;
        self
    }

    /// Nothing expires: a publisher keeps the values current with [`set`](Cache::set) or
    /// [`refresh`](crate::LoadingCache::refresh), and readers get the old value until the new one is
    /// there. Give it in every instance, or give them all one file.
    pub fn active(mut self) -> Self {
        self.settings.active = true;
        self
    }

    /// Also drops an entry that goes this long without being read.
    pub fn idle(mut self, idle: Duration) -> Self {
        self.settings.idle = Some(idle);
        self
    }

    /// Bounds the local tier by its number of values. The default is 10,000.
    pub fn capacity(mut self, entries: usize) -> Self {
        self.settings.entries = Some(entries);
        self
    }

    /// Bounds the local tier by the bytes that `weigher` reports, instead of by count. A value
    /// heavier than the whole budget is returned to its callers but not stored. `weigher` runs
    /// under the key's lock, so it must not use the cache.
    pub fn max_bytes(
        mut self,
        bytes: usize,
        weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.bytes = Some(bytes);
        self.weigher = Some(Box::new(weigher));
        self
    }

    /// Names the [`Origin`](crate::Origin) whose bulkhead and breaker guard this cache's loads.
    /// By default the cache has its own, with the cache's name.
    pub fn origin(mut self, name: impl Into<String>) -> Self {
        self.settings.origin = name.into();
        self
    }

    /// Calls `listener` for each value that leaves the local tier. It runs outside the cache's
    /// locks, on the thread that wrote, on the instance's sweeper, or on the task that hears other
    /// instances' invalidations, so it must not block.
    pub fn on_removal(
        mut self,
        listener: impl Fn(K, Arc<V>, Cause) + Send + Sync + 'static,
    ) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// Declares the version of the value's type. A remote entry of another version is a miss, so
    /// raise it when old entries would decode to the wrong thing. The default is 0.
    pub fn version(mut self, version: u32) -> Self {
        self.settings.version = version;
        self
    }

    /// Lets one part of the key pick its node, so that keys which share the part are read in one
    /// visit. `part` is a position in a tuple, from 0, or the name of a field. It changes the
    /// remote keys, so every instance must give the same.
    pub fn route_by(mut self, part: impl ToString) -> Self {
        self.settings.route_by = Some(part.to_string());
        self
    }

    /// Keeps nothing in this process: every read asks the remote tier.
    pub fn remote_only(mut self) -> Self {
        self.settings.remote_only = true;
        self
    }

    fn finish(mut self, coding: Option<Coding<K, V>>) -> Result<Cache<K, V>, Error> {
        let Extras { lister, key_lines } = &self.extras;
        let needs_loader =
            lister.is_some() || key_lines.is_some() || self.settings.filter.is_some();
        let no_loader = "`origin_keys`, `filter` and `hot_keys` need a loader; use `build_with`";
        refuse("cache", &self.name, &[(needs_loader, no_loader)])?;
        let coding = self.settle(coding, false)?;
        self.register(coding, false)
    }

    /// Lays the file's settings over the code's, and returns the coding if the cache has a remote tier.
    fn settle(
        &mut self,
        coding: Option<Coding<K, V>>,
        has_loader: bool,
    ) -> Result<Option<Coding<K, V>>, Error> {
        let code = Code {
            has_serde: coding.is_some(),
            is_connected: self.wall.remote().is_some(),
            has_weigher: self.weigher.is_some(),
            has_listener: self.listener.is_some(),
            has_loader,
            has_origin_keys: self.extras.lister.is_some(),
            has_hot_keys: self.extras.key_lines.is_some(),
        };
        let mut draft = Draft {
            settings: self.settings.clone(),
            is_local: false,
            pool: None,
            code,
            is_trial: false,
        };
        self.wall.file().cache(&self.name, &mut draft)?;
        self.settings = draft.settings;
        self.wall
            .remote()
            .zip(draft.pool)
            .inspect(|(remote, pool)| remote.assign(&self.name, pool));

        let coding = coding.filter(|_| code.is_connected && !draft.is_local);
        self.settings.codec = coding.as_ref().map(|coding| coding.value.name());
        self.settings.check(&self.name, self.listener.is_some())?;
        if let Some(remote) = self.wall.remote().filter(|_| coding.is_some()) {
            remote.check_name(&self.name)?;
        }
        Ok(coding)
    }

    fn register(
        self,
        coding: Option<Coding<K, V>>,
        has_loader: bool,
    ) -> Result<Cache<K, V>, Error> {
        let (wall, name, settings) = (self.wall.clone(), self.name.clone(), self.settings.clone());
        let has_closure = has_loader || self.weigher.is_some() || self.listener.is_some();
        wall.registry().register(&name, settings, has_closure, || self.engine(coding)).map(Cache)
    }
}
