//! A sharded hash table that readers search without locks. This folder holds all of Seawall's
//! `unsafe`, behind an interface that safe code cannot misuse.
//!
//! A slot goes round: vacant, *linked* (its id is in the index), in limbo, vacant. Three rules
//! make that sound, and `tests/loom.rs` checks them:
//!
//! 1. Only the holder of a shard's lock writes to a slot, and only to one that is vacant or has
//!    come out of limbo. It then links the id with a release store.
//! 2. A reader reaches a slot only through the index, while pinned, and keeps the reference no
//!    longer than the pin.
//! 3. An id enters limbo only by being unlinked, and leaves after a grace period that started
//!    later. An outgrown index is treated the same way.

mod buckets;
#[cfg_attr(seawall_loom, path = "grace_model.rs")]
mod grace;
mod index;
mod limbo;
mod slots;
mod writer;

use std::ptr::null;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

pub(crate) use self::buckets::scale;
pub(crate) use self::index::prefetch;
pub(crate) use self::writer::Writer;
use self::{grace::Grace, index::Index, writer::Owner};
use crate::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use crate::sync::{MOST_SHARDS, Mutex, MutexGuard};

/// A slot's number in its shard.
pub(crate) type Id = u32;

/// A node that remembers its hash, so that moving or removing it runs none of the user's code.
pub(crate) trait Hashed {
    fn hash(&self) -> u32;
}

/// Nodes of type `T`, and an `S` under each shard's lock.
pub(crate) struct Table<T, S> {
    grace: Grace,
    /// Apart from the locks, so that writers do not take these cache lines from readers.
    indexes: [AtomicPtr<Index<T>>; MOST_SHARDS],
    last_shard: usize,
    locks: Box<[ShardLock<T, S>]>,
}

type ShardLock<T, S> = CachePadded<Mutex<(Owner<T>, S)>>;

impl<T: Hashed, S> Table<T, S> {
    /// A shard that is `expected` to hold so many nodes stops growing there, not at the next
    /// doubling.
    pub fn new(shards: usize, expected: Option<usize>, state: impl Fn() -> S) -> Self {
        assert!(shards.is_power_of_two() && shards <= MOST_SHARDS);
        let owners: Vec<_> = (0..shards).map(|_| Owner::new(expected)).collect();
        let index =
            |shard: usize| owners.get(shard).map_or(null(), |owner| Arc::as_ptr(&owner.index));
        Self {
            grace: Grace::default(),
            indexes: std::array::from_fn(|shard| AtomicPtr::new(index(shard).cast_mut())),
            last_shard: shards - 1,
            locks: owners.into_iter().map(|owner| Mutex::new((owner, state())).into()).collect(),
        }
    }

    pub fn shards(&self) -> usize {
        self.locks.len()
    }

    /// The shard for these bits of a hash.
    #[inline(always)]
    pub fn shard(&self, bits: u8) -> usize {
        usize::from(bits) & self.last_shard
    }

    #[inline]
    pub fn pin(&self) -> Pinned<'_, T, S> {
        Pinned { table: self, _pin: self.grace.pin() }
    }

    /// Ends the grace periods that this thread started, if no reader is in the way. Call it while
    /// not pinned.
    pub fn hurry(&self) {
        self.grace.hurry();
    }
}

/// Access to the table. Nodes found through it stay in memory until it is dropped.
pub(crate) struct Pinned<'t, T, S> {
    table: &'t Table<T, S>,
    _pin: grace::Pin<'t>,
}

impl<T: Hashed, S> Pinned<'_, T, S> {
    #[inline]
    fn index(&self, shard: usize) -> &Index<T> {
        let index = self.table.indexes[shard].load(SeqCst);
        assert!(!index.is_null(), "no such shard");
        // SAFETY: the index was current during the pin, so rule 3 keeps it.
        unsafe { &*index }
    }

    #[inline(always)]
    pub fn find(&self, shard: usize, hash: u32, is: impl Fn(&T) -> bool) -> Option<(Id, &T)> {
        let index = self.index(shard);
        if let Some(link) = index.buckets.likeliest(hash) {
            index::prefetch_pointee(link);
            // SAFETY: `link` was read from this index while pinned.
            let (id, node) = unsafe { index.follow(link) };
            if is(node) {
                return Some((id, node));
            }
        }
        std::hint::cold_path();
        self.search(index, hash, is)
    }

    /// Kept out of line, so that the usual hit is short enough to overlap with the next.
    #[inline(never)]
    fn search<'p>(
        &'p self,
        index: &'p Index<T>,
        hash: u32,
        is: impl Fn(&T) -> bool,
    ) -> Option<(Id, &'p T)> {
        index.buckets.find(hash, |link, _| {
            index::prefetch_pointee(link);
            // SAFETY: `link` was read from this index while pinned.
            Some(unsafe { index.follow(link) }).filter(|(_, node)| is(node))
        })
    }

    /// Every node that stays linked throughout, and perhaps some that come or go.
    pub fn nodes(&self, shard: usize) -> impl Iterator<Item = (Id, &T)> {
        let index = self.index(shard);
        // SAFETY: `link` was read from this index while pinned.
        index.buckets.links().map(|link| unsafe { index.follow(link) })
    }

    #[inline]
    pub fn lock(&self, shard: usize) -> Locked<'_, T, S> {
        let Table { grace, indexes, locks, .. } = self.table;
        Locked { guard: locks[shard].lock(), published: &indexes[shard], grace }
    }
}

/// A shard's lock, held within the pin `'p`.
pub(crate) struct Locked<'p, T, S> {
    guard: MutexGuard<'p, (Owner<T>, S)>,
    published: &'p AtomicPtr<Index<T>>,
    grace: &'p Grace,
}

impl<T: Hashed, S> Locked<'_, T, S> {
    #[inline]
    pub fn parts(&mut self) -> (Writer<'_, T>, &mut S) {
        let (owner, state) = &mut *self.guard;
        (Writer::new(owner, self.published, self.grace), state)
    }
}
