//! `#[cached]` of many ids.

use std::hash::{Hash, Hasher};

use foldhash::{HashMap, HashSet};
use futures_util::FutureExt;
use seawall_local::Lookup;

use super::{Outcome, Shape, Site, entry};
use crate::cache::{Cache, Key, Value};
use crate::entries::Entries;
use crate::error::Error;

const STRAY: &str =
    "a batch returned an id twice, or one that it was not given; return each as it was given, once";

/// An id, which looks up its key.
struct Keyed<'i, K, Id> {
    key: K,
    id: &'i Id,
}

impl<K: Hash, Id> Hash for Keyed<'_, K, Id> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl<K: Key, Id> Lookup<K> for Keyed<'_, K, Id> {
    fn is_key(&self, key: &K) -> bool {
        self.key == *key
    }

    fn to_key(&self) -> K {
        self.key.clone()
    }
}

impl<O: Outcome> Site<O> {
    /// Reads the ids through the cache, with `body` as the loader of those that are missing.
    // The arguments are the attribute's options.
    #[allow(clippy::too_many_arguments)]
    pub async fn read_batch<K: Key, V: Value, Id: Clone, T: Shape<V>, F, I>(
        self,
        cache: Option<Cache<K, V>>,
        ids: Vec<&Id>,
        key: impl Fn(&Id) -> K,
        tags: impl Fn(&Id) -> Option<Vec<String>>,
        body: impl Fn(Vec<Id>) -> F,
        unless: impl Fn(&T) -> bool,
        result_tags: impl Fn(&V) -> I,
        map_err: impl Fn(Error<O::Error>) -> O::Error,
    ) -> O::Output
    where
        O::Success: IntoIterator<Item = (Id, T)> + FromIterator<(Id, T)>,
        O::Error: Send + Sync + 'static,
        F: Future<Output = O::Output>,
        I: IntoIterator<Item: ToString>,
    {
        let Some(Cache(engine)) = cache else {
            return body(ids.into_iter().cloned().collect()).await;
        };
        let manner = match self.manner(&engine, &engine.owners.batch) {
            Ok(manner) => manner,
            Err(error) => return O::join(Err(map_err(error))),
        };
        let keys: Vec<_> = ids.into_iter().map(|id| Keyed { key: key(id), id }).collect();
        let entries = |rows: O::Success, missing: Vec<K>| {
            let mut unanswered = HashSet::from_iter(missing);
            let entry = |(id, row)| match unanswered.take(&key(&id)) {
                Some(key) => Ok((key, entry(row, &unless, &result_tags))),
                None => Err(map_err(Error::Invalid(STRAY.into()))),
            };
            rows.into_iter().map(entry).collect::<Result<Vec<_>, _>>()
        };
        let load = |missing: Vec<K>| {
            let ids: HashMap<_, _> = keys.iter().map(|keyed| (&keyed.key, keyed.id)).collect();
            let entries = &entries;
            body(missing.iter().map(|key| ids[key].clone()).collect())
                .map(move |output| entries(O::split(output)?, missing))
        };
        let tags = self
            .traits
            .declares
            .then_some(|keyed: &Keyed<'_, K, Id>| tags(keyed.id).unwrap_or_default());
        let values = loop {
            match (Entries { engine: &engine, keys: &keys, tags }).values(&load, manner).await {
                Err(error) if self.outwait(&error).await => {}
                values => break values,
            }
        };
        let row = |(Keyed { id, .. }, value): (&Keyed<'_, K, Id>, Option<_>)| {
            Some((Id::clone(id), T::from_value(value.as_ref())?))
        };
        O::join(
            values.map(|values| keys.iter().zip(values).filter_map(row).collect()).map_err(map_err),
        )
    }
}
