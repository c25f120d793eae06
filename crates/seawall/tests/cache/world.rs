//! An instance, a cache and a slow database that counts its queries.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub use std::time::Duration;

pub use seawall::{Answer, Cache, CacheBuilder, Cause, Error, Loaded, Seawall, Source};
pub use tokio::task::JoinHandle;
pub use tokio::time::{Instant, sleep};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const TTL: Duration = Duration::from_secs(100);
pub const LATENCY: Duration = Duration::from_millis(50);

/// Neither `Clone` nor a `std::error::Error`.
#[derive(Debug, PartialEq)]
pub struct Down;

pub type Read = Result<Option<u32>, Error<Down>>;

pub fn down() -> Read {
    Err(Error::Origin(Arc::new(Down)))
}

/// Keys under 100 start at version 1; the rest are absent.
#[derive(Default)]
pub struct Database {
    changed: Mutex<HashMap<u32, Option<u32>>>,
    queries: AtomicUsize,
    down: AtomicBool,
}

impl Database {
    pub fn write(&self, key: u32, row: impl Into<Option<u32>>) {
        self.changed.lock().unwrap().insert(key, row.into());
    }

    pub fn set_down(&self, down: bool) {
        self.down.store(down, SeqCst);
    }

    pub fn queries(&self) -> usize {
        self.queries.load(SeqCst)
    }

    /// Reads at once and answers after `latency`, which is what lets a write overtake it.
    pub async fn rows(&self, keys: Vec<u32>, latency: Duration) -> Result<Vec<(u32, u32)>, Down> {
        self.queries.fetch_add(1, SeqCst);
        let row = |key| {
            let changed = self.changed.lock().unwrap().get(&key).copied();
            Some((key, changed.unwrap_or((key < 100).then_some(1))?))
        };
        let rows = keys.into_iter().filter_map(row).collect();
        sleep(latency).await;
        if self.down.load(SeqCst) { Err(Down) } else { Ok(rows) }
    }

    pub async fn row_after(&self, key: u32, latency: Duration) -> Result<Option<u32>, Down> {
        Ok(self.rows(vec![key], latency).await?.pop().map(|(_, row)| row))
    }

    pub async fn row(&self, key: u32) -> Result<Option<u32>, Down> {
        self.row_after(key, LATENCY).await
    }
}

#[derive(Clone)]
pub struct World {
    pub wall: Seawall,
    pub cache: Cache<u32, u32>,
    pub db: Arc<Database>,
}

pub type Settings = CacheBuilder<u32, u32>;

pub fn paused_wall() -> Seawall {
    Seawall::builder().tokio_clock().local()
}

impl World {
    pub fn new() -> Self {
        Self::with(|cache| cache)
    }

    pub fn with(settings: impl FnOnce(Settings) -> Settings) -> Self {
        Self::on(&paused_wall(), "rows", settings)
    }

    pub fn on(wall: &Seawall, name: &str, settings: impl FnOnce(Settings) -> Settings) -> Self {
        let cache = settings(wall.cache(name).ttl(TTL).jitter(0.0)).build().unwrap();
        Self { wall: wall.clone(), cache, db: Arc::default() }
    }

    /// A world whose origin has these limits.
    pub fn guarded(
        limits: impl FnOnce(seawall::OriginBuilder) -> seawall::OriginBuilder,
    ) -> (Self, seawall::Origin) {
        let wall = paused_wall();
        let origin = limits(wall.origin("db")).build().unwrap();
        (Self::on(&wall, "rows", |cache| cache.origin("db")), origin)
    }

    pub async fn read_after(&self, key: u32, latency: Duration) -> Read {
        self.cache.get_or_load(&key, || self.db.row_after(key, latency)).await.map(plain)
    }

    pub async fn read(&self, key: u32) -> Read {
        self.read_after(key, LATENCY).await
    }

    /// With the tags `all` and `row:KEY`.
    pub async fn read_tagged(&self, key: u32) -> Read {
        let entry = self.cache.entry(&key).tags(|| vec!["all".into(), format!("row:{key}")]);
        entry.or_load(|| self.db.row(key)).await.map(plain)
    }

    pub async fn report(&self, key: u32) -> Answer<u32> {
        self.cache.entry(&key).read(|| self.db.row(key)).await.unwrap()
    }

    pub async fn cached(&self, key: u32) -> Option<u32> {
        plain(self.cache.get(&key).await.unwrap())
    }

    /// Runs `work` in a task of its own, up to its first wait.
    pub async fn start<T, F>(&self, work: impl FnOnce(World) -> F) -> JoinHandle<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let task = tokio::spawn(work(self.clone()));
        settle().await;
        task
    }

    pub async fn start_read(&self, key: u32) -> JoinHandle<Read> {
        self.start(async move |world| world.read(key).await).await
    }

    pub async fn start_reads(&self, keys: impl IntoIterator<Item = u32>) -> Vec<JoinHandle<Read>> {
        let mut reads = Vec::new();
        for key in keys {
            reads.push(self.start_read(key).await);
        }
        reads
    }
}

pub fn plain(value: Option<Arc<u32>>) -> Option<u32> {
    value.as_deref().copied()
}

/// Lets the other tasks run as far as they can without time passing.
pub async fn settle() {
    for _ in 0..4 {
        tokio::task::yield_now().await;
    }
}

pub async fn results<T>(tasks: Vec<JoinHandle<T>>) -> Vec<T> {
    futures_util::future::try_join_all(tasks).await.unwrap()
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let began = Instant::now();
    (work.await, began.elapsed())
}

/// The ways to invalidate key 1, once its row is at version 2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Invalidation {
    Key,
    Set,
    Tag,
    Clear,
}

impl Invalidation {
    pub const ALL: [Self; 4] = [Self::Key, Self::Set, Self::Tag, Self::Clear];

    pub async fn apply(self, world: &World) {
        world.db.write(1, 2);
        match self {
            Self::Key => world.cache.invalidate(&1).await,
            Self::Set => world.cache.set(&1, 2).await,
            Self::Tag => world.wall.invalidate_tag("row:1").await,
            Self::Clear => world.cache.clear().await,
        }
        .unwrap();
    }

    /// What it leaves in the cache.
    pub fn leaves(self) -> Option<u32> {
        (self == Self::Set).then_some(2)
    }
}
