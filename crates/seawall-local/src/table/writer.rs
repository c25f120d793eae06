//! Changes to one shard, under its lock. The numbered rules are those in `mod.rs`.

use std::sync::Arc;

use super::buckets::{Buckets, Place};
use super::grace::Grace;
use super::index::prefetch_pointee;
use super::limbo::Limbo;
use super::slots::{PER_CHUNK, Slots};
use super::{Hashed, Id, Index};
use crate::sync::atomic::{AtomicPtr, Ordering::Release};

/// The memory of a shard.
pub(super) struct Owner<T> {
    pub index: Arc<Index<T>>,
    slots: Slots<T>,
    linked: usize,
    expected: Option<usize>,
    unlinked: Limbo<Id>,
    vacant: Vec<Id>,
    outgrown: Limbo<Arc<Index<T>>>,
}

impl<T> Owner<T> {
    pub fn new(expected: Option<usize>) -> Self {
        let slots = Slots::new();
        Self {
            index: Arc::new(Index { buckets: Buckets::with_room(0), directory: slots.directory() }),
            slots,
            linked: 0,
            expected,
            unlinked: Limbo::new(),
            vacant: Vec::new(),
            outgrown: Limbo::new(),
        }
    }
}

/// The right to change a shard, for `'w`.
pub(crate) struct Writer<'w, T> {
    owner: &'w mut Owner<T>,
    published: &'w AtomicPtr<Index<T>>,
    grace: &'w Grace,
}

impl<'w, T: Hashed> Writer<'w, T> {
    #[inline]
    pub(super) fn new(
        owner: &'w mut Owner<T>,
        published: &'w AtomicPtr<Index<T>>,
        grace: &'w Grace,
    ) -> Self {
        Self { owner, published, grace }
    }

    pub fn len(&self) -> usize {
        self.owner.linked
    }

    #[inline]
    pub fn node(&self, id: Id) -> &T {
        // SAFETY: writing to a slot takes `&mut self`, which this borrow rules out.
        unsafe { self.owner.slots.at(id).get() }.expect("the id of a stored node")
    }

    #[inline]
    pub fn prefetch_node(&self, id: Id) {
        self.owner.slots.at(id).prefetch();
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: u32) {
        self.owner.index.buckets.prefetch(hash);
    }

    #[inline]
    pub fn find(&self, hash: u32, is: impl Fn(&T) -> bool) -> Option<Id> {
        let index = &self.owner.index;
        index.buckets.find(hash, |link, _| Some(index.id(link)).filter(|&id| is(self.node(id))))
    }

    /// Stores `node` and links it, in place of the linked node `old` if there is one, so that
    /// readers always see one of the two. `prepare` runs before any reader can see it.
    /// `pointee` is an address that readers of the node will want next.
    ///
    /// Returns the node's id. What the slot held goes to `garbage`, to be dropped outside the
    /// lock: freeing one value for each one stored keeps the allocator on its fast path.
    #[inline(always)]
    pub fn insert(
        &mut self,
        node: T,
        pointee: Option<usize>,
        old: Option<Id>,
        garbage: &mut Option<T>,
        prepare: impl FnOnce(Id),
    ) -> Id {
        let hash = node.hash();
        if old.is_none() && self.owner.linked == self.owner.index.buckets.room() {
            self.grow_index();
        }
        let id = self.free_slot();
        // SAFETY: the slot is vacant or out of limbo, so no reader has it (rule 1).
        unsafe { self.owner.slots.at(id).replace(Some(node), garbage) };
        prepare(id);
        let pointee = pointee.unwrap_or_else(|| std::ptr::from_ref(self.node(id)).addr());
        let link = self.owner.index.link(id, pointee);

        if let Some(old) = old {
            let place = self.place(self.node(old).hash(), old).expect("the id of a linked node");
            self.owner.index.buckets.replace(place, link);
            self.owner.unlinked.push(old);
        } else {
            self.owner.index.buckets.insert(hash, link);
            self.owner.linked += 1;
        }
        id
    }

    /// Unlinks `id`, and returns whether it was linked. Its node stays until the slot is reused.
    #[inline]
    pub fn remove(&mut self, id: Id) -> bool {
        let hash = self.node(id).hash();
        let Some(place) = self.place(hash, id) else { return false };
        self.owner.index.buckets.remove(hash, place);
        self.owner.linked -= 1;
        self.owner.unlinked.push(id);
        true
    }

    /// Starts a grace period for whatever is in limbo.
    pub fn seal(&mut self) {
        if !(self.owner.unlinked.is_empty() && self.owner.outgrown.is_empty()) {
            let period = self.grace.start();
            self.owner.unlinked.seal(period);
            self.owner.outgrown.seal(period);
            self.drop_outgrown();
        }
    }

    /// Takes a removed node that no reader can see, to be dropped outside the lock.
    pub fn take_garbage(&mut self) -> Option<T> {
        self.drop_outgrown();
        let id = self.owner.unlinked.pop(self.grace)?;
        self.owner.vacant.push(id);
        let mut garbage = None;
        // SAFETY: the slot is out of limbo, so no reader has it (rule 1).
        unsafe { self.owner.slots.at(id).replace(None, &mut garbage) };
        garbage
    }

    fn drop_outgrown(&mut self) {
        while self.owner.outgrown.pop(self.grace).is_some() {}
    }

    #[inline]
    fn place(&self, hash: u32, id: Id) -> Option<Place> {
        let index = &self.owner.index;
        index.buckets.find(hash, |link, place| {
            // The caller is unlinking the node, and its value is to be freed before long.
            (index.id(link) == id).then_some(place).inspect(|_| prefetch_pointee(link))
        })
    }

    #[inline]
    fn free_slot(&mut self) -> Id {
        let reused = self.owner.unlinked.pop(self.grace).or_else(|| self.owner.vacant.pop());
        self.owner.unlinked.next().inspect(|&&id| self.prefetch_node(id));
        reused.unwrap_or_else(|| self.add_chunk())
    }

    #[cold]
    fn add_chunk(&mut self) -> Id {
        let first = self.owner.slots.len() as Id;
        if !self.owner.slots.grow(&self.owner.index.directory) {
            self.reindex(self.owner.index.buckets.room());
        }
        self.owner.vacant.extend((first + 1..first + PER_CHUNK as Id).rev());
        first
    }

    #[cold]
    fn grow_index(&mut self) {
        let linked = self.owner.linked;
        let full = self.owner.expected.map(|nodes| nodes + nodes / 8).filter(|&full| full > linked);
        self.reindex(full.map_or(linked + linked / 4 + 1, |full| full.min(linked * 2)));
    }

    /// Readers finish their searches in the old index, which no longer changes.
    #[cold]
    fn reindex(&mut self, room: usize) {
        let (buckets, directory) = (Buckets::with_room(room), self.owner.slots.directory());
        let (old, index) = (&self.owner.index, Arc::new(Index { buckets, directory }));
        for link in old.buckets.links() {
            let id = old.id(link);
            index.buckets.insert(self.node(id).hash(), index.link(id, old.pointee(link)));
        }
        self.published.store(Arc::as_ptr(&index).cast_mut(), Release);
        self.owner.outgrown.push(std::mem::replace(&mut self.owner.index, index));
        self.seal();
    }
}
