//! One memcached server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use crate::process::{Site, deref_to_process};
use crate::{Certificates, Process, Transport};

const SOCKET: &str = "memcached.sock";
const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));

/// The settings of a [`Memcached`].
#[derive(Clone, Default)]
pub struct MemcachedBuilder {
    args: Vec<String>,
    user: Option<(String, String)>,
    transport: Transport,
}

impl MemcachedBuilder {
    /// Adds arguments, such as `["-m", "8"]`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Requires this login, through an authentication file. It goes into the URL unescaped.
    pub fn user(self, name: &str, password: &str) -> Self {
        Self { user: Some((name.into(), password.into())), ..self }
    }

    /// Serves TLS.
    pub fn tls(self) -> Self {
        Self { transport: Transport::Tls, ..self }
    }

    /// Serves TLS, and requires client certificates.
    pub fn mutual_tls(self) -> Self {
        Self { transport: Transport::MutualTls, ..self }
    }

    /// Serves only a Unix socket.
    pub fn unix(self) -> Self {
        Self { transport: Transport::Unix, ..self }
    }

    /// Spills items of over 128 bytes to a file of 256 MB once they have been idle for a second.
    pub fn extstore(self) -> Self {
        let file = "ext_page_size=8,ext_wbuf_size=2,ext_path=extstore:256M";
        self.args(["-o", file, "-o", "ext_item_size=128,ext_item_age=1,ext_max_sleep=10000"])
    }

    /// Starts the server and waits until it answers.
    pub fn start(self) -> Memcached {
        let certificates = Certificates::needed_by(self.transport);
        let settings = self.clone();
        let process = Process::start(
            |site| self.command(site, certificates.as_ref()),
            move |site| settings.ask(site, b"version").is_ok_and(|reply| !reply.is_empty()),
        );
        Memcached { process, certificates, settings: self }
    }

    fn command(&self, site: &Site, certificates: Option<&Certificates>) -> Command {
        let mut command = Command::new("memcached");
        command.args(["-U", "0"]).args(&self.args);
        if rustix::process::geteuid().is_root() {
            // It insists on being told a user, and no other could read its folder.
            command.args(["-u", "root"]);
        }
        if self.transport == Transport::Unix {
            command.arg("-s").arg(site.path(SOCKET));
        } else {
            command.args(["-l", "127.0.0.1", "-p", &site.port().to_string()]);
        }
        if let Some((name, password)) = &self.user {
            command.arg("-Y").arg(site.write("users", &format!("{name}:{password}\n")));
        }
        if let Some(certificates) = certificates {
            let (certificate, key) = certificates.server();
            command.args(["-Z", "-l", &format!("notls:127.0.0.1:{}", site.side_port())]);
            command.args(["-o", &format!("ssl_chain_cert={}", certificate.display())]);
            command.args(["-o", &format!("ssl_key={}", key.display())]);
            if self.transport == Transport::MutualTls {
                let ca = certificates.ca();
                command.args(["-o", &format!("ssl_verify_mode=2,ssl_ca_cert={}", ca.display())]);
            }
        }
        command
    }

    fn ask(&self, site: &Site, request: &[u8]) -> io::Result<Vec<u8>> {
        let port = match self.transport {
            Transport::Tcp => site.port(),
            Transport::Tls | Transport::MutualTls => site.side_port(),
            Transport::Unix => {
                let stream = UnixStream::connect(site.path(SOCKET))?;
                stream.set_read_timeout(PATIENCE)?;
                return self.converse(stream, request);
            }
        };
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(PATIENCE)?;
        self.converse(stream, request)
    }

    fn converse(&self, stream: impl Read + Write, request: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = BufReader::new(stream);
        if let Some((name, password)) = &self.user {
            let login = format!("{name} {password}");
            let login = format!("set login 0 0 {}\r\n{login}\r\n", login.len());
            stream.get_mut().write_all(login.as_bytes())?;
            stream.skip_until(b'\n')?;
        }
        // The no-op's answer marks the end of a reply of any shape.
        stream.get_mut().write_all(&[request, b"\r\nmn\r\n"].concat())?;
        let mut reply = Vec::new();
        loop {
            if stream.read_until(b'\n', &mut reply)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(reply) = reply.strip_suffix(b"MN\r\n") {
                return Ok(reply.into());
            }
        }
    }
}

/// A memcached server.
pub struct Memcached {
    process: Process,
    certificates: Option<Certificates>,
    settings: MemcachedBuilder,
}

deref_to_process!(Memcached);

impl Memcached {
    /// Starts a server with no password, on TCP.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// For other settings.
    pub fn builder() -> MemcachedBuilder {
        MemcachedBuilder::default()
    }

    /// The URL for `Seawall::connect`.
    pub fn url(&self) -> String {
        let MemcachedBuilder { user, transport, .. } = &self.settings;
        let login = user.as_ref().map(|(name, password)| format!("{name}:{password}@"));
        let login = login.unwrap_or_default();
        match &self.certificates {
            Some(files) => {
                format!("memcacheds://{login}localhost:{}?{}", self.port(), files.query(*transport))
            }
            None if *transport == Transport::Unix => {
                format!("memcached+unix://{login}{}", self.site.path(SOCKET).display())
            }
            None => format!("memcached://{login}{}", self.address()),
        }
    }

    /// The files behind a TLS server's URL.
    pub fn certificates(&self) -> &Certificates {
        self.certificates.as_ref().expect("this server has no TLS")
    }

    /// Sends commands, such as `"set k 0 0 1\r\nv"`, with no last line end. Returns all replies.
    pub fn command(&self, request: impl AsRef<[u8]>) -> String {
        let reply = self.settings.ask(&self.site, request.as_ref());
        String::from_utf8_lossy(&reply.expect("memcached did not answer")).into_owned()
    }

    /// One counter of `stats`.
    pub fn stat(&self, name: &str) -> u64 {
        let (stats, prefix) = (self.command("stats"), format!("STAT {name} "));
        let value = stats.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok());
        value.unwrap_or_else(|| panic!("memcached has no counter called {name}"))
    }
}
