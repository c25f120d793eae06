//! Many keys at once.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use futures_util::TryFutureExt;
use hashbrown::HashTable;
use seawall_local::{Age, Lookup};

use crate::answer::{Answer, Loaded};
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::Error;
use crate::local::Accept;
use crate::read::{Manner, Want};
use crate::stored::Stored;

/// Several keys of a cache; see [`Cache::entries`](crate::Cache::entries).
#[must_use]
pub struct Entries<'a, K, V, Q, T = fn(&Q) -> Vec<String>> {
    pub(crate) engine: &'a Engine<K, V>,
    pub(crate) keys: &'a [Q],
    pub(crate) tags: Option<T>,
}

impl<'a, K, V, Q, T> Entries<'a, K, V, Q, T>
where
    K: Key,
    V: Value,
    Q: Lookup<K>,
    T: Fn(&Q) -> Vec<String>,
{
    /// Declares each key's tags, as [`Entry::tags`](crate::Entry::tags) does.
    pub fn tags<U: Fn(&Q) -> Vec<String>>(self, tags: U) -> Entries<'a, K, V, Q, U> {
        Entries { engine: self.engine, keys: self.keys, tags: Some(tags) }
    }

    /// The keys' values, in the keys' order. One call of `loader` gets the keys that are neither
    /// cached nor being loaded, each once. Those it leaves out are cached as absent, and rows it
    /// was not asked for are ignored. It is called again only for keys whose other load was
    /// cancelled or invalidated; so it should borrow what it needs, as `async |ids| …` does.
    ///
    /// The read fails if any key fails and has no stale value to fall back on.
    pub async fn or_load<F, I, E>(
        self,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Option<Arc<V>>>, Error<E>>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item = (K, V)>,
        E: Send + Sync + 'static,
    {
        self.values(loader, Manner::default()).await
    }

    /// Like [`or_load`](Self::or_load), with the additions of [`Entry::read`](crate::Entry::read).
    pub async fn read<F, I, L, E>(
        self,
        loader: impl FnMut(Vec<K>) -> F,
    ) -> Result<Vec<Answer<V>>, Error<E>>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item = (K, L)>,
        L: Into<Loaded<V>>,
        E: Send + Sync + 'static,
    {
        let manner = Manner { learns: true, ..Manner::default() };
        self.gather(loader, manner, Stored::answer, |answer| answer).await
    }

    /// As [`Cache::get`](crate::Cache::get) for each key, in one round trip per node.
    pub async fn get(self) -> Result<Vec<Option<Arc<V>>>, Error> {
        let (slots, mut wants) =
            self.split_hits(Accept::Fresh, |_, stored, _| stored.value.clone());
        if let Some(tier) = &self.engine.remote {
            self.engine.glance_all(tier, &mut wants, Accept::Fresh).await?;
            self.engine.outwait_sets(tier, &mut wants, Accept::Fresh).await?;
        }
        let found: Vec<_> = wants.into_iter().map(|want| want.answer()?.value).collect();
        Ok(slots.into_iter().map(|slot| slot.or_else(|at| found[at].clone())).collect())
    }

    /// As [`Entry::set`](crate::Entry::set) for each key, given its value in the keys' order. It
    /// takes as many round trips as a single `set`.
    pub async fn set(self, values: impl IntoIterator<Item: Into<Loaded<V>>>) -> Result<(), Error> {
        let mut declared = self.keys.iter().map(|key| self.tags.as_ref().map(|tags| tags(key)));
        let values: Vec<_> =
            values.into_iter().map(|value| (value.into(), declared.next().flatten())).collect();
        self.engine.set_all(&Vec::from_iter(self.keys), values).await
    }

    /// As [`Cache::invalidate`](crate::Cache::invalidate) for each key, in one round trip per node.
    pub async fn invalidate(self) -> Result<(), Error> {
        self.engine.invalidate_keys(&Vec::from_iter(self.keys)).await
    }

    pub(crate) async fn values<F, I, L, E>(
        self,
        loader: impl FnMut(Vec<K>) -> F,
        manner: Manner,
    ) -> Result<Vec<Option<Arc<V>>>, Error<E>>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item = (K, L)>,
        L: Into<Loaded<V>>,
        E: Send + Sync + 'static,
    {
        self.gather(loader, manner, |stored, _| stored.value.clone(), |answer| answer.value).await
    }

    /// Takes the local hits, and makes a want of each other key. One given twice is wanted once.
    #[allow(clippy::type_complexity)]
    pub(crate) fn split_hits<R>(
        &self,
        accept: Accept,
        from_hit: impl Fn(&Q, &Stored<V>, Age<'_>) -> R,
    ) -> (Vec<Slot<R>>, Vec<Want<'a, Q, K, V>>) {
        let mut slots = Vec::with_capacity(self.keys.len());
        let (mut wants, mut wanted) = (Vec::<Want<'a, Q, K, V>>::new(), HashTable::new());
        let hasher = RandomState::default();
        for key in self.keys {
            if let Some(hit) =
                self.engine.local.hit(key, accept, |stored, age| from_hit(key, stored, age))
            {
                slots.push(Slot::Hit(hit));
                continue;
            }
            if wants.is_empty() && self.engine.remote.as_ref().is_some_and(|tier| !tier.has_local())
            {
                wants.reserve(self.keys.len());
                wanted = HashTable::with_capacity(self.keys.len());
            }
            // Only an owned key can be compared, so one is made only if the whole hash is the same.
            let hash = hasher.hash_one(key);
            let is_same =
                |&(own, at): &(u64, usize)| own == hash && key.is_key(&wants[at].key.to_key());
            let (_, at) = *wanted
                .entry(hash, is_same, |(hash, _)| *hash)
                .or_insert((hash, wants.len()))
                .get();
            if at == wants.len() {
                wants.push(Want::new(key, self.tags.as_ref().map(|tags| tags(key))));
            }
            slots.push(Slot::Want(at));
        }
        (slots, wants)
    }

    async fn gather<F, I, L, E, R>(
        self,
        mut loader: impl FnMut(Vec<K>) -> F,
        manner: Manner,
        from_hit: impl Fn(&Stored<V>, Age<'_>) -> R,
        from_answer: impl Fn(Answer<V>) -> R,
    ) -> Result<Vec<R>, Error<E>>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item = (K, L)>,
        L: Into<Loaded<V>>,
        E: Send + Sync + 'static,
    {
        let (slots, mut wants) = self
            .split_hits(Accept::Settled { declares: self.tags.is_some() }, |_, stored, age| {
                from_hit(stored, age)
            });
        if let Some(tier) = self.engine.remote.as_ref().filter(|tier| !tier.has_local()) {
            Box::pin(self.engine.glance_all(tier, &mut wants, Accept::Settled { declares: false }))
                .await?;
        }
        if !wants.iter().all(Want::is_done) {
            let load = |wants: &[Want<'a, Q, K, V>]| load_led(wants, &mut loader);
            Box::pin(self.engine.read(&mut wants, manner, load)).await?;
        }

        let answers: Vec<_> = wants.into_iter().map(Want::into_answer).collect();
        Ok(slots
            .into_iter()
            .map(|slot| slot.or_else(|at| from_answer(answers[at].clone())))
            .collect())
    }
}

pub(crate) enum Slot<R> {
    Hit(R),
    /// An index into the wants.
    Want(usize),
}

impl<R> Slot<R> {
    pub fn or_else(self, answer: impl FnOnce(usize) -> R) -> R {
        match self {
            Self::Hit(hit) => hit,
            Self::Want(at) => answer(at),
        }
    }
}

/// Calls a batch loader with the keys that are led.
pub(crate) fn load_led<K: Key, V, Q: Lookup<K> + ?Sized, F, I, L, E>(
    wants: &[Want<'_, Q, K, V>],
    loader: &mut dyn FnMut(Vec<K>) -> F,
) -> impl Future<Output = Result<Vec<Loaded<V>>, E>> + use<K, V, Q, F, I, L, E>
where
    F: Future<Output = Result<I, E>>,
    I: IntoIterator<Item = (K, L)>,
    L: Into<Loaded<V>>,
{
    let led = wants.iter().filter(|want| want.is_led());
    let keys: Vec<K> = led.map(|want| want.key.to_key()).collect();
    loader(keys.clone()).map_ok(|rows| in_order(keys, rows))
}

/// The row for each key, or its absence.
fn in_order<K: Key, V, L: Into<Loaded<V>>>(
    keys: Vec<K>,
    rows: impl IntoIterator<Item = (K, L)>,
) -> Vec<Loaded<V>> {
    let mut rows: HashMap<K, L> = rows.into_iter().collect();
    keys.iter().map(|key| rows.remove(key).map_or_else(Loaded::absent, L::into)).collect()
}

impl<K, V, Q, T> fmt::Debug for Entries<'_, K, V, Q, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").field("cache", &self.engine.name).finish_non_exhaustive()
    }
}
