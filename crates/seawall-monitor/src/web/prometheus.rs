//! A report in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::metric::{Description, Kind};
use crate::report::{Report, Value};

#[derive(Debug)]
struct Collected(Report);

pub fn text(report: Report) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Collected(report)));
    prometheus_text::encode(&mut text, &registry).expect("it writes to memory");
    text
}

impl Collector for Collected {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (metric, series) in &self.0.series {
            let Description { name, kind, labels, help } = metric.describe();
            let form = match kind {
                Kind::Counter => MetricType::Counter,
                Kind::Amount | Kind::Level => MetricType::Gauge,
                Kind::Histogram => MetricType::Histogram,
            };
            // The encoder gives a counter its ending.
            let name = name.trim_end_matches("_total");
            let mut family = encoder.encode_descriptor(name, help, None, form)?;
            for (values, value) in series {
                let labels = Vec::from_iter(labels.iter().copied().zip(values));
                let mut one = family.encode_family(&labels)?;
                match value {
                    Value::Number(count) if kind == Kind::Counter => {
                        one.encode_counter::<NoLabelSet, _, f64>(&(*count as u64), None)?;
                    }
                    Value::Number(level) => one.encode_gauge(level)?,
                    Value::Durations(all) => {
                        let buckets = all.buckets().map(|(bound, bucket)| (bound, bucket.count));
                        let buckets = Vec::from_iter(buckets);
                        one.encode_histogram::<NoLabelSet>(
                            all.seconds(),
                            all.count(),
                            &buckets,
                            None,
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
