//! One server, for a program that speaks to it by itself.

use std::fmt;
use std::sync::Arc;

use crate::dial::{Address, Dialer, Stream};
use crate::fault::Fault;
use crate::url::Credentials;

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RESP.
    Redis,
    /// memcached's text protocol.
    Memcached,
}

/// How to reach one server; see [`endpoint`](crate::endpoint()). Displayed, it is its address.
#[derive(Clone)]
pub struct Endpoint {
    /// What it speaks.
    pub protocol: Protocol,
    /// What to log in with.
    pub credentials: Option<Credentials>,
    /// The Redis database.
    pub db: u32,
    pub(crate) address: Address,
    pub(crate) dialer: Arc<Dialer>,
}

impl Endpoint {
    /// Opens a stream, with TLS if its URL asked for that. It does not log in.
    pub async fn dial(&self) -> Result<Stream, Fault> {
        self.dialer.dial(&self.address).await
    }

    /// The same for two URLs that differ only in how they are written, or in who logs in.
    pub fn identity(&self) -> String {
        format!("{:?} {} {}", self.protocol, self.address, self.db)
    }

    /// What twemproxy and libmemcached call it in a ring, unless it is given a name.
    pub fn ring_name(&self) -> String {
        match &self.address {
            Address::Tcp { host, port: 11211 } => host.clone(),
            Address::Tcp { host, port } => format!("{host}:{port}"),
            Address::Unix(path) => format!("{path}:"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
