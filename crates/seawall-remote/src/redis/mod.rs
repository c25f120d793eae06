//! Redis 7 and later, and Valkey: standalone, under Sentinel, as a Cluster or behind a proxy.
//!
//! redis-rs speaks the protocol, on one multiplexed connection per node. Its Cluster and Sentinel
//! clients hide which node answered, and a node's identity is what makes its data trustworthy.

mod batch;
pub(crate) mod cluster;
mod command;
mod connection;
mod detect;
mod errors;
mod identity;
mod link;
mod permissions;
mod scout;

mod sentinel;
mod settings;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use self::cluster::Cluster;
use self::connection::{Node, Route};
use self::detect::Kind;
use self::link::Link;
use self::scout::Scout;
use self::settings::Settings;
use crate::dial::Address;
use crate::endpoint::{Endpoint, Protocol};
use crate::fault::Fault;
use crate::store::{Connection, Layout, Limits, Listener, Store};

/// twemproxy needs a key to fit in one of its buffers.
const LONGEST_KEY: usize = 8000;

pub(crate) fn open(scheme: &str, rest: &str) -> Result<Arc<dyn Store>, Fault> {
    Ok(Arc::new(Redis {
        settings: Settings::parse(scheme, rest)?,
        kind: OnceCell::new(),
        scout: Scout::default(),
        cluster: Arc::default(),
    }))
}

pub(crate) fn only_server(scheme: &str, rest: &str) -> Result<Endpoint, Fault> {
    let Settings { seeds, dialer, credentials, db, sentinel, .. } = Settings::parse(scheme, rest)?;
    let (Ok([address]), None) = (<[_; 1]>::try_from(seeds), sentinel) else {
        return Err(Fault::config("the URL names sentinels or several hosts: give one server"));
    };
    Ok(Endpoint { protocol: Protocol::Redis, credentials, db, address, dialer: dialer.into() })
}

struct Redis {
    settings: Settings,
    /// Found out once, since whether there is a channel must never change.
    kind: OnceCell<Kind>,
    scout: Scout,
    cluster: Arc<Cluster>,
}

impl Redis {
    async fn kind(&self) -> Result<Kind, Fault> {
        if self.settings.sentinel.is_some() {
            return Ok(Kind::Standalone);
        }
        self.kind.get_or_try_init(|| detect::kind(&self.settings)).await.copied()
    }
}

impl Store for Redis {
    fn limits(&self) -> Limits {
        Limits { longest_key: LONGEST_KEY, rewind: self.settings.warm_restart }
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        Box::pin(async {
            let Self { settings, scout, .. } = self;
            if let Some(sentinel) = &settings.sentinel {
                let primary = sentinel.primary(settings, scout).await?;
                return Ok(Layout::single(primary.to_string(), true));
            }
            match self.kind().await? {
                Kind::Cluster => self.cluster.layout(settings, scout).await,
                kind => Ok(Layout::single(settings.seeds[0].to_string(), kind != Kind::Proxy)),
            }
        })
    }

    fn connect<'a>(
        &'a self,
        node: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async move {
            let Settings { seeds, dialer, credentials, .. } = &self.settings;
            let route = match self.kind().await? {
                Kind::Standalone => Route::Standalone,
                Kind::Cluster => Route::Cluster(Arc::clone(&self.cluster)),
                Kind::Proxy => Route::Proxy,
            };
            let seed = seeds.iter().find(|seed| seed.to_string() == node).cloned();
            let address = seed.or_else(|| endpoint(node)).ok_or_else(|| {
                Fault::config(format!("{node} is not a node's name: take one from the layout"))
            })?;
            let listens = listener.is_some();
            let link =
                match Link::open(dialer, &address, credentials.as_ref(), listener.clone()).await {
                    // An announced hostname may mean something only within the Cluster.
                    Err(fault @ Fault::Unavailable(_))
                        if let Some(alias) = self.cluster.alias(&address) =>
                    {
                        Link::open(dialer, &alias, credentials.as_ref(), listener)
                            .await
                            .map_err(|_| fault)?
                    }
                    opened => opened?,
                };
            let node = Node::start(link, route, &self.settings, listens).await;
            // Whoever named it has an old view.
            if node.as_ref().is_err_and(identity::is_replica) {
                self.scout.move_on();
            }
            Ok(Arc::new(node?) as _)
        })
    }
}

/// Reads `host:port`. Redis writes an IPv6 address with no brackets, and a node's name has them.
fn endpoint(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    Some(Address::Tcp { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
}
