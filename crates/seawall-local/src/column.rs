//! An array that grows on demand through a shared reference.

use std::sync::OnceLock;

const FIRST: usize = 32;

/// Cells live in segments that double in size and never move.
pub(crate) struct Column<T> {
    first: [T; FIRST],
    rest: [OnceLock<Box<[T]>>; 27],
}

impl<T: Default> Default for Column<T> {
    fn default() -> Self {
        Self { first: Default::default(), rest: Default::default() }
    }
}

impl<T: Default> Column<T> {
    #[inline]
    pub fn at(&self, index: usize) -> &T {
        self.among_first(index).unwrap_or_else(|| self.beyond_first(index))
    }

    /// The cell, if it is one of those that need no segment.
    #[inline]
    pub fn among_first(&self, index: usize) -> Option<&T> {
        self.first.get(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.rest.iter().filter_map(OnceLock::get).flatten())
    }

    fn beyond_first(&self, index: usize) -> &T {
        let start = 1 << index.ilog2();
        let segment = &self.rest[(index / FIRST).ilog2() as usize];
        &segment.get_or_init(|| (0..start).map(|_| T::default()).collect())[index - start]
    }
}
