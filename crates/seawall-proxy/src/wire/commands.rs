//! The Redis commands that the proxy knows, and where their keys are.

use std::sync::LazyLock;

use foldhash::HashMap;
use seawall_remote::memcached_frame::number;
use smallvec::SmallVec;

use super::Effect::{self, Change, Opaque, Overwrite, Read};
use super::resp::Request;

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    /// Goes whole to the node of its keys.
    Keyed(Effect, Keys),
    /// Each node gets its own keys, each with so many words.
    Split(Effect, usize),
    Get,
    Mget,
    Set,
    /// Any node can answer it.
    Anywhere,
    Own(Own),
}

/// What the proxy deals with itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Own {
    Auth,
    Client,
    Dbsize,
    Discard,
    Echo,
    Exec,
    Flush,
    Hello,
    /// The start of a web request, which a page can make a browser send anywhere.
    Http,
    Info,
    Multi,
    Ping,
    Quit,
    Script,
    Select,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    First,
    FirstTwo,
    /// After a subcommand.
    Second,
    /// Every so many words, from this one on.
    From(usize, usize),
    /// The word at this place is their number. Those before it are keys too.
    Counted(usize),
    /// After their number, each with a value.
    Pairs,
    /// The first, and the one after a `STORE` that comes at this place or later.
    Stored(usize),
    /// Counted after the script, which runs where the first is.
    Script,
}

const KEYED: &[(Effect, Keys, &str)] = &[
    (
        Read,
        Keys::First,
        "BITCOUNT BITFIELD_RO BITPOS DIGEST DUMP EXPIRETIME GEODIST GEOHASH GEOPOS GEORADIUS_RO \
         GEORADIUSBYMEMBER_RO GEOSEARCH GETBIT GETRANGE HEXISTS HEXPIRETIME HGET HGETALL HKEYS HLEN \
         HMGET HPEXPIRETIME HPTTL HRANDFIELD HSCAN HSTRLEN HTTL HVALS LINDEX LLEN LPOS LRANGE \
         PEXPIRETIME PTTL SCARD SISMEMBER SMEMBERS SMISMEMBER SORT_RO SRANDMEMBER SSCAN STRLEN SUBSTR \
         TTL TYPE XLEN XPENDING XRANGE XREVRANGE ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANDMEMBER ZRANGE \
         ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE",
    ),
    (Read, Keys::FirstTwo, "LCS"),
    (Read, Keys::Second, "OBJECT XINFO"),
    (Read, Keys::From(1, 1), "PFCOUNT SDIFF SINTER SUNION"),
    (Read, Keys::Counted(1), "SINTERCARD ZDIFF ZINTER ZINTERCARD ZUNION"),
    (Read, Keys::Script, "EVAL_RO EVALSHA_RO FCALL_RO"),
    (Overwrite, Keys::First, "PSETEX SETEX"),
    (
        Change,
        Keys::First,
        "APPEND BITFIELD DECR DECRBY DELEX DELIFEQ EXPIRE EXPIREAT GEOADD GETDEL GETEX GETSET HDEL \
         HEXPIRE HEXPIREAT HGETDEL HGETEX HINCRBY HINCRBYFLOAT HMSET HPERSIST HPEXPIRE HPEXPIREAT HSET \
         HSETEX HSETNX INCR INCRBY INCRBYFLOAT INCREX LINSERT LPOP LPUSH LPUSHX LREM LSET LTRIM MOVE PERSIST \
         PEXPIRE PEXPIREAT PFADD RESTORE RPOP RPUSH RPUSHX SADD SETBIT SETNX SETRANGE SREM XACK \
         XDEL XTRIM ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK \
         ZREMRANGEBYSCORE",
    ),
    (
        Opaque,
        Keys::FirstTwo,
        "COPY GEOSEARCHSTORE LMOVE RENAME RENAMENX RPOPLPUSH SMOVE ZRANGESTORE",
    ),
    (Opaque, Keys::First, "SPOP XACKDEL XADD XAUTOCLAIM XCFGSET XCLAIM XDELEX XNACK XSETID"),
    (Opaque, Keys::Second, "XGROUP"),
    (Opaque, Keys::Pairs, "MSETEX"),
    (Opaque, Keys::From(1, 1), "PFMERGE SDIFFSTORE SINTERSTORE SUNIONSTORE"),
    (Opaque, Keys::From(1, 2), "MSETNX"),
    (Opaque, Keys::From(2, 1), "BITOP"),
    (Opaque, Keys::Counted(1), "LMPOP ZMPOP"),
    (Opaque, Keys::Counted(2), "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"),
    (Opaque, Keys::Stored(2), "SORT"),
    (Opaque, Keys::Stored(5), "GEORADIUS GEORADIUSBYMEMBER"),
    (Opaque, Keys::Script, "EVAL EVALSHA FCALL"),
];

const OTHERS: &[(Command, &str)] = &[
    (Command::Get, "GET"),
    (Command::Mget, "MGET"),
    (Command::Set, "SET"),
    (Command::Split(Read, 1), "EXISTS TOUCH"),
    (Command::Split(Overwrite, 1), "DEL UNLINK"),
    (Command::Split(Overwrite, 2), "MSET"),
    (Command::Anywhere, "COMMAND LOLWUT TIME"),
    (Command::Own(Own::Auth), "AUTH"),
    (Command::Own(Own::Client), "CLIENT"),
    (Command::Own(Own::Dbsize), "DBSIZE"),
    (Command::Own(Own::Discard), "DISCARD"),
    (Command::Own(Own::Echo), "ECHO"),
    (Command::Own(Own::Exec), "EXEC"),
    (Command::Own(Own::Flush), "FLUSHALL FLUSHDB"),
    (Command::Own(Own::Hello), "HELLO"),
    (Command::Own(Own::Http), "HOST: POST"),
    (Command::Own(Own::Info), "INFO"),
    (Command::Own(Own::Multi), "MULTI"),
    (Command::Own(Own::Ping), "PING"),
    (Command::Own(Own::Quit), "QUIT"),
    (Command::Own(Own::Script), "SCRIPT"),
    (Command::Own(Own::Select), "SELECT"),
];

const LONGEST_NAME: usize = 24;

static BY_NAME: LazyLock<HashMap<&[u8], Command>> = LazyLock::new(|| {
    let keyed = KEYED.iter().map(|(effect, keys, names)| (Command::Keyed(*effect, *keys), *names));
    let each = |(command, names): (Command, &'static str)| {
        names.split_whitespace().map(move |name| (name.as_bytes(), command))
    };
    keyed.chain(OTHERS.iter().copied()).flat_map(each).collect()
});

pub fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

impl Command {
    #[inline]
    pub fn named(name: &[u8]) -> Option<Self> {
        if is(name, "GET") {
            return Some(Self::Get);
        }
        let mut room = [0; LONGEST_NAME];
        let upper = room.get_mut(..name.len())?;
        upper.iter_mut().zip(name).for_each(|(upper, letter)| *upper = letter.to_ascii_uppercase());
        BY_NAME.get(&*upper).copied()
    }

    /// As one that is not split, if it has keys.
    #[inline]
    pub fn whole(self, request: &Request<'_>) -> Option<(Effect, Keys)> {
        let is_expiry = |word| ["EX", "PX", "EXAT", "PXAT"].iter().any(|name| is(word, name));
        let stores = |from| request.words().skip(from).any(is_store);
        Some(match self {
            Self::Keyed(_, Keys::Stored(from)) if !stores(from) => (Read, Keys::First),
            Self::Keyed(effect, keys) => (effect, keys),
            Self::Split(effect, step) => (effect, Keys::From(1, step)),
            Self::Get => (Read, Keys::First),
            Self::Mget => (Read, Keys::From(1, 1)),
            Self::Set if request.count() <= 5 && request.word(3).is_none_or(is_expiry) => {
                (Overwrite, Keys::First)
            }
            Self::Set => (Change, Keys::First),
            Self::Anywhere | Self::Own(_) => return None,
        })
    }
}

/// The patterns by which `SORT` reads other keys.
pub fn sort_patterns<'r>(request: &Request<'r>) -> impl Iterator<Item = &'r [u8]> {
    let is_sort = request.word(0).is_some_and(|name| is(name, "SORT") || is(name, "SORT_RO"));
    let pairs = request.words().skip(2).zip(request.words().skip(3)).take_while(move |_| is_sort);
    let patterns =
        pairs.filter(|(word, _)| is(word, "BY") || is(word, "GET")).map(|(_, pattern)| pattern);
    patterns.filter(|pattern| pattern.contains(&b'*'))
}

fn is_store(word: &[u8]) -> bool {
    is(word, "STORE") || is(word, "STOREDIST")
}

impl Keys {
    /// None, if the command is one that its server will refuse, or is a script without any.
    #[inline]
    pub fn of<'r>(self, request: &Request<'r>) -> SmallVec<[&'r [u8]; 2]> {
        let from = |first| request.words().skip(first);
        let count = |at| request.word(at).and_then(number).and_then(|count| count.try_into().ok());
        let counted = |at: usize| from(at + 1).take(count(at).unwrap_or(0));
        match self {
            Self::First => request.word(1).into_iter().collect(),
            Self::FirstTwo => from(1).take(2).collect(),
            Self::Second => request.word(2).into_iter().collect(),
            Self::Pairs => from(2).step_by(2).take(count(1).unwrap_or(0)).collect(),
            Self::From(first, step) => from(first).step_by(step).collect(),
            Self::Counted(at) => from(1).take(at - 1).chain(counted(at)).collect(),
            Self::Stored(at) => {
                let stored = from(at).zip(from(at + 1)).filter(|(word, _)| is_store(word));
                from(1).take(1).chain(stored.map(|(_, key)| key)).collect()
            }
            Self::Script => counted(2).collect(),
        }
    }
}
