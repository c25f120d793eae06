//! A cache's local tier: its values, and apart from them the keys known to be absent, so that a
//! flood of unknown ids evicts no value.

use std::sync::Arc;

use seawall_local::{Age, Batch, Cache, Lookup, Span};

use crate::answer::Answer;
use crate::cache::{Key, Value};
use crate::freshness::Freshness;
use crate::load::bequeath;
use crate::reclaim::Reclaimer;
use crate::stored::{Fill, Stored};
use crate::tags::Validity;

/// What a read will take from the local tier without further ado.
#[derive(Clone, Copy)]
pub(crate) enum Accept {
    /// Anything within its TTL.
    Fresh,
    /// Only what needs no refresh yet, and has its tags if the read `declares` some.
    Settled { declares: bool },
}

/// What a read may do with a valid entry.
pub(crate) enum Standing {
    /// Serve it and leave the origin alone.
    Settled,
    /// Serve it if someone else is refreshing it.
    Due,
    /// Serve it only if the load fails.
    Spare,
}

pub(crate) type Values<'p, K, V> = Batch<'p, K, Stored<V>>;

pub(crate) struct Local<K, V> {
    pub values: Cache<K, Stored<V>>,
    pub absent: Cache<K, Stored<V>>,
    pub validity: Arc<Validity>,
    pub freshness: Freshness,
    pub _reclaimer: Arc<Reclaimer<K, V>>,
}

impl<K: Key, V: Value> Local<K, V> {
    /// A hit on a value or an absence. It takes no lock and allocates nothing.
    #[inline(always)]
    pub fn hit<Q: Lookup<K> + ?Sized, R>(
        &self,
        key: &Q,
        accept: Accept,
        take: impl Fn(&Stored<V>, Age<'_>) -> R,
    ) -> Option<R> {
        self.hit_in(&self.values, key, accept, &take)
            .or_else(|| self.hit_absent(key, accept, &take))
    }

    #[inline(never)]
    fn hit_absent<Q: Lookup<K> + ?Sized, R>(
        &self,
        key: &Q,
        accept: Accept,
        take: impl FnOnce(&Stored<V>, Age<'_>) -> R,
    ) -> Option<R> {
        if self.absent.is_empty() { None } else { self.hit_in(&self.absent, key, accept, take) }
    }

    #[inline(always)]
    pub fn hit_in<Q: Lookup<K> + ?Sized, R>(
        &self,
        table: &Cache<K, Stored<V>>,
        key: &Q,
        accept: Accept,
        take: impl FnOnce(&Stored<V>, Age<'_>) -> R,
    ) -> Option<R> {
        table.read(key, |stored, age| {
            let (limit, declares) = match accept {
                Accept::Fresh => (stored.ttl, false),
                Accept::Settled { declares } => (stored.due().min(stored.ttl), declares),
            };
            (age.is_under(limit) && stored.holds(&self.validity, declares)).then(|| {
                bequeath(&self.validity.tags, stored.tags());
                take(stored, age)
            })
        })
    }

    /// Lends `look` the key's entry if it is valid, however stale. Call it under the key's fence.
    #[inline]
    pub fn find<Q: Lookup<K> + ?Sized, R>(
        &self,
        values: &Values<'_, K, V>,
        key: &Q,
        declared: Option<&[String]>,
        look: impl FnOnce(&Stored<V>, Age<'_>) -> R,
    ) -> Option<R> {
        let check = |(stored, age): (&Stored<V>, Age<'_>)| {
            declared.inspect(|names| stored.adopt(names, &self.validity));
            stored.holds(&self.validity, declared.is_some()).then(|| look(stored, age))
        };
        match values.get(key) {
            Some(found) => check(found),
            None if self.absent.is_empty() => None,
            None => self.absent.batch(|absent| absent.get(key).and_then(check)),
        }
    }

    pub fn standing(&self, stored: &Stored<V>, age: Age<'_>) -> Standing {
        if age.is_under(stored.due()) {
            Standing::Settled
        } else if age.is_under(self.freshness.usable(stored.ttl)) {
            Standing::Due
        } else {
            Standing::Spare
        }
    }

    /// An answer from `stored`, whose tags pass to the load that this read is nested in.
    pub fn serve(&self, stored: &Stored<V>, age: Age<'_>) -> Answer<V> {
        bequeath(&self.validity.tags, stored.tags());
        stored.answer(age)
    }

    /// Makes `fill` the key's entry. Call it under the key's fence.
    #[inline]
    pub fn put(&self, values: &mut Values<'_, K, V>, key: K, fill: Fill<V>) {
        let life = self.freshness.life(fill.value.is_none(), fill.ttl, fill.took);
        if life.kept == Span::ZERO {
            return self.remove(values, &key);
        }
        if fill.tags.is_some() {
            self.validity.note_tags();
        }
        let stored = Stored::new(fill, &life);
        if stored.value.is_some() {
            self.forget_absence(&key);
            values.insert(key, stored, life.kept);
        } else {
            values.remove(&key);
            self.absent.batch(|absent| absent.insert(key, stored, life.kept));
        }
    }

    /// Call it under the key's fence.
    pub fn remove<Q: Lookup<K> + ?Sized>(&self, values: &mut Values<'_, K, V>, key: &Q) {
        values.remove(key);
        self.forget_absence(key);
    }

    #[inline]
    fn forget_absence<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        if !self.absent.is_empty() {
            self.absent.remove(key);
        }
    }
}
