//! Keys that are waiting to be loaded in the background, each once, in the order that they are ready.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::cache::Key;

const SHORTEST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// A batch that failed is tried again in this many parts, so that one bad key soon stands alone.
const PARTS: usize = 10;

pub(crate) struct Backlog<K> {
    state: Mutex<State<K>>,
    capacity: usize,
    /// When the first key becomes ready sooner, or a batch may have filled.
    arrived: Notify,
    shrunk: Notify,
}

struct State<K> {
    order: BTreeMap<Place, (K, Tries)>,
    /// With the latest that each may be put off to.
    places: HashMap<K, (Place, Instant)>,
    serial: u64,
    /// Keys that are being loaded.
    taken: usize,
    counts: Counts,
}

/// When a key is ready, and its turn among those that are ready then.
type Place = (Instant, u64);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tries {
    pub all: u32,
    /// Those in which the loader itself failed.
    pub failed: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// Keys that found no room.
    pub refused: u64,
    pub given_up: u64,
}

impl<K: Key> State<K> {
    fn len(&self) -> usize {
        self.places.len() + self.taken
    }

    fn insert(&mut self, key: K, ready: Instant, latest: Instant, tries: Tries) {
        self.serial += 1;
        let place = (ready.min(latest), self.serial);
        self.places.insert(key.clone(), (place, latest));
        self.order.insert(place, (key, tries));
    }
}

impl<K: Key> Backlog<K> {
    pub fn new(capacity: usize) -> Self {
        let (order, places, serial, taken, counts) = Default::default();
        let state = Mutex::new(State { order, places, serial, taken, counts });
        Self { state, capacity, arrived: Notify::new(), shrunk: Notify::new() }
    }

    /// Adds the keys that are not waiting already.
    pub fn push(&self, keys: impl IntoIterator<Item = K>) {
        let (mut state, mut now) = (self.state.lock(), None);
        for key in keys {
            if state.places.contains_key(&key) {
            } else if state.len() < self.capacity {
                let now = *now.get_or_insert_with(Instant::now);
                state.insert(key, now, now, Tries::default());
            } else {
                state.counts.refused += 1;
            }
        }
        if now.is_some() {
            self.arrived.notify_one();
        }
    }

    /// Keeps the keys waiting until the change has ended and they have gone `delay` without another,
    /// but for no longer in all than `longest`.
    pub(super) fn begin_change<'c>(
        &'c self,
        keys: &'c [K],
        delay: Duration,
        longest: Duration,
    ) -> Change<'c, K> {
        let change = Change { backlog: self, keys, delay, longest };
        change.put_off(longest);
        change
    }

    /// Waits until a key is ready, and then up to `gather` for a batch of `size` to be.
    pub(super) async fn ready(&self, size: usize, gather: Duration) {
        loop {
            let leaves = {
                let state = self.state.lock();
                let first = state.order.keys().next().map(|(ready, _)| *ready + gather);
                let full = (state.order.len() >= size).then(|| state.order.keys().nth(size - 1));
                first.into_iter().chain(full.flatten().map(|(ready, _)| *ready)).min()
            };
            match leaves {
                Some(time) if time <= Instant::now() => return,
                Some(time) => _ = timeout_at(time, self.arrived.notified()).await,
                None => self.arrived.notified().await,
            }
        }
    }

    /// Up to `size` keys that are ready and have been tried alike. [`Self::settle`] must follow.
    pub(super) fn take(&self, size: usize) -> (Vec<K>, Tries) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let tries = state.order.values().next().map_or_else(Tries::default, |(_, tries)| *tries);
        let (mut keys, size) = (Vec::new(), size.div_ceil(PARTS.saturating_pow(tries.failed)));
        while keys.len() < size
            && let Some(first) = state.order.first_entry()
            && first.key().0 <= now
            && first.get().1.failed == tries.failed
        {
            let (key, _) = first.remove();
            state.places.remove(&key);
            keys.push(key);
        }
        if state.places.is_empty() {
            state.places.shrink_to(size);
        }
        state.taken += keys.len();
        (keys, tries)
    }

    /// Ends a batch of `taken` keys, of which some go `again` and some are `given_up`.
    pub(super) fn settle(&self, taken: usize, again: Vec<K>, tries: Tries, given_up: usize) {
        let pause = match tries.all {
            0 => Duration::ZERO,
            all => (SHORTEST_BACK_OFF * (1 << (all - 1).min(8))).min(LONGEST_BACK_OFF),
        };
        let ready = Instant::now() + pause.mul_f32(1.0 - fastrand::f32() / 4.0);
        let mut state = self.state.lock();
        state.taken -= taken;
        state.counts.given_up += given_up as u64;
        for key in again {
            if !state.places.contains_key(&key) {
                state.insert(key, ready, ready, tries);
                self.arrived.notify_one();
            }
        }
        drop(state);
        self.shrunk.notify_waiters();
    }

    /// Waits until it holds no more than so many keys, those being loaded included.
    pub(super) async fn down_to(&self, keys: usize) {
        loop {
            let shrunk = self.shrunk.notified();
            if self.len() <= keys {
                return;
            }
            shrunk.await;
        }
    }

    pub(super) fn holds(&self, key: &K) -> bool {
        self.state.lock().places.contains_key(key)
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().len()
    }

    pub(super) fn counts(&self) -> Counts {
        self.state.lock().counts
    }
}

/// A change of keys that is being made known. They are queued even if it is dropped.
pub(super) struct Change<'c, K: Key> {
    backlog: &'c Backlog<K>,
    keys: &'c [K],
    delay: Duration,
    longest: Duration,
}

impl<'c, K: Key> Change<'c, K> {
    /// Returns the keys that found no room.
    pub fn end(self) -> Vec<&'c K> {
        let change = std::mem::ManuallyDrop::new(self);
        let refused = change.put_off(change.delay);
        change.backlog.state.lock().counts.refused += refused.len() as u64;
        refused
    }

    fn put_off(&self, delay: Duration) -> Vec<&'c K> {
        let (mut state, now, mut refused) = (self.backlog.state.lock(), Instant::now(), Vec::new());
        let [ready, latest] = [now + delay, now + self.longest];
        for key in self.keys {
            match state.places.get(key).copied() {
                Some((place, its_latest)) => {
                    state.order.remove(&place);
                    state.insert(key.clone(), ready, its_latest.min(latest), Tries::default());
                }
                None if state.len() < self.backlog.capacity => {
                    state.insert(key.clone(), ready, latest, Tries::default());
                }
                None => refused.push(key),
            }
        }
        self.backlog.arrived.notify_one();
        refused
    }
}

impl<K: Key> Drop for Change<'_, K> {
    fn drop(&mut self) {
        self.put_off(self.delay);
    }
}
