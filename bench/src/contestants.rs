//! Each cache behind the same loop: read a key, load it if it is missing, look inside the value.

use std::convert::Infallible;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use seawall::{Lookup, Seawall};

use crate::attributes::{self, Service};
use crate::workload::{Requests, Row};

/// Long enough that nothing expires or is refreshed during a run.
pub const TTL: Duration = Duration::from_secs(3600);
/// How many entries share the broader of their two tags.
const SECTIONS: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Peek,
    GetOrLoad,
    Tagged,
    /// Tags elsewhere in the instance are being invalidated all the while.
    TaggedAmidInvalidations,
    /// `get_or_load` on the cache that the next three read.
    Direct,
    Attribute,
    SyncAttribute,
    Loading,
    Cached,
    ConcurrentCached,
    LocalPeek,
    LocalGet,
    Quick,
    QuickWithExpiry,
    MokaSync,
    MokaGet,
    MokaGetWith,
}

/// Makes the requests in a range, and returns how many of them were loaded.
pub type Player<R> = Box<dyn Fn(&R, Range<usize>) -> u64 + Sync>;

impl Kind {
    pub fn name(self) -> String {
        let quick =
            if cfg!(feature = "sharded-lock") { "quick_cache sharded-lock" } else { "quick_cache" };
        match self {
            Self::Peek => "`peek`".into(),
            Self::GetOrLoad | Self::Direct => "`get_or_load`".into(),
            Self::Tagged => "with two tags".into(),
            Self::TaggedAmidInvalidations => "with two tags, amid tag invalidations".into(),
            Self::Attribute => "`#[seawall::cached]`".into(),
            Self::SyncAttribute => "the same, synchronous".into(),
            Self::Loading => "`LoadingCache::load`".into(),
            Self::Cached => "the cached crate's `#[cached]`".into(),
            Self::ConcurrentCached => "its `#[concurrent_cached]`".into(),
            Self::LocalPeek => "`seawall-local` `peek`".into(),
            Self::LocalGet => "`seawall-local` `get`".into(),
            Self::Quick => quick.into(),
            Self::QuickWithExpiry => format!("{quick} with an expiry check"),
            Self::MokaSync => "moka sync".into(),
            Self::MokaGet => "moka async `get`".into(),
            Self::MokaGetWith => "moka async `get_with`".into(),
        }
    }

    pub fn build<R: Requests>(
        self,
        capacity: usize,
        service: impl FnOnce() -> Arc<Service<R>>,
    ) -> Player<R> {
        match self {
            Self::Peek => peek(capacity),
            Self::GetOrLoad => get_or_load(seawall::<R>(&Seawall::local(), capacity)),
            Self::Tagged => tagged(capacity, usize::MAX),
            Self::TaggedAmidInvalidations => tagged(capacity, 10_000),
            Self::Attribute => service().attribute(),
            Self::Direct => service().direct(),
            Self::SyncAttribute => service().sync_attribute(),
            Self::Loading => service().loading(),
            Self::Cached => attributes::peer(),
            Self::ConcurrentCached => attributes::sharded_peer(),
            Self::LocalPeek => local::<R>(capacity, |cache, key| cache.peek(key, |row| row.read())),
            Self::LocalGet => {
                local::<R>(capacity, |cache, key| cache.get(key).map(|row| row.read()))
            }
            Self::Quick => quick(capacity),
            Self::QuickWithExpiry => quick_with_expiry(capacity),
            Self::MokaSync => moka_sync(capacity),
            Self::MokaGet => moka_get(capacity),
            Self::MokaGetWith => moka_get_with(capacity),
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(work))
}

/// For caches whose read and write are separate calls.
fn get_or_insert<R: Requests, C: Sync + 'static>(
    cache: C,
    get: impl Fn(&C, &R::Form) -> Option<u64> + Sync + 'static,
    insert: impl Fn(&C, &R::Form) + Sync + 'static,
) -> Player<R> {
    Box::new(move |requests, range| {
        let (mut sum, mut loads) = (0, 0);
        for key in requests.keys(range) {
            if let Some(read) = get(&cache, key) {
                sum += read;
            } else {
                insert(&cache, key);
                loads += 1;
            }
        }
        black_box(sum);
        loads
    })
}

/// For caches that take a loader. `read` adds one to its counter for each load.
pub fn read_through<R: Requests>(
    read: impl AsyncFn(&R::Form, &mut u64) -> u64 + Sync + 'static,
) -> Player<R> {
    Box::new(move |requests, range| {
        block_on(async {
            let (mut sum, mut loads) = (0, 0);
            for key in requests.keys(range) {
                sum += read(key, &mut loads).await;
            }
            black_box(sum);
            loads
        })
    })
}

pub fn load(loads: &mut u64) -> Row {
    *loads += 1;
    Row::new()
}

pub fn seawall<R: Requests>(wall: &Seawall, capacity: usize) -> seawall::Cache<R::Key, Row> {
    wall.cache("rows").ttl(TTL).capacity(capacity).build().unwrap()
}

fn peek<R: Requests>(capacity: usize) -> Player<R> {
    get_or_insert::<R, _>(
        seawall::<R>(&Seawall::local(), capacity),
        |cache, key| cache.peek(key, Row::read),
        |cache, key| block_on(cache.set(key, Row::new())).unwrap(),
    )
}

pub fn get_or_load<R: Requests>(cache: seawall::Cache<R::Key, Row>) -> Player<R> {
    read_through::<R>(async move |key, loads| {
        let loader = move || async move { Ok::<_, Infallible>(Some(load(loads))) };
        cache.get_or_load(key, loader).await.unwrap().unwrap().read()
    })
}

fn tagged<R: Requests>(capacity: usize, reads_per_invalidation: usize) -> Player<R> {
    let wall = Seawall::local();
    let cache = seawall::<R>(&wall, capacity);
    let entries = AtomicU64::new(0);
    let play = read_through::<R>(async move |key, loads| {
        let tags = || {
            let entry = entries.fetch_add(1, Relaxed);
            vec![format!("row:{entry}"), format!("section:{}", entry % SECTIONS)]
        };
        let loader = move || async move { Ok::<_, Infallible>(Some(load(loads))) };
        cache.entry(key).tags(tags).or_load(loader).await.unwrap().unwrap().read()
    });
    Box::new(move |requests, range| {
        let mut loads = 0;
        for start in range.clone().step_by(reads_per_invalidation) {
            if start > range.start {
                block_on(wall.invalidate_tag("elsewhere")).unwrap();
            }
            loads +=
                play(requests, start..range.end.min(start.saturating_add(reads_per_invalidation)));
        }
        loads
    })
}

fn local<R: Requests>(
    capacity: usize,
    get: impl Fn(&seawall_local::Cache<R::Key, Arc<Row>>, &R::Form) -> Option<u64> + Sync + 'static,
) -> Player<R> {
    get_or_insert::<R, _>(
        seawall_local::Cache::builder(capacity).ttl(TTL).build(),
        get,
        |cache, key| cache.insert(key.to_key(), Arc::new(Row::new())),
    )
}

fn quick<R: Requests>(capacity: usize) -> Player<R> {
    get_or_insert::<R, _>(
        quick_cache::sync::Cache::<R::Key, Arc<Row>>::new(capacity),
        |cache, key| cache.get(key).map(|row| row.read()),
        |cache, key| cache.insert(key.to_key(), Arc::new(Row::new())),
    )
}

fn quick_with_expiry<R: Requests>(capacity: usize) -> Player<R> {
    get_or_insert::<R, _>(
        quick_cache::sync::Cache::<R::Key, (Arc<Row>, Instant)>::new(capacity),
        |cache, key| {
            cache.get(key).filter(|(_, end)| Instant::now() < *end).map(|(row, _)| row.read())
        },
        |cache, key| cache.insert(key.to_key(), (Arc::new(Row::new()), Instant::now() + TTL)),
    )
}

pub fn moka<K: seawall::Key>(capacity: usize) -> moka::sync::Cache<K, Arc<Row>> {
    moka::sync::Cache::builder().max_capacity(capacity as u64).time_to_live(TTL).build()
}

fn moka_sync<R: Requests>(capacity: usize) -> Player<R> {
    get_or_insert::<R, _>(
        moka::<R::Key>(capacity),
        |cache, key| cache.get(key).map(|row| row.read()),
        |cache, key| cache.insert(key.to_key(), Arc::new(Row::new())),
    )
}

fn moka_async<R: Requests>(capacity: usize) -> moka::future::Cache<R::Key, Arc<Row>> {
    moka::future::Cache::builder().max_capacity(capacity as u64).time_to_live(TTL).build()
}

fn moka_get<R: Requests>(capacity: usize) -> Player<R> {
    let cache = moka_async::<R>(capacity);
    read_through::<R>(async move |key, loads| match cache.get(key).await {
        Some(row) => row.read(),
        None => {
            Box::pin(cache.insert(key.to_key(), Arc::new(load(loads)))).await;
            0
        }
    })
}

fn moka_get_with<R: Requests>(capacity: usize) -> Player<R> {
    let cache = moka_async::<R>(capacity);
    read_through::<R>(async move |key, loads| {
        cache.get_with_by_ref(key, async { Arc::new(load(loads)) }).await.read()
    })
}
