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
mod limbo;
mod slots;
mod writer;

use std::sync::Arc;

use crossbeam_utils::CachePadded;

pub(crate) use self::buckets::scale;
pub(crate) use self::writer::Writer;
use self::{buckets::Buckets, grace::Grace, slots::Directory, writer::Owner};
use crate::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use crate::sync::{Mutex, MutexGuard};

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
    indexes: Box<[AtomicPtr<Index<T>>]>,
    locks: Box<[ShardLock<T, S>]>,
}

type ShardLock<T, S> = CachePadded<Mutex<(Owner<T>, S)>>;

/// What readers see of a shard. It is replaced whole when it grows.
struct Index<T> {
    buckets: Buckets,
    directory: Directory<T>,
}

impl<T: Hashed, S> Table<T, S> {
    pub fn new(shards: usize, state: impl Fn() -> S) -> Self {
        let (mut indexes, mut locks) = (Vec::new(), Vec::new());
        for _ in 0..shards {
            let owner = Owner::new();
            indexes.push(AtomicPtr::new(Arc::as_ptr(&owner.index).cast_mut()));
            locks.push(CachePadded::new(Mutex::new((owner, state()))));
        }
        Self { grace: Grace::new(), indexes: indexes.into(), locks: locks.into() }
    }

    #[inline]
    pub fn shards(&self) -> usize {
        self.indexes.len()
    }

    #[inline]
    pub fn pin(&self) -> Pinned<'_, T, S> {
        Pinned { table: self, pin: self.grace.pin() }
    }
}

/// Access to the table. Nodes found through it stay in memory until it is dropped.
pub(crate) struct Pinned<'t, T, S> {
    table: &'t Table<T, S>,
    pin: grace::Pin<'t>,
}

impl<T: Hashed, S> Pinned<'_, T, S> {
    #[inline]
    pub fn thread(&self) -> usize {
        self.pin.thread()
    }

    #[inline]
    fn index(&self, shard: usize) -> &Index<T> {
        // SAFETY: the index was current while this thread was pinned, so rule 3 keeps it.
        unsafe { &*self.table.indexes[shard].load(SeqCst) }
    }

    #[inline]
    pub fn find(&self, shard: usize, hash: u32, is: impl Fn(&T) -> bool) -> Option<(Id, &T)> {
        let index = self.index(shard);
        index.buckets.find(hash, |id, _| {
            // SAFETY: `id` was read from this index while pinned.
            let node = unsafe { index.node(id) }?;
            is(node).then_some((id, node))
        })
    }

    /// Every node that stays linked throughout, and perhaps some that come or go.
    pub fn nodes(&self, shard: usize) -> impl Iterator<Item = (Id, &T)> {
        let index = self.index(shard);
        // SAFETY: `id` was read from this index while pinned.
        index.buckets.ids().filter_map(|id| Some((id, unsafe { index.node(id) }?)))
    }

    #[inline]
    pub fn lock(&self, shard: usize) -> Locked<'_, T, S> {
        let Table { grace, indexes, locks } = self.table;
        Locked { guard: locks[shard].lock(), published: &indexes[shard], grace }
    }
}

impl<T> Index<T> {
    /// # Safety
    /// `id` must have been linked in this index at some time during the caller's pin, and the
    /// reference must not outlive that pin.
    #[inline]
    unsafe fn node(&self, id: Id) -> Option<&T> {
        // SAFETY: a chunk is listed before any of its ids is linked, and lives as long as the
        // table. By rules 1 and 3 the slot is not written until the pin is dropped.
        unsafe { self.directory.at(id).get() }
    }
}

/// A shard's lock, held within the pin `'p`.
pub(crate) struct Locked<'p, T, S> {
    guard: MutexGuard<'p, (Owner<T>, S)>,
    published: &'p AtomicPtr<Index<T>>,
    grace: &'p Grace,
}

impl<'p, T: Hashed, S> Locked<'p, T, S> {
    #[inline]
    pub fn parts(&mut self) -> (Writer<'_, 'p, T>, &mut S) {
        let (owner, state) = &mut *self.guard;
        (Writer::new(owner, self.published, self.grace), state)
    }
}
