//! What a write leaves to be done afterwards. Listeners and destructors are the user's code, which
//! may use the cache or block, so they run with no lock held and the thread unpinned.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::node::Node;

/// Why an entry left a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Its TTL or idle time passed.
    Expired,
    /// The cache needed its room, or it outweighed the whole cache and was never stored.
    Evicted,
    /// Its key was given another value.
    Replaced,
    /// It was removed on request.
    Invalidated,
}

pub(crate) struct Listener<K, V> {
    /// Readers may still have the entry itself.
    pub copy: fn(&K, &V) -> (K, V),
    pub call: Box<dyn Fn(K, V, Cause) + Send + Sync>,
}

pub(crate) struct Removals<K, V> {
    garbage: Option<Node<K, V>>,
    /// What most writes have none of.
    more: Option<Box<More<K, V>>>,
}

struct More<K, V> {
    announcements: Vec<((K, V), Cause)>,
    garbage: Vec<Node<K, V>>,
}

impl<K, V> Removals<K, V> {
    #[inline]
    pub fn new() -> Self {
        Self { garbage: None, more: None }
    }

    fn more(&mut self) -> &mut More<K, V> {
        let empty = || Box::new(More { announcements: Vec::new(), garbage: Vec::new() });
        self.more.get_or_insert_with(empty)
    }

    pub fn announce(&mut self, entry: (K, V), cause: Cause) {
        self.more().announcements.push((entry, cause));
    }

    /// An empty place for a node that no reader can see.
    #[inline]
    pub fn bin(&mut self) -> &mut Option<Node<K, V>> {
        if self.garbage.is_some() {
            std::hint::cold_path();
            let node = self.garbage.take();
            self.more().garbage.extend(node);
        }
        &mut self.garbage
    }

    /// A listener that panics still hears of the remaining entries.
    #[inline]
    pub fn tell(&mut self, listener: &Listener<K, V>) {
        let Some(more) = self.more.take() else { return };
        let tell = |((key, value), cause)| {
            catch_unwind(AssertUnwindSafe(|| (listener.call)(key, value, cause)))
        };
        if let Err(panic) = more.announcements.into_iter().map(tell).fold(Ok(()), Result::and) {
            resume_unwind(panic);
        }
    }
}
