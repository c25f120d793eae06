//! The contestants of the remote parts, and the servers that they share.

use std::cell::LazyCell;
use std::sync::Arc;

use anyhow::Result;
use seawall_testbed::{Memcached, Redis};

use super::articles::Articles;
use super::heat::{Course, Entrant};
use super::ours::{Ours, Tiers, call};
use super::peers;

/// In the order of the tables' rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Embedded,
    RedisAttached,
    MemcachedAttached,
    RedisRsCached,
    GetOrLoad,
    Get,
    Tagged,
    TwoTiers,
    Watched,
    InRequest,
    Traced,
    RedisRs,
    Amalgam,
    MultiTier,
    MemcachedGetOrLoad,
    MemcachedGet,
    AsyncMemcached,
    BatchOrLoad,
    BatchGet,
    Mget,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::RedisAttached => "Redis attached",
            Self::MemcachedAttached => "memcached attached",
            Self::RedisRsCached => "redis-rs `cache-aio`",
            Self::GetOrLoad | Self::MemcachedGetOrLoad => "`get_or_load`",
            Self::Get | Self::MemcachedGet => "`get`",
            Self::Tagged => "`or_load` with a tag",
            Self::TwoTiers => "`get_or_load` past a tiny local tier",
            Self::Watched => "with a dashboard",
            Self::Traced => "with a dashboard, and `seawall.remote` in that span",
            Self::InRequest => "beside a request's span",
            Self::RedisRs => "redis-rs",
            Self::Amalgam => "amalgam-cache",
            Self::MultiTier => "multi-tier-cache",
            Self::AsyncMemcached => "async-memcached",
            Self::BatchOrLoad => "`entries.or_load`",
            Self::BatchGet => "`entries.get`",
            Self::Mget => "redis-rs `MGET`",
        }
    }

    /// Connects, and stores every article.
    pub async fn enter(self, venue: &Venue) -> Result<Entrant> {
        let Venue { articles, redis, memcached, keys_per_read, most_tasks } = venue;
        let local = self <= Self::RedisRsCached;
        let course = Course { keys: articles.keys.len(), keys_per_read: *keys_per_read, local };
        macro_rules! enter {
            ($reader:expr) => {
                Entrant::new(self.name(), course, $reader.await?)
            };
        }
        macro_rules! ours {
            ($call:ident, $url:expr, $tiers:ident) => {
                enter!(Ours::<{ call::$call }>::new(self as u8, $url, Tiers::$tiers, articles))
            };
        }
        Ok(match self {
            Self::Embedded => ours!(GET_OR_LOAD, None, Roomy),
            Self::RedisAttached => ours!(GET_OR_LOAD, Some(redis.url()), Roomy),
            Self::MemcachedAttached => ours!(GET_OR_LOAD, Some(memcached.url()), Roomy),
            Self::GetOrLoad => ours!(GET_OR_LOAD, Some(redis.url()), RemoteOnly),
            Self::Get => ours!(GET, Some(redis.url()), RemoteOnly),
            Self::Tagged => ours!(TAGGED, Some(redis.url()), RemoteOnly),
            Self::Watched => ours!(WATCHED, Some(redis.url()), RemoteOnly),
            Self::InRequest => ours!(IN_REQUEST, Some(redis.url()), RemoteOnly),
            Self::Traced => ours!(TRACED, Some(redis.url()), RemoteOnly),
            Self::TwoTiers => ours!(GET_OR_LOAD, Some(redis.url()), Tiny),
            Self::MemcachedGetOrLoad => ours!(GET_OR_LOAD, Some(memcached.url()), RemoteOnly),
            Self::MemcachedGet => ours!(GET, Some(memcached.url()), RemoteOnly),
            Self::BatchOrLoad => ours!(BATCH_OR_LOAD, Some(redis.url()), RemoteOnly),
            Self::BatchGet => ours!(BATCH_GET, Some(redis.url()), RemoteOnly),
            Self::RedisRs | Self::Mget | Self::RedisRsCached => {
                enter!(peers::RedisRs::new(redis, articles, local))
            }
            Self::Amalgam => enter!(peers::Amalgam::new(redis, articles)),
            Self::MultiTier => enter!(peers::MultiTier::new(redis, articles)),
            Self::AsyncMemcached => {
                enter!(peers::AsyncMemcached::new(memcached, articles, *most_tasks))
            }
        })
    }
}

pub struct Venue {
    articles: Arc<Articles>,
    redis: LazyCell<Arc<Redis>>,
    memcached: LazyCell<Arc<Memcached>>,
    keys_per_read: usize,
    most_tasks: usize,
}

impl Venue {
    pub fn new(articles: Arc<Articles>, keys_per_read: usize, most_tasks: usize) -> Self {
        let redis: LazyCell<_> = LazyCell::new(|| Arc::new(Redis::start()));
        let memcached: LazyCell<_> = LazyCell::new(|| Arc::new(roomy_memcached()));
        Self { articles, redis, memcached, keys_per_read, most_tasks }
    }
}

/// Large enough to evict nothing.
pub fn roomy_memcached() -> Memcached {
    Memcached::builder().args(["-m", "2048"]).start()
}
