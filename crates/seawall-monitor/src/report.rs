//! Everything that the sources say at one moment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use serde::Serialize;

use crate::latency::Histogram;
use crate::metric::{Kind, Metric};

/// A metric's further series are added up under [`OTHER`].
const MOST_SERIES: usize = 1000;
const OTHER: &str = "(other)";
/// Of one cache's sampled keys, only the commonest are worth writing out.
const MOST_KEYS: usize = 128;
const LONGEST_KEY: usize = 300;

/// The values of every metric, by their labels.
#[derive(Debug, Default)]
pub struct Report {
    pub(crate) series: BTreeMap<Metric, BTreeMap<Vec<String>, Value>>,
    pub(crate) details: Option<Details>,
}

/// The value of one series.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Of a counter or a gauge.
    Number(f64),
    /// Of a histogram.
    Durations(Box<Histogram>),
}

/// What only the dashboard shows, since no label could bound it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Details {
    /// What is wrong just now, a sentence each.
    pub troubles: Vec<String>,
    /// How keys are shared out.
    pub rings: Vec<RingView>,
    pub(crate) sampled: Vec<Sampled>,
}

#[derive(Debug)]
#[cfg_attr(not(feature = "dashboard"), allow(dead_code))]
pub(crate) struct Sampled {
    pub owner: String,
    pub key: String,
    pub samples: usize,
    /// How many reads each sample stands for.
    pub weight: f64,
}

/// A ring, or one side of a mirror or a migration.
#[derive(Debug, Serialize)]
pub struct RingView {
    /// What to call it.
    pub name: String,
    /// Its nodes.
    pub shares: Vec<RingShare>,
    /// The position in `shares` of the owner of each of some points, evenly spaced round the ring.
    /// Empty if keys are not placed that way.
    pub owners: Vec<usize>,
}

/// A node of a [`RingView`].
#[derive(Debug, Serialize)]
pub struct RingShare {
    /// Its address.
    pub node: String,
    /// The part of all keys that it gets.
    pub share: f64,
    /// Whether it is in use.
    pub up: bool,
}

impl Report {
    /// Gives a counter or a gauge its value. `labels` has a value for each of the metric's.
    pub fn put(&mut self, metric: Metric, labels: &[&str], value: f64) {
        self.insert(metric, labels, Value::Number(value));
    }

    /// The same, for a histogram.
    pub fn put_durations(&mut self, metric: Metric, labels: &[&str], durations: Histogram) {
        self.insert(metric, labels, Value::Durations(Box::new(durations)));
    }

    fn insert(&mut self, metric: Metric, labels: &[&str], value: Value) {
        debug_assert_eq!(labels.len(), metric.describe().labels.len(), "{metric:?}");
        let series = self.series.entry(metric).or_default();
        let mut labels = Vec::from_iter(labels.iter().map(|label| (*label).to_owned()));
        if series.len() >= MOST_SERIES && !series.contains_key(&labels) {
            for (label, name) in labels.iter_mut().zip(metric.describe().labels) {
                if !is_fixed(name) {
                    *label = OTHER.into();
                }
            }
        }
        series.entry(labels).and_modify(|own| own.combine(&value, metric)).or_insert(value);
    }

    /// The value of one series.
    pub fn get(&self, metric: Metric, labels: &[&str]) -> Option<&Value> {
        let labels = Vec::from_iter(labels.iter().map(|label| (*label).to_owned()));
        self.series.get(&metric)?.get(&labels)
    }

    /// `None` unless the dashboard is asking.
    pub fn details(&mut self) -> Option<&mut Details> {
        self.details.as_mut()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Metric, &Vec<String>, &Value)> {
        self.series.iter().flat_map(|(metric, series)| {
            series.iter().map(|(labels, value)| (*metric, labels, value))
        })
    }

    /// How much a counter or a histogram has grown since `earlier`. A gauge is as it is.
    pub(crate) fn change(earlier: &Self, metric: Metric, labels: &[String], now: &Value) -> Value {
        match (now, earlier.series.get(&metric).and_then(|series| series.get(labels))) {
            // One that has fallen belongs to a cache that was built anew.
            (Value::Number(now), Some(Value::Number(then)))
                if metric.describe().kind == Kind::Counter && now >= then =>
            {
                Value::Number(now - then)
            }
            (Value::Durations(now), Some(Value::Durations(then))) => {
                Value::Durations(Box::new(now.since(then)))
            }
            _ => now.clone(),
        }
    }
}

/// Whether a label's values come from a short list in the code, and not from names that users give.
pub(crate) fn is_fixed(label: &str) -> bool {
    matches!(label, "tier" | "reason" | "operation")
}

impl Value {
    pub(crate) fn combine(&mut self, other: &Self, metric: Metric) {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) if metric.describe().kind == Kind::Level => {
                *own = own.max(*other);
            }
            (Self::Number(own), Self::Number(other)) => *own += other,
            (Self::Durations(own), Self::Durations(other)) => own.add(other),
            _ => unreachable!("a metric's values are all of one kind"),
        }
    }
}

impl Details {
    /// Takes a sample of the keys that a cache or a pool has been asked for since the last report.
    /// Each stands for `weight` reads.
    pub fn add_sample<K: Hash + Eq>(
        &mut self,
        owner: &str,
        (keys, weight): (Vec<K>, f64),
        text: impl Fn(&K) -> String,
    ) {
        let mut counts = HashMap::<&K, usize>::new();
        keys.iter().for_each(|key| *counts.entry(key).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by_key(|(_, samples)| Reverse(*samples));
        for (key, samples) in counts.into_iter().take(MOST_KEYS) {
            let mut key = text(key);
            if key.len() > LONGEST_KEY {
                // Keys that differ only after the cut must not be counted as one.
                let digest = digest(&key);
                key.truncate(key.floor_char_boundary(LONGEST_KEY));
                key += &format!("… ({:08x})", digest as u32);
            }
            self.sampled.push(Sampled { owner: owner.into(), key, samples, weight });
        }
    }

    /// Stands for a key that has no text.
    pub fn digest_of<K: Hash>(key: &K) -> String {
        format!("(hash {:016x})", digest(key))
    }
}

fn digest(key: &impl Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_beyond_the_limit_are_added_up_and_none_is_lost() {
        let mut report = Report::default();
        for tenant in 0..5000 {
            for tier in ["local", "remote"] {
                report.put(Metric::Hits, &[&format!("tenant {tenant}"), tier], 1.0);
            }
        }
        assert_eq!(report.iter().count(), MOST_SERIES + 2);
        assert_eq!(report.get(Metric::Hits, &[OTHER, "remote"]), Some(&Value::Number(4500.0)));
    }
}
