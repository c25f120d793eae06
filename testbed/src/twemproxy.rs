//! twemproxy in front of Redis or memcached.

use crate::process::deref_to_process;
use crate::{Memcached, Proxy, Redis};

/// A twemproxy with one ketama pool. The back ends are the caller's to keep alive.
pub struct Twemproxy {
    process: Proxy,
    scheme: &'static str,
}

deref_to_process!(Twemproxy);

impl Twemproxy {
    /// Starts a proxy over Redis servers that have no password.
    pub fn over_redis<'r>(servers: impl IntoIterator<Item = &'r Redis>) -> Self {
        Self::start("redis", servers.into_iter().map(|server| server.address()))
    }

    /// Starts a proxy over memcached servers that have no password.
    pub fn over_memcached<'m>(servers: impl IntoIterator<Item = &'m Memcached>) -> Self {
        Self::start("memcached", servers.into_iter().map(|server| server.address()))
    }

    fn start(scheme: &'static str, addresses: impl Iterator<Item = String>) -> Self {
        // The default hash puts similar keys on one server, and tests want them spread.
        let mut pool = format!(
            "pool:\n  listen: LISTEN\n  redis: {}\n  hash: md5\n  servers:\n",
            scheme == "redis"
        );
        pool.extend(addresses.map(|address| format!("    - {address}:1\n")));
        Self { process: Proxy::start(&[Proxy::nutcracker()], "nutcracker.yml", &pool), scheme }
    }

    /// The URL for `Seawall::connect`.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address())
    }
}
