//! What a write tells the other instances.

use bytes::Bytes;

/// A sender that no instance takes for itself.
pub const NOBODY: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// The entry under this key is invalid.
    Key = b'k',
    /// The lease on this key has ended.
    Released = b'r',
    /// The namespace is followed by the name of an invalidated tag.
    Tag = b't',
    /// The cache with this prefix is cleared.
    Clear = b'c',
    /// Anything in this namespace may be invalid. So is a kind that a later release adds.
    Everything = b'*',
}

#[derive(Debug, PartialEq)]
pub struct Notice<'n> {
    pub sender: u64,
    pub kind: Kind,
    /// Starts with the namespace.
    pub subject: &'n [u8],
}

impl<'n> Notice<'n> {
    pub fn to_bytes(&self) -> Bytes {
        [&self.sender.to_le_bytes(), &[self.kind as u8][..], self.subject].concat().into()
    }

    pub fn parse(bytes: &'n [u8]) -> Option<Self> {
        let (sender, rest) = bytes.split_first_chunk()?;
        let (kind, subject) = rest.split_first()?;
        let mut known = [Kind::Key, Kind::Released, Kind::Tag, Kind::Clear].into_iter();
        let kind = known.find(|known| *known as u8 == *kind).unwrap_or(Kind::Everything);
        Some(Self { sender: u64::from_le_bytes(*sender), kind, subject })
    }
}
