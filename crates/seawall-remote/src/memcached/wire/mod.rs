//! memcached's text protocol, with no socket.

pub mod frame;
mod read;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

pub(super) use self::frame::LONGEST_KEY;
pub(super) use self::read::{PAGE, Progress};
use crate::key::Key;

/// Far above the 1 MiB that a server takes by default.
pub(super) const LONGEST_VALUE: usize = 128 << 20;

/// Commands that are sent together, and the answers read so far.
#[derive(Default)]
pub(super) struct Exchange {
    bytes: Vec<u8>,
    /// Where in `bytes` the retrievals' keys are.
    keys: Vec<Range<usize>>,
    commands: SmallVec<[Command; 1]>,
    answers: Answers,
    /// The part of the next answer that has arrived.
    items: Vec<Option<Item>>,
    page: Vec<(Key, u32)>,
    stats: Vec<(String, String)>,
    /// The place in `items` after the last one filled.
    cursor: usize,
}

pub(super) type Answers = SmallVec<[Answer; 1]>;

enum Command {
    /// With its part of `Exchange::keys`.
    Retrieve {
        keys: Range<usize>,
        with_cas: bool,
    },
    Set,
    Add,
    Cas,
    Delete,
    List,
    Stats,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// For each key, in the order asked.
    Items(Vec<Option<Item>>),
    Stored,
    NotStored,
    Exists,
    NotFound,
    Deleted,
    Stats(Vec<(String, String)>),
    Page {
        /// Each key with its item's size.
        items: Vec<(Key, u32)>,
        more: bool,
    },
    /// The crawler is at other work.
    Busy,
    /// The server wants a login, or another one.
    Denied,
    /// An error that leaves the connection in step.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub value: Bytes,
    /// Zero if it was not asked for, or the server keeps none.
    pub cas: u64,
}

impl Answer {
    /// Why a command did not get the answer that it was meant to.
    pub fn cause(&self) -> &str {
        match self {
            Self::Failed(cause) => cause,
            Self::Denied => "it wants a password",
            _ => "it gave an unexpected answer",
        }
    }
}

/// Whether a key can be put in a command. Any other would be read as part of the protocol.
pub(super) fn is_valid(key: &[u8]) -> bool {
    crate::is_sendable(key) && (1..=LONGEST_KEY).contains(&key.len())
}

/// Keys must be [valid](is_valid).
impl Exchange {
    pub fn with_capacity(keys: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), keys: Vec::with_capacity(keys), ..Self::default() }
    }

    /// Of at least one key.
    pub fn get<'k>(&mut self, keys: impl IntoIterator<Item = &'k [u8]>) {
        self.retrieve(keys, false);
    }

    pub fn gets(&mut self, key: &[u8]) {
        self.retrieve([key], true);
    }

    pub fn set(&mut self, key: &[u8], value: &[u8], ttl: Option<Duration>) {
        self.store("set ", key, value, ttl, None);
        self.commands.push(Command::Set);
    }

    pub fn add(&mut self, key: &[u8], value: &[u8], ttl: Option<Duration>) {
        self.store("add ", key, value, ttl, None);
        self.commands.push(Command::Add);
    }

    pub fn cas(&mut self, key: &[u8], value: &[u8], ttl: Option<Duration>, cas: u64) {
        self.store("cas ", key, value, ttl, Some(cas));
        self.commands.push(Command::Cas);
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.append([b"delete ", key, b"\r\n"]);
        self.commands.push(Command::Delete);
    }

    /// By the hash table. A walk of the LRU queues misses the items that move meanwhile.
    pub fn list(&mut self) {
        self.append([b"lru_crawler metadump hash\r\n"]);
        self.commands.push(Command::List);
    }

    /// Sends nothing, and reads the next page.
    pub fn list_more(&mut self) {
        self.commands.push(Command::List);
    }

    /// `group` is empty, or starts with a space.
    pub fn stats(&mut self, group: &str) {
        self.append([b"stats", group.as_bytes(), b"\r\n"]);
        self.commands.push(Command::Stats);
    }

    /// What to send.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Whether a retrieval has failed so far.
    pub fn has_failed_retrieval(&self) -> bool {
        let mut answered = self.commands.iter().zip(&self.answers);
        answered.any(|pair| matches!(pair, (Command::Retrieve { .. }, Answer::Failed(_))))
    }

    /// One for each command, once it is complete.
    pub fn into_answers(self) -> Answers {
        self.answers
    }

    fn retrieve<'k>(&mut self, keys: impl IntoIterator<Item = &'k [u8]>, with_cas: bool) {
        let first = self.keys.len();
        self.append([if with_cas { b"gets" } else { b"get" }]);
        for key in keys {
            self.append([b" ", key]);
            self.keys.push(self.bytes.len() - key.len()..self.bytes.len());
        }
        self.append([b"\r\n"]);
        self.commands.push(Command::Retrieve { keys: first..self.keys.len(), with_cas });
    }

    fn store(
        &mut self,
        verb: &str,
        key: &[u8],
        value: &[u8],
        ttl: Option<Duration>,
        cas: Option<u64>,
    ) {
        self.append([verb.as_bytes(), key]);
        let seconds = ttl.map(|ttl| ttl.as_secs().saturating_add((ttl.subsec_nanos() > 0).into()));
        let (expiry, length) = (frame::expiry(seconds), value.len());
        match cas {
            Some(cas) => write!(self.bytes, " 0 {expiry} {length} {cas}"),
            None => write!(self.bytes, " 0 {expiry} {length}"),
        }
        .expect("it writes to memory");
        self.append([b"\r\n", value, b"\r\n"]);
    }

    fn append<const N: usize>(&mut self, parts: [&[u8]; N]) {
        self.bytes.reserve(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }
}
