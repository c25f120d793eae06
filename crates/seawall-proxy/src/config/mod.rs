//! The proxy's pools, from twemproxy's file or from `seawall.toml`.

pub(crate) mod nutcracker;
mod tls;
pub(crate) mod toml;

use std::collections::HashMap;
use std::fmt;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use seawall_remote::checkup::{Checkup, Severity};
use seawall_remote::route::{self, Pool};
use seawall_remote::{Credentials, Endpoint, Protocol};
use tokio_rustls::TlsAcceptor;

use crate::Error;
use crate::limits;
use crate::listen::Address;

/// A proxy's file, read and checked whole.
pub struct Config {
    pub(crate) pools: Vec<PoolConfig>,
}

pub(crate) struct PoolConfig {
    pub front: Front,
    pub protocol: Protocol,
    pub urls: Pool<String>,
    pub servers: Pool<Endpoint>,
    pub settings: Settings,
}

/// How clients reach a pool.
#[derive(Clone)]
pub(crate) struct Front {
    pub address: Address,
    /// A Unix socket's permissions.
    pub mode: Option<u32>,
    pub backlog: u32,
    pub tcpkeepalive: bool,
    pub most_clients: usize,
    pub login: Option<Credentials>,
    pub tls: Option<TlsAcceptor>,
}

/// How a pool treats its servers.
#[derive(Clone)]
pub(crate) struct Settings {
    pub name: String,
    pub timeout: Option<Duration>,
    pub preconnect: bool,
    pub server_connections: usize,
    pub auto_eject_hosts: bool,
    pub server_failure_limit: u32,
    pub server_retry_timeout: Duration,
    /// `None` leaves it to the command line.
    pub hot_keys: Option<bool>,
    pub coherence_bound: Duration,
    pub stampede_wait: Option<Duration>,
}

/// A pool's keys as either file gives them. `None` takes the default.
#[derive(Default)]
struct Draft {
    listen: Option<String>,
    backlog: Option<u32>,
    tcpkeepalive: Option<bool>,
    client_connections: Option<usize>,
    username: Option<String>,
    password: Option<String>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    tls_client_ca: Option<PathBuf>,
    timeout: Option<Duration>,
    preconnect: Option<bool>,
    server_connections: Option<usize>,
    auto_eject_hosts: Option<bool>,
    server_failure_limit: Option<u32>,
    server_retry_timeout: Option<Duration>,
    hot_keys: Option<bool>,
    coherence_bound: Option<Duration>,
    stampede_wait: Option<Duration>,
}

const MOST_CONNECTIONS: usize = 256;
/// Longer times are as good as for ever, and could overflow a clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

impl Config {
    /// Reads a file whose name ends in `.toml` as a `seawall.toml`, and any other as twemproxy's.
    ///
    /// # Errors
    /// The first mistake, with its place. It quotes no password.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_toml =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let pools = if is_toml { toml::read(path)? } else { nutcracker::read(path)? };
        let wrong = |fault: &dyn fmt::Display| Err(Error(format!("{}: {fault}", path.display())));
        for (at, pool) in pools.iter().enumerate() {
            if let Some(twin) =
                pools[..at].iter().find(|other| other.front.address == pool.front.address)
            {
                let (one, other) = (&twin.settings.name, &pool.settings.name);
                return wrong(&format_args!(
                    "the pools {one:?} and {other:?} both listen on {}",
                    pool.front.address
                ));
            }
        }
        match pools.is_empty() {
            true if is_toml => {
                wrong(&"there is nothing to serve; add a [proxy.NAME] with a `listen`")
            }
            true => wrong(&"there is no pool in the file"),
            false => Ok(Self { pools }),
        }
    }

    /// Examines the servers of each pool, as those of a twemproxy that runs by this file.
    pub async fn check_twemproxy(&self, checkup: &mut Checkup, deadline: Duration) {
        for PoolConfig { urls, settings, .. } in &self.pools {
            let name = format!("twemproxy's pool {}", settings.name);
            if settings.auto_eject_hosts {
                checkup.findings.push(Severity::Error.of(
                    "twemproxy",
                    &name,
                    "it has auto_eject_hosts, so a server that comes back serves what was invalidated while it was out",
                    "set auto_eject_hosts: false, or run `seawall proxy` with the same file",
                ));
            }
            if urls.rings().iter().any(route::Ring::is_random) && urls.members().count() > 1 {
                checkup.findings.push(Severity::Error.of(
                    "twemproxy",
                    &name,
                    "its distribution is random, so an invalidation reaches only one of a key's copies",
                    "set distribution: ketama",
                ));
            }
            checkup.examine(&name, urls, deadline).await;
        }
    }
}

/// Each write would then be applied twice. A name that cannot be looked up just now passes.
fn reach_one_server(servers: &Pool<Endpoint>) -> bool {
    let mut spellings = HashMap::new();
    servers.members().map(|member| &member.node).any(|server| {
        let mut addresses = server.to_string().to_socket_addrs().into_iter().flatten();
        addresses.any(|at| {
            spellings
                .insert((at, server.db), server.identity())
                .is_some_and(|other| other != server.identity())
        })
    })
}

/// It holds passwords.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.pools.iter().map(|pool| &pool.settings.name)).finish()
    }
}

impl Draft {
    /// `folder` is where paths start from.
    fn finish(self, name: &str, urls: &Pool<String>, folder: &Path) -> Result<PoolConfig, String> {
        let servers = urls.map(|member| seawall_remote::endpoint(&member.node));
        if let Some(fault) = servers.members().find_map(|member| member.node.as_ref().err()) {
            return Err(format!("a server cannot be used: {fault}"));
        }
        let servers = servers.map(|member| member.node.clone().expect("each was checked"));
        let protocol = servers.rings()[0].members()[0].node.protocol;
        let is_pair = matches!(servers, route::Pool::Pair(..));
        let faults = [
            (
                servers.members().any(|member| member.node.protocol != protocol),
                "its servers must all be Redis, or all memcached",
            ),
            (
                is_pair && self.auto_eject_hosts == Some(true),
                "a mirror or a migration fails over by itself; remove `auto_eject_hosts`",
            ),
            (
                is_pair && servers.rings().iter().any(route::Ring::is_random),
                "a side cannot have the distribution `random`",
            ),
            (self.server_connections == Some(0), "`server_connections` takes 1 or more"),
            (
                is_pair && reach_one_server(&servers),
                "both sides reach one server, by different addresses; write it the same way in both",
            ),
            (self.username.is_some() && self.password.is_none(), "`username` needs a `password`"),
            (
                protocol == Protocol::Memcached
                    && self.password.is_some()
                    && self.username.is_none(),
                "memcached's clients log in with a name too; add `username`",
            ),
            (
                self.tls_cert.is_some() != self.tls_key.is_some(),
                "`tls_cert` and `tls_key` go together; give both",
            ),
            (
                self.tls_client_ca.is_some() && self.tls_cert.is_none(),
                "`tls_client_ca` needs `tls_cert` and `tls_key`",
            ),
        ];
        if let Some((_, fault)) = faults.iter().find(|(applies, _)| *applies) {
            return Err((*fault).into());
        }

        let (address, mode) =
            Address::parse(&self.listen.ok_or("it needs a `listen`, such as 127.0.0.1:22121")?)?;
        let [cert, key, ca] =
            [self.tls_cert, self.tls_key, self.tls_client_ca].map(|file| Some(folder.join(file?)));
        let front = Front {
            address,
            mode,
            backlog: self.backlog.unwrap_or(512),
            tcpkeepalive: self.tcpkeepalive.unwrap_or(false),
            most_clients: self
                .client_connections
                .filter(|most| *most > 0)
                .unwrap_or(limits::CLIENTS),
            login: self.password.map(|password| Credentials { user: self.username, password }),
            tls: cert
                .zip(key)
                .map(|(cert, key)| tls::acceptor(&cert, &key, ca.as_deref()))
                .transpose()?,
        };
        let unless_zero = |time: Option<Duration>| {
            time.filter(|time| !time.is_zero()).map(|time| time.min(LONGEST))
        };
        let settings = Settings {
            name: name.into(),
            timeout: unless_zero(self.timeout),
            preconnect: self.preconnect.unwrap_or(false),
            server_connections: self.server_connections.unwrap_or(1).min(MOST_CONNECTIONS),
            auto_eject_hosts: self.auto_eject_hosts.unwrap_or(false),
            server_failure_limit: self.server_failure_limit.unwrap_or(2),
            server_retry_timeout: self.server_retry_timeout.unwrap_or(Duration::from_secs(30)),
            hot_keys: self.hot_keys,
            coherence_bound: self.coherence_bound.unwrap_or(Duration::from_secs(1)),
            stampede_wait: unless_zero(self.stampede_wait),
        };
        Ok(PoolConfig { front, protocol, urls: urls.clone(), servers, settings })
    }
}
