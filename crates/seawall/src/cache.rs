//! The handle that applications read and invalidate through.

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::sync::Arc;

use seawall_local::Lookup;

use crate::answer::Loaded;
use crate::engine::Engine;
use crate::entries::Entries;
use crate::entry::Entry;
use crate::error::Error;
use crate::local::Accept;
use crate::read::Want;
use crate::remote::Tier;
use crate::stats::Stats;

/// What a cache's keys must be. Every type that fits has it.
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}
impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

/// What a cache's values must be. Every type that fits has it.
pub trait Value: Send + Sync + 'static {}
impl<V: Send + Sync + 'static> Value for V {}

/// A named cache of a [`Seawall`](crate::Seawall). Clones are cheap, and share its entries.
///
/// Methods take the key in any [`Lookup`] form, such as `&str` for a `String`.
pub struct Cache<K, V>(pub(crate) Arc<Engine<K, V>>);

impl<K: Key, V: Value> Cache<K, V> {
    /// The key's value, from the cache or else from `loader`. `None` means that the key is absent
    /// at the origin, and is cached too.
    ///
    /// Callers that miss together share one load, and its error if it fails. If the caller that
    /// runs it is cancelled or panics, another runs its own loader instead. A read late in an
    /// entry's TTL refreshes it, while other callers are served the current value.
    #[inline]
    pub fn get_or_load<'a, Q, F, E>(
        &'a self,
        key: &'a Q,
        loader: impl FnOnce() -> F,
    ) -> impl Future<Output = Result<Option<Arc<V>>, Error<E>>>
    where
        Q: Lookup<K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>>,
        E: Send + Sync + 'static,
    {
        self.entry(key).or_load(loader)
    }

    /// Starts a read or a `set` of one key that has tags, a TTL of its own or a report.
    ///
    /// ```
    /// # use seawall::{Cache, Seawall};
    /// # async fn title(_: u64) -> std::io::Result<Option<String>> { Ok(Some("Storm".into())) }
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let wall = Seawall::local();
    /// # let (titles, id): (Cache<u64, String>, _) = (wall.cache("titles").build()?, 42);
    /// titles.entry(&id).tags(|| vec![format!("news:{id}")]).or_load(|| title(id)).await?;
    /// wall.invalidate_tag("news:42").await?;
    /// assert_eq!(titles.get(&id).await?, None);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn entry<'a, Q: Lookup<K> + ?Sized>(&'a self, key: &'a Q) -> Entry<'a, K, V, Q> {
        Entry { engine: &self.0, key, tags: None }
    }

    /// Starts a read of many keys, whose misses share one load.
    ///
    /// ```
    /// # use seawall::{Cache, Seawall};
    /// # async fn titles_where_id_in(ids: Vec<u64>) -> std::io::Result<Vec<(u64, String)>> {
    /// #     Ok(ids.into_iter().filter(|id| *id < 10).map(|id| (id, "Storm".into())).collect())
    /// # }
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let titles: Cache<u64, String> = Seawall::local().cache("titles").build()?;
    /// let found = titles.entries(&[1, 2, 404]).or_load(|ids| titles_where_id_in(ids)).await?;
    /// assert!(found[0].is_some() && found[2].is_none());
    /// # Ok(()) }
    /// ```
    pub fn entries<'a, Q: Lookup<K>>(&'a self, keys: &'a [Q]) -> Entries<'a, K, V, Q> {
        Entries { engine: &self.0, keys, tags: None }
    }

    /// The key's value if either tier has it fresh. Never loads, and never waits for a load.
    #[inline]
    pub async fn get<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<Option<Arc<V>>, Error> {
        match self.0.local.hit(key, Accept::Fresh, |stored, _| stored.value.clone()) {
            Some(hit) => Ok(hit),
            None => match &self.0.remote {
                Some(tier) => self.get_remote(tier, key).await,
                None => Ok(None),
            },
        }
    }

    /// Boxed and out of line, so that the future of a hit is a few words.
    #[inline(never)]
    fn get_remote<Q: Lookup<K> + ?Sized>(
        &self,
        tier: &Tier<K, V>,
        key: &Q,
    ) -> Pin<Box<impl Future<Output = Result<Option<Arc<V>>, Error>>>> {
        Box::pin(async move {
            let mut want = Want::new(key, None);
            self.0.glance(tier, &mut want, Accept::Fresh).await?;
            if !want.is_done() && self.0.local.freshness.is_active {
                Box::pin(self.0.outwait_sets(tier, std::slice::from_mut(&mut want), Accept::Fresh))
                    .await?;
            }
            Ok(want.answer().and_then(|answer| answer.value))
        })
    }

    /// Lends `look` the key's value if it is in the local tier and fresh. This is the fastest
    /// read. `look` must not block: while it runs, no cache in the process can free removed values.
    #[inline]
    pub fn peek<Q: Lookup<K> + ?Sized, R>(&self, key: &Q, look: impl FnOnce(&V) -> R) -> Option<R> {
        let local = &self.0.local;
        local.hit_in(&local.values, key, Accept::Fresh, |stored, _| {
            stored.value.as_deref().map(look)
        })?
    }

    /// Replaces the key's value. No load that is running can overwrite it. It keeps the tags of
    /// the entry that it replaces; to be sure of its tags, use [`Entry::set`].
    ///
    /// After a database write prefer [`invalidate`](Self::invalidate): two writers can commit in
    /// one order and reach the cache in the other.
    pub async fn set<Q: Lookup<K> + ?Sized>(&self, key: &Q, value: V) -> Result<(), Error> {
        self.0.set_all(&[key], [(Loaded::new(value), None)]).await
    }

    /// Writes through: leases the key, runs `write` against the origin, and caches the row that it
    /// returns. If another writer or an invalidation came between, or `write` fails or is
    /// cancelled, the key is invalidated instead. So the cache never keeps the loser of two writes.
    ///
    /// Readers of the key wait for `write`, which must not read it through the cache. It runs
    /// outside the origin's guard, and runs even if the remote tier is down: [`Error::Queued`]
    /// means that it succeeded.
    pub async fn update<Q, F, E>(
        &self,
        key: &Q,
        write: impl FnOnce() -> F,
    ) -> Result<Option<Arc<V>>, Error<E>>
    where
        Q: Lookup<K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>>,
    {
        self.0.update(key, None, false, async { write().await.map(Loaded::from) }).await
    }

    /// Replaces the key's fresh value, or its lack of one, by what `change` makes of it, atomically
    /// across instances. `change` runs again if another write comes between. The entry keeps its
    /// tags and gets a new TTL.
    ///
    /// A cache may lose any entry, so this suits what can start again, such as a rate counter.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
    /// # let views: seawall::Cache<u64, u32> = seawall::Seawall::local().cache("views").build()?;
    /// let count = views.modify(&42, |count| count.map_or(1, |count| count + 1)).await?;
    /// assert_eq!(*count, 1);
    /// # Ok(()) }
    /// ```
    pub async fn modify<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
        change: impl FnMut(Option<&V>) -> V,
    ) -> Result<Arc<V>, Error> {
        self.0.modify(key, change).await
    }

    /// Declares the key's value wrong: no read that begins afterwards returns it, even as a stale
    /// value, and no load that is running can store it. Call it after a write commits.
    ///
    /// # Errors
    /// [`Error::Queued`] if the remote tier is out of reach. This instance goes on trying.
    pub async fn invalidate<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.0.invalidate_keys(&[key]).await
    }

    /// Invalidates every key, in constant time. The memory is reclaimed in the background.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }

    /// The name that the cache was built with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The cache's counters and size.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.0.name).finish_non_exhaustive()
    }
}
