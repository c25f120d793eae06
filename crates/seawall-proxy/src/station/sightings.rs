//! The keys that a worker has seen lately.

use std::cell::{Cell, OnceCell};

use tokio::time::Instant;

const SLOTS: usize = 1 << 15;

/// Each slot remembers the last key that fell on it, so a rare key is soon forgotten.
#[derive(Default)]
pub struct Sightings(OnceCell<(Instant, Box<[Cell<u32>]>)>);

impl Sightings {
    /// Whether the key with this hash was seen earlier in this second.
    pub fn is_repeat(&self, hash: u64) -> bool {
        let (start, slots) =
            self.0.get_or_init(|| (Instant::now(), vec![Cell::new(0); SLOTS].into()));
        let mark = (hash >> 32) as u32 ^ start.elapsed().as_secs() as u32;
        slots[hash as usize % SLOTS].replace(mark) == mark
    }
}
