//! `#[cached]` and `#[cache_put]` of one key.

use futures_util::FutureExt;
use seawall_local::Lookup;

use super::{Invalidation, Outcome, Shape, Site, entry};
use crate::cache::{Cache, Key, Value};
use crate::entry::Entry;
use crate::error::Error;
use crate::local::Accept;

const MOST_ABSENCES: usize = 16;

/// A call that needs the function's body. It borrows nothing, so the body can consume the arguments.
pub struct Call<K, V> {
    cache: Cache<K, V>,
    key: K,
    tags: Option<Vec<String>>,
}

impl<K: Key, V: Value> Call<K, V> {
    /// Makes it, out of the way of a hit.
    #[inline(never)]
    pub fn new<Q: Lookup<K> + ?Sized>(
        cache: &Cache<K, V>,
        key: &Q,
        tags: Option<Vec<String>>,
    ) -> Box<Self> {
        Box::new(Self { cache: cache.clone(), key: key.to_key(), tags })
    }

    fn entry(&self) -> Entry<'_, K, V, K, impl FnOnce() -> Vec<String>> {
        Entry {
            engine: &self.cache.0,
            key: &self.key,
            tags: self.tags.as_ref().map(|tags| || tags.clone()),
        }
    }
}

impl<O: Outcome> Site<O> {
    /// The function's result, if the local tier has it.
    #[inline(always)]
    pub fn hit<K: Key, V: Value, Q: Lookup<K> + ?Sized>(
        self,
        cache: &Cache<K, V>,
        key: &Q,
    ) -> Option<O::Output>
    where
        O::Success: Shape<V>,
    {
        let engine = &*cache.0;
        if !self.owns(&engine.owners.single) {
            return None;
        }
        let found = engine.local.hit(
            key,
            Accept::Settled { declares: self.traits.declares },
            |stored, _| Shape::from_value(stored.value.as_ref()),
        );
        Some(O::join(Ok(found??)))
    }

    /// Reads through the cache, with `body` as the loader.
    #[inline(never)]
    pub fn read<K: Key, V: Value, I: IntoIterator<Item: ToString>>(
        self,
        call: Option<Box<Call<K, V>>>,
        body: impl Future<Output = O::Output>,
        unless: impl FnOnce(&O::Success) -> bool,
        result_tags: impl FnOnce(&V) -> I,
        map_err: impl FnOnce(Error<O::Error>) -> O::Error,
    ) -> impl Future<Output = O::Output>
    where
        O::Success: Shape<V>,
        O::Error: Send + Sync + 'static,
    {
        Box::pin(async move {
            let Some(call) = call else { return body.await };
            let engine = &*call.cache.0;
            let manner = match self.manner(engine, &engine.owners.single) {
                Ok(manner) => manner,
                Err(error) => return O::join(Err(map_err(error))),
            };
            let mut unused =
                Some(body.map(|output| {
                    O::split(output).map(|success| entry(success, unless, result_tags))
                }));
            let mut absences = 0;
            let read = loop {
                let loader = || unused.take().expect("a body that has run is not tried again");
                let read = call.entry().miss(loader, manner).await;
                match read.map(|answer| Shape::from_value(answer.value.as_ref())) {
                    Ok(Some(success)) => break Ok(success),
                    // Another function has cached an absence, which this one has no way to return.
                    Ok(None) if unused.is_some() && absences < MOST_ABSENCES => {
                        absences += 1;
                        let _holds_here_anyway = Box::pin(call.cache.invalidate(&call.key)).await;
                    }
                    Ok(None) => {
                        break Err(Error::Invalid(
                            "the key is absent, and the function returns no `Option`".into(),
                        ));
                    }
                    Err(error) if unused.is_some() && self.outwait(&error).await => {}
                    Err(error) => break Err(error),
                }
            };
            O::join(read.map_err(map_err))
        })
    }

    /// Runs `body` as the write of an `update`.
    pub async fn put<K: Key, V: Value, I: IntoIterator<Item: ToString>>(
        self,
        call: Option<Box<Call<K, V>>>,
        body: impl Future<Output = O::Output>,
        unless: impl FnOnce(&O::Success) -> bool,
        result_tags: impl FnOnce(&V) -> I,
        map_err: Option<impl FnOnce(Error<O::Error>) -> O::Error>,
    ) -> O::Output
    where
        O::Success: Shape<V>,
    {
        let Some(call) = call else { return body.await };
        let Call { cache, key, tags } = *call;
        if self.traits.blocks && cache.0.remote.is_some() {
            let _when_dropped = Invalidation::new(&cache, None, false).keys([&key]);
            return body.await;
        }
        let (mut body, mut written) = (Box::pin(body), None);
        let write = async {
            match O::split(body.as_mut().await) {
                Ok(success) => {
                    let loaded = entry(success, unless, result_tags);
                    written = Some(Ok(loaded.value.clone()));
                    Ok(loaded)
                }
                Err(error) => {
                    written = Some(Err(error));
                    Err(())
                }
            }
        };
        let cached = Box::pin(cache.0.update(&key, tags, self.traits.learns, write)).await;
        match written {
            Some(Ok(value)) => {
                let success =
                    Shape::from_value(value.as_ref()).expect("the function gave this value");
                self.written(success, cached.map(drop), map_err)
            }
            Some(Err(error)) => O::join(Err(error)),
            // The key cannot be encoded, so nothing is cached under it either.
            None => body.await,
        }
    }
}
