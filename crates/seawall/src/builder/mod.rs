//! A cache's settings.

mod assemble;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use seawall_local::Cause;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::{Cache, Key, Value};
use crate::codec::{Codec, MessagePack};
use crate::error::{Error, refuse};
use crate::remote::Coding;
use crate::remote::format::key_text;
use crate::wall::Seawall;

const TTL: Duration = Duration::from_secs(60);
const JITTER: f32 = 0.1;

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
    tiers: PhantomData<Tiers>,
}

/// The settings that can be compared, which two builds of one name must agree on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    ttl: Duration,
    absent_ttl: Option<Duration>,
    jitter: f32,
    while_revalidate: Duration,
    if_error: Duration,
    idle: Option<Duration>,
    entries: Option<usize>,
    bytes: Option<usize>,
    origin: String,
    version: u32,
    remote_only: bool,
    /// The codec's name, if the cache has a remote tier.
    codec: Option<&'static str>,
}

impl<K: Key, V: Value> CacheBuilder<K, V> {
    pub(crate) fn new(wall: Seawall, name: String) -> Self {
        let settings = Settings {
            ttl: TTL,
            absent_ttl: None,
            jitter: JITTER,
            while_revalidate: Duration::ZERO,
            if_error: Duration::ZERO,
            idle: None,
            entries: None,
            bytes: None,
            origin: name.clone(),
            version: 0,
            remote_only: false,
            codec: None,
        };
        Self {
            wall,
            name,
            settings,
            weigher: None,
            listener: None,
            codec: None,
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
        let Self { wall, name, settings, weigher, listener, .. } = self;
        CacheBuilder { wall, name, settings, weigher, listener, codec, tiers: PhantomData }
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
        let coding = self.codec.take().map(|value| Coding { key: key_text::write, value });
        self.finish(coding)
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
        self.settings.ttl = ttl;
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

    /// Keeps nothing in this process: every read asks the remote tier.
    pub fn remote_only(mut self) -> Self {
        self.settings.remote_only = true;
        self
    }

    fn finish(mut self, coding: Option<Coding<K, V>>) -> Result<Cache<K, V>, Error> {
        let coding = coding.filter(|_| self.wall.remote().is_some());
        self.settings.codec = coding.as_ref().map(|coding| coding.value.name());
        let Settings { entries, bytes, jitter, idle, origin, remote_only, .. } = &self.settings;
        let sets_local =
            entries.is_some() || bytes.is_some() || idle.is_some() || self.listener.is_some();
        let name_fits = coding.is_none()
            || self.wall.remote().is_some_and(|remote| remote.has_room_for(&self.name));
        let faults = [
            (self.name.is_empty() || origin.is_empty(), "a cache and its origin need names"),
            (entries.is_some() && bytes.is_some(), "give `capacity` or `max_bytes`, not both"),
            (!(0.0..1.0).contains(jitter), "`jitter` is a fraction: at least 0, and less than 1"),
            (*idle == Some(Duration::ZERO), "an `idle` of zero would drop every entry unread"),
            (
                *remote_only && coding.is_none(),
                "`remote_only` needs `Seawall::connect`, and no `local_only`",
            ),
            (
                *remote_only && sets_local,
                "`remote_only` leaves no use for `capacity`, `max_bytes`, `idle` or `on_removal`",
            ),
            (!name_fits, "with the namespace, the name takes over 160 bytes of a key; shorten one"),
        ];
        refuse("cache", &self.name, &faults)?;

        let (wall, name, settings) = (self.wall.clone(), self.name.clone(), self.settings.clone());
        let has_closure = self.weigher.is_some() || self.listener.is_some();
        wall.register(&name, settings, has_closure, || self.engine(coding)).map(Cache)
    }
}
