//! Servers of either kind, a proxy over them, and a client that shows each byte.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
pub use std::thread::sleep;
pub use std::time::{Duration, Instant};

pub use seawall_proxy::wire::resp::command;
use seawall_proxy::wire::{Parsed, resp};
use seawall_remote::memcached_frame::{self as frame, Framed};
pub use seawall_testbed::{Memcached, Process, Proxy, Redis, wait_until};

pub const SEAWALL: &str = env!("CARGO_BIN_EXE_seawall");
pub const MS: Duration = Duration::from_millis(1);

/// A test of each function for each kind of server.
macro_rules! both_kinds {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs real servers; scripts/test runs it"]
            fn redis() {
                super::$test(crate::support::Kind::Redis);
            }

            #[test]
            #[ignore = "needs real servers; scripts/test runs it"]
            fn memcached() {
                super::$test(crate::support::Kind::Memcached);
            }
        }
    )+};
}
pub(crate) use both_kinds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Redis,
    Memcached,
}

pub struct Server {
    pub url: String,
    process: Box<dyn Deref<Target = Process> + Sync>,
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Kind {
    pub fn server(self) -> Server {
        match self {
            Self::Redis => Redis::start().into(),
            Self::Memcached => Memcached::start().into(),
        }
    }

    pub fn servers(self, count: usize) -> Vec<Server> {
        (0..count).map(|_| self.server()).collect()
    }

    /// twemproxy's file for one pool, with `more` keys between commas. The servers are `s0`, `s1`…
    pub fn yaml(self, servers: &[Server], more: &str) -> String {
        let mut text =
            format!("pool:\n  listen: LISTEN\n  hash: md5\n  redis: {}\n", self == Self::Redis);
        text.extend(more.split_terminator(", ").map(|line| format!("  {line}\n")));
        let line = |(at, server): (usize, &Server)| format!("   - {}:1 s{at}\n", server.address());
        text + "  servers:\n" + &String::from_iter(servers.iter().enumerate().map(line))
    }

    pub fn client(self, to: &Process) -> Client {
        Client::new(self, &to.address())
    }

    pub fn set(self, key: &[u8], value: &[u8]) -> Vec<u8> {
        match self {
            Self::Redis => command(&[b"SET", key, value]),
            Self::Memcached => {
                [b"set ", key, format!(" 0 0 {}\r\n", value.len()).as_bytes(), value, b"\r\n"]
                    .concat()
            }
        }
    }

    pub fn get(self, key: &[u8]) -> Vec<u8> {
        if self == Self::Redis { command(&[b"GET", key]) } else { [b"get ", key, b"\r\n"].concat() }
    }
}

impl From<Redis> for Server {
    fn from(redis: Redis) -> Self {
        Self { url: redis.url(), process: Box::new(redis) }
    }
}

impl From<Memcached> for Server {
    fn from(memcached: Memcached) -> Self {
        Self { url: memcached.url(), process: Box::new(memcached) }
    }
}

/// With two workers, which take clients in turn. `text` is TOML if it starts with a section.
pub fn proxy(text: &str, flags: &[&str]) -> Proxy {
    let file = if text.starts_with('[') { "seawall.toml" } else { "nutcracker.yml" };
    Proxy::start(&[&[SEAWALL, "proxy", "--threads", "2"], flags].concat(), file, text)
}

/// A `seawall.toml` whose pools `a` and `b` are joined as `pairing` says.
pub fn paired(pairing: &str, a: &[Server], b: &[Server]) -> String {
    let [a, b] = [a, b].map(|side| Vec::from_iter(side.iter().map(|server| &server.url)));
    format!(
        "[remote]\n{pairing}\n[pool.a]\nservers = {a:?}\n[pool.b]\nservers = {b:?}\n[proxy.pool]\nlisten = 'LISTEN'\ntimeout = '5s'\n"
    )
}

pub fn migration(stage: &str) -> String {
    format!("migrate_from = 'a'\nmigrate_to = 'b'\nstage = '{stage}'")
}

/// The number at a path such as `pool/s0/requests`.
pub fn stat(proxy: &Proxy, path: &str) -> i64 {
    let stats: serde_json::Value = serde_json::from_str(&proxy.stats()).unwrap();
    stats.pointer(&format!("/{path}")).and_then(serde_json::Value::as_i64).expect(path)
}

/// Rewrites its file, and waits until it has taken that.
pub fn reload(proxy: &Proxy, text: &str) {
    let count = || proxy.log().matches("reloaded").count();
    let before = count();
    proxy.rewrite(text);
    proxy.hang_up();
    wait_until("the proxy has read its file", || count() > before);
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("key:{number}")).collect()
}

pub struct Client {
    kind: Kind,
    pub socket: TcpStream,
    input: Vec<u8>,
}

impl Client {
    pub fn new(kind: Kind, address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self { kind, socket, input: Vec::new() }
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).unwrap();
    }

    fn length(&self) -> Option<usize> {
        if self.kind == Kind::Redis {
            let parsed = resp::Replies::default().next(&self.input).unwrap();
            return if let Parsed::Whole((), length) = parsed { Some(length) } else { None };
        }
        let mut length = 0;
        loop {
            let Framed::Whole(frame) = frame::next(&self.input[length..], 1 << 30).unwrap() else {
                return None;
            };
            length += frame.length;
            if frame.item.is_none() && !frame.line.starts_with(b"STAT") {
                return Some(length);
            }
        }
    }

    /// The next reply, which is empty if the connection has ended.
    pub fn reply(&mut self) -> String {
        loop {
            if let Some(length) = self.length() {
                let rest = self.input.split_off(length);
                return String::from_utf8_lossy(&std::mem::replace(&mut self.input, rest)).into();
            }
            let mut room = [0; 1 << 14];
            match self.socket.read(&mut room) {
                Ok(0) => return String::new(),
                Ok(read) => self.input.extend(&room[..read]),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => {
                    return String::new();
                }
                Err(error) => panic!("no reply: {error}"),
            }
        }
    }

    /// Sends words as one command.
    pub fn ask(&mut self, words: &str) -> String {
        match self.kind {
            Kind::Redis => self.send(command(&Vec::from_iter(words.split(' ').map(str::as_bytes)))),
            Kind::Memcached => self.send(format!("{words}\r\n")),
        }
        self.reply()
    }

    /// The next reply as a value. An error is a value too, which no test expects.
    pub fn value(&mut self) -> Option<String> {
        let reply = self.reply();
        let is_miss = matches!(&*reply, "$-1\r\n" | "END\r\n");
        (!is_miss).then(|| reply.lines().nth(1).unwrap_or(&reply).into())
    }

    pub fn get(&mut self, key: &str) -> Option<String> {
        self.send(self.kind.get(key.as_bytes()));
        self.value()
    }

    pub fn is_stored(&mut self) -> bool {
        matches!(&*self.reply(), "+OK\r\n" | "STORED\r\n")
    }

    pub fn try_set(&mut self, key: &str, value: &str) -> bool {
        self.send(self.kind.set(key.as_bytes(), value.as_bytes()));
        self.is_stored()
    }

    #[track_caller]
    pub fn set(&mut self, key: &str, value: &str) {
        assert!(self.try_set(key, value), "{key}");
    }

    pub fn delete(&mut self, key: &str) -> String {
        self.ask(&format!("{} {key}", if self.kind == Kind::Redis { "DEL" } else { "delete" }))
    }

    pub fn set_all(&mut self, keys: &[impl AsRef<[u8]>], value: &str) {
        for keys in keys.chunks(500) {
            self.send(Vec::from_iter(
                keys.iter().flat_map(|key| self.kind.set(key.as_ref(), value.as_bytes())),
            ));
            assert!(keys.iter().all(|_| self.is_stored()));
        }
    }

    /// How many of the keys have this value.
    pub fn count(&mut self, keys: &[impl AsRef<[u8]>], value: &str) -> usize {
        let mut count = 0;
        for keys in keys.chunks(500) {
            self.send(Vec::from_iter(keys.iter().flat_map(|key| self.kind.get(key.as_ref()))));
            count += keys.iter().filter(|_| self.value().as_deref() == Some(value)).count();
        }
        count
    }
}
