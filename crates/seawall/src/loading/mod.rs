//! A cache that owns its loader, and so can load with no caller waiting.

mod backlog;
mod gather;
mod hot_keys;
mod loader;
mod published;
mod read;
mod shared;
mod upkeep;
mod warm;
mod work;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use seawall_local::Lookup;
use tokio::runtime::Handle;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::hot_keys::KeyLines;
pub use self::loader::{Batched, BoxError, Listed, Loader};
pub(crate) use self::shared::{Extras, Loading};
use self::shared::{Running, Shared};
use crate::answer::Answer;
use crate::builder::Settings;
use crate::cache::{Cache, Key, Value};
use crate::error::Error;
use crate::local::Accept;
use crate::read::Want;

/// A [`Cache`] that owns its [`Loader`]; see [`CacheBuilder::build_with`](crate::CacheBuilder::build_with).
/// It has all of a cache's methods too. `E` is any type that the loader's error converts into.
///
/// Its background tasks run on the Tokio runtime where it was built, until its last clone is dropped.
///
/// ```
/// use seawall::{Batched, LoadingCache, Seawall};
///
/// async fn names(ids: Vec<u64>) -> std::io::Result<Vec<(u64, String)>> {
///     Ok(ids.into_iter().filter(|id| *id < 10).map(|id| (id, format!("User {id}"))).collect())
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let users: LoadingCache<u64, String> = Seawall::local().cache("users").build_with(Batched(names))?;
///
/// // Misses that come together share one query.
/// let (known, unknown) = tokio::try_join!(users.load(&7), users.load(&404))?;
/// assert!(known.is_some() && unknown.is_none());
///
/// users.refresh(&7).await?; // after a write commits
/// # Ok(()) }
/// ```
pub struct LoadingCache<K: Key, V: Value, E: Send + Sync + 'static = BoxError> {
    cache: Cache<K, V>,
    running: Arc<Running<K, V, E>>,
}

/// What a [`LoadingCache`] has done and has yet to do in the background.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Keys that warm-ups have loaded, or found cached.
    pub warmed: u64,
    /// Keys that are queued or being loaded, apart from warm-ups.
    pub queued: usize,
    /// Keys that found their queue full, or no room among those that an active cache keeps current.
    pub dropped: u64,
    /// Whether the membership filter is built, and in no doubt.
    pub filtering: bool,
    /// Reads that the filter has answered.
    pub filtered: u64,
}

impl<K: Key, V: Value, E: Send + Sync + 'static> LoadingCache<K, V, E> {
    pub(crate) fn new(
        cache: Cache<K, V>,
        settings: Settings,
        loader: impl Loader<K, V, Error: Into<E>>,
        extras: Extras<K>,
        runtime: &Handle,
    ) -> Self {
        Self { running: Running::start(cache.0.clone(), settings, loader, extras, runtime), cache }
    }

    #[inline]
    fn shared(&self) -> &Arc<Shared<K, V, E>> {
        &self.running.shared
    }

    /// The key's value, from the cache or else from the loader. `None` means that it is absent.
    ///
    /// A value that is due for a refresh is returned at once, and refreshed in the background.
    /// With a [`Batched`] loader, misses that come together share one load.
    // As for `Entry::or_load`.
    #[allow(clippy::manual_async_fn)]
    #[inline]
    pub fn load<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<Option<Arc<V>>, Error<E>>> {
        async move {
            let hit = self.cache.0.local.hit(key, Accept::Usable, |stored, age| {
                self.shared().note_hit(key, stored, age);
                stored.value.clone()
            });
            match hit {
                Some(value) => Ok(value),
                None => Ok(self.miss(key).await?.value),
            }
        }
    }

    /// Like [`load`](Self::load), but the answer says where it came from and how old it is.
    pub async fn read<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<Answer<V>, Error<E>> {
        match self.hit(key) {
            Some(answer) => Ok(answer),
            None => self.miss(key).await,
        }
    }

    fn hit<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Option<Answer<V>> {
        self.cache.0.local.hit(key, Accept::Usable, |stored, age| {
            self.shared().note_hit(key, stored, age);
            stored.answer(age)
        })
    }

    #[inline(never)]
    fn miss<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<Answer<V>, Error<E>>> {
        Box::pin(self.shared().miss(key))
    }

    /// The keys' values, in the keys' order. The misses are loaded in batches, several at a time.
    pub async fn load_all<Q: Lookup<K>>(
        &self,
        keys: &[Q],
    ) -> Result<Vec<Option<Arc<V>>>, Error<E>> {
        let shared = self.shared();
        let (slots, mut wants) =
            self.cache.entries(keys).split_hits(Accept::Usable, |key, stored, age| {
                shared.note_hit(key, stored, age);
                stored.value.clone()
            });
        if !wants.is_empty() {
            Box::pin(shared.miss_all(&mut wants)).await?;
        }
        let found: Vec<_> = wants.into_iter().map(|want| shared.answer(want)?.value).collect();
        Ok(slots.into_iter().map(|slot| slot.or_else(|at| found[at].clone())).collect())
    }

    /// A read that never waits for the origin. If neither tier has the key, it queues a load and
    /// returns `None`; an absent key is an answer with no value.
    pub async fn get_or_queue<Q: Lookup<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<Option<Answer<V>>, Error> {
        if let Some(answer) = self.hit(key) {
            return Ok(Some(answer));
        }
        let (shared, mut wants) = (self.shared(), [Want::new(key, None)]);
        Box::pin(async {
            shared.look(&mut wants).await?;
            match &shared.engine.remote {
                Some(tier) => shared.engine.outwait_sets(tier, &mut wants, Accept::Usable).await,
                None => Ok(()),
            }
        })
        .await?;
        let [want] = wants;
        let answer = shared.answer(want);
        if answer.is_none() {
            shared.wanted.push([key.to_key()]);
        }
        Ok(answer)
    }

    /// Says that the key has changed at the origin: invalidates it, and queues it to be loaded again.
    /// Call it after a write commits. However many instances do, the key is loaded once.
    ///
    /// An [active](crate::CacheBuilder::active) cache serves the old value, as stale, until the new
    /// one is there.
    ///
    /// # Errors
    /// [`Error::Queued`] as for [`invalidate`](Cache::invalidate), and [`Error::QueueFull`].
    pub async fn refresh<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.refresh_keys(vec![key.to_key()]).await
    }

    /// As [`refresh`](Self::refresh) for each key, in as many round trips as for one.
    pub async fn refresh_all<Q: Lookup<K>>(&self, keys: &[Q]) -> Result<(), Error> {
        self.refresh_keys(keys.iter().map(Q::to_key).collect()).await
    }

    async fn refresh_keys(&self, keys: Vec<K>) -> Result<(), Error> {
        let Shared { engine, settings, changed, .. } = &**self.shared();
        self.shared().publish(&keys);
        let change =
            changed.begin_change(&keys, settings.refresh_delay, settings.longest_refresh_delay());
        let all = Vec::from_iter(&keys);
        let applied = match settings.is_active() {
            true => engine.outdate_all(&all).await,
            false => engine.invalidate_keys(&all).await,
        };
        let refused = change.end();
        if refused.is_empty() {
            return applied;
        }
        if settings.is_active() {
            // Nothing would replace their old values.
            engine.invalidate_keys(&refused).await?;
        }
        applied.and(Err(Error::QueueFull))
    }

    /// Waits until the refresh queue is empty: every key that this instance has been told of is
    /// current. A load that fails is tried again without end, so give this a timeout.
    pub async fn refreshed(&self) {
        self.shared().refreshed().await;
    }

    /// Loads the keys that are not cached, in batches, at the origin's
    /// [background rate](crate::OriginBuilder::background_rate), and returns how many the stream had.
    /// Instances that warm the same keys together load each once.
    ///
    /// The instance is not [ready](crate::Seawall::is_ready) from this call until the future ends or
    /// is dropped. It waits out an open breaker.
    ///
    /// # Errors
    /// [`Error::Unlisted`] if the stream fails. [`Error::Unloaded`], after all the others are
    /// loaded, if some keys failed four times; [`last_error`](Self::last_error) has the cause.
    pub fn warm<S: Stream<Item: Listed<K>>>(
        &self,
        keys: S,
    ) -> impl Future<Output = Result<u64, Error>> + use<K, V, E, S> {
        let (running, unready) = (self.running.clone(), self.cache.0.wall.readiness().hold());
        let shared = running.shared.clone();
        let keys = keys.map(move |key| key.into_key().inspect(|key| shared.publish([key])));
        async move {
            let _until_the_end = unready;
            running.shared.warm(keys).await
        }
    }

    /// How the background work stands.
    pub fn progress(&self) -> Progress {
        self.shared().progress()
    }

    /// The latest failure in the background, where there was no caller to tell.
    pub fn last_error(&self) -> Option<Error<E>> {
        self.shared().last_error.lock().clone()
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Deref for LoadingCache<K, V, E> {
    type Target = Cache<K, V>;

    #[inline]
    fn deref(&self) -> &Cache<K, V> {
        &self.cache
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Clone for LoadingCache<K, V, E> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), running: self.running.clone() }
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> fmt::Debug for LoadingCache<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadingCache").field("name", &self.name()).finish_non_exhaustive()
    }
}
