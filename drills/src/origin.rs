//! The origin: versioned rows, and a record of every load that owes nothing to the cache.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::{Moment, ms, now};
use crate::wire::{Key, Version};

pub const LATENCY: Duration = ms(50);
/// Every other key has a row.
pub const ABSENT: Range<Key> = 1 << 40..1 << 41;

#[derive(Default)]
pub struct Origin(Mutex<State>);

#[derive(Default)]
struct State {
    versions: HashMap<Key, Version>,
    latencies: HashMap<Key, Duration>,
    gates: HashMap<Key, oneshot::Receiver<()>>,
    /// A running load's span ends at `Moment::MAX`.
    loads: HashMap<Key, Vec<Range<Moment>>>,
    running: HashMap<u32, usize>,
    peak: usize,
}

/// Keeps a load, which has already read its row, from returning until this is dropped.
pub struct Gate {
    _closed: oneshot::Sender<()>,
}

impl Origin {
    pub async fn load(&self, worker: u32, key: Key) -> Option<Version> {
        let (version, latency, gate, nth) = {
            let state = &mut *self.0.lock();
            let running = state.running.entry(worker).or_default();
            *running += 1;
            state.peak = state.peak.max(*running);
            let loads = state.loads.entry(key).or_default();
            loads.push(now()..Moment::MAX);
            let version = state.versions.get(&key).copied().unwrap_or(0);
            let latency = state.latencies.get(&key).copied().unwrap_or(LATENCY);
            (version, latency, state.gates.remove(&key), loads.len() - 1)
        };
        match gate {
            Some(gate) => _ = gate.await,
            None => tokio::time::sleep(latency).await,
        }
        let mut state = self.0.lock();
        state.running.entry(worker).and_modify(|running| *running -= 1);
        state.loads.entry(key).and_modify(|loads| loads[nth].end = now());
        (!ABSENT.contains(&key)).then_some(version)
    }

    /// Commits a write, and returns the row's new version.
    pub fn write(&self, key: Key) -> Version {
        *self.0.lock().versions.entry(key).and_modify(|version| *version += 1).or_insert(1)
    }

    /// Holds the next load of `key`, and no later one.
    pub fn hold(&self, key: Key) -> Gate {
        let (_closed, gate) = oneshot::channel();
        self.0.lock().gates.insert(key, gate);
        Gate { _closed }
    }

    pub fn slow_down(&self, key: Key, latency: Duration) {
        self.0.lock().latencies.insert(key, latency);
    }

    /// When each load of `key` ran, in the order of their starts.
    pub fn loads(&self, key: Key) -> Vec<Range<Moment>> {
        self.0.lock().loads.get(&key).cloned().unwrap_or_default()
    }

    pub fn count_loads(&self, keys: impl IntoIterator<Item = Key>) -> usize {
        keys.into_iter().map(|key| self.loads(key).len()).sum()
    }

    /// The most loads that any one worker has run at once.
    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }
}
