//! The other clients and caches. Each stores the articles as MessagePack, and decodes every hit.

use std::ops::Range;
use std::sync::Arc;

use amalgam::EntryOptions;
use amalgam::provider::{MessagePackSerializer, RedisDistributedCache, RedisIoOptions};
use anyhow::Result;
use async_memcached::AsciiProtocol;
use multi_tier_cache::serialization::MsgPackSerializer;
use multi_tier_cache::{CacheManager, CacheSerializer, CacheStrategy, CacheTier, RedisCache};
use redis::aio::MultiplexedConnection;
use redis::caching::CacheConfig;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, AsyncConnectionConfig, IntoConnectionInfo};
use seawall_testbed::{Memcached, Redis};
use tokio::sync::Mutex;

use super::articles::{Article, Articles};
use super::heat::{Reader, expect};
use super::ours::{PATIENCE, TTL};

fn decode(bytes: Option<Vec<u8>>) -> Option<usize> {
    Some(rmp_serde::from_slice::<Article>(&bytes?).ok()?.id)
}

fn keyspace_hits(redis: &Redis) -> u64 {
    redis.info("keyspace_hits").and_then(|hits| hits.parse().ok()).expect("Redis counts its hits")
}

/// One multiplexed connection with TCP_NODELAY, and perhaps its client-side cache.
pub struct RedisRs {
    connection: MultiplexedConnection,
    server: Arc<Redis>,
    articles: Arc<Articles>,
}

impl RedisRs {
    pub async fn new(server: &Arc<Redis>, articles: &Arc<Articles>, cached: bool) -> Result<Self> {
        let mut config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        let mut url = server.url();
        if cached {
            let room = (2 * articles.keys.len()).try_into()?;
            config = config.set_cache_config(CacheConfig::new().set_size(room));
            url += "?protocol=resp3";
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let client = redis::Client::open(url.into_connection_info()?.set_tcp_settings(tcp))?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        for (key, article) in articles.all() {
            () = connection.set(key, rmp_serde::to_vec_named(&article)?).await?;
        }
        Ok(Self { connection, server: server.clone(), articles: articles.clone() })
    }
}

impl Reader for RedisRs {
    async fn read(&self, _: usize, ids: Range<usize>) -> Result<()> {
        let mut connection = self.connection.clone();
        match &self.articles.keys[ids.clone()] {
            [key] => expect(ids, [decode(connection.get(key).await?)]),
            keys => expect(ids, connection.mget::<_, Vec<_>>(keys).await?.into_iter().map(decode)),
        }
    }

    fn remote_hits(&self) -> u64 {
        match self.connection.get_cache_statistics() {
            Some(statistics) => statistics.miss as u64,
            None => keyspace_hits(&self.server),
        }
    }
}

/// With its memory skipped, and no locker or backplane to slow it.
pub struct Amalgam {
    cache: amalgam::Cache<Article>,
    server: Arc<Redis>,
    articles: Arc<Articles>,
}

impl Amalgam {
    pub async fn new(server: &Arc<Redis>, articles: &Arc<Articles>) -> Result<Self> {
        let (url, io) = (server.url(), RedisIoOptions::new(PATIENCE, PATIENCE)?);
        let remote = RedisDistributedCache::connect_with_options(url, io, <_>::default()).await?;
        let cache = amalgam::Cache::builder()
            .default_options(EntryOptions::new(TTL).with_skip_memory(true, true))
            .distributed(Arc::new(remote))
            .serializer(Arc::new(MessagePackSerializer))
            .try_build()?;
        for (key, article) in articles.all() {
            cache.set(key, article).await?;
        }
        Ok(Self { cache, server: server.clone(), articles: articles.clone() })
    }
}

impl Reader for Amalgam {
    async fn read(&self, _: usize, ids: Range<usize>) -> Result<()> {
        let found = self.cache.try_get(&self.articles.keys[ids.start]).await?;
        expect(ids, [found.map(|article| article.id)])
    }

    fn remote_hits(&self) -> u64 {
        keyspace_hits(&self.server)
    }
}

/// With Redis as its only tier, which takes its shortest path.
pub struct MultiTier {
    cache: CacheManager,
    keys: Vec<String>,
    server: Arc<Redis>,
}

impl MultiTier {
    pub async fn new(server: &Arc<Redis>, articles: &Articles) -> Result<Self> {
        let remote = Arc::new(RedisCache::with_url(&server.url()).await?);
        let tier = CacheTier::new(remote, 2, false, 1, 1.0);
        let mut cache = CacheManager::new_with_tiers(vec![tier], None)?;
        let codec = CacheSerializer::MsgPack(MsgPackSerializer);
        let keys = Vec::from_iter(articles.keys.iter().map(|key| format!("tier:{key}")));
        for (key, (_, article)) in keys.iter().zip(articles.all()) {
            let bytes = codec.serialize(&article)?;
            cache.set_with_strategy(key, bytes, CacheStrategy::Custom(TTL)).await?;
        }
        cache.set_serializer(codec);
        Ok(Self { cache, keys, server: server.clone() })
    }
}

impl Reader for MultiTier {
    async fn read(&self, _: usize, ids: Range<usize>) -> Result<()> {
        let found = self.cache.get_typed::<Article>(&self.keys[ids.start]).await?;
        expect(ids, [found.map(|article| article.id)])
    }

    fn remote_hits(&self) -> u64 {
        keyspace_hits(&self.server)
    }
}

/// A connection for each task, since it cannot share one. No lock is ever contended.
pub struct AsyncMemcached {
    connections: Vec<Mutex<async_memcached::Client>>,
    server: Arc<Memcached>,
    articles: Arc<Articles>,
}

impl AsyncMemcached {
    pub async fn new(
        server: &Arc<Memcached>,
        articles: &Arc<Articles>,
        tasks: usize,
    ) -> Result<Self> {
        let (url, mut connections) = (format!("tcp://{}", server.address()), Vec::new());
        for _ in 0..tasks {
            connections.push(Mutex::new(async_memcached::Client::new(&url).await?));
        }
        for (key, article) in articles.all() {
            let bytes = rmp_serde::to_vec_named(&article)?;
            connections[0].get_mut().set(key, &bytes[..], None, None).await?;
        }
        Ok(Self { connections, server: server.clone(), articles: articles.clone() })
    }
}

impl Reader for AsyncMemcached {
    async fn read(&self, task: usize, ids: Range<usize>) -> Result<()> {
        let found = self.connections[task].lock().await.get(&self.articles.keys[ids.start]).await?;
        expect(ids, [decode(found.and_then(|value| value.data))])
    }

    fn remote_hits(&self) -> u64 {
        self.server.stat("get_hits")
    }
}
