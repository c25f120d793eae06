//! A folder with a `seawall.toml`, the servers that it names, and the program run there.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Output, Stdio};
pub use std::time::Duration;

pub use seawall::{Cache, Seawall};
pub use seawall_testbed::{Cluster, Memcached, Port, Proxy, Redis, Twemproxy, wait_until};
use serde::{Deserialize, Serialize};
pub use serde_json::{Value, json};
use tempfile::TempDir;

pub const SEAWALL: &str = env!("CARGO_BIN_EXE_seawall");
pub const HOUR: Duration = Duration::from_secs(3600);

/// A test of each function on each way to reach servers that list their keys.
macro_rules! on_every_layout {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            crate::support::on_every_layout!($test: redis, memcached, cluster, mirror, named_pool);
        }
    )+};
    ($test:ident: $($layout:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs real servers; scripts/test runs it"]
        async fn $layout() {
            super::$test(crate::support::Site::$layout()).await;
        }
    )+};
}
pub(crate) use on_every_layout;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Article {
    pub title: String,
    pub id: u64,
}

pub struct Site {
    pub folder: TempDir,
    _servers: Box<dyn Any + Send + Sync>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// It is killed when this is dropped.
pub struct Running(pub Child);

impl Site {
    pub fn new(toml: &str, servers: impl Any + Send + Sync) -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), _servers: Box::new(servers) };
        site.write("seawall.toml", toml);
        site
    }

    pub fn at(url: &str) -> Self {
        Self::keeping(url.into(), ())
    }

    fn keeping(url: String, servers: impl Any + Send + Sync) -> Self {
        Self::new(&format!("[remote]\nurl = '{url}'\ndeadline = '5s'"), servers)
    }

    pub fn redis() -> Self {
        let server = Redis::start();
        Self::keeping(server.url(), server)
    }

    pub fn memcached() -> Self {
        let server = Memcached::start();
        Self::keeping(server.url(), server)
    }

    pub fn cluster() -> Self {
        let servers = Cluster::start();
        Self::keeping(servers.url(), servers)
    }

    pub fn twemproxy() -> Self {
        let servers = [Redis::start(), Redis::start()];
        let proxy = Twemproxy::over_redis(&servers);
        Self::keeping(proxy.url(), (proxy, servers))
    }

    pub fn mirror() -> Self {
        let servers = [(); 3].map(|()| Redis::start());
        let [a, b, c] = servers.each_ref().map(Redis::url);
        let sides = format!("pool.a.servers = ['{a}', '{b}']\npool.b.url = '{c}'");
        Self::new(&format!("{sides}\n[remote]\nmirror = ['a', 'b']\ndeadline = '5s'"), servers)
    }

    pub fn named_pool() -> Self {
        let (redis, memcached) = (Redis::start(), Memcached::start());
        let pool = format!("pool.big.url = '{}'\ncache.articles.pool = 'big'", memcached.url());
        let remote = format!("[remote]\nurl = '{}'\ndeadline = '5s'", redis.url());
        Self::new(&format!("{pool}\n{remote}"), (redis, memcached))
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub async fn wall(&self) -> Seawall {
        Seawall::from_file(self.folder.path().join("seawall.toml")).await.unwrap()
    }

    /// `line` is split at its spaces, and a `␣` is a space within a word.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(SEAWALL);
        command.args(line.split(' ').map(|word| word.replace('␣', " ")));
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// What it printed with `--json`, having ended well.
    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).ended(0).objects()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: status.code().unwrap_or(-1), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub fn ended(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn saying(self, words: &str) -> Self {
        let Self { out, err, .. } = &self;
        assert!(out.contains(words) || err.contains(words), "no {words:?} in:\n{out}\n{err}");
        self
    }

    pub fn objects(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub fn articles(wall: &Seawall) -> Cache<u64, Article> {
    wall.cache("articles").ttl(HOUR).build().unwrap()
}

/// Loads articles, each with the tag of one of two authors.
pub async fn load(cache: &Cache<u64, Article>, ids: impl IntoIterator<Item = u64>) {
    let rows = async |ids: Vec<u64>| {
        let row = |id| (id, Article { title: format!("Article {id}"), id });
        Ok::<_, Infallible>(ids.into_iter().map(row))
    };
    let ids = Vec::from_iter(ids);
    cache.entries(&ids).tags(|id| vec![format!("author:{}", id % 2)]).or_load(rows).await.unwrap();
}

/// Gives `input` to another program.
pub fn feed(words: &[&str], input: &str) -> Ran {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("scripts/test installs it");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

/// Serves the instance's dashboard, and returns its address.
pub async fn serve(wall: &Seawall) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(wall.monitor().serve(listener));
    address
}

/// The status and the body of the answer to a request such as `GET /`.
pub fn http(address: &str, request: &str, host: &str) -> (u16, String) {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "{request} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// What `/metrics` says, which promtool has passed.
pub struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    pub fn of(address: &str) -> Self {
        let text = http(address, "GET /metrics", address).1;
        feed(&["promtool", "check", "metrics"], &text).ended(0);
        let series =
            text.lines().filter_map(|line| line.strip_prefix("seawall_")?.rsplit_once(' '));
        Self(series.map(|(name, value)| (name.into(), value.parse().unwrap())).collect())
    }

    /// The sum of the series that have this name, and this text in their labels.
    #[track_caller]
    pub fn sum(&self, name: &str, label: &str) -> u64 {
        let fits = |series: &str| series.split('{').next() == Some(name) && series.contains(label);
        let values = self.0.iter().filter(|(series, _)| fits(series)).map(|(_, value)| *value);
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} with {label:?}")) as u64
    }
}
