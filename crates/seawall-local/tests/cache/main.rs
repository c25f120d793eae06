//! The cache through its public interface.
#![cfg(not(seawall_loom))]

mod bounds;
mod eviction;
mod expiry;
mod keys;
mod model;
mod removal;
mod threads;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use seawall_local::{Builder, Cache, Cause, Clock, Sweeper};

const SECOND: Duration = Duration::from_secs(1);

/// A clock that moves only when told to, and a record of removals.
#[derive(Clone, Default)]
struct Rig {
    nanos: Arc<AtomicU64>,
    removals: Arc<Mutex<Vec<(u64, u64, Cause)>>>,
}

impl Rig {
    fn fit(&self, builder: Builder<u64, u64>) -> Builder<u64, u64> {
        let Self { nanos, removals } = self.clone();
        builder
            .clock(Clock::custom(move || Duration::from_nanos(nanos.load(SeqCst))))
            .sweeper(Sweeper::manual())
            .on_removal(move |key, value, cause| removals.lock().unwrap().push((key, value, cause)))
    }

    fn cache(&self, entries: usize) -> Builder<u64, u64> {
        self.fit(Cache::builder(entries))
    }

    /// Each value is its own weight.
    fn weighed(&self, bytes: usize) -> Builder<u64, u64> {
        self.fit(Cache::weighed(bytes, |_, value| *value as usize))
    }

    fn advance(&self, by: Duration) {
        self.nanos.fetch_add(by.as_nanos() as u64, SeqCst);
    }

    fn take_removals(&self) -> Vec<(u64, u64, Cause)> {
        std::mem::take(&mut self.removals.lock().unwrap())
    }
}

/// For what depends on other threads: the sweeper's, or readers' in tests that run alongside.
#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < 20 * SECOND, "it did not happen within 20 s");
        std::thread::sleep(Duration::from_millis(2));
    }
}
