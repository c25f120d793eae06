//! The latest keys that writers have announced in one stripe of a cache.
//!
//! ```text
//! id (8 bytes) | count (8) | expires (8) | marks (4 each, oldest first)
//! ```

use bytes::{Buf, BufMut, Bytes};
use seawall_remote::Condition;

use super::names::STRIPES;
use super::record::starts_as;

/// A reader that falls further behind than this has to list the origin's keys again.
const KEPT: usize = 512;
const HEAD: usize = 24;

/// Stands for a remote key. Two that share one only pass the filter together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark(pub u32);

impl Mark {
    pub fn of(key: &[u8]) -> Self {
        Self(crc32fast::hash(key))
    }

    pub fn stripe(self) -> usize {
        self.0 as usize % STRIPES
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Journal {
    /// Random. A journal that was lost and made again has another.
    pub id: u64,
    /// How many marks it has ever been given.
    pub count: u64,
    /// By its node's clock.
    pub expires: u64,
    pub marks: Vec<Mark>,
}

impl Journal {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut number = || bytes.try_get_u64_le().ok();
        let (id, count, expires) = (number()?, number()?, number()?);
        let marks = bytes.as_chunks().0.iter().map(|mark| Mark(u32::from_le_bytes(*mark)));
        Some(Self { id, count, expires, marks: marks.collect() })
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(HEAD + 4 * self.marks.len());
        [self.id, self.count, self.expires].into_iter().for_each(|number| bytes.put_u64_le(number));
        self.marks.iter().for_each(|mark| bytes.put_u32_le(mark.0));
        bytes.into()
    }

    /// Adds those that it does not hold yet, and returns whether there were any.
    pub fn add(&mut self, marks: &[Mark]) -> bool {
        let held: foldhash::HashSet<_> = self.marks.iter().copied().collect();
        let before = self.marks.len();
        self.marks.extend(marks.iter().filter(|mark| !held.contains(mark)));
        let added = self.marks.len() - before;
        self.count = self.count.wrapping_add(added as u64);
        self.marks.drain(..self.marks.len().saturating_sub(KEPT));
        added > 0
    }
}

/// That the key still holds `found`, be it a journal, some other bytes or nothing.
pub fn unchanged(found: Option<&Bytes>) -> Condition {
    starts_as(found, HEAD)
}
