//! The proxy's own commands to a server, and what it needs to know of a reply, in either protocol.

use std::time::Duration;

use bytes::Bytes;
use seawall_remote::Protocol::{self, Memcached, Redis};
use seawall_remote::memcached_frame::{self as frame, Framed, number};

use super::memcached::{meta_key, words};
use super::resp::{self, command};
use crate::limits;

/// Taken off a copy's life, for the time that it is on its way.
const TRANSIT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect(pub Protocol);

/// A key's value, in a form that another server takes.
pub struct Exported {
    pub content: Content,
    /// `None` is for good.
    pub life: Option<Duration>,
}

#[derive(Hash)]
pub enum Content {
    String(Bytes),
    /// Any other of Redis's types, as `DUMP` gives it.
    Dump(Bytes),
    Item {
        value: Bytes,
        flags: u64,
    },
}

impl Dialect {
    /// The reply that stands for a failure. Its text stays one line.
    pub fn error(self, cause: &dyn std::fmt::Display) -> Vec<u8> {
        let start = if self.0 == Redis { "-ERR" } else { "SERVER_ERROR" };
        format!("{start} {}\r\n", cause.to_string().replace(['\r', '\n'], " ")).into_bytes()
    }

    #[inline]
    pub fn is_error(self, reply: &[u8]) -> bool {
        match self.0 {
            Redis => matches!(reply, [b'-' | b'!', ..]),
            Memcached => matches!(reply, [b'C', ..] | [b'S', b'E', ..] | [b'E', b'R', ..]),
        }
    }

    /// Whether it says that the server can serve nothing just now, whatever it is asked.
    #[inline]
    pub fn is_unfit(self, reply: &[u8]) -> bool {
        self.is_error(reply)
            && [&b"-LOADING "[..], b"-BUSY ", b"-MASTERDOWN "]
                .iter()
                .any(|code| reply.starts_with(code))
    }

    /// Whether the read of a value found none.
    #[inline]
    pub fn is_miss(self, reply: &[u8]) -> bool {
        matches!(reply, b"" | b"$-1\r\n" | b"_\r\n")
    }

    /// Whether it is what a command gives for a key that does not exist.
    pub fn is_blank(self, reply: &[u8]) -> bool {
        if self.0 == Memcached {
            return matches!(reply, b"" | b"NOT_FOUND\r\n" | [b'E', b'N', ..] | [b'N', b'F', ..]);
        }
        let says_nothing = |line: &[u8]| {
            matches!(
                line,
                [b'*' | b'%' | b'~', ..]
                    | b"$-1\r"
                    | b"$0\r"
                    | b"_\r"
                    | b":0\r"
                    | b":-1\r"
                    | b":-2\r"
                    | b"+none\r"
                    | b"\r"
                    | b""
            )
        };
        reply == b"*2\r\n$1\r\n0\r\n*0\r\n" || reply.split(|byte| *byte == b'\n').all(says_nothing)
    }

    pub fn ping(self) -> Vec<u8> {
        if self.0 == Redis { command(&[b"PING"]) } else { b"version\r\n".into() }
    }

    pub fn flush(self) -> Vec<u8> {
        if self.0 == Redis { command(&[b"FLUSHDB"]) } else { b"flush_all\r\n".into() }
    }

    pub fn count(self) -> Vec<u8> {
        if self.0 == Redis { command(&[b"DBSIZE"]) } else { b"stats\r\n".into() }
    }

    /// Reads the reply to [`count`](Self::count).
    pub fn is_empty(self, reply: &[u8]) -> bool {
        reply == b":0\r\n" || memchr::memmem::find(reply, b"STAT curr_items 0\r\n").is_some()
    }

    pub fn delete(self, key: &[u8]) -> Vec<u8> {
        match (self.0, meta_key(key)) {
            (Redis, _) => command(&[b"DEL", key]),
            (Memcached, (key, b"")) => [b"delete ", &*key, b"\r\n"].concat(),
            (Memcached, (key, flag)) => [b"md ", &*key, flag, b"\r\n"].concat(),
        }
    }

    /// Its reply is [blank](Self::is_blank) if the key does not exist.
    pub fn exists(self, key: &[u8]) -> Vec<u8> {
        match (self.0, meta_key(key)) {
            (Redis, _) => command(&[b"EXISTS", key]),
            // `mg` would win a stale item's right to be filled.
            (Memcached, (key, flag)) => [b"me ", &*key, flag, b"\r\n"].concat(),
        }
    }

    /// Reads a key whole, with `ask`.
    pub async fn export<F>(self, key: &[u8], ask: impl Fn(Vec<u8>) -> F) -> Option<Exported>
    where
        F: Future<Output = Option<Bytes>>,
    {
        if self.0 == Memcached {
            let (key, flag) = meta_key(key);
            let reply = ask([b"mg ", &*key, flag, b" v f t c u\r\n"].concat()).await?;
            // This read has won the right to fill a stale item, and gives that back for a client to win.
            if let Some(cas) = meta_flag(&reply, b'W').and(meta_flag(&reply, b'c')) {
                ask([b"md ", &*key, flag, b" I C", cas, b"\r\n"].concat()).await;
            }
            return item(reply);
        }
        let string = |reply: Bytes| Some(reply.slice_ref(resp::string(&reply)?));
        let (life, value) = (ask(command(&[b"PTTL", key])), ask(command(&[b"GET", key])));
        // A string goes as it is, since servers of different versions refuse each other's dumps.
        let content = match value.await? {
            other if self.is_error(&other) => {
                Content::Dump(string(ask(command(&[b"DUMP", key])).await?)?)
            }
            value => Content::String(string(value)?),
        };
        let life = match resp::integer(&life.await?)? {
            -1 => None,
            millis => Some(Duration::from_millis(millis.try_into().ok()?)),
        };
        Some(Exported { content, life })
    }

    /// The command that stores it if the key is missing, given that it was asked for `age` ago.
    /// `None` if it is about to expire.
    pub fn import(self, key: &[u8], exported: &Exported, age: Duration) -> Option<Vec<u8>> {
        let life = exported.life.map(|life| life.saturating_sub(age + TRANSIT));
        let millis = life.map_or(0, |life| life.as_millis()).to_string();
        Some(match (&exported.content, life) {
            (Content::Item { value, flags }, _) => {
                // A server's clock moves a second at a time.
                let expiry = match life.map(|life| life.as_secs()) {
                    Some(0) => return None,
                    seconds => frame::expiry(seconds),
                };
                let ((key, flag), size) = (meta_key(key), value.len());
                let rest = format!(" {size} F{flags} T{expiry} ME");
                [b"ms ", &*key, rest.as_bytes(), flag, b"\r\n", value, b"\r\n"].concat()
            }
            (_, Some(life)) if life.as_millis() == 0 => return None,
            (Content::Dump(dump), _) => command(&[b"RESTORE", key, millis.as_bytes(), dump]),
            (Content::String(value), None) => command(&[b"SET", key, value, b"NX"]),
            (Content::String(value), _) => {
                command(&[b"SET", key, value, b"NX", b"PX", millis.as_bytes()])
            }
        })
    }
}

/// What follows this letter among the flags of a `VA` line.
fn meta_flag(reply: &[u8], letter: u8) -> Option<&[u8]> {
    let line = reply.strip_prefix(b"VA ")?.split(|byte| *byte == b'\r').next()?;
    words(line).skip(1).find_map(|word| word.strip_prefix(&[letter]))
}

fn item(reply: Bytes) -> Option<Exported> {
    let Ok(Framed::Whole(frame)) = frame::next(&reply, limits::VALUE) else { return None };
    let flag = |letter| meta_flag(&reply, letter);
    // One that is stale, or that some client has won the right to fill.
    if [b'W', b'X', b'Z'].into_iter().any(|letter| flag(letter).is_some()) {
        return None;
    }
    let life = match flag(b't')? {
        b"-1" => None,
        seconds => Some(Duration::from_secs(number(seconds)?)),
    };
    let content =
        Content::Item { value: reply.slice(frame.value.clone()?), flags: number(flag(b'f')?)? };
    Some(Exported { content, life })
}
