//! The caches of this instance that the follower reaches through their own type of key.

use futures_util::future::BoxFuture;
use futures_util::stream;
use seawall::{Cache, Error, Key, LoadingCache, Value};
use serde::de::DeserializeOwned;

use super::cell::{Cell, RowKey};

type Done<'a, T = ()> = BoxFuture<'a, Result<T, Error>>;

/// Each fails with [`Error::Invalid`] if a row's values make no key of the cache's type.
pub trait Attached: Send + Sync {
    fn invalidate<'a>(&'a self, keys: &'a [RowKey<'a>], refreshes: bool) -> Done<'a>;

    /// `None` if it has no loader.
    fn warm<'a>(&'a self, _: &'a [RowKey<'a>]) -> Option<Done<'a, u64>> {
        None
    }
}

fn typed<K: DeserializeOwned>(keys: &[RowKey<'_>]) -> Result<Vec<K>, Error> {
    let typed = |key: &RowKey<'_>| match serde_json::to_value(key).and_then(serde_json::from_value)
    {
        Ok(key) => Some(Ok(key)),
        // A key with no room for a null was never asked for.
        Err(_) if key.cells.contains(&Cell::Null) => None,
        Err(_) => Some(Err(Error::Invalid(format!(
            "the columns make no `{}`",
            std::any::type_name::<K>()
        )))),
    };
    keys.iter().filter_map(typed).collect()
}

impl<K: Key + DeserializeOwned, V: Value> Attached for Cache<K, V> {
    fn invalidate<'a>(&'a self, keys: &'a [RowKey<'a>], _: bool) -> Done<'a> {
        Box::pin(async move { self.entries::<K>(&typed(keys)?).invalidate().await })
    }
}

impl<K: Key + DeserializeOwned, V: Value, E: Send + Sync + 'static> Attached
    for LoadingCache<K, V, E>
{
    fn invalidate<'a>(&'a self, keys: &'a [RowKey<'a>], refreshes: bool) -> Done<'a> {
        match refreshes {
            true => Box::pin(async move { self.refresh_all::<K>(&typed(keys)?).await }),
            false => Attached::invalidate(&**self, keys, false),
        }
    }

    fn warm<'a>(&'a self, keys: &'a [RowKey<'a>]) -> Option<Done<'a, u64>> {
        Some(Box::pin(
            async move { LoadingCache::warm(self, stream::iter(typed::<K>(keys)?)).await },
        ))
    }
}
