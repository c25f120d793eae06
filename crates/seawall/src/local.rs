//! A cache's local tier: its values, and apart from them the keys known to be absent, so that a
//! flood of unknown ids evicts no value.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicU32, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release,
};
use std::time::Duration;

use once_cell::race::OnceBox;
use seawall_local::{Age, Batch, Cache, Lookup, Span, Sweep};

use crate::answer::{Answer, Source};
use crate::cache::{Key, Value};
use crate::freshness::{Freshness, back_off};
use crate::load::bequeath;
use crate::tags::{TagSet, Validity};

/// In `Stored::stamp`: the entry has the tags that a caller declared for its key.
const DECLARED: u64 = 1 << 63;

/// An entry. With a `u64` key it fills one cache line of the table exactly.
pub(crate) struct Stored<V> {
    pub value: Option<Arc<V>>,
    tags: OnceBox<TagSet>,
    stamp: AtomicU64,
    ttl: Span,
    /// The age at which a read should refresh it. A failed refresh puts this off.
    due: AtomicU32,
}

/// An entry on its way into a tier, or to a flight's waiters.
pub(crate) struct Fill<V> {
    pub value: Option<Arc<V>>,
    pub tags: Option<Box<TagSet>>,
    pub declared: bool,
    pub stamp: u64,
    pub ttl: Option<Duration>,
    /// How long its load ran, in nanoseconds.
    pub took: u64,
}

impl<V> Clone for Fill<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tags: self.tags.clone(), ..*self }
    }
}

/// What a read will take from the local tier without further ado.
#[derive(Clone, Copy)]
pub(crate) enum Accept {
    /// Anything within its TTL.
    Fresh,
    /// Only what needs no refresh yet, and has its tags if the read `declares` some.
    Settled { declares: bool },
}

/// What the local tier has for a read that found nothing settled.
pub(crate) enum Standing {
    /// Serve it and leave the origin alone.
    Settled,
    /// Serve it if someone else is refreshing it.
    Due,
    /// Serve it only if the load fails.
    Spare,
}

impl<V> Stored<V> {
    #[inline]
    fn due(&self) -> Span {
        Span::from_nanos(f32::from_bits(self.due.load(Relaxed)))
    }

    /// Whether it is still valid, and carries declared tags if those are wanted.
    #[inline]
    pub fn holds(&self, validity: &Validity, declares: bool) -> bool {
        let stamp = self.stamp.load(Acquire);
        (!declares || stamp & DECLARED != 0) && validity.holds(stamp & !DECLARED, self.tags.get())
    }

    pub fn answer(&self, age: Age<'_>) -> Answer<V> {
        let age = age.exact();
        let stale = Span::from(age) >= self.ttl;
        Answer { value: self.value.clone(), source: Source::Local, age, stale }
    }

    pub fn back_off(&self, age: Age<'_>) {
        self.due.store(back_off(age.exact().into(), self.ttl).as_nanos().to_bits(), Relaxed);
    }
}

pub(crate) type Values<'p, K, V> = Batch<'p, K, Stored<V>>;

pub(crate) struct Local<K, V> {
    pub values: Cache<K, Stored<V>>,
    pub absent: Cache<K, Stored<V>>,
    pub validity: Arc<Validity>,
    pub freshness: Freshness,
    /// Whether any entry has had tags, and the sequence at the last sweep.
    pub tagged: std::sync::atomic::AtomicBool,
    pub swept: AtomicU64,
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
            if !age.is_under(limit) {
                return None;
            }
            match stored.tags.get() {
                None if declares || stored.stamp.load(Relaxed) < self.validity.cleared() => None,
                None => Some(take(stored, age)),
                Some(tags) => self.tagged_hit(stored, tags, declares).then(|| take(stored, age)),
            }
        })
    }

    #[inline(never)]
    fn tagged_hit(&self, stored: &Stored<V>, tags: &TagSet, declares: bool) -> bool {
        let holds = stored.holds(&self.validity, declares);
        if holds {
            bequeath(&self.validity.tags, Some(tags));
        }
        holds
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
            declared.inspect(|names| self.adopt(stored, names));
            stored.holds(&self.validity, declared.is_some()).then(|| look(stored, age))
        };
        match values.get(key) {
            Some(found) => check(found),
            None if self.absent.is_empty() => None,
            None => self.absent.batch(|absent| absent.get(key).and_then(check)),
        }
    }

    /// Gives an entry with no tags those that a read declares, as if it had had them all along.
    /// Otherwise a plain `set` would put a key beyond the reach of its tags.
    fn adopt(&self, stored: &Stored<V>, names: &[String]) {
        if stored.tags.get().is_none() {
            let stamp = stored.stamp.load(Acquire) & !DECLARED;
            self.tagged.store(true, Relaxed);
            stored.tags.get_or_init(|| Box::new(self.validity.tags.set(names, stamp)));
            stored.stamp.fetch_or(DECLARED, Release);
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
        bequeath(&self.validity.tags, stored.tags.get());
        stored.answer(age)
    }

    /// Makes `fill` the key's entry. Call it under the key's fence.
    #[inline]
    pub fn put(&self, values: &mut Values<'_, K, V>, key: K, fill: Fill<V>) {
        let Fill { value, tags, declared, stamp, ttl, took } = fill;
        let life = self.freshness.life(value.is_none(), ttl, took);
        if life.kept == Span::ZERO {
            return self.remove(values, &key);
        }
        if tags.is_some() && !self.tagged.load(Relaxed) {
            self.tagged.store(true, Relaxed);
        }
        let stored = Stored {
            value,
            tags: tags.map_or_else(OnceBox::new, OnceBox::with_value),
            stamp: AtomicU64::new(if declared { stamp | DECLARED } else { stamp }),
            ttl: life.ttl,
            due: AtomicU32::new(life.due.as_nanos().to_bits()),
        };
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

/// Removes what tags and `clear` have invalidated, and brings the stamps of other tagged entries
/// up to date. Untagged ones keep theirs, which `adopt` needs.
impl<K: Key, V: Value> Sweep for Local<K, V> {
    fn sweep(&self) {
        let sequence = self.validity.tags.sequence();
        let swept = self.swept.swap(sequence, Relaxed);
        if sequence == swept || !(self.tagged.load(Relaxed) || self.validity.cleared() > swept) {
            return;
        }
        for table in [&self.values, &self.absent] {
            table.retain(|_, stored| {
                let tagged = stored.tags.get().is_some();
                let holds = stored.holds(&self.validity, false);
                if holds && tagged {
                    let raise = |old: u64| Some(old.max(sequence | old & DECLARED));
                    let _ = stored.stamp.fetch_update(Release, Relaxed, raise);
                }
                holds
            });
        }
    }
}
