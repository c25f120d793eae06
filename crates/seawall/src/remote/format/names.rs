//! The remote keys of entries and versions. Seawall's own start with `!`, which a user's cannot.

use seawall_remote::{Key, is_sendable};
use sha2::{Digest, Sha256};

use super::key_text::{escape, hex};

/// How many keys a cache's `clear` version has. An entry uses one that lives on its own node.
pub const LANES: usize = 64;
/// How many guards and epochs the tags are spread over, and how many journals a cache's keys are.
pub const STRIPES: usize = 16;
/// A hashed key keeps its first bytes, and these must name its cache.
pub const LONGEST_PREFIX: usize = 160;

/// Where an entry is kept.
#[derive(Clone, Default)]
pub struct Address {
    pub key: Key,
    /// What `key` was before it had to be hashed. Otherwise empty.
    pub whole: Vec<u8>,
}

impl Address {
    /// Whether a record's `whole_key` is this one's.
    #[inline]
    pub fn is_whole(&self, whole_key: &[u8]) -> bool {
        // `memcmp` is very slow on two empty vectors, whose pointers lead to no page.
        self.whole.len() == whole_key.len() && (whole_key.is_empty() || self.whole == whole_key)
    }
}

/// What is kept under a key.
pub enum Holds {
    Record,
    Version,
    Journal,
    Position,
}

/// The keys of one namespace.
pub struct Names {
    /// With its colon.
    pub namespace: Key,
    longest: usize,
    /// Deleted before any tag of their stripe, so that a load can tell whether a tag that it learnt
    /// late was invalidated while it ran.
    pub guards: [Key; STRIPES],
    /// Mixed into the versions of their stripe's tags, so that a few deletes can void them all.
    pub epochs: [Key; STRIPES],
}

impl Names {
    pub fn new(namespace: &str, longest: usize) -> Self {
        let mut prefix = Key::default();
        escape(namespace, b"", &mut prefix);
        prefix.push(b":");
        let (guards, epochs) = (numbered(&prefix, "guard"), numbered(&prefix, "epoch"));
        Self { namespace: prefix, longest, guards, epochs }
    }

    /// What the keys of the cache called `name` start with.
    pub fn prefix(&self, name: &str) -> Key {
        let mut prefix = self.namespace.clone();
        escape(name, b"", &mut prefix);
        prefix.push(b":");
        prefix
    }

    /// The prefix of the cache that `key` belongs to.
    pub fn prefix_of<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        let rest = key.strip_prefix(&self.namespace[..])?;
        Some(&key[..=self.namespace.len() + rest.iter().position(|byte| *byte == b':')?])
    }

    /// `None` for any other of Seawall's own keys.
    pub fn holds(&self, key: &[u8]) -> Option<Holds> {
        let in_namespace = key.strip_prefix(&self.namespace[..])?;
        let name = match in_namespace.starts_with(b"!") {
            true => in_namespace,
            false => &key[self.prefix_of(key)?.len()..],
        };
        match name.split(|byte| *byte == b':').next()? {
            b"!clear" | b"!tag" | b"!guard" | b"!epoch" => Some(Holds::Version),
            b"!journal" => Some(Holds::Journal),
            b"!follow" => Some(Holds::Position),
            b"!pace" | b"!fence" | b"!probe" => None,
            _ => Some(Holds::Record),
        }
    }

    /// Other programs may have written keys into the namespace that no cache could.
    pub fn is_entry(&self, key: &[u8]) -> bool {
        matches!(self.holds(key), Some(Holds::Record))
            && key.len() <= self.longest
            && is_sendable(key)
    }

    pub fn lanes(prefix: &Key) -> [Key; LANES] {
        numbered(prefix, "clear")
    }

    pub fn journals(prefix: &Key) -> [Key; STRIPES] {
        numbered(prefix, "journal")
    }

    pub fn pace(&self, origin: &str) -> Key {
        self.named(b"!pace:", origin)
    }

    pub fn position(&self, follower: &str) -> Key {
        self.named(b"!follow:", follower)
    }

    pub fn tag(&self, name: &str) -> Key {
        self.named(b"!tag:", name)
    }

    /// The tag's own key and its epoch's, of which its version is made.
    #[inline]
    pub fn tag_keys(&self, name: &str) -> [Key; 2] {
        [self.tag(name), self.epochs[Self::stripe(name)].clone()]
    }

    fn named(&self, kind: &[u8], name: &str) -> Key {
        let mut key = self.namespace.clone();
        key.push(kind);
        escape(name, b":", &mut key);
        self.fit(key).key
    }

    pub fn stripe(tag: &str) -> usize {
        crc32fast::hash(tag.as_bytes()) as usize % STRIPES
    }

    /// Hashes a key that is too long for the store.
    #[inline]
    pub fn fit(&self, key: Key) -> Address {
        if key.len() <= self.longest { Address { key, whole: Vec::new() } } else { hashed(&key) }
    }
}

#[cold]
fn hashed(whole: &[u8]) -> Address {
    let mut key = Key::from(&whole[..LONGEST_PREFIX]);
    key.push(b"!sha256:");
    hex(&Sha256::digest(whole), &mut key);
    Address { key, whole: whole.into() }
}

fn numbered<const N: usize>(prefix: &Key, kind: &str) -> [Key; N] {
    std::array::from_fn(|number| {
        let mut key = prefix.clone();
        for part in ["!", kind, ":", itoa::Buffer::new().format(number)] {
            key.push(part.as_bytes());
        }
        key
    })
}
