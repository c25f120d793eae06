//! A cache's remote tier: its keys and values to bytes and back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use seawall_local::Lookup;
use seawall_remote::{Fault, Key as RemoteKey};
use tokio::sync::Mutex;

use super::Remote;
use super::coherence::Moment;
use super::directory::Directory;
use super::format::key_text::Unfit;
use super::format::names::{Address, LONGEST_PREFIX};
use super::format::part::Part;
use super::format::payload;
use super::format::record::{Body, Form, Id, Shape, to_millis};
use super::promote::Found;
use super::proof::Proof;
use super::space::Space;
use crate::builder::Settings;
use crate::cache::{Key, Value};
use crate::codec::{Codec, CodecError};
use crate::engine::Engine;
use crate::error::{Error, refuse};
use crate::fill::{Fill, Keep};
use crate::load::Load;
use crate::stats::Stats;

pub(crate) type WriteKey<K> = fn(&K, &mut RemoteKey) -> Result<(), Unfit>;

/// How a cache's keys and values are written.
pub(crate) struct Coding<K, V> {
    pub key: WriteKey<K>,
    pub value: Box<dyn Codec<V>>,
}

pub(crate) struct Tier<K, V> {
    pub(super) space: Arc<Space>,
    coding: Coding<K, V>,
    pub(super) shape: Shape,
    route_by: Option<Part>,
    /// `None` if the cache has no local tier.
    pub(super) directory: Option<Directory<K>>,
    /// The load of every flight that only copies from here.
    pub(super) copying: Arc<Load>,
    /// So that this instance's calls of `modify` do not fight each other.
    pub(super) turns: [Mutex<()>; 64],
}

impl Remote {
    /// Refuses a name that leaves no room in a remote key.
    pub fn check_name(&self, name: &str) -> Result<(), Error> {
        let too_long = "with the namespace, the name takes over 160 bytes of a key; shorten one";
        refuse("cache", name, &[(self.names.prefix(name).len() > LONGEST_PREFIX, too_long)])
    }

    /// Where the cache with this prefix keeps the key that `write` writes.
    #[inline]
    pub(super) fn address<E>(
        &self,
        prefix: &RemoteKey,
        route_by: Option<&Part>,
        write: impl FnOnce(&mut RemoteKey) -> Result<(), Unfit>,
    ) -> Result<Address, Error<E>> {
        let mut text = prefix.clone();
        write(&mut text).map_err(Unfit::error)?;
        if let Some(part) = route_by {
            let lacking = || Error::Invalid(format!("the key has no part {part} for `route_by`"));
            text = part.braced(&text, prefix.len()).ok_or_else(lacking)?;
        }
        Ok(self.names.fit(text))
    }
}

impl<K: Key, V: Value> Tier<K, V> {
    pub fn new(remote: Arc<Remote>, name: &str, coding: Coding<K, V>, settings: &Settings) -> Self {
        let (prefix, version) = (remote.names.prefix(name), settings.version);
        Self {
            copying: Load::new(&remote.coherence.tags, None, None, true, Default::default()),
            space: Arc::new(Space::new(remote, prefix, &settings.freshness())),
            shape: Shape { version, codec: crc32fast::hash(coding.value.name().as_bytes()) },
            coding,
            route_by: settings.route_by.as_deref().map(Part::new),
            directory: (!settings.remote_only).then(Directory::new),
            turns: std::array::from_fn(|_| Mutex::default()),
        }
    }

    /// Has `engine` hear of other instances' invalidations.
    pub fn follow(&self, engine: &Arc<Engine<K, V>>) {
        let follower: Weak<Engine<K, V>> = Arc::downgrade(engine);
        self.space.remote.coherence.add(
            &self.space.prefix,
            engine.local.validity.clone(),
            follower,
        );
    }

    #[inline]
    pub fn has_local(&self) -> bool {
        self.directory.is_some()
    }

    pub fn add_counts(&self, stats: &mut Stats) {
        self.space.counts.add_to(stats);
    }

    #[inline]
    pub(super) fn address<Q: Lookup<K> + ?Sized, E>(&self, key: &Q) -> Result<Address, Error<E>> {
        let write = |text: &mut RemoteKey| key.with_key(|key| (self.coding.key)(key, text));
        self.space.remote.address(&self.space.prefix, self.route_by.as_ref(), write)
    }

    /// The body and payload for `fill`, as loaded just now under the lease `id`.
    pub(super) fn encode(
        &self,
        fill: &Fill<V>,
        id: Id,
        key: &RemoteKey,
    ) -> (Body, Result<Bytes, Fault>) {
        let packed = fill.value.as_deref().map_or(Ok((Form::Absent, Vec::new())), |value| {
            let mut plain = Vec::with_capacity(128);
            self.coding.value.encode(value, &mut plain).and_then(|()| payload::pack(plain))
        });
        let form = packed.as_ref().map_or(Form::Plain, |(form, _)| *form);
        let [due, ttl, kept] = [fill.life.due, fill.life.ttl, fill.life.kept].map(to_millis);
        let loaded_at = self.space.remote.router.time(key);
        let payload = packed.map(|(_, payload)| payload.into());
        let unfit = |cause| Fault::refused(format!("it cannot be encoded: {cause}"));
        (Body { id, shape: self.shape, form, loaded_at, due, ttl, kept }, payload.map_err(unfit))
    }

    #[inline]
    pub(super) fn decode(&self, found: &Found<'_>) -> Result<Option<Arc<V>>, CodecError> {
        if found.body.form == Form::Absent {
            return Ok(None);
        }
        let plain = payload::unpack(found.body.form, found.payload)?;
        Ok(Some(Arc::new(self.coding.value.decode(&plain)?)))
    }

    /// Says on what terms `fill` is kept and shared, given that it was valid at `checked`.
    #[inline]
    pub(super) fn vouch(
        &self,
        fill: &mut Fill<V>,
        address: &Address,
        checked: Moment,
        body: Option<Id>,
    ) {
        fill.trusted_until =
            fill.trusted_until.min(checked.time + self.space.remote.coherence.bound);
        fill.keep = match (self.has_local(), checked.covered) {
            (false, _) => Keep::No,
            (true, true) => Keep::Followed,
            (true, false) => {
                Keep::Proved(Proof::new(&self.space, address, body, fill.trusted_until))
            }
        };
    }

    #[inline]
    pub(super) fn count_hit(&self, fill: &Fill<V>) {
        self.space.counts.hits.fetch_add(1, Relaxed);
        if fill.stale {
            self.space.counts.stale.fetch_add(1, Relaxed);
        }
        if fill.value.is_none() {
            self.space.counts.absent.fetch_add(1, Relaxed);
        }
    }
}
