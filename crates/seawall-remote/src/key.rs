//! A key's bytes.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

const INLINE: usize = 46;

/// A key in a store. One of the usual length is cloned and compared with no allocation or call.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Bytes);

#[derive(Clone, PartialEq, Eq)]
enum Bytes {
    /// Zero beyond its length.
    Short([u8; INLINE], u8),
    Long(Vec<u8>),
}

impl Key {
    /// Appends `more`.
    #[inline]
    pub fn push(&mut self, more: &[u8]) {
        match &mut self.0 {
            Bytes::Short(bytes, len) if usize::from(*len) + more.len() <= INLINE => {
                bytes[usize::from(*len)..][..more.len()].copy_from_slice(more);
                *len += more.len() as u8;
            }
            Bytes::Short(..) => {
                let mut bytes = Vec::with_capacity(2 * INLINE + more.len());
                bytes.extend_from_slice(self);
                bytes.extend_from_slice(more);
                self.0 = Bytes::Long(bytes);
            }
            Bytes::Long(bytes) => bytes.extend_from_slice(more),
        }
    }
}

/// Whether every kind of server takes these bytes in a key: none is a space or a control character.
#[inline]
pub fn is_sendable(key: &[u8]) -> bool {
    // With no early exit, so that it is vectorised.
    key.iter().fold(true, |clean, &byte| clean & (byte > b' ') & (byte != 0x7f))
}

impl Default for Key {
    #[inline]
    fn default() -> Self {
        Self(Bytes::Short([0; INLINE], 0))
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short(bytes, len) => &bytes[..usize::from(*len)],
            Bytes::Long(bytes) => bytes,
        }
    }
}

impl From<&[u8]> for Key {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        let mut key = Self::default();
        key.push(bytes);
        key
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self[..].cmp(other)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self).fmt(f)
    }
}
