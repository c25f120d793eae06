//! The part of a key that picks its node. It goes in braces, which is how a ring, Redis Cluster
//! and twemproxy are all told.

use std::fmt;

use seawall_remote::Key;

use super::key_text::escape;

pub enum Part {
    Position(usize),
    /// As a key's text has it.
    Field(Key),
}

impl Part {
    pub fn new(given: &str) -> Self {
        given.parse().map(Self::Position).unwrap_or_else(|_| {
            let mut name = Key::default();
            escape(given, b"", &mut name);
            Self::Field(name)
        })
    }

    /// `key`, whose text starts at `from`, with braces round this part's value if it has one.
    pub fn braced(&self, key: &[u8], from: usize) -> Option<Key> {
        let (mut depth, mut position, mut start, mut value) = (0, 0, from, from);
        for at in from..=key.len() {
            match key.get(at).unwrap_or(&b':') {
                b'(' | b'[' => depth += 1,
                b')' | b']' => depth -= 1,
                b'=' if depth == 0 => value = at + 1,
                b':' if depth == 0 && self.is(position, &key[start..value]) => {
                    let mut braced = Key::from(&key[..value]);
                    [b"{", &key[value..at], b"}", &key[at..]]
                        .iter()
                        .for_each(|run| braced.push(run));
                    return Some(braced);
                }
                b':' if depth == 0 => (position, start, value) = (position + 1, at + 1, at + 1),
                _ => {}
            }
        }
        None
    }

    fn is(&self, position: usize, label: &[u8]) -> bool {
        match self {
            Self::Position(wanted) => *wanted == position,
            Self::Field(name) => label.strip_suffix(b"=") == Some(name),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(position) => position.fmt(f),
            Self::Field(name) => write!(f, "{name:?}"),
        }
    }
}
