//! One Redis or Valkey server.

use std::env;
use std::process::Command;
use std::time::Duration;

use redis::{Client, Connection, FromRedisValue, RedisResult};

use crate::process::{Site, deref_to_process};
use crate::{Certificates, Process, Transport, wait_until};

/// Administration goes through this whatever clients use, so it needs no TLS.
const SOCKET: &str = "redis.sock";

/// The settings of a [`Redis`].
#[derive(Clone, Default)]
pub struct RedisBuilder {
    args: Vec<String>,
    password: Option<String>,
    user: Option<(String, String)>,
    transport: Transport,
    clustered: bool,
}

impl RedisBuilder {
    /// Adds arguments, such as `["--maxmemory", "4mb"]`. Nothing is saved to disk unless asked.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Requires a password of the default user. It goes into the URL unescaped.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self
    }

    /// Adds an ACL user who may do anything, for the URL, and locks the default user.
    pub fn user(mut self, name: &str, password: &str) -> Self {
        self.password.get_or_insert_with(|| "administrator".into());
        self.user = Some((name.into(), password.into()));
        self.args(["--user", name, "on", &format!(">{password}"), "~*", "&*", "+@all"])
    }

    /// Serves only TLS.
    pub fn tls(self) -> Self {
        Self { transport: Transport::Tls, ..self }
    }

    /// Serves only TLS, and requires client certificates.
    pub fn mutual_tls(self) -> Self {
        Self { transport: Transport::MutualTls, ..self }
    }

    /// Serves only a Unix socket.
    pub fn unix(self) -> Self {
        Self { transport: Transport::Unix, ..self }
    }

    pub(crate) fn clustered(self) -> Self {
        Self { clustered: true, ..self }
    }

    /// Starts the server and waits until it answers.
    pub fn start(self) -> Redis {
        let certificates = Certificates::needed_by(self.transport);
        let password = self.password.clone();
        let process = Process::start(
            |site| self.command(site, certificates.as_ref()),
            move |site| {
                connect(site, password.as_deref())
                    .is_ok_and(|mut admin| redis::cmd("PING").exec(&mut admin).is_ok())
            },
        );
        Redis { process, certificates, settings: self }
    }

    fn command(&self, site: &Site, certificates: Option<&Certificates>) -> Command {
        let program = env::var_os("SEAWALL_REDIS_SERVER").unwrap_or("redis-server".into());
        let mut command = Command::new(program);
        // Sentinel records roles by rewriting this file, so there has to be one.
        command.arg(site.write("redis.conf", "")).args(&self.args);
        let port = if self.transport == Transport::Tcp { site.port() } else { 0 };
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
        command.arg("--unixsocket").arg(site.path(SOCKET));
        if !self.args.iter().any(|arg| arg == "--save" || arg == "--sentinel") {
            command.args(["--save", ""]);
        }
        if let Some(password) = &self.password {
            command.args(["--requirepass", password, "--masterauth", password]);
        }
        if self.clustered {
            let bus = site.side_port().to_string();
            command.args(["--cluster-enabled", "yes", "--cluster-port", &bus]);
        }
        if let Some(certificates) = certificates {
            let (certificate, key) = certificates.server();
            let mutual = if self.transport == Transport::MutualTls { "yes" } else { "no" };
            command.args(["--tls-port", &site.port().to_string(), "--tls-auth-clients", mutual]);
            command.arg("--tls-cert-file").arg(certificate).arg("--tls-key-file").arg(key);
            command.arg("--tls-ca-cert-file").arg(certificates.ca());
        }
        command
    }
}

fn connect(site: &Site, password: Option<&str>) -> RedisResult<Connection> {
    let patience = Duration::from_secs(10);
    let login = password.map(|password| format!("?pass={password}")).unwrap_or_default();
    let client = Client::open(format!("redis+unix://{}{login}", site.path(SOCKET).display()))?;
    let connection = client.get_connection_with_timeout(patience)?;
    connection.set_read_timeout(Some(patience))?;
    Ok(connection)
}

/// A Redis or Valkey server.
pub struct Redis {
    process: Process,
    certificates: Option<Certificates>,
    settings: RedisBuilder,
}

deref_to_process!(Redis);

impl Redis {
    /// Starts a server with no password, on TCP.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// For other settings.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// The URL for `Seawall::connect`.
    pub fn url(&self) -> String {
        let (login, transport) = (self.login(), self.settings.transport);
        match &self.certificates {
            Some(files) => {
                format!("rediss://{login}localhost:{}?{}", self.port(), files.query(transport))
            }
            None if transport == Transport::Unix => {
                format!("redis+unix://{login}{}", self.site.path(SOCKET).display())
            }
            None => format!("redis://{login}{}", self.address()),
        }
    }

    pub(crate) fn login(&self) -> String {
        match (&self.settings.user, &self.settings.password) {
            (Some((name, password)), _) => format!("{name}:{password}@"),
            (None, Some(password)) => format!(":{password}@"),
            (None, None) => String::new(),
        }
    }

    pub(crate) fn password(&self) -> Option<&str> {
        self.settings.password.as_deref()
    }

    /// The files behind a TLS server's URL.
    pub fn certificates(&self) -> &Certificates {
        self.certificates.as_ref().expect("this server has no TLS")
    }

    /// A new connection with every right.
    pub fn admin(&self) -> Connection {
        connect(&self.site, self.password()).expect("cannot connect to Redis")
    }

    /// Runs one command, such as `["CLIENT", "KILL", "TYPE", "pubsub"]`, and ignores its reply.
    pub fn run(&self, words: &[&str]) {
        self.query(words)
    }

    /// Runs one command and returns its reply.
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    /// The same, for a command that may fail or a server that may be down.
    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut connect(&self.site, self.password())?)
    }

    /// One field of `INFO`, if the server is up and has it.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "everything"]).ok()?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.into()))
    }

    /// Whether the server is up, and nobody's replica.
    pub fn is_primary(&self) -> bool {
        self.info("role").is_some_and(|role| role == "master")
    }

    /// Whether the server is up, and has copied `primary` and follows it.
    pub fn follows(&self, primary: &Redis) -> bool {
        self.info("master_port") == Some(primary.port().to_string())
            && self.info("master_link_status").is_some_and(|status| status == "up")
    }

    /// Waits until this replica has all that `primary` has taken so far.
    pub fn catch_up_with(&self, primary: &Redis) {
        wait_until("the replica follows its primary", || self.follows(primary));
        // After a full copy, the stream of writes starts only at the replica's first report.
        primary.run(&["PUBLISH", "testbed", "catch up"]);
        let offset = |node: &Redis| node.info("master_repl_offset")?.parse::<u64>().ok();
        let goal = offset(primary);
        wait_until("the replica catches up", || offset(self) >= goal);
    }
}
