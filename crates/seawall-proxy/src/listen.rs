//! The sockets that clients connect to.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::{fmt, io};

use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpSocket};

use crate::client;
use crate::config::Front;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

pub enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener),
}

/// A client's socket, on its way to a worker.
pub struct Accepted {
    pub socket: Socket,
    #[cfg_attr(not(unix), allow(dead_code))]
    is_tcp: bool,
}

impl Address {
    /// `host:port`, a port on loopback, or a path with its permissions or without.
    pub fn parse(text: &str) -> Result<(Self, Option<u32>), String> {
        if text.starts_with('/') {
            let Some((path, mode)) = text.rsplit_once(' ') else {
                return Ok((Self::Unix(text.into()), None));
            };
            let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode <= 0o777);
            let mode =
                mode.ok_or("`listen` takes permissions in octal after a path, such as 0660")?;
            return Ok((Self::Unix(path.trim_end().into()), Some(mode).filter(|mode| *mode != 0)));
        }
        let (host, port) =
            text.rsplit_once(':').map_or((None, text), |(host, port)| (Some(host), port));
        let port = port.parse().ok().filter(|port| *port != 0);
        let port =
            port.ok_or("`listen` takes host:port, a port from 1 to 65535, or an absolute path")?;
        // twemproxy takes `*` for loopback too.
        let Some(host) = host.filter(|host| *host != "*") else {
            return Ok((Self::Tcp((Ipv4Addr::LOCALHOST, port).into()), None));
        };
        let found = (host.trim_matches(['[', ']']), port).to_socket_addrs();
        let found =
            found.map_err(|cause| format!("the host of `listen` cannot be found: {cause}"))?;
        Ok((
            Self::Tcp(
                found
                    .min_by_key(SocketAddr::is_ipv6)
                    .ok_or("the host of `listen` has no address")?,
            ),
            None,
        ))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl Listener {
    pub fn bind(front: &Front) -> io::Result<Self> {
        match &front.address {
            Address::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                // On Windows this would let it share a port that is in use.
                socket.set_reuseaddr(cfg!(unix))?;
                socket.bind(*address)?;
                socket.listen(front.backlog).map(Self::Tcp)
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                use std::os::unix::fs::{FileTypeExt, PermissionsExt};
                // As twemproxy does, so that a new proxy can take the path while the old one drains.
                if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
                    std::fs::remove_file(path)?;
                }
                let socket = tokio::net::UnixSocket::new_stream()?;
                socket.bind(path)?;
                if let Some(mode) = front.mode {
                    std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
                }
                socket.listen(front.backlog).map(Self::Unix)
            }
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        Ok(match self {
            Self::Tcp(listener) => {
                Accepted { socket: listener.accept().await?.0.into_std()?.into(), is_tcp: true }
            }
            #[cfg(unix)]
            Self::Unix(listener) => {
                Accepted { socket: listener.accept().await?.0.into_std()?.into(), is_tcp: false }
            }
        })
    }
}

impl Accepted {
    /// Puts it on the current runtime.
    pub fn adopt(self, front: &Front) -> io::Result<Box<dyn client::Socket>> {
        #[cfg(unix)]
        if !self.is_tcp {
            return Ok(Box::new(tokio::net::UnixStream::from_std(self.socket.into())?));
        }
        let stream = tokio::net::TcpStream::from_std(self.socket.into())?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_keepalive(front.tcpkeepalive)?;
        Ok(Box::new(stream))
    }
}
