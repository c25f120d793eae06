//! An entry as the table holds it.

use crate::eviction::Marks;
use crate::expiry::Span;
use crate::table::Hashed;

/// Only the marks change once a node is stored; a new value gets a new node.
pub(crate) struct Node<K, V> {
    pub key: K,
    pub value: V,
    pub stored_at: u64,
    pub ttl: Span,
    pub marks: Marks,
}

impl<K, V> Hashed for Node<K, V> {
    #[inline]
    fn hash(&self) -> u32 {
        self.marks.hash
    }
}
