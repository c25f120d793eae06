//! Stores for tests. They keep time by Tokio's clock, so `tokio::time::pause` controls them.

mod faulty;
mod memory;

pub use self::faulty::{Faults, FaultyStore};
pub use self::memory::MemoryStore;
