//! Opens a byte stream to a server: TCP, TLS or a Unix socket.

mod stream;
#[cfg(feature = "tls")]
mod tls;
#[cfg(not(feature = "tls"))]
#[path = "no_tls.rs"]
mod tls;

use std::{fmt, io};

use tokio::net::TcpStream;

pub(crate) use self::stream::Meter;
pub use self::stream::Stream;
use self::tls::Tls;
use crate::fault::Fault;
use crate::url::Url;

/// Where a server listens. Displayed, it is the node's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Tcp { host: String, port: u16 },
    Unix(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}

pub(crate) struct Dialer {
    tls: Option<Tls>,
}

impl Dialer {
    /// Takes the TLS options from `url`, and reads the files that they name.
    pub fn new(url: &mut Url<'_>, secure: bool) -> Result<Self, Fault> {
        let (ca, cert, key) = (url.take("ca"), url.take("cert"), url.take("key"));
        if !secure && (ca.is_some() || cert.is_some() || key.is_some()) {
            return Err(Fault::config(
                "the options ca, cert and key need TLS: use rediss://, rediss+sentinel:// or \
                 memcacheds://, or remove them",
            ));
        }
        if cert.is_some() != key.is_some() {
            return Err(Fault::config("the options cert and key go together: give both"));
        }
        let tls = secure.then(|| Tls::new(ca, cert.zip(key))).transpose()?;
        Ok(Self { tls })
    }

    pub async fn dial(&self, address: &Address) -> Result<Stream, Fault> {
        self.try_dial(address).await.map_err(|error| match tls::mismatch(&error) {
            Some(cause) => Fault::config(format!("{address}: {cause}")),
            None => Fault::unavailable(format!("cannot connect to {address}: {error}")),
        })
    }

    async fn try_dial(&self, address: &Address) -> io::Result<Stream> {
        match address {
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                match &self.tls {
                    Some(tls) => tls.secure(host, socket).await,
                    None => Ok(Stream::new(socket)),
                }
            }
            #[cfg(unix)]
            Address::Unix(path) => tokio::net::UnixStream::connect(path).await.map(Stream::new),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }
}
