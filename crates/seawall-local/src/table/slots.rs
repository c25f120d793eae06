//! Where nodes live: chunks of slots that never move, addressed by id.

use std::ptr;
use std::sync::Arc;

use super::Id;
use crate::sync::UnsafeCell;
use crate::sync::atomic::AtomicPtr;
use crate::sync::atomic::Ordering::{Acquire, Release};

const PER_GROUP: usize = 8;
pub(super) const PER_CHUNK: usize = if cfg!(seawall_loom) { PER_GROUP } else { 256 };

pub(super) struct Slot<T>(UnsafeCell<Option<T>>);

// SAFETY: readers share the node, hence `Sync`; any writer may take it out, hence `Send`. The
// callers of `get` and `replace` keep the two apart.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

impl<T> Slot<T> {
    /// # Safety
    /// No `replace` may run while the reference lives.
    #[inline]
    pub unsafe fn get(&self) -> Option<&T> {
        // SAFETY: the caller rules out writes.
        self.0.with(|node| unsafe { (*node).as_ref() })
    }

    /// Moves what the slot held to `old`, which should be empty.
    ///
    /// # Safety
    /// Nothing else may be using the slot, or a reference from `get`.
    #[inline(always)]
    pub unsafe fn replace(&self, node: Option<T>, old: &mut Option<T>) {
        // SAFETY: the caller has the slot to itself.
        self.0.with_mut(|slot| unsafe {
            std::ptr::from_mut(old).write(slot.read());
            slot.write(node);
        });
    }

    /// Its first and its last cache line.
    #[inline]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).addr();
        [start, start + size_of::<Self>() - 1].into_iter().for_each(super::index::prefetch_address);
    }
}

/// Eight slots fill whole cache lines, so a 64-byte node never straddles two.
#[repr(C, align(64))]
struct Group<T>([Slot<T>; PER_GROUP]);

/// The owner of a shard's slots. It only grows.
pub(super) struct Slots<T> {
    // `Arc` because moving a `Box` would invalidate the directory's pointers into it.
    chunks: Vec<Arc<[Group<T>]>>,
}

impl<T> Slots<T> {
    pub fn new() -> Self {
        Self { chunks: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.chunks.len() * PER_CHUNK
    }

    #[inline]
    pub fn at(&self, id: Id) -> &Slot<T> {
        let id = id as usize;
        &self.chunks[id / PER_CHUNK][id % PER_CHUNK / PER_GROUP].0[id % PER_GROUP]
    }

    /// Adds a chunk, and lists it in `directory` if there is room. Returns whether there was.
    pub fn grow(&mut self, directory: &Directory<T>) -> bool {
        let group = |_| Group(std::array::from_fn(|_| Slot(UnsafeCell::new(None))));
        let chunk: Arc<[Group<T>]> = (0..PER_CHUNK / PER_GROUP).map(group).collect();
        let entry = directory.chunks.get(self.chunks.len());
        entry.inspect(|entry| entry.store(chunk.as_ptr().cast_mut(), Release));
        self.chunks.push(chunk);
        entry.is_some()
    }

    /// Lists every chunk, with room for more.
    pub fn directory(&self) -> Directory<T> {
        let chunk = |at| self.chunks.get(at).map_or(ptr::null(), |c: &Arc<[Group<T>]>| c.as_ptr());
        let room = (self.chunks.len() + 1).next_power_of_two();
        Directory {
            chunks: (0..room).map(|at| AtomicPtr::new(chunk(at).cast_mut())).collect(),
            last_id: Id::try_from(room * PER_CHUNK - 1).expect("under 2^31 entries in a shard"),
        }
    }
}

/// The readers' list of chunks.
pub(super) struct Directory<T> {
    chunks: Box<[AtomicPtr<Group<T>>]>,
    last_id: Id,
}

impl<T> Directory<T> {
    /// The highest id that there is room for, one less than a power of two.
    #[inline]
    pub fn last_id(&self) -> Id {
        self.last_id
    }

    /// # Safety
    /// The chunk of `id` must be listed, and its [`Slots`] must outlive the reference.
    #[inline]
    pub unsafe fn at(&self, id: Id) -> &Slot<T> {
        const { assert!(size_of::<Group<T>>() == PER_GROUP * size_of::<Slot<T>>()) };
        let id = id as usize;
        // SAFETY: the chunk is listed, and its groups, having no padding, are `PER_CHUNK` slots.
        unsafe {
            let chunk = self.chunks.get_unchecked(id / PER_CHUNK).load(Acquire);
            &*chunk.cast::<Slot<T>>().add(id % PER_CHUNK)
        }
    }
}
