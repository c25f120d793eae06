//! Reading or setting one key, with tags or a report.

use std::fmt;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::Either;
use seawall_local::Lookup;

use crate::answer::{Answer, Loaded};
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::Error;
use crate::local::Accept;
use crate::read::{Manner, Want};
use crate::stored::Stored;

/// One key of a cache; see [`Cache::entry`](crate::Cache::entry).
#[must_use]
pub struct Entry<'a, K, V, Q: ?Sized, T = fn() -> Vec<String>> {
    pub(crate) engine: &'a Engine<K, V>,
    pub(crate) key: &'a Q,
    pub(crate) tags: Option<T>,
}

impl<'a, K, V, Q, T> Entry<'a, K, V, Q, T>
where
    K: Key,
    V: Value,
    Q: Lookup<K> + ?Sized,
    T: FnOnce() -> Vec<String>,
{
    /// Declares the tags by which [`invalidate_tag`](crate::Seawall::invalidate_tag) reaches this
    /// key. A hit does not call `tags`, so declare the same ones wherever the key is read.
    pub fn tags<U: FnOnce() -> Vec<String>>(self, tags: U) -> Entry<'a, K, V, Q, U> {
        Entry { engine: self.engine, key: self.key, tags: Some(tags) }
    }

    /// As [`Cache::get_or_load`](crate::Cache::get_or_load).
    // An `async fn` would copy its arguments within the future, at a cost that shows in a hit.
    #[allow(clippy::manual_async_fn)]
    #[inline]
    pub fn or_load<F, E>(
        self,
        loader: impl FnOnce() -> F,
    ) -> impl Future<Output = Result<Option<Arc<V>>, Error<E>>>
    where
        F: Future<Output = Result<Option<V>, E>>,
        E: Send + Sync + 'static,
    {
        async move {
            match self.engine.local.hit(self.key, self.accept(), |stored, _| stored.value.clone()) {
                Some(value) => Ok(value),
                None => Ok(self.miss(loader, Manner::default()).await?.value),
            }
        }
    }

    /// Like [`or_load`](Self::or_load), but the answer says where it came from and how old it is,
    /// and the loader may return a [`Loaded`] to set its entry's TTL and add tags.
    ///
    /// ```
    /// # use std::{convert::Infallible, time::Duration};
    /// # use seawall::{Cache, Loaded, Seawall, Source};
    /// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
    /// # let rates: Cache<String, f64> = Seawall::local().cache("rates").build()?;
    /// let quote = || async { Ok::<_, Infallible>(Loaded::new(1.08).ttl(Duration::from_secs(5))) };
    /// assert_eq!(rates.entry("EUR").read(quote).await?.source, Source::Origin);
    /// assert_eq!(rates.entry("EUR").read(quote).await?.source, Source::Local);
    /// # Ok(()) }
    /// ```
    pub async fn read<F, L, E>(self, loader: impl FnOnce() -> F) -> Result<Answer<V>, Error<E>>
    where
        F: Future<Output = Result<L, E>>,
        L: Into<Loaded<V>>,
        E: Send + Sync + 'static,
    {
        match self.engine.local.hit(self.key, self.accept(), Stored::answer) {
            Some(answer) => Ok(answer),
            None => self.miss(loader, Manner { learns: true, ..Manner::default() }).await,
        }
    }

    /// As [`Cache::set`](crate::Cache::set), with the declared tags. A [`Loaded`] can also give a
    /// TTL, or mark the key absent.
    pub async fn set(self, value: impl Into<Loaded<V>>) -> Result<(), Error> {
        self.engine.set_all(&[self.key], [(value.into(), self.tags.map(|tags| tags()))]).await
    }

    /// As [`Cache::update`](crate::Cache::update), with the declared tags. `write` may return a
    /// [`Loaded`].
    pub async fn update<F, L, E>(
        self,
        write: impl FnOnce() -> F,
    ) -> Result<Option<Arc<V>>, Error<E>>
    where
        F: Future<Output = Result<L, E>>,
        L: Into<Loaded<V>>,
    {
        let write = async { write().await.map(L::into) };
        self.engine.update(self.key, self.tags.map(|tags| tags()), true, write).await
    }

    #[inline]
    fn accept(&self) -> Accept {
        Accept::Settled { declares: self.tags.is_some() }
    }

    /// Boxed and out of line, so that the future of a hit is a few words and its code is short. So
    /// is that of a remote hit, of which hundreds may be waiting at once.
    #[inline(never)]
    pub(crate) fn miss<F, L, E>(
        self,
        loader: impl FnOnce() -> F,
        manner: Manner,
    ) -> impl Future<Output = Result<Answer<V>, Error<E>>>
    where
        F: Future<Output = Result<L, E>>,
        L: Into<Loaded<V>>,
        E: Send + Sync + 'static,
    {
        let (engine, accept) = (self.engine, self.accept());
        let mut want = Want::new(self.key, self.tags.map(|tags| tags()));
        let Some(tier) = &engine.remote else {
            return Either::Left(Box::pin(read_one(engine, want, loader, manner)));
        };
        Either::Right(Box::pin(async move {
            engine.glance(tier, &mut want, accept).await?;
            if want.is_done() {
                return Ok(want.into_answer());
            }
            Box::pin(read_one(engine, want, loader, manner)).await
        }))
    }
}

async fn read_one<'a, K: Key, V: Value, Q: Lookup<K> + ?Sized, F, L, E>(
    engine: &'a Engine<K, V>,
    want: Want<'a, Q, K, V>,
    loader: impl FnOnce() -> F,
    manner: Manner,
) -> Result<Answer<V>, Error<E>>
where
    F: Future<Output = Result<L, E>>,
    L: Into<Loaded<V>>,
    E: Send + Sync + 'static,
{
    let (mut wants, mut loader) = ([want], Some(loader));
    let load_once = |_: &[_]| {
        let loader = loader.take().expect("a read loads each key at most once");
        loader().map_ok(|loaded| [loaded.into()])
    };
    engine.read(&mut wants, manner, load_once).await?;
    let [want] = wants;
    Ok(want.into_answer())
}

impl<K, V, Q: ?Sized, T> fmt::Debug for Entry<'_, K, V, Q, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("cache", &self.engine.name).finish_non_exhaustive()
    }
}
