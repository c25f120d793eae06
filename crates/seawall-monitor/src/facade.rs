//! Hands reports to whatever recorder the application has given the `metrics` crate.

use metrics::{Label, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram};

use crate::metric::{Description, Kind, Metric};
use crate::report::{Report, Value};

/// Counters go by their growth, so those of two instances in one process add up.
pub fn publish(now: &Report, earlier: &Report) {
    for metric in now.series.keys() {
        let Description { name, kind, help, .. } = metric.describe();
        match kind {
            Kind::Counter => describe_counter!(name, help),
            Kind::Amount | Kind::Level => describe_gauge!(name, help),
            Kind::Histogram => describe_histogram!(name, help),
        }
    }
    for (metric, values, value) in now.iter() {
        let (name, labels) = (metric.name(), labels(metric, values));
        match (Report::change(earlier, metric, values, value), metric.describe().kind) {
            (Value::Number(growth), Kind::Counter) => {
                counter!(name, labels).increment(growth as u64)
            }
            (Value::Number(level), _) => gauge!(name, labels).set(level),
            (Value::Durations(new), _) => {
                let histogram = histogram!(name, labels);
                for (_, bucket) in new.buckets().filter(|(_, bucket)| bucket.count > 0) {
                    histogram
                        .record_many(bucket.seconds / bucket.count as f64, bucket.count as usize);
                }
            }
        }
    }
    // The facade cannot forget a series. A dropped cache holds nothing, and a node that has left the
    // pool is neither up nor down.
    for (metric, values, _) in earlier.iter() {
        let is_gone = !now.series.get(&metric).is_some_and(|series| series.contains_key(values));
        match metric.describe().kind {
            Kind::Amount if is_gone => gauge!(metric.name(), labels(metric, values)).set(0),
            Kind::Level if is_gone => gauge!(metric.name(), labels(metric, values)).set(f64::NAN),
            _ => {}
        }
    }
}

fn labels(metric: Metric, values: &[String]) -> Vec<Label> {
    let names = metric.describe().labels.iter();
    names.zip(values).map(|(name, value)| Label::new(*name, value.clone())).collect()
}
