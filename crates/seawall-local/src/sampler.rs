//! A bounded sample of the keys that are read, however fast they come.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

const ROOM: usize = 1024;
/// 2³² over the golden ratio. Its multiples fall evenly, also those of every nth number, so no rhythm
/// in the reads can hide a key.
const SCATTER: u32 = 0x9e37_79b9;

/// Takes no keys until it is first asked for some.
pub struct Sampler<K> {
    /// A read is sampled if its lot is below this.
    odds: AtomicU32,
    taken: Mutex<Vec<(u32, K)>>,
}

impl<K> Sampler<K> {
    /// Offers the key of the read that is this thread's `nth`.
    #[inline(always)]
    pub fn offer(&self, nth: u64, key: impl FnOnce() -> K) {
        let lot = (nth as u32).wrapping_mul(SCATTER);
        if lot < self.odds.load(Relaxed) {
            self.keep(lot, key);
        }
    }

    #[cold]
    #[inline(never)]
    fn keep(&self, lot: u32, key: impl FnOnce() -> K) {
        let (key, mut taken) = (key(), self.taken.lock());
        taken.push((lot, key));
        if taken.len() >= ROOM {
            let odds = self.odds.load(Relaxed) / 2;
            self.odds.store(odds, Relaxed);
            taken.retain(|(lot, _)| *lot < odds);
        }
    }

    /// Up to 1,024 of the keys that were read since the last call, and how many reads each stands for.
    pub fn take(&self) -> (Vec<K>, f64) {
        let mut locked = self.taken.lock();
        let (taken, odds) = (std::mem::take(&mut *locked), self.odds.load(Relaxed));
        let next = match taken.len() {
            0 => u64::MAX,
            len => u64::from(odds) * (ROOM / 2) as u64 / len as u64,
        };
        self.odds.store(next.try_into().unwrap_or(u32::MAX), Relaxed);
        drop(locked);
        let weight = f64::from(u32::MAX) / f64::from(odds.max(1));
        (taken.into_iter().map(|(_, key)| key).collect(), weight)
    }
}

impl<K> Default for Sampler<K> {
    fn default() -> Self {
        Self { odds: AtomicU32::new(0), taken: Mutex::default() }
    }
}

impl<K> fmt::Debug for Sampler<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_of_a_cycle_gets_its_share_at_any_rate() {
        let sampler = Sampler::default();
        (0..1000).for_each(|nth| sampler.offer(nth, || unreachable!("nobody has asked yet")));
        sampler.take();
        for (period, reads) in
            [(2, 100), (2, 2_000_000), (8, 2_000_000), (13, 2_000_000), (5, 3000)]
        {
            // The first round follows another rate.
            for is_settled in [false, true] {
                (0..reads).for_each(|nth| sampler.offer(nth, || nth % period));
                let (keys, weight) = sampler.take();
                assert!(keys.len() < ROOM);
                for key in (0..period).filter(|_| is_settled) {
                    let estimate = keys.iter().filter(|own| **own == key).count() as f64 * weight;
                    let error = estimate / (reads / period) as f64 - 1.0;
                    assert!(
                        error.abs() < 0.2,
                        "key {key} of {period} in {reads} is off by {error}"
                    );
                }
            }
        }
    }
}
