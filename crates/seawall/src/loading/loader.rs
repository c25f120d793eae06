//! What a loading cache asks its origin.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::answer::Loaded;
use crate::cache::{Key, Value};
use crate::load::Load;
use crate::origin::Guard;

/// The error of a [`LoadingCache`](crate::LoadingCache) whose type names none.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Loads keys for a [`LoadingCache`](crate::LoadingCache).
///
/// An async closure from a key to `Result<Option<V>, E>` is a loader, and so is one for many keys
/// inside [`Batched`]. Either is cloned for each call, and may give [`Loaded`] values.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot load `{V}` by `{K}`",
    note = "pass a closure like `async move |id: {K}| db.row(id).await`, whose captures are `Clone`",
    note = "wrap a closure that takes a `Vec` of keys in `seawall::Batched`"
)]
pub trait Loader<K, V>: Send + Sync + 'static {
    /// Why a load fails.
    type Error: Send + Sync + 'static;

    /// Whether one call can take many keys. If not, each key is a load of its own.
    const BATCHES: bool = true;

    /// The rows that exist for `keys`, in any order. Keys that it leaves out are absent.
    fn load(
        &self,
        keys: Vec<K>,
    ) -> impl Future<Output = Result<Vec<(K, Loaded<V>)>, Self::Error>> + Send;
}

impl<K: Key, V: Value, C, F, L, E> Loader<K, V> for C
where
    C: FnOnce(K) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<L, E>> + Send,
    L: Into<Loaded<V>>,
    E: Send + Sync + 'static,
{
    type Error = E;
    const BATCHES: bool = false;

    async fn load(&self, keys: Vec<K>) -> Result<Vec<(K, Loaded<V>)>, E> {
        let mut rows = Vec::with_capacity(keys.len());
        for key in keys {
            let loaded = self.clone()(key.clone()).await?.into();
            rows.push((key, loaded));
        }
        Ok(rows)
    }
}

/// Makes a [`Loader`] of an async closure from a `Vec` of keys to the rows that exist, each with its
/// key.
#[derive(Clone, Copy, Debug)]
pub struct Batched<C>(pub C);

impl<K: Key, V: Value, C, F, I, L, E> Loader<K, V> for Batched<C>
where
    C: FnOnce(Vec<K>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<I, E>> + Send,
    I: IntoIterator<Item = (K, L)>,
    L: Into<Loaded<V>>,
    E: Send + Sync + 'static,
{
    type Error = E;

    async fn load(&self, keys: Vec<K>) -> Result<Vec<(K, Loaded<V>)>, E> {
        let rows = self.0.clone()(keys).await?;
        Ok(rows.into_iter().map(|(key, row)| (key, row.into())).collect())
    }
}

type Rows<K, V, E> = BoxFuture<'static, Result<Vec<(K, Loaded<V>)>, E>>;
pub(super) type AnyLoader<K, V, E> = Box<dyn Fn(Vec<K>) -> Rows<K, V, E> + Send + Sync>;

pub(super) fn erase<K: Key, V: Value, E, L>(loader: L, origin: Arc<Guard>) -> AnyLoader<K, V, E>
where
    L: Loader<K, V, Error: Into<E>>,
{
    let shared = Arc::new((loader, origin));
    Box::new(move |keys| {
        let shared = shared.clone();
        Box::pin(async move {
            let (loader, origin) = &*shared;
            loader.load(keys).await.map_err(|error| {
                if origin.limits.ignores(&error) {
                    Load::current().inspect(|load| load.excuse());
                }
                error.into()
            })
        })
    })
}

/// Gives the page of the origin's keys that follows a key.
pub(crate) type Lister<K> =
    Box<dyn Fn(Option<K>) -> BoxFuture<'static, Result<Vec<K>, String>> + Send + Sync>;

/// An item of a stream of keys: the key, or a `Result` of one, as a query yields it.
pub trait Listed<K> {
    /// The key, or the text of the error.
    fn into_key(self) -> Result<K, String>;
}

impl<K> Listed<K> for K {
    fn into_key(self) -> Result<K, String> {
        Ok(self)
    }
}

impl<K, E: Display> Listed<K> for Result<K, E> {
    fn into_key(self) -> Result<K, String> {
        self.map_err(|error| format!("{error:#}"))
    }
}
