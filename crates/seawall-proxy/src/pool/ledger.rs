//! The keys that a server may hold wrongly, because a write of them went elsewhere or failed.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use parking_lot::Mutex;
use seawall_remote::Key;

const SHARDS: usize = 32;
/// About three million usual keys. Guests get half.
const MOST_BYTES: usize = 256 << 20;

type Shard = HashMap<Box<[u8]>, Mark, RandomState>;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// It must be deleted before it is used. Only a delete that was sent for this number will do.
    Dirty(u64),
    /// It was written here for an ejected server, and is dirty in any view but this.
    Guest(u64),
}

#[derive(Default)]
pub struct Ledger {
    shards: [Mutex<Shard>; SHARDS],
    hasher: RandomState,
    bytes: AtomicUsize,
    serial: AtomicU64,
    needs_sweep: AtomicBool,
    /// Whether any key may be wrong, so that the server must be empty to be used.
    is_spoiled: AtomicBool,
}

fn room(key: &[u8]) -> usize {
    key.len() + 64
}

impl Ledger {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.load(SeqCst) == 0 && !self.is_spoiled()
    }

    fn shard(&self, key: &[u8]) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    /// Changes a key's mark, and returns the new one.
    fn change(
        &self,
        key: &[u8],
        change: impl FnOnce(Option<Mark>) -> Option<Mark>,
    ) -> Option<Mark> {
        let mut shard = self.shard(key).lock();
        let old = shard.get(key).copied();
        let new = change(old);
        match (old, new) {
            (Some(_), Some(new)) => *shard.get_mut(key)? = new,
            (None, Some(new)) => {
                self.bytes.fetch_add(room(key), SeqCst);
                shard.insert(key.into(), new);
            }
            (Some(_), None) => {
                shard.remove(key);
                self.bytes.fetch_sub(room(key), SeqCst);
            }
            (None, None) => {}
        }
        new
    }

    /// Whether what the server holds under `key` can be used.
    #[inline]
    pub fn is_clean(&self, key: &[u8], view: u64) -> bool {
        let is_unmarked =
            || self.shard(key).lock().get(key).is_none_or(|mark| *mark == Mark::Guest(view));
        self.is_empty() || !self.is_spoiled() && is_unmarked()
    }

    /// Marks a key dirty. With `anew`, a delete that is already on its way does not count.
    /// Returns the number for [`cleaned`](Self::cleaned).
    pub fn soil(&self, key: &[u8], anew: bool) -> Option<u64> {
        if self.bytes.load(SeqCst) > MOST_BYTES {
            self.spoil();
        }
        let mark = self.change(key, |mark| match mark {
            Some(Mark::Dirty(_)) if !anew => mark,
            _ => (!self.is_spoiled()).then(|| Mark::Dirty(self.serial.fetch_add(1, SeqCst))),
        });
        if let Some(Mark::Dirty(serial)) = mark { Some(serial) } else { None }
    }

    pub fn cleaned(&self, key: &[u8], serial: u64) {
        self.change(key, |mark| mark.filter(|mark| *mark != Mark::Dirty(serial)));
    }

    pub fn host(&self, key: &[u8], view: u64) {
        let has_room = self.bytes.load(SeqCst) < MOST_BYTES / 2;
        self.change(key, |mark| mark.or(has_room.then_some(Mark::Guest(view))));
    }

    pub fn want_sweep(&self) {
        self.needs_sweep.store(true, SeqCst);
    }

    /// The dirty keys, some at a time, if there may be any that nothing is deleting.
    pub fn sweep(&self, view: u64) -> impl Iterator<Item = Vec<Key>> {
        let is_needed = self.needs_sweep.swap(false, SeqCst);
        self.shards.iter().filter(move |_| is_needed).map(move |shard| {
            let mut shard = shard.lock();
            if shard.len() < shard.capacity() / 8 {
                shard.shrink_to_fit();
            }
            shard
                .iter()
                .filter(|(_, mark)| **mark != Mark::Guest(view))
                .map(|(key, _)| key[..].into())
                .collect()
        })
    }

    /// How many keys have a mark.
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    #[inline]
    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled.load(SeqCst)
    }

    pub fn spoil(&self) {
        self.is_spoiled.store(true, SeqCst);
        for shard in &self.shards {
            let marks = std::mem::take(&mut *shard.lock());
            self.bytes.fetch_sub(marks.keys().map(|key| room(key)).sum(), SeqCst);
        }
    }

    /// The server is empty, and has been sent nothing since.
    pub fn forgive(&self) {
        self.is_spoiled.store(false, SeqCst);
    }
}
