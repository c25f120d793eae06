//! A cache's local tier: its values, and apart from them the keys known to be absent, so that a
//! flood of unknown ids evicts no value.

use std::sync::Arc;

use seawall_local::{Age, Batch, Cache, Lookup, Span};

use crate::answer::Answer;
use crate::cache::{Key, Value};
use crate::fill::{Fill, Keep};
use crate::freshness::{Freshness, Standing};
use crate::load::bequeath;
use crate::reclaim::Reclaimer;
use crate::stored::Stored;
use crate::tags::Validity;

/// What a read will take from the local tier without further ado.
#[derive(Clone, Copy)]
pub(crate) enum Accept {
    /// Anything within its TTL.
    Fresh,
    /// Only what needs no refresh yet, and has its tags if the read `declares` some.
    Settled { declares: bool },
    /// Anything that may be served while it is refreshed.
    Usable,
}

impl Accept {
    /// An age up to which `stored` is taken, given its TTL.
    #[inline(always)]
    fn limit<V>(self, stored: &Stored<V>, ttl: Span) -> Span {
        match self {
            Self::Fresh | Self::Usable => ttl,
            Self::Settled { .. } => stored.due.get().min(ttl),
        }
    }
}

pub(crate) type Values<'p, K, V> = Batch<'p, K, Stored<V>>;

pub(crate) struct Local<K, V> {
    pub values: Cache<K, Stored<V>>,
    pub absent: Cache<K, Stored<V>>,
    pub validity: Arc<Validity>,
    pub freshness: Freshness,
    /// Whether an entry without tags takes those that a read declares. One that has been in the
    /// remote tier cannot: nothing says whether they were invalidated since it was loaded.
    pub adopts: bool,
    pub reclaimer: Arc<Reclaimer<K, V>>,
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
        let horizon = self.validity.horizon();
        table.read(key, |stored, age| {
            let declares = matches!(accept, Accept::Settled { declares: true });
            let is_plain = age.is_well_under(accept.limit(stored, stored.vouched()))
                && age.is_well_before(horizon);
            let is_good = is_plain || self.is_good_after_all(stored, age, accept, horizon);
            (is_good && stored.holds(&self.validity, declares)).then(|| {
                self.bequeath(stored);
                take(stored, age)
            })
        })
    }

    /// Judges by the precise clock, and by the entry's proof, what the coarse clock could not pass.
    #[cold]
    #[inline(never)]
    fn is_good_after_all(
        &self,
        stored: &Stored<V>,
        age: Age<'_>,
        accept: Accept,
        horizon: u64,
    ) -> bool {
        let is_young = match accept {
            Accept::Fresh if self.freshness.is_active => true,
            Accept::Usable => self.standing(stored, age) != Standing::Spare,
            _ => age.is_under(accept.limit(stored, stored.ttl())),
        };
        is_young && stored.is_trusted(age, horizon)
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
        let horizon = self.validity.horizon();
        let check = |(stored, age): (&Stored<V>, Age<'_>)| {
            declared.filter(|_| self.adopts).inspect(|names| stored.adopt(names, &self.validity));
            (stored.holds(&self.validity, declared.is_some()) && stored.is_trusted(age, horizon))
                .then(|| look(stored, age))
        };
        match values.get(key) {
            Some(found) => check(found),
            None if self.absent.is_empty() => None,
            None => self.absent.batch(|absent| absent.get(key).and_then(check)),
        }
    }

    pub fn standing(&self, stored: &Stored<V>, age: Age<'_>) -> Standing {
        self.freshness.standing(stored.due.get(), stored.ttl(), |span| age.is_under(span))
    }

    /// An answer from `stored`, whose tags pass to the load that this read is nested in.
    pub fn serve(&self, stored: &Stored<V>, age: Age<'_>) -> Answer<V> {
        self.bequeath(stored);
        stored.answer(age)
    }

    #[inline(always)]
    fn bequeath(&self, stored: &Stored<V>) {
        let validity = &*self.validity;
        bequeath(&validity.tags, stored.tags(), || stored.trusted_until(validity.horizon()));
    }

    /// Makes `fill` the key's entry. Call it under the key's fence.
    #[inline]
    pub fn put(&self, values: &mut Values<'_, K, V>, key: K, fill: Fill<V>) {
        let (kept, age) = (fill.life.kept, fill.age);
        if kept == Span::ZERO || matches!(fill.keep, Keep::No) {
            return self.remove(values, &key);
        }
        if fill.tags.is_some() {
            self.validity.note_tags();
        }
        let stored = Stored::new(fill);
        if stored.value.is_some() {
            self.forget_absence(&key);
            values.insert_aged(key, stored, kept, age);
        } else {
            values.remove(&key);
            self.absent.batch(|absent| absent.insert_aged(key, stored, kept, age));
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
