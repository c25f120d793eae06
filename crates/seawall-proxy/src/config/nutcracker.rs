//! twemproxy's file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use seawall_remote::Protocol;
use seawall_remote::file::{self, plain, suggest};
use seawall_remote::route::{Distribution, Hash, Hashing, Member, Pool, Ring};
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};

use super::{Draft, PoolConfig};
use crate::Error;

/// Each value is kept as it was written, so that a password of digits stays whole, and so that no
/// parser's error quotes one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a pool's keys, indented under its name")]
struct Keys {
    listen: Text,
    servers: Vec<String>,
    hash: Text,
    hash_tag: Text,
    distribution: Text,
    timeout: Text,
    backlog: Text,
    client_connections: Text,
    redis: Text,
    redis_auth: Text,
    redis_db: Text,
    tcpkeepalive: Text,
    preconnect: Text,
    auto_eject_hosts: Text,
    server_connections: Text,
    server_retry_timeout: Text,
    server_failure_limit: Text,
    username: Text,
    password: Text,
    tls_cert: Text,
    tls_key: Text,
    tls_client_ca: Text,
    hot_keys: Text,
    coherence_bound: Text,
    stampede_wait: Text,
}

/// A key's value, if the key is there. Not even `null` stands for none, as it may be a password.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
struct Text(Option<String>);

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(Some(text))
    }
}

/// Reads the pools, and refuses a name that is used twice.
struct Pools;

impl<'de> de::Visitor<'de> for Pools {
    type Value = BTreeMap<String, Keys>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("pools, each under its name")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut entries: M) -> Result<Self::Value, M::Error> {
        let mut pools = BTreeMap::new();
        while let Some((name, keys)) = entries.next_entry::<String, _>()? {
            if pools.insert(name.clone(), keys).is_some() {
                return Err(de::Error::custom(format_args!("the pool {name:?} is a duplicate")));
            }
        }
        Ok(pools)
    }
}

pub fn read(path: &Path) -> Result<Vec<PoolConfig>, Error> {
    let text = file::text(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let pools = yaml_serde::Deserializer::from_str(text)
        .deserialize_map(Pools)
        .map_err(|fault| Error(format!("{}: {}", path.display(), unquoted(&fault.to_string()))))?;
    let pool = |(name, keys): (String, Keys)| {
        let wrong = |fault| Error(format!("{}: pool {name:?}: {fault}", path.display()));
        keys.pool(&name, path.parent().unwrap_or(path)).map_err(wrong)
    };
    pools.into_iter().map(pool).collect()
}

/// The parser quotes a string that stands where a list or a pool should, and it may be a URL.
fn unquoted(message: &str) -> String {
    match (message.split_once("string \""), message.rsplit_once("\", expected")) {
        (Some((before, _)), Some((_, after))) => format!("{before}some text, expected{after}"),
        _ => message.into(),
    }
}

fn parse<T: std::str::FromStr>(
    key: &str,
    Text(value): &Text,
    expected: &str,
) -> Result<Option<T>, String> {
    value
        .as_ref()
        .map(|value| plain(value).parse().map_err(|_| format!("`{key}` takes {expected}")))
        .transpose()
}

fn choice<T: Copy>(
    key: &str,
    Text(value): &Text,
    choices: &[(&str, T)],
) -> Result<Option<T>, String> {
    let names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
    let find = |word: &String| {
        let chosen =
            choices.iter().find(|(name, _)| *name == plain(word)).map(|(_, chosen)| *chosen);
        chosen.ok_or_else(|| format!("`{key}` has no such value; {}", suggest(word, &names)))
    };
    value.as_ref().map(find).transpose()
}

impl Keys {
    fn pool(self, name: &str, folder: &Path) -> Result<PoolConfig, String> {
        macro_rules! take {
            (truth $key:ident) => {
                parse::<bool>(stringify!($key), &self.$key, "true or false")?
            };
            (count $key:ident) => {
                parse(stringify!($key), &self.$key, "a whole number")?
            };
            (time $key:ident) => {
                parse(stringify!($key), &self.$key, "a whole number of milliseconds")?
                    .map(Duration::from_millis)
            };
        }
        let is_redis = take!(truth redis).unwrap_or(false);
        let redis_auth = self.redis_auth.0.clone();
        if [&redis_auth, &self.password.0].into_iter().flatten().any(String::is_empty) {
            return Err("a password is empty; for none, remove its key".into());
        }
        if redis_auth.is_some() && !is_redis {
            return Err("`redis_auth` needs `redis: true`".into());
        }
        let tag = self.hash_tag.0.as_ref().map(|tag| tag.as_bytes().try_into()).transpose();
        let hashing = Hashing {
            hash: choice("hash", &self.hash, &Hash::ALL)?.unwrap_or(Hash::Fnv1a64),
            tag: tag.map_err(|_| "`hash_tag` takes two characters, such as \"{}\"")?,
            distribution: choice("distribution", &self.distribution, &Distribution::ALL)?
                .unwrap_or_default(),
        };
        let access = Access {
            is_redis,
            password: redis_auth.as_deref(),
            db: take!(count redis_db).unwrap_or(0),
        };
        let member = |(at, line): (usize, &String)| {
            access
                .member(line.trim())
                .map_err(|fault| format!("server {} of `servers` {fault}", at + 1))
        };
        let members = self.servers.iter().enumerate().map(member).collect::<Result<_, _>>()?;
        let servers = Pool::Ring(Ring::new(members, hashing).map_err(|fault| fault.to_string())?);
        let draft = Draft {
            backlog: take!(count backlog),
            tcpkeepalive: take!(truth tcpkeepalive),
            client_connections: take!(count client_connections),
            timeout: take!(time timeout),
            preconnect: take!(truth preconnect),
            server_connections: take!(count server_connections),
            auto_eject_hosts: take!(truth auto_eject_hosts),
            server_failure_limit: take!(count server_failure_limit),
            server_retry_timeout: take!(time server_retry_timeout),
            hot_keys: take!(truth hot_keys),
            coherence_bound: take!(time coherence_bound),
            stampede_wait: take!(time stampede_wait),
            listen: self.listen.0,
            username: self.username.0,
            password: self.password.0.or(redis_auth.clone()),
            tls_cert: self.tls_cert.0.map(Into::into),
            tls_key: self.tls_key.0.map(Into::into),
            tls_client_ca: self.tls_client_ca.0.map(Into::into),
        };
        let pool = draft.finish(name, &servers, folder)?;
        match (pool.protocol, self.redis.0.is_some(), is_redis) {
            (Protocol::Redis, true, false) | (Protocol::Memcached, _, true) => {
                Err("`redis` does not agree with the URLs of its servers".into())
            }
            _ => Ok(pool),
        }
    }
}

/// What a pool's keys say of all its servers.
struct Access<'a> {
    is_redis: bool,
    password: Option<&'a str>,
    db: u32,
}

impl Access<'_> {
    /// `host:port:weight [name]`, `/path:weight [name]` or `URL [weight [name]]`.
    fn member(&self, line: &str) -> Result<Member<String>, String> {
        const FORM: &str = "is not host:port:weight, /path:weight or a URL and a weight, with a name or none after it";
        let weight = |digits: &str| digits.parse().map_err(|_| FORM);
        if line.split(' ').next().is_some_and(|word| word.contains("://")) {
            let mut words = line.split_whitespace();
            let (node, weight) =
                (words.next().unwrap_or_default().to_owned(), words.next().map_or(Ok(1), weight)?);
            let endpoint = seawall_remote::endpoint(&node)
                .map_err(|fault| format!("cannot be used: {fault}"))?;
            let name = words.next().map_or_else(|| endpoint.ring_name(), Into::into);
            return words
                .next()
                .is_none()
                .then_some(Member { node, name, weight })
                .ok_or(FORM.into());
        }

        let (server, alias) =
            line.rsplit_once(' ').map_or((line, None), |(server, alias)| (server, Some(alias)));
        let (address, digits) = server.trim_end().rsplit_once(':').ok_or(FORM)?;
        let (scheme, encode) = (if self.is_redis { "redis" } else { "memcached" }, |text| {
            utf8_percent_encode(text, NON_ALPHANUMERIC)
        });
        let login =
            self.password.map(|password| format!(":{}@", encode(password))).unwrap_or_default();
        let db = if self.is_redis { format!("?db={}", self.db) } else { String::new() };
        // The name is made of the host as it is written, whereas a URL would change its case.
        let (node, name) = match address.strip_prefix('/') {
            Some(path) => {
                (format!("{scheme}+unix://{login}/{}{db}", encode(path)), format!("{address}:"))
            }
            None => {
                let (host, port) = address.rsplit_once(':').ok_or(FORM)?;
                let is_plain = |letter: char| letter.is_alphanumeric() || ".-_:[]".contains(letter);
                address.chars().all(is_plain).then_some(()).ok_or(FORM)?;
                let bare = host.trim_matches(['[', ']']);
                let bracketed = if bare.contains(':') { format!("[{bare}]") } else { bare.into() };
                let name = if port.parse() == Ok(11211) { host } else { address };
                (format!("{scheme}://{login}{bracketed}:{port}{db}"), name.into())
            }
        };
        Ok(Member { node, name: alias.map_or(name, Into::into), weight: weight(digits)? })
    }
}
