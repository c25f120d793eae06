//! `[proxy.NAME]` in a `seawall.toml`.

use std::path::Path;
use std::time::Duration;

use seawall_remote::file::value::{count, declared, duration, period, secret, text, truth};
use seawall_remote::file::{self, Servers, Table, Value};

use super::{Draft, PoolConfig};
use crate::Error;

/// Without one, a mirror would never notice that a side has frozen.
const TIMEOUT: Duration = Duration::from_secs(1);

pub fn read(path: &Path) -> Result<Vec<PoolConfig>, Error> {
    file::read(path, |file| {
        let mut remote = file.section("remote")?;
        let servers = Servers::read(file, remote.as_mut())?;
        if let Some(remote) = &mut remote {
            remote.skip(&["namespace", "deadline", "coherence_bound"]);
            remote.finish()?;
        }
        file.named_sections("proxy")?
            .into_iter()
            .map(|(name, table)| pool(name, table, &servers))
            .collect()
    })
}

fn pool(name: &str, mut table: Table<'_>, servers: &Servers) -> Result<PoolConfig, Error> {
    macro_rules! take {
        ($key:literal, $parse:expr) => {
            table.take($key, $parse)?.map(|(value, _)| value)
        };
    }
    let file = |value: &Value<'_>| text(value).map(Into::into);
    let pool = take!("pool", |value| declared(value, "pool", &servers.names()));
    let draft = Draft {
        listen: take!("listen", text),
        backlog: take!("backlog", count),
        tcpkeepalive: take!("tcpkeepalive", truth),
        client_connections: take!("client_connections", count),
        username: take!("username", text),
        password: take!("password", secret),
        tls_cert: take!("tls_cert", file),
        tls_key: take!("tls_key", file),
        tls_client_ca: take!("tls_client_ca", file),
        timeout: take!("timeout", period).unwrap_or(Some(TIMEOUT)),
        preconnect: take!("preconnect", truth),
        server_connections: take!("server_connections", count),
        auto_eject_hosts: take!("auto_eject_hosts", truth),
        server_failure_limit: take!("server_failure_limit", count),
        server_retry_timeout: take!("server_retry_timeout", duration),
        hot_keys: take!("hot_keys", truth),
        coherence_bound: take!("coherence_bound", duration),
        stampede_wait: take!("stampede_wait", period).flatten(),
    };
    table.finish()?;
    let wrong = |fault: &str| table.place.error(format_args!("[proxy.{name}]: {fault}"));
    let servers = pool.map_or(servers.main.as_ref(), |pool| servers.get(&pool));
    let servers =
        servers.ok_or_else(|| wrong("it needs a `pool`, or a [remote] beside it"))?.clone()?;
    draft.finish(name, &servers, &table.place.folder()).map_err(|fault| wrong(&fault))
}
