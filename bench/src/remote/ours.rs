//! Seawall's ways of reading.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use seawall::{Cache, Seawall};
use tracing::{Instrument, Span};

use super::articles::{Article, Articles};
use super::heat::{Reader, expect};
use crate::watching::Watcher;

pub const TTL: Duration = Duration::from_secs(3600);
/// For every client that has a deadline. A benchmark queues all it can, which is not an outage.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A remote call has a span only within another.
static REQUEST: LazyLock<Span> = LazyLock::new(|| tracing::info_span!("request"));

/// Constants rather than an enum, so that each way's future holds only its own state.
pub mod call {
    pub const GET_OR_LOAD: u8 = 0;
    pub const GET: u8 = 1;
    pub const TAGGED: u8 = 2;
    pub const BATCH_OR_LOAD: u8 = 3;
    pub const BATCH_GET: u8 = 4;
    pub const WATCHED: u8 = 5;
    pub const TRACED: u8 = 6;
    pub const IN_REQUEST: u8 = 7;
}

pub enum Tiers {
    /// The local tier has room for every key.
    Roomy,
    /// The local tier is filled on each read, and has lost the entry by the next.
    Tiny,
    RemoteOnly,
}

pub struct Ours<const CALL: u8> {
    cache: Cache<String, Article>,
    articles: Arc<Articles>,
    _watcher: Option<Watcher>,
}

pub async fn connect(url: &str) -> Result<Seawall> {
    Ok(Seawall::builder().deadline(PATIENCE).connect(url).await?)
}

fn tags(key: &str) -> Vec<String> {
    vec![format!("about:{key}")]
}

async fn never<T>() -> Result<T> {
    Err(anyhow!("a read missed"))
}

impl<const CALL: u8> Ours<CALL> {
    /// `number` keeps its keys apart from the other contestants'.
    pub async fn new(
        number: u8,
        url: Option<String>,
        tiers: Tiers,
        articles: &Arc<Articles>,
    ) -> Result<Self> {
        let wall = match url {
            Some(url) => connect(&url).await?,
            None => Seawall::local(),
        };
        let builder = wall.cache(format!("news{number}")).ttl(TTL);
        let cache: Cache<String, Article> = match tiers {
            Tiers::Roomy => builder.capacity(2 * articles.keys.len()).build()?,
            Tiers::Tiny => builder.capacity(1).build()?,
            Tiers::RemoteOnly => builder.remote_only().build()?,
        };
        for (nth, keys) in articles.keys.chunks(100).enumerate() {
            let values = (nth * 100..).take(keys.len()).map(|id| articles.get(id));
            match CALL {
                call::TAGGED => cache.entries(keys).tags(|key| tags(key)).set(values).await?,
                _ => cache.entries(keys).set(values).await?,
            }
        }
        let _watcher = matches!(CALL, call::WATCHED | call::TRACED)
            .then(|| Watcher::start(&wall))
            .transpose()?;
        Ok(Self { cache, articles: articles.clone(), _watcher })
    }
}

macro_rules! reader {
    ($call:ident, |$cache:ident, $keys:ident| $read:expr) => {
        impl Reader for Ours<{ call::$call }> {
            async fn read(&self, _: usize, ids: Range<usize>) -> Result<()> {
                let ($cache, $keys) = (&self.cache, &self.articles.keys[ids.clone()]);
                expect(ids, $read.iter().map(|found| Some(found.as_ref()?.id)))
            }

            fn remote_hits(&self) -> u64 {
                self.cache.stats().remote_hits
            }
        }
    };
}

reader!(GET_OR_LOAD, |cache, keys| [cache.get_or_load(&keys[0], never).await?]);
reader!(WATCHED, |cache, keys| [cache.get_or_load(&keys[0], never).await?]);
reader!(TRACED, |cache, keys| [cache
    .get_or_load(&keys[0], never)
    .instrument(REQUEST.clone())
    .await?]);
// It pays for the request's own span, and makes the call outside that.
reader!(IN_REQUEST, |cache, keys| {
    let (span, mut read) = (REQUEST.clone(), pin!(cache.get_or_load(&keys[0], never)));
    let found = poll_fn(|context| {
        span.in_scope(|| ());
        read.as_mut().poll(context)
    });
    let found = found.await?;
    span.in_scope(|| [found])
});
reader!(GET, |cache, keys| [cache.get(&keys[0]).await?]);
reader!(TAGGED, |cache, keys| [cache
    .entry(&keys[0])
    .tags(|| tags(&keys[0]))
    .or_load(never)
    .await?]);
reader!(BATCH_OR_LOAD, |cache, keys| cache.entries(keys).or_load(|_| never::<Vec<_>>()).await?);
reader!(BATCH_GET, |cache, keys| cache.entries(keys).get().await?);
