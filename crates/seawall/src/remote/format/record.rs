//! What an entry's key holds: a value, a lease, or both.
//!
//! ```text
//! format (1 byte) | token (16 bytes) | head (postcard) | payload
//! ```

use bytes::Bytes;
use seawall_local::Span;
use seawall_remote::Condition;
use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;
/// The bytes that a conditional write compares.
const IDENTITY: usize = 17;

/// Random, and new with each lease and each end of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token(pub u128);

/// A random number that names a version or a load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Id(#[serde(with = "postcard::fixint::le")] pub u64);

/// Times are milliseconds, by the clock of the node that holds the record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// When its lease runs out, if it has one.
    pub lease: Option<u64>,
    /// The lease before, if its load failed.
    pub failed: Option<Id>,
    /// Empty unless the key was hashed.
    pub whole_key: Vec<u8>,
    /// A lane of the cache's `clear` version, and that version before the load.
    pub clear: Option<(u8, Id)>,
    /// Each with its version before the load.
    pub tags: Vec<(String, Id)>,
    /// Whether `tags` include those that a caller declared for the key.
    pub declared: bool,
    pub body: Option<Body>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    /// The lease that it was loaded under. Being leased again does not change this.
    pub id: Id,
    pub shape: Shape,
    pub form: Form,
    pub loaded_at: u64,
    /// Ages, as in `freshness.rs`.
    pub due: u64,
    pub ttl: u64,
    pub kept: u64,
}

/// What a reader must have in common with the writer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The version that the user declared for the type.
    pub version: u32,
    /// The CRC-32 of the codec's name.
    pub codec: u32,
}

/// What the payload is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// None: the origin has no such key.
    Absent,
    Plain,
    Lz4 {
        length: u32,
    },
    /// None: the value could not be stored. Each instance loads its own copy, and may keep it for
    /// as long as this record stands.
    Withheld,
}

impl Id {
    /// In a writer's lease, for a tag whose version it has not read yet.
    pub const UNREAD: Self = Self(0);
}

impl Token {
    pub fn id(self) -> Id {
        Id(self.0 as u64)
    }

    pub fn of(record: &[u8]) -> Option<Self> {
        Some(Self(u128::from_le_bytes(*record.strip_prefix(&[FORMAT])?.first_chunk()?)))
    }

    fn identity(self) -> [u8; IDENTITY] {
        let mut identity = [FORMAT; IDENTITY];
        identity[1..].copy_from_slice(&self.0.to_le_bytes());
        identity
    }

    /// That the key still holds the record with this token.
    pub fn stands(self) -> Condition {
        Condition::StartsWith(Bytes::copy_from_slice(&self.identity()))
    }
}

/// That the key still holds `found`, be it a record, some other bytes or nothing.
pub fn unchanged(found: Option<&Bytes>) -> Condition {
    starts_as(found, IDENTITY)
}

/// That the key still holds nothing, or still starts with so many bytes of `found`.
pub(super) fn starts_as(found: Option<&Bytes>, bytes: usize) -> Condition {
    found.map_or(Condition::Missing, |raw| Condition::StartsWith(raw.slice(..raw.len().min(bytes))))
}

pub fn write(token: Token, head: &Head, payload: &[u8]) -> Bytes {
    let mut record = Vec::with_capacity(IDENTITY + 96 + payload.len());
    record.extend(token.identity());
    let mut record = postcard::to_extend(head, record).expect("a vector has room for any head");
    record.extend_from_slice(payload);
    record.into()
}

/// The head, and where the payload starts.
#[inline]
pub fn parse(record: &[u8]) -> Option<(Head, usize)> {
    let head = record.get(IDENTITY..).filter(|_| record[0] == FORMAT)?;
    let (head, payload) = postcard::take_from_bytes(head).ok()?;
    Some((head, record.len() - payload.len()))
}

/// Rounds down, and saturates.
pub fn to_millis(span: Span) -> u64 {
    // The span may be a little short of the duration that it was made from.
    (f64::from(span.as_nanos()) / 1e6 * (1.0 + f64::from(f32::EPSILON) / 2.0)) as u64
}

#[inline]
pub fn to_span(millis: u64) -> Span {
    Span::from_nanos((millis as f64 * 1e6) as f32)
}
