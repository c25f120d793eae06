//! Picks a store by a URL's scheme.

use std::sync::Arc;

use crate::endpoint::{Endpoint, Protocol};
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
    match split(url)? {
        #[cfg(feature = "redis")]
        (Protocol::Redis, scheme, rest) => crate::redis::open(&scheme, rest),
        #[cfg(feature = "memcached")]
        (Protocol::Memcached, scheme, rest) => crate::memcached::open(&scheme, rest),
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        (protocol, ..) => Err(not_built(protocol)),
    }
}

/// The one server that `url` names, in any form that [`open`] takes but Sentinel's and a list.
///
/// # Errors
///
/// [`Fault::Config`], which quotes no part of the URL.
pub fn endpoint(url: &str) -> Result<Endpoint, Fault> {
    match split(url)? {
        #[cfg(feature = "redis")]
        (Protocol::Redis, scheme, rest) => crate::redis::only_server(&scheme, rest),
        #[cfg(feature = "memcached")]
        (Protocol::Memcached, scheme, rest) => crate::memcached::only_server(&scheme, rest),
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        (protocol, ..) => Err(not_built(protocol)),
    }
}

fn split(url: &str) -> Result<(Protocol, String, &str), Fault> {
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(unknown_scheme)?;
    let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
    let protocol = match scheme.as_str() {
        "redis" | "rediss" | "redis+unix" | "redis+sentinel" | "rediss+sentinel" => Protocol::Redis,
        "memcached" | "memcacheds" | "memcached+unix" => Protocol::Memcached,
        _ => return Err(unknown_scheme()),
    };
    Ok((protocol, scheme, rest))
}

fn unknown_scheme() -> Fault {
    Fault::config(
        "the URL has no known scheme: start it with redis://, rediss://, redis+unix://, \
         redis+sentinel://, rediss+sentinel://, memcached://, memcacheds:// or memcached+unix://",
    )
}

fn not_built(protocol: Protocol) -> Fault {
    let (server, feature) = match protocol {
        Protocol::Redis => ("Redis", "redis"),
        Protocol::Memcached => ("memcached", "memcached"),
    };
    Fault::config(format!(
        "this build has no support for {server}: enable the Cargo feature `{feature}`"
    ))
}
