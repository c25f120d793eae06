//! What a Redis URL says.

use std::time::Duration;

use super::sentinel::Sentinel;
use crate::dial::{Address, Dialer};
use crate::fault::Fault;
use crate::url::{Credentials, Url};

const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

pub(super) struct Settings {
    /// The server, some of a Cluster's nodes, or the sentinels. Never empty.
    pub seeds: Vec<Address>,
    pub dialer: Dialer,
    pub credentials: Option<Credentials>,
    pub db: u32,
    pub sentinel: Option<Sentinel>,
    pub warm_restart: Option<Duration>,
}

impl Settings {
    pub fn parse(scheme: &str, rest: &str) -> Result<Self, Fault> {
        let mut url = Url::parse(rest)?;
        let (seeds, mut path, sentinel) = match scheme.split_once('+') {
            Some((_, "unix")) => (vec![url.socket()?], Vec::new(), None),
            Some(_) => {
                let mut path = url.segments()?;
                let sentinel = sentinel(&mut url, &mut path)?;
                (url.hosts(SENTINEL_PORT)?, path, Some(sentinel))
            }
            None => (url.hosts(PORT)?, url.segments()?, None),
        };
        path.extend(url.take("db"));
        let db = database(&path)?;
        let warm_restart = url.take("warm_restart").as_deref().map(seconds).transpose()?;
        let dialer = Dialer::new(&mut url, scheme.starts_with("rediss"))?;
        url.finish(
            "db and warm_restart; with TLS, ca, cert and key; with Sentinel, sentinel_username \
             and sentinel_password",
        )?;
        Ok(Self { seeds, dialer, credentials: url.credentials, db, sentinel, warm_restart })
    }
}

fn sentinel(url: &mut Url<'_>, path: &mut Vec<String>) -> Result<Sentinel, Fault> {
    if path.is_empty() {
        return Err(Fault::config(
            "the URL does not say which master to ask the sentinels for: end it with the name, as \
             in redis+sentinel://host:26379/mymaster",
        ));
    }
    let credentials = match (url.take("sentinel_username"), url.take("sentinel_password")) {
        (user, Some(password)) => Some(Credentials { user, password }),
        (None, None) => None,
        (Some(_), None) => {
            return Err(Fault::config("sentinel_username needs a sentinel_password: give both"));
        }
    };
    Ok(Sentinel { master: path.remove(0), credentials })
}

fn database(given: &[String]) -> Result<u32, Fault> {
    let db = match given {
        [] => Some(0),
        [db] => db.parse().ok(),
        _ => None,
    };
    db.ok_or_else(|| {
        Fault::config("the URL's database is not one number: give it once, as /2 or as ?db=2")
    })
}

fn seconds(text: &str) -> Result<Duration, Fault> {
    let seconds = text.parse::<u32>().ok().filter(|seconds| *seconds > 0).ok_or_else(|| {
        Fault::config(
            "warm_restart is not a whole number of seconds above 0: give the most that a restart \
             or failover can lose, as in warm_restart=60",
        )
    })?;
    Ok(Duration::from_secs(seconds.into()))
}
