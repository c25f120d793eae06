//! What readers see of a shard. It is replaced whole when it grows.
//!
//! A link holds a node's id in its low bits and, above them, most of the address of whatever the
//! node's value points to. A reader starts fetching that while it waits for the node, so a hit in
//! a large cache waits for memory twice instead of three times. The address is only ever a hint.
//! For a value that points nowhere it is the node's own.

use super::Id;
use super::buckets::{Buckets, Link};
use super::slots::Directory;

/// User-space addresses have 47 bits. Up to 2^23 ids, they cover only bits that make no difference
/// to the cache line.
const ADDRESS_SHIFT: u32 = 64 - 47;

pub(super) struct Index<T> {
    pub buckets: Buckets,
    pub directory: Directory<T>,
}

impl<T> Index<T> {
    #[inline]
    pub fn id(&self, link: Link) -> Id {
        link as Id & self.directory.last_id()
    }

    #[inline]
    pub fn link(&self, id: Id, pointee: usize) -> Link {
        (pointee as u64) << ADDRESS_SHIFT & !u64::from(self.directory.last_id()) | u64::from(id)
    }

    #[inline]
    pub fn pointee(&self, link: Link) -> usize {
        ((link ^ u64::from(self.id(link))) >> ADDRESS_SHIFT) as usize
    }

    /// # Safety
    /// `link` must have been read from this index during the caller's pin, and the reference must
    /// not outlive that pin.
    #[inline]
    pub unsafe fn follow(&self, link: Link) -> (Id, &T) {
        let id = self.id(link);
        // SAFETY: a chunk is listed before any of its ids is linked, and lives as long as the
        // table. By rules 1 and 3 the slot was filled before, and is not written during the pin.
        (id, unsafe { self.directory.at(id).get().unwrap_unchecked() })
    }
}

#[inline]
pub(super) fn prefetch_pointee(link: Link) {
    prefetch_address((link >> ADDRESS_SHIFT) as usize);
}

/// Starts bringing `what` into the processor's cache.
#[inline]
pub(crate) fn prefetch<T>(what: &T) {
    prefetch_address(std::ptr::from_ref(what).addr());
}

#[inline]
pub(super) fn prefetch_address(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program sees, and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
