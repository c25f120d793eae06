//! memcached 1.6, directly or behind a proxy.
//!
//! Only classic commands are used, which twemproxy passes, so there is no need to tell the two
//! apart.

mod batch;
#[cfg(fuzzing)]
pub mod fuzz;
mod listing;
mod pipeline;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use self::batch::Outage;
use self::pipeline::Pipeline;
use self::wire::{Answer, Exchange};
use crate::dial::{Address, Dialer};
use crate::endpoint::{Endpoint, Protocol};
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Reply, Request};
use crate::store::{Connection, Facts, Layout, Limits, Listener, Status, Store};
use crate::url::{Credentials, Url};

const PORT: u16 = 11211;
/// Never written.
const PROBE_KEY: &[u8] = b"seawall:probe";

pub(crate) fn open(scheme: &str, rest: &str) -> Result<Arc<dyn Store>, Fault> {
    let Endpoint { address, dialer, credentials, .. } = only_server(scheme, rest)?;
    let login =
        credentials.and_then(|Credentials { user, password }| Some(user? + " " + &password));
    Ok(Arc::new(Memcached(Arc::new(Server { address, dialer, login, outage: Arc::default() }))))
}

pub(crate) fn only_server(scheme: &str, rest: &str) -> Result<Endpoint, Fault> {
    let mut url = Url::parse(rest)?;
    let address = if scheme == "memcached+unix" { url.socket()? } else { only_host(&url)? };
    let dialer = Dialer::new(&mut url, scheme == "memcacheds")?.into();
    url.finish("ca, cert and key, with TLS")?;
    let credentials = url.credentials;
    if credentials.as_ref().is_some_and(|given| given.user.is_none() || given.password.is_empty()) {
        return Err(Fault::config(
            "memcached needs both a user name and a password: write user:password@ in the URL",
        ));
    }
    Ok(Endpoint { protocol: Protocol::Memcached, credentials, db: 0, address, dialer })
}

fn only_host(url: &Url<'_>) -> Result<Address, Fault> {
    let Ok([address]) = <[_; 1]>::try_from(url.hosts(PORT)?) else {
        return Err(Fault::config("a memcached URL names one server: give one host, or a proxy"));
    };
    if !url.segments()?.is_empty() {
        return Err(Fault::config("memcached has no databases: remove the URL's path"));
    }
    Ok(address)
}

struct Memcached(Arc<Server>);

struct Server {
    address: Address,
    dialer: Arc<Dialer>,
    login: Option<String>,
    outage: Arc<Outage>,
}

impl Store for Memcached {
    fn limits(&self) -> Limits {
        Limits { longest_key: wire::LONGEST_KEY, rewind: None }
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        Box::pin(async { Ok(Layout::single(self.0.address.to_string(), false)) })
    }

    fn connect<'a>(
        &'a self,
        _: &'a str,
        _: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async {
            let pipeline = self.0.connect().await?;
            Ok(Arc::new(Node { server: Arc::clone(&self.0), pipeline }) as _)
        })
    }
}

impl Server {
    async fn connect(&self) -> Result<Pipeline, Fault> {
        let Self { address, dialer, login, outage } = self;
        let pipeline = Pipeline::start(dialer.dial(address).await?, address, Arc::clone(outage));
        // A login is a `set`, which a server that wants none would store for anyone to read.
        if pipeline.ask(|exchange| exchange.get([PROBE_KEY])).await? != Answer::Denied {
            return Ok(pipeline);
        }
        let Some(login) = login else {
            return Err(Fault::config(format!(
                "{address} wants a password: give it in the URL, as in \
                 memcached://user:password@host"
            )));
        };
        match pipeline.ask(|exchange| exchange.set(b"auth", login.as_bytes(), None)).await? {
            Answer::Stored => Ok(pipeline),
            _ => Err(Fault::config(format!(
                "{address} rejected the user name or password: correct them in the URL, \
                 percent-encoded"
            ))),
        }
    }
}

struct Node {
    server: Arc<Server>,
    pipeline: Pipeline,
}

impl Node {
    /// For a command that a proxy may not know.
    async fn ask_bluntly(&self, write: impl FnOnce(&mut Exchange)) -> Result<Answer, Fault> {
        self.probe().await?;
        match self.pipeline.ask(write).await {
            Ok(answer) => Ok(answer),
            Err(_) => {
                // If it was well before and is well after, it hung up on the command.
                self.server.connect().await?;
                Ok(Answer::Failed("it hung up, as a proxy does".into()))
            }
        }
    }
}

impl Connection for Node {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        Box::pin(batch::send(&self.pipeline, &self.server.outage, requests))
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async {
            // Any answer will do. An error is a proxy's, about just one of the servers behind it.
            self.pipeline.ask(|exchange| exchange.get([PROBE_KEY])).await?;
            Ok(Status::default())
        })
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        self.spooled_keys(prefix)
    }

    fn sizes(&self) -> BoxStream<'_, Result<Vec<u32>, Fault>> {
        Box::pin(self.items().map_ok(|items| items.into_iter().map(|(_, size)| size).collect()))
    }

    fn facts(&self) -> BoxFuture<'_, Result<Facts, Fault>> {
        Box::pin(async {
            let mut fields = BTreeMap::new();
            for group in [" slabs", "", " settings"] {
                match self.ask_bluntly(|exchange| exchange.stats(group)).await? {
                    Answer::Stats(more) => fields.extend(more),
                    _ => return Ok(Facts::Hidden),
                }
            }
            // A proxy may answer with figures of its own.
            Ok(if fields.contains_key("growth_factor") {
                Facts::Memcached(fields)
            } else {
                Facts::Hidden
            })
        })
    }

    fn traffic(&self) -> u64 {
        self.pipeline.traffic()
    }
}
