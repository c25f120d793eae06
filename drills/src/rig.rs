//! Who is drilled on what, and the servers for it.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use seawall_testbed::{Cluster, Memcached, Redis, Sentinel, Twemproxy};

use crate::clock::ms;
use crate::crew::Crew;
use crate::relay::{Cut, Relay};
use crate::subjects::Subject;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// No server, so that the workers share nothing
    Embedded,
    Redis,
    Sentinel,
    Cluster,
    Memcached,
    TwemproxyRedis,
    TwemproxyMemcached,
    /// Three Redis servers
    Ring,
    /// A ring of two Redis servers, and a third alone
    Mirror,
    /// From two memcached servers to three, while it fills
    Migration,
}

/// The text of a `seawall.toml`, which can stand where a URL does.
pub fn ring(urls: &[String]) -> String {
    format!("[remote]\nservers = {urls:?}")
}

fn pair(keys: &str, a: &[String], b: &[String]) -> String {
    format!("[remote]\n{keys}\n[pool.a]\nservers = {a:?}\n[pool.b]\nservers = {b:?}")
}

pub fn mirror(first: &[String], second: &[String]) -> String {
    pair("mirror = ['a', 'b']", first, second)
}

pub fn migration(old: &[String], new: &[String], stage: &str) -> String {
    pair(&format!("migrate_from = 'a'\nmigrate_to = 'b'\nstage = '{stage}'"), old, new)
}

impl Backend {
    /// Whether instances hear from each other, rather than poll.
    fn has_channel(self) -> bool {
        matches!(self, Self::Redis | Self::Sentinel | Self::Cluster | Self::Ring | Self::Mirror)
    }

    /// What a miss may add to the origin's time while the server is well.
    pub fn allowance(self) -> Duration {
        ms(if self.has_channel() { 15 } else { 30 })
    }

    /// The file for three servers of a pool of several.
    pub fn file(self, urls: &[String; 3]) -> String {
        match self {
            Self::Mirror => mirror(&urls[1..], &urls[..1]),
            Self::Migration => migration(&urls[..2], urls, "fill"),
            _ => ring(urls),
        }
    }

    /// Returns the URL, and the servers to keep for as long as it is used.
    fn start(self) -> (String, Box<dyn Any>) {
        fn keep<S: Any>(servers: S, url: impl Fn(&S) -> String) -> (String, Box<dyn Any>) {
            (url(&servers), Box::new(servers))
        }
        match self {
            Self::Embedded => keep((), |()| String::new()),
            Self::Redis => keep(Redis::start(), Redis::url),
            Self::Sentinel => keep(Sentinel::start(), Sentinel::url),
            Self::Cluster => keep(Cluster::start(), Cluster::url),
            Self::Memcached => keep(Memcached::start(), Memcached::url),
            Self::Ring | Self::Mirror => keep([(); 3].map(|()| Redis::start()), |all| {
                self.file(&all.each_ref().map(Redis::url))
            }),
            Self::Migration => keep([(); 3].map(|()| Memcached::start()), |all| {
                self.file(&all.each_ref().map(Memcached::url))
            }),
            Self::TwemproxyRedis => {
                let servers = [Redis::start(), Redis::start()];
                keep((Twemproxy::over_redis(&servers), servers), |(proxy, _)| proxy.url())
            }
            Self::TwemproxyMemcached => {
                let servers = [Memcached::start(), Memcached::start()];
                keep((Twemproxy::over_memcached(&servers), servers), |(proxy, _)| proxy.url())
            }
        }
    }
}

/// One row of a table.
#[derive(Clone, Copy)]
pub struct Case {
    pub subject: Subject,
    pub backend: Backend,
    pub cut: Option<Cut>,
}

impl Case {
    /// Seawall on `backend`, and the peers if they can use it.
    pub fn on(backend: Backend) -> impl Iterator<Item = Self> {
        let subjects = <Subject as clap::ValueEnum>::value_variants().iter();
        let cases = subjects.map(move |&subject| Self { subject, backend, cut: None });
        cases.filter(move |case| !case.is_peer() || backend == Backend::Redis)
    }

    pub fn usual() -> impl Iterator<Item = Self> {
        use Backend::*;
        [Memcached, TwemproxyRedis, TwemproxyMemcached, Ring, Mirror, Migration, Redis]
            .into_iter()
            .flat_map(Self::on)
    }

    /// The usual cases, and those that subscribe once more for each cut.
    pub fn with_cuts() -> impl Iterator<Item = Self> {
        let cut = |cut| {
            Self::on(Backend::Redis).filter(Self::listens).map(move |case| Self { cut, ..case })
        };
        Self::usual().chain(cut(Some(Cut::Closed))).chain(cut(Some(Cut::Silent)))
    }

    pub fn is_peer(&self) -> bool {
        self.subject != Subject::Seawall
    }

    pub fn listens(&self) -> bool {
        self.backend.has_channel() && self.subject != Subject::ByHand && self.cut.is_none()
    }

    pub fn start(self) -> Rig {
        let (url, servers) = self.backend.start();
        let relay = self.cut.map(|cut| (Relay::start(url.replace("redis://", "")), cut));
        let url = relay.as_ref().map_or(url, |(relay, _)| format!("redis://{}", relay.address));
        Rig { crew: Crew::start(self.subject, &url), relay, _servers: servers }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let backend = match self.backend {
            Backend::Embedded => "no server",
            Backend::Redis => "Redis",
            Backend::Sentinel => "Sentinel",
            Backend::Cluster => "Cluster",
            Backend::Memcached => "memcached",
            Backend::TwemproxyRedis => "twemproxy over Redis",
            Backend::TwemproxyMemcached => "twemproxy over memcached",
            Backend::Ring => "a ring of Redis",
            Backend::Mirror => "a mirror of Redis",
            Backend::Migration => "a migration of memcached",
        };
        let cut = match self.cut {
            None => "",
            Some(Cut::Closed) => ", subscription closed",
            Some(Cut::Silent) => ", subscription silent",
        };
        write!(out, "{} on {backend}{cut}", self.subject.name())
    }
}

/// A case's crew and servers, all new.
pub struct Rig {
    pub crew: Crew,
    relay: Option<(Relay, Cut)>,
    _servers: Box<dyn Any>,
}

impl Rig {
    /// Cuts the subscriptions, if the case says so.
    pub fn cut(&self) {
        if let Some((relay, cut)) = &self.relay {
            relay.cut(*cut);
        }
    }
}
