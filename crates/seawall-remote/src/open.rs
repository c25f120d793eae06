//! Picks a store by a URL's scheme.

use std::sync::Arc;

use crate::fault::Fault;
use crate::store::Store;

/// The store that `url` names. No server is contacted yet.
///
/// | URL | Store |
/// |---|---|
/// | `redis://[[user]:password@]host[:port][/db]` | Redis or Valkey, a Cluster, or a proxy |
/// | `redis://[[user]:password@]host[:port],host[:port]` | a Cluster, by several of its nodes |
/// | `redis+unix://[[user]:password@]/path[?db=N]` | Redis or a proxy on a Unix socket |
/// | `redis+sentinel://[[user]:password@]host[:port],…/name[/db]` | the primary that these sentinels name |
/// | `memcached://[user:password@]host[:port]` | memcached or a proxy |
/// | `memcached+unix://[user:password@]/path` | the same on a Unix socket |
///
/// `rediss`, `rediss+sentinel` and `memcacheds` use TLS, and `valkey` may stand for `redis`.
///
/// | Option | With | Meaning |
/// |---|---|---|
/// | `ca` | TLS | a PEM file of the authorities to trust, in place of the system's |
/// | `cert`, `key` | TLS | PEM files of a client certificate and its key |
/// | `sentinel_username`, `sentinel_password` | Sentinel | what the sentinels themselves ask for |
/// | `warm_restart` | Redis | trust data that outlives a restart, which loses at most this many seconds |
///
/// # Errors
///
/// [`Fault::Config`], which quotes no part of the URL.
pub fn open(url: &str) -> Result<Arc<dyn Store>, Fault> {
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(unknown_scheme)?;
    let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
    match scheme.as_str() {
        "redis" | "rediss" | "redis+unix" | "redis+sentinel" | "rediss+sentinel" => {
            redis(&scheme, rest)
        }
        "memcached" | "memcacheds" | "memcached+unix" => memcached(&scheme, rest),
        _ => Err(unknown_scheme()),
    }
}

fn unknown_scheme() -> Fault {
    Fault::config(
        "the URL has no known scheme: start it with redis://, rediss://, redis+unix://, \
         redis+sentinel://, rediss+sentinel://, memcached://, memcacheds:// or memcached+unix://",
    )
}

#[cfg(feature = "redis")]
use crate::redis::open as redis;

#[cfg(not(feature = "redis"))]
fn redis(_: &str, _: &str) -> Result<Arc<dyn Store>, Fault> {
    Err(Fault::config("this build has no support for Redis: enable the Cargo feature `redis`"))
}

#[cfg(feature = "memcached")]
use crate::memcached::open as memcached;

#[cfg(not(feature = "memcached"))]
fn memcached(_: &str, _: &str) -> Result<Arc<dyn Store>, Fault> {
    Err(Fault::config(
        "this build has no support for memcached: enable the Cargo feature `memcached`",
    ))
}
