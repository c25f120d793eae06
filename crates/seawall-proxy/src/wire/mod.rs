//! The two protocols, with no socket. A request is passed on only if its server is sure to read it
//! the same way and to answer it once, since many clients share each connection to a server.

#[cfg(any(test, fuzzing))]
pub mod check;
pub(crate) mod commands;
pub(crate) mod dialect;
pub mod memcached;
pub mod resp;
#[cfg(test)]
mod tests;

/// What a buffer starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed<T> {
    /// A message, and its length.
    Whole(T, usize),
    /// At least this many more bytes must arrive.
    Needs(usize),
}

/// Why nothing more can be read from a connection.
pub type Malformed = &'static str;

/// What a command does to its keys, which says how it is applied to two copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    Read,
    /// It leaves the same whatever was there.
    Overwrite,
    /// It leaves the same if the same was there and the replies are the same.
    Change,
    /// Only one copy can run it.
    Opaque,
}

/// A request as it goes to a server.
#[derive(Clone, Copy)]
pub(crate) enum Message<'m> {
    /// Commands in pieces. So many replies come, and the last is the answer.
    Commands(&'m [&'m [u8]], u32),
    /// One key of a retrieval, which may be merged with others of its verb.
    Item(&'static [u8], &'m [u8]),
}

/// A [`Message`] that may have to be sent again.
#[derive(Clone)]
pub(crate) enum Kept {
    Commands(Vec<u8>, u32),
    Item(&'static [u8], seawall_remote::Key),
}

impl Message<'_> {
    pub fn keep(self) -> Kept {
        match self {
            Self::Commands(pieces, replies) => Kept::Commands(pieces.concat(), replies),
            Self::Item(verb, key) => Kept::Item(verb, key.into()),
        }
    }
}

impl Kept {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Commands(bytes, _) => bytes,
            Self::Item(_, key) => key,
        }
    }

    /// As a message again, given its [`bytes`](Self::bytes).
    pub fn with<'m>(&self, bytes: &'m [&'m [u8]; 1]) -> Message<'m> {
        match self {
            Self::Commands(_, replies) => Message::Commands(bytes, *replies),
            Self::Item(verb, _) => Message::Item(verb, bytes[0]),
        }
    }
}
