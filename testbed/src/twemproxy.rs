//! twemproxy in front of Redis or memcached.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use crate::process::{Site, deref_to_process};
use crate::{Memcached, Process, Redis};

/// Debian's place for it, which is not on an ordinary user's path.
const SBIN: &str = "/usr/sbin/nutcracker";

/// A twemproxy with one ketama pool. The back ends are the caller's to keep alive.
pub struct Twemproxy {
    process: Process,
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
        let mut pool = format!("  redis: {}\n  hash: md5\n  servers:\n", scheme == "redis");
        pool.extend(addresses.map(|address| format!("    - {address}:1\n")));
        let command = |site: &Site| {
            let mut command =
                Command::new(if Path::new(SBIN).exists() { SBIN } else { "nutcracker" });
            let config = format!("pool:\n  listen: 127.0.0.1:{}\n{pool}", site.port());
            command.arg("-c").arg(site.write("nutcracker.yml", &config));
            command.args(["-a", "127.0.0.1", "-s", &site.side_port().to_string()]);
            command
        };
        let listens = |site: &Site| TcpStream::connect((Ipv4Addr::LOCALHOST, site.port())).is_ok();
        Self { process: Process::start(command, listens), scheme }
    }

    /// The URL for `Seawall::connect`.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address())
    }
}
