//! Where keys live. The library and the proxy share these, each with its own kind of node.

mod hash;
mod ring;

use std::sync::Arc;

pub use self::hash::Hash;
#[cfg(feature = "redis")]
pub(crate) use self::ring::hash_tag;
pub use self::ring::{Distribution, Hashing, Member, Ring};
use crate::store::Store;

/// The servers that hold a set of keys.
#[derive(Clone, Debug, PartialEq)]
pub enum Pool<T = Arc<dyn Store>> {
    /// Each key has one home.
    Ring(Ring<T>),
    /// Each key has a home on either side. A node that is on both counts once.
    Pair([Ring<T>; 2], Pairing),
}

/// What the two sides of a pair are to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Both are written, and either stands in for the other.
    Mirror(Read),
    /// The second side takes over from the first.
    Migration(Stage),
}

/// The side of a mirror that is asked first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Read {
    /// The first side.
    #[default]
    First,
    /// The second side.
    Second,
    /// Either, by chance.
    Random,
}

/// A step of a migration. Each can run beside the one before it, the first beside the old pool
/// alone, and the last beside the new pool alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The old pool serves, and invalidations reach the new one too.
    Prepare,
    /// Both are written. The new pool is read first, and what it lacks is copied.
    Fill,
    /// The new pool serves, and invalidations still reach the old one.
    Finish,
}

/// One in so many hits on a mirror is followed by a look at the other side.
const AUDITED: u8 = 16;

impl Pairing {
    /// The side that serves alone, if one does. The other then gets only deletes.
    pub fn sole_side(self) -> Option<usize> {
        match self {
            Self::Migration(Stage::Prepare) => Some(0),
            Self::Migration(Stage::Finish) => Some(1),
            _ => None,
        }
    }

    /// What to call a side.
    pub fn side_name(self, side: usize) -> &'static str {
        match self {
            Self::Mirror(_) => ["first side", "second side"][side],
            Self::Migration(_) => ["old side", "new side"][side],
        }
    }

    /// The side for one read to ask first, while both serve.
    pub fn side_to_read(self) -> usize {
        match self {
            Self::Mirror(Read::First) => 0,
            Self::Mirror(Read::Random) => fastrand::usize(..2),
            _ => 1,
        }
    }

    /// Whether to make sure that the other side has what `side` has just answered with. A side
    /// that is never read would otherwise stay cold after a restart.
    pub fn audits(self, side: usize) -> bool {
        match self {
            Self::Mirror(_) => fastrand::u8(..AUDITED) == 0,
            Self::Migration(stage) => stage == Stage::Fill && side == 0,
        }
    }
}

impl<T> Pool<T> {
    /// One node that holds every key.
    pub fn single(node: T) -> Self {
        Self::Ring(Ring::single(node))
    }

    /// Its ring, or its two sides.
    pub fn rings(&self) -> &[Ring<T>] {
        match self {
            Self::Ring(ring) => std::slice::from_ref(ring),
            Self::Pair(sides, _) => sides,
        }
    }

    /// The members of each side in turn.
    pub fn members(&self) -> impl Iterator<Item = &Member<T>> {
        self.rings().iter().flat_map(Ring::members)
    }

    /// The same placement over other nodes.
    pub fn map<U>(&self, mut change: impl FnMut(&Member<T>) -> U) -> Pool<U> {
        match self {
            Self::Ring(ring) => Pool::Ring(ring.map(change)),
            Self::Pair(sides, pairing) => {
                Pool::Pair(sides.each_ref().map(|side| side.map(&mut change)), *pairing)
            }
        }
    }
}
