//! A store, a database, and the instances that join them.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Deref;
pub use std::sync::Arc;

use seawall::route::{self, Hashing, Pairing, Pool, Ring, Stage};
use seawall::testing::{FaultyStore, MemoryStore};
use seawall::{SeawallBuilder, Store};
use seawall_remote::{Condition, Put, Reply, Request};
use seawall_testbed::{Cluster, Memcached, Redis, Twemproxy};
use tokio::sync::oneshot;

pub use crate::world::*;

pub const BOUND: Duration = SECOND;
pub const DEADLINE: Duration = Duration::from_millis(100);

macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => { everywhere!(and [] $($test),+); };
    (and $more:tt $($test:ident),+ $(,)?) => {$(
        mod $test {
            everywhere!(@more $test: $more);
            everywhere!(@memory $test: channel, no_channel, three_nodes, mirror, migration);
            everywhere!(@real $test: redis, cluster, redis_proxy, memcached, memcached_proxy, mirrored_rings);
        }
    )+};
    (@more $test:ident: [$($backend:ident)?]) => { $(everywhere!(@memory $test: $backend);)? };
    (@memory $test:ident: $($backend:ident),+) => {$(
        #[tokio::test(start_paused = true)]
        async fn $backend() {
            super::$test(crate::fleet::Fleet::$backend()).await;
        }
    )+};
    (@real $test:ident: $($backend:ident),+) => {$(
        #[tokio::test]
        #[ignore = "needs real servers; scripts/test runs it"]
        async fn $backend() {
            super::$test(crate::fleet::Fleet::$backend()).await;
        }
    )+};
}

pub struct Fleet {
    /// With a pool of several, the first.
    pub store: Arc<dyn Store>,
    pool: Option<Pool>,
    /// The same store, if it is in memory.
    memory: Option<MemoryStore>,
    pub db: Arc<Database>,
    pub is_proxied: bool,
    /// Whether its instances ignore the store, and so share nothing.
    pub is_embedded: bool,
    _servers: Box<dyn Any>,
}

#[derive(Clone)]
pub struct Member {
    world: World,
    pub network: FaultyStore,
}

/// A load that has read its row, and answers when told to.
pub struct Held {
    pub task: JoinHandle<Read>,
    release: oneshot::Sender<()>,
}

impl Fleet {
    pub fn on(memory: MemoryStore) -> Self {
        let store = Arc::new(memory.clone());
        Self {
            store,
            pool: None,
            memory: Some(memory),
            db: Arc::default(),
            is_proxied: false,
            is_embedded: false,
            _servers: Box::new(()),
        }
    }

    pub fn at(url: String, servers: impl Any) -> Self {
        let store = seawall_remote::open(&url).unwrap();
        Self {
            store,
            pool: None,
            memory: None,
            db: Arc::default(),
            is_proxied: false,
            is_embedded: false,
            _servers: Box::new(servers),
        }
    }

    pub fn channel() -> Self {
        Self::on(MemoryStore::new())
    }

    pub fn embedded() -> Self {
        Self { is_embedded: true, ..Self::channel() }
    }

    pub fn no_channel() -> Self {
        Self::on(MemoryStore::new().without_channel())
    }

    pub fn three_nodes() -> Self {
        Self::on(MemoryStore::new().with_nodes(3))
    }

    /// Its own store is the first side, and `others` are a ring on the second.
    fn paired(self, pairing: Pairing, others: Vec<Arc<dyn Store>>) -> Self {
        let sides = [Ring::single(self.store.clone()), ring(others)];
        Self { pool: Some(Pool::Pair(sides, pairing)), ..self }
    }

    pub fn mirror() -> Self {
        Self::channel()
            .paired(Pairing::Mirror(route::Read::Random), vec![Arc::new(MemoryStore::new())])
    }

    /// To a ring that has the old store too.
    pub fn migration() -> Self {
        let old = Self::no_channel();
        let new = vec![old.store.clone(), Arc::new(MemoryStore::new().without_channel())];
        old.paired(Pairing::Migration(Stage::Fill), new)
    }

    pub fn mirrored_rings() -> Self {
        let servers = (Redis::start(), Redis::start(), Memcached::start());
        let others =
            [servers.1.url(), servers.2.url()].map(|url| seawall_remote::open(&url).unwrap());
        Self::at(servers.0.url(), servers)
            .paired(Pairing::Mirror(route::Read::Second), others.into())
    }

    fn pool(&self) -> Pool {
        self.pool.clone().unwrap_or_else(|| Pool::single(self.store.clone()))
    }

    pub fn redis() -> Self {
        let redis = Redis::start();
        Self::at(redis.url(), redis)
    }

    pub fn cluster() -> Self {
        let cluster = Cluster::start();
        Self::at(cluster.url(), cluster)
    }

    pub fn redis_proxy() -> Self {
        let servers = [Redis::start(), Redis::start()];
        let proxy = Twemproxy::over_redis(&servers);
        Self { is_proxied: true, ..Self::at(proxy.url(), (proxy, servers)) }
    }

    pub fn memcached() -> Self {
        let memcached = Memcached::start();
        Self::at(memcached.url(), memcached)
    }

    pub fn memcached_proxy() -> Self {
        let servers = [Memcached::start(), Memcached::start()];
        let proxy = Twemproxy::over_memcached(&servers);
        Self { is_proxied: true, ..Self::at(proxy.url(), (proxy, servers)) }
    }

    pub fn is_in_memory(&self) -> bool {
        self.memory.is_some()
    }

    pub fn memory(&self) -> &MemoryStore {
        self.memory.as_ref().expect("a store in memory")
    }

    /// Writes to the store behind the instances' backs.
    pub async fn plant(&self, key: &str, value: &[u8]) {
        let layout = self.store.layout().await.unwrap();
        let node = self.store.connect(&layout.nodes[(layout.place)(key.as_bytes())], None).await;
        let put = Put {
            value: value.to_vec().into(),
            ttl: None,
            only_if: Condition::Always,
            notice: None,
        };
        assert_eq!(
            node.unwrap().send(&[Request::put(key.into(), put)]).await,
            Ok(vec![Ok(Reply::Done)])
        );
    }

    /// On real servers the deadline is long, so that a busy machine does not look like an outage.
    pub fn builder(&self) -> SeawallBuilder {
        match self.memory {
            Some(_) => Seawall::builder().tokio_clock(),
            None => Seawall::builder().deadline(5 * SECOND),
        }
    }

    pub async fn wall(&self) -> Seawall {
        match self.is_embedded {
            true => self.builder().local(),
            false => self.builder().connect_to_pool(self.pool()).await.unwrap(),
        }
    }

    /// An instance, and its network to break.
    pub async fn faulty_wall(&self) -> (Seawall, FaultyStore) {
        let network = FaultyStore::new(self.store.clone(), 1);
        let mut paths = HashMap::<_, Arc<dyn Store>>::new();
        let pool = self.pool().map(|route::Member { node, .. }| {
            let path = || Arc::new(network.beside(node.clone())) as _;
            paths.entry(Arc::as_ptr(node).addr()).or_insert_with(path).clone()
        });
        (self.builder().connect_to_pool(pool).await.unwrap(), network)
    }

    pub async fn join_with(&self, settings: impl FnOnce(Settings) -> Settings) -> Member {
        let (wall, network) = self.faulty_wall().await;
        Member {
            world: World { db: self.db.clone(), ..World::on(&wall, "rows", settings) },
            network,
        }
    }

    pub async fn join(&self) -> Member {
        self.join_with(|cache| cache).await
    }

    pub async fn pair(&self) -> (Member, Member) {
        (self.join().await, self.join().await)
    }

    /// An instance that shows what the remote tier holds.
    pub async fn witness(&self) -> Member {
        self.join_with(|cache| cache.remote_only()).await
    }
}

pub fn ring(stores: Vec<Arc<dyn Store>>) -> Ring {
    let member = |(at, node)| route::Member { node, name: format!("node-{at}"), weight: 1 };
    Ring::new(stores.into_iter().enumerate().map(member).collect(), Hashing::default()).unwrap()
}

impl Deref for Member {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// How a load comes by the tags `all` and `row:KEY`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tagged {
    Not,
    Declared,
    Learnt,
}

impl Member {
    pub async fn read_as<F: Future<Output = Result<Option<u32>, Down>>>(
        &self,
        tagged: Tagged,
        key: u32,
        loader: impl FnOnce() -> F,
    ) -> Read {
        let (entry, tags) = (self.cache.entry(&key), || vec!["all".into(), format!("row:{key}")]);
        match tagged {
            Tagged::Not => entry.or_load(loader).await.map(plain),
            Tagged::Declared => entry.tags(tags).or_load(loader).await.map(plain),
            Tagged::Learnt => {
                let load = || async {
                    Ok(tags().into_iter().fold(Loaded::from(loader().await?), Loaded::<u32>::tag))
                };
                entry.read(load).await.map(|answer| plain(answer.value))
            }
        }
    }

    pub async fn read_with(&self, tagged: Tagged, key: u32) -> Read {
        self.read_as(tagged, key, || self.db.row_after(key, MS)).await
    }

    /// Starts a read that must load, and waits until it has.
    pub async fn hold(&self, tagged: Tagged, key: u32) -> Held {
        let ((started, has_started), (release, released)) =
            (oneshot::channel(), oneshot::channel());
        let member = self.clone();
        let task = tokio::spawn(async move {
            let load = || async {
                let row = member.db.row_after(key, Duration::ZERO).await;
                started.send(()).unwrap();
                let _or_dropped = released.await;
                row
            };
            member.read_as(tagged, key, load).await
        });
        has_started.await.expect("the read loads");
        Held { task, release }
    }

    pub fn is_local(&self, key: u32) -> bool {
        self.cache.peek(&key, |_| ()).is_some()
    }
}

impl Held {
    pub async fn finish(self) -> Read {
        drop(self.release);
        self.task.await.unwrap()
    }
}

/// Waits until every instance must have followed the invalidations so far.
pub async fn bound_passes() {
    sleep(BOUND + MS).await;
}
