//! A cache's remote tier: its keys and values to bytes and back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use seawall_local::{Lookup, Span};
use seawall_remote::{Fault, Key as RemoteKey};
use tokio::sync::Mutex;

use super::Remote;
use super::coherence::{Follower, Moment};
use super::directory::Directory;
use super::format::key_text::Unfit;
use super::format::names::{Address, LONGEST_PREFIX};
use super::format::part::Part;
use super::format::payload;
use super::format::record::{Body, Form, Head, Id, Shape, to_millis, to_span};
use super::look::Sight;
use super::proof::Proof;
use super::space::{Space, count};
use crate::answer::Note;
use crate::builder::Settings;
use crate::cache::{Key, Value};
use crate::codec::{Codec, CodecError};
use crate::engine::Engine;
use crate::error::{Error, refuse};
use crate::fill::{Fill, Keep};
use crate::freshness::{Freshness, Life, Standing};
use crate::load::Load;
use crate::stats::Stats;
use crate::tags::{Carried, TagSet};

pub(crate) type WriteKey<K> = fn(&K, &mut RemoteKey) -> Result<(), Unfit>;

/// How a cache's keys and values are written.
pub(crate) struct Coding<K, V> {
    pub key: WriteKey<K>,
    pub value: Box<dyn Codec<V>>,
}

pub(crate) struct Tier<K, V> {
    pub(super) space: Arc<Space>,
    coding: Coding<K, V>,
    shape: Shape,
    route_by: Option<Part>,
    /// `None` if the cache has no local tier.
    directory: Option<Directory<K>>,
    /// The load of every flight that only copies from here.
    pub(super) copying: Arc<Load>,
    /// So that this instance's calls of `modify` do not fight each other.
    pub(super) turns: [Mutex<()>; 64],
}

/// A valid value in the remote tier, not yet decoded.
#[derive(Clone, Copy)]
pub(super) struct Found<'r> {
    pub head: &'r Head,
    pub body: &'r Body,
    pub payload: &'r [u8],
    pub life: Life,
    /// In milliseconds.
    age: u64,
}

impl Found<'_> {
    #[inline]
    pub fn age(&self) -> Span {
        to_span(self.age)
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.age() >= self.life.ttl
    }

    /// `None` if no policy could serve it.
    #[inline]
    pub fn standing(&self, freshness: &Freshness) -> Option<Standing> {
        let (age, Life { due, ttl, kept }) = (self.age(), self.life);
        (age < kept).then(|| freshness.standing(due, ttl, |span| age < span))
    }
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
        let write = |text: &mut RemoteKey| (self.coding.key)(&key.to_key(), text);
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
    fn decode(&self, found: &Found<'_>) -> Result<Option<Arc<V>>, CodecError> {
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

impl<K: Key, V: Value> Engine<K, V> {
    /// A record's value, if it was written for this version of the type. `now` is its node's time.
    #[inline]
    pub(super) fn found<'r>(
        &self,
        tier: &Tier<K, V>,
        head: &'r Head,
        payload: &'r [u8],
        now: u64,
    ) -> Option<Found<'r>> {
        let body = head.body.as_ref().filter(|body| body.shape == tier.shape)?;
        let (due, ttl) = (to_span(body.due), to_span(body.ttl));
        let life = match body.kept {
            0 => Life::NONE,
            _ => self.local.freshness.timetable(body.form == Form::Absent, due, ttl),
        };
        Some(Found { head, body, payload, life, age: now.saturating_sub(body.loaded_at) })
    }

    /// The valid value that a key was seen to hold, for a read that `declares` tags or not.
    #[inline]
    pub(super) fn seen<'r>(
        &self,
        tier: &Tier<K, V>,
        sight: &'r Sight,
        declares: bool,
    ) -> Option<Found<'r>> {
        self.found(tier, sight.entry(declares)?.0, sight.payload(), sight.now)
    }

    /// Whether a read that cannot load takes it.
    #[inline]
    pub(super) fn is_current(&self, found: &Found<'_>) -> bool {
        let Life { ttl, kept, .. } = found.life;
        found.age() < if self.local.freshness.is_active { kept } else { ttl }
    }

    /// Decodes a value that was valid at `checked`. `stamp` is from before then, and is needed only
    /// if the fill is going to a flight or to the load that the read is nested in.
    #[inline]
    pub(super) fn promote(
        &self,
        tier: &Tier<K, V>,
        found: &Found<'_>,
        address: &Address,
        checked: Moment,
        stamp: Option<u64>,
    ) -> Option<Fill<V>> {
        if found.body.form == Form::Withheld {
            return None;
        }
        let undecodable = |cause: CodecError| {
            if count(&tier.space.counts.undecodable) {
                tracing::warn!(cache = self.name, %cause, "an entry does not decode; raise the cache's `version`");
            }
        };
        let value = tier.decode(found).map_err(undecodable).ok()?;
        let Head { tags, declared, .. } = found.head;
        let tags = stamp.filter(|_| *declared || !tags.is_empty()).map(|stamp| {
            let carry = |(name, id): &(String, Id)| Carried {
                tag: self.tags().resolve(name, stamp),
                version: id.0,
            };
            TagSet { own: tags.iter().map(carry).collect(), inherited: None }
        });
        let mut fill = Fill {
            value,
            tags,
            declared: *declared,
            stamp: stamp.unwrap_or(0),
            life: found.life,
            age: found.age.saturating_mul(1_000_000),
            stale: found.is_stale(),
            trusted_until: u64::MAX,
            keep: Keep::No,
            note: Note::Nothing,
        };
        tier.vouch(&mut fill, address, checked, Some(found.body.id));
        Some(fill)
    }

    /// Lets notices reach the key's flight and entry. Call it between starting the flight and
    /// asking the remote tier.
    #[inline]
    pub(super) fn list<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        key: &Q,
        address: &Address,
    ) {
        if let Some(directory) = &tier.directory
            && tier.space.remote.coherence.may_hear()
        {
            directory.add(&address.key, key.to_key(), |key| {
                let mut fence = self.flights.lock(key);
                fence.flight(key).is_some()
                    || self.local.values.contains(key)
                    || self.local.absent.contains(key)
            });
        }
    }
}

impl<K: Key, V: Value> Follower for Engine<K, V> {
    fn forget(&self, remote_key: &[u8]) {
        if let Some(directory) = self.remote.as_ref().and_then(|tier| tier.directory.as_ref()) {
            for key in directory.keys(remote_key) {
                // The panic hook has reported a listener's panic, and the entry is already gone.
                let _ = catch_unwind(AssertUnwindSafe(|| self.invalidate(&key)));
            }
        }
    }
}
