//! Functions behind an attribute. The `cached` crate keeps a static for each, so it needs one for
//! each type of key.

use std::cell::Cell;
use std::sync::Arc;

use cached::macros::{cached, concurrent_cached};
use seawall::{Cache, LoadingCache, Seawall};

use crate::contestants::{Player, TTL, block_on, get_or_load, load, read_through};
use crate::workload::{Numbers, Requests, Row, Texts};

pub trait Memoized<Form: ?Sized> {
    fn cached(key: &Form) -> impl Future<Output = Arc<Row>>;
    fn concurrent_cached(key: &Form) -> impl Future<Output = Arc<Row>>;
}

macro_rules! memoized {
    ($($requests:ty, $form:ty, $key:ty, $plain:ident, $sharded:ident;)+) => {$(
        #[cached(ttl_secs = 3600)]
        async fn $plain(_key: $key) -> Arc<Row> {
            Arc::new(Row::new())
        }

        #[concurrent_cached(ttl_secs = 3600)]
        async fn $sharded(_key: $key) -> Arc<Row> {
            Arc::new(Row::new())
        }

        impl Memoized<$form> for $requests {
            fn cached(key: &$form) -> impl Future<Output = Arc<Row>> {
                $plain(key.to_owned())
            }

            fn concurrent_cached(key: &$form) -> impl Future<Output = Arc<Row>> {
                $sharded(key.to_owned())
            }
        }
    )+};
}

memoized! {
    Numbers, u64, u64, plain_number, sharded_number;
    Texts, str, String, plain_text, sharded_text;
}

pub fn peer<R: Requests>() -> Player<R> {
    read_through::<R>(async |key, _| R::cached(key).await.read())
}

pub fn sharded_peer<R: Requests>() -> Player<R> {
    read_through::<R>(async |key, _| R::concurrent_cached(key).await.read())
}

#[derive(Debug)]
pub struct Failure;

impl From<seawall::Error<Failure>> for Failure {
    fn from(_: seawall::Error<Failure>) -> Self {
        Self
    }
}

/// Two tables with the same keys differ by more than an attribute costs, so for hits the ways of
/// reading are given one.
pub struct Service<R: Requests>(LoadingCache<R::Key, Row, Failure>);

thread_local!(static LOADS: Cell<u64> = const { Cell::new(0) });

impl<R: Requests> Service<R> {
    pub fn new(capacity: usize) -> Arc<Self> {
        let settings = Seawall::local().cache("rows").ttl(TTL).capacity(capacity);
        let loader = async |_| {
            LOADS.set(LOADS.get() + 1);
            Ok::<_, Failure>(Row::new())
        };
        Arc::new(Self(block_on(async { settings.build_with(loader).unwrap() })))
    }

    #[seawall::cached(cache = self.0, skip(loads))]
    async fn row(&self, key: &R::Form, loads: &mut u64) -> Result<Option<Arc<Row>>, Failure> {
        Ok(Some(Arc::new(load(loads))))
    }

    #[seawall::cached(cache = self.0, skip(loads), shared)]
    fn row_now(&self, key: &R::Form, loads: &mut u64) -> Arc<Row> {
        Arc::new(load(loads))
    }

    pub fn direct(self: Arc<Self>) -> Player<R> {
        get_or_load::<R>(Cache::clone(&self.0))
    }

    pub fn attribute(self: Arc<Self>) -> Player<R> {
        read_through::<R>(async move |key, loads| {
            self.row(key, loads).await.unwrap().unwrap().read()
        })
    }

    pub fn sync_attribute(self: Arc<Self>) -> Player<R> {
        read_through::<R>(async move |key, loads| self.row_now(key, loads).read())
    }

    pub fn loading(self: Arc<Self>) -> Player<R> {
        let play =
            read_through::<R>(async move |key, _| self.0.load(key).await.unwrap().unwrap().read());
        Box::new(move |requests, range| play(requests, range) + LOADS.take())
    }
}
