//! Durations, counted in buckets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The buckets' upper bounds, in microseconds. One more takes the rest.
const BOUNDS: [u64; 18] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];
const BUCKETS: usize = BOUNDS.len() + 1;

/// Takes durations from any thread, with no lock.
#[derive(Debug, Default)]
pub struct Latencies([[AtomicU64; 2]; BUCKETS]);

/// What [`Latencies`] held at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram([Bucket; BUCKETS]);

/// It has a sum of its own, so that its durations can be handed on as their mean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bucket {
    pub count: u64,
    pub seconds: f64,
}

impl Latencies {
    /// Counts one duration.
    #[inline]
    pub fn record(&self, nanos: u64) {
        let micros = nanos.div_ceil(1000);
        let [count, sum] = &self.0[BOUNDS.iter().take_while(|bound| micros > **bound).count()];
        if micros > 0 {
            sum.fetch_add(micros, Relaxed);
        }
        count.fetch_add(1, Relaxed);
    }

    /// The counts so far.
    pub fn histogram(&self) -> Histogram {
        Histogram(self.0.each_ref().map(|[count, sum]| Bucket {
            count: count.load(Relaxed),
            seconds: sum.load(Relaxed) as f64 / 1e6,
        }))
    }
}

impl Histogram {
    /// How many durations it holds.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|bucket| bucket.count).sum()
    }

    /// Their sum.
    pub fn seconds(&self) -> f64 {
        self.0.iter().map(|bucket| bucket.seconds).sum()
    }

    /// In seconds, the mean of the bucket that holds this quantile. `None` if it is empty.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let (rank, mut reached) = (quantile * self.count() as f64, 0);
        let bucket = self.0.iter().filter(|bucket| bucket.count > 0).find(|bucket| {
            reached += bucket.count;
            reached as f64 >= rank
        })?;
        Some(bucket.seconds / bucket.count as f64)
    }

    /// Each with its upper bound, in seconds.
    pub(crate) fn buckets(&self) -> impl Iterator<Item = (f64, Bucket)> {
        BOUNDS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]).zip(self.0)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            (own.count, own.seconds) = (own.count + other.count, own.seconds + other.seconds);
        }
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|at| Bucket {
            count: self.0[at].count.saturating_sub(earlier.0[at].count),
            seconds: (self.0[at].seconds - earlier.0[at].seconds).max(0.0),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_on_a_bound_is_in_that_bucket_and_quantiles_are_their_buckets_means() {
        let latencies = Latencies::default();
        (0..98).for_each(|_| latencies.record(1_000_000));
        [1_000_001, 60_000_000_000].into_iter().for_each(|nanos| latencies.record(nanos));

        let histogram = latencies.histogram();
        let filled = histogram.buckets().filter(|(_, bucket)| bucket.count > 0);
        let filled = Vec::from_iter(filled.map(|(bound, bucket)| (bound, bucket.count)));
        assert_eq!(filled, [(0.001, 98), (0.0025, 1), (f64::INFINITY, 1)]);
        let quantiles = [0.5, 0.99, 1.0].map(|quantile| histogram.quantile(quantile).unwrap());
        assert_eq!(quantiles, [0.001, 0.001_001, 60.0]);
        assert_eq!(histogram.since(&histogram).quantile(0.5), None);
    }
}
