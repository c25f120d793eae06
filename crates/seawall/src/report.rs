//! A cache's metrics and hot keys.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use seawall_monitor::{Details, Metric, Report};
use seawall_remote::Key as Text;

use crate::builder::Settings;
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::remote::format::key_text;

/// A cache, whatever its types.
pub(crate) trait AnyCache: Any + Send + Sync {
    fn report(&self, settings: &Settings, report: &mut Report);
}

impl<K: Key, V: Value> AnyCache for Engine<K, V> {
    fn report(&self, settings: &Settings, report: &mut Report) {
        let (name, stats) = (&*self.name, self.stats());
        let filtered = self.filter.as_ref().map(|filter| filter.answered.load(Relaxed));
        let if_local = |value: usize| (!settings.remote_only).then_some(value as u64);
        let if_remote = |value| self.remote.is_some().then_some(value);

        // Misses are no metric: a read counts as one until the remote tier answers it, and Prometheus
        // takes a counter that falls for one that has started again.
        for (metric, value) in [
            (Metric::Reads, Some(stats.hits + stats.misses)),
            (Metric::Shared, Some(stats.shared)),
            (Metric::Filtered, filtered),
            (Metric::LoadsSaved, Some(stats.hits + stats.shared + filtered.unwrap_or(0))),
            (Metric::Stale, Some(stats.stale)),
            (Metric::Absent, Some(stats.absent)),
            (Metric::Loads, Some(stats.loads)),
            (Metric::Failures, Some(stats.failures)),
            (Metric::RemoteFaults, if_remote(stats.remote_faults)),
            (Metric::NotStored, if_remote(stats.not_stored)),
            (Metric::Undecodable, if_remote(stats.undecodable)),
            (Metric::Evictions, if_local(stats.evictions as usize)),
            (Metric::Expirations, if_local(stats.expirations as usize)),
            (Metric::Entries, if_local(stats.entries)),
            (Metric::AbsentEntries, if_local(stats.absent_entries)),
            (
                Metric::MostEntries,
                if_local(settings.capacity()).filter(|_| settings.bytes.is_none()),
            ),
            (Metric::Bytes, settings.bytes.and(if_local(stats.weight))),
            (Metric::MostBytes, settings.bytes.and_then(if_local)),
        ] {
            value.inspect(|value| report.put(metric, &[name], *value as f64));
        }
        report.put(Metric::Hits, &[name, "local"], (stats.hits - stats.remote_hits) as f64);
        if_remote(stats.remote_hits)
            .inspect(|hits| report.put(Metric::Hits, &[name, "remote"], *hits as f64));

        if let Some(details) = report.details() {
            details.add_sample(name, self.local.values.sample(), |key| self.text_of(key));
        }
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    /// As `seawall get` takes it. A key without serde has a text only if it is of a common type.
    fn text_of(&self, key: &K) -> String {
        macro_rules! as_one_of {
            ($text:expr, $($type:ty),+) => {
                None$(.or_else(|| Some(key_text::write((key as &dyn Any).downcast_ref::<$type>()?, $text))))+
            };
        }
        let mut text = Text::default();
        let written = match self.write_key {
            Some(write) => Some(write(key, &mut text)),
            None => {
                as_one_of!(&mut text, String, Arc<str>, Box<str>, &str, u32, u64, usize, i32, i64)
            }
        };
        match written {
            Some(Ok(())) => String::from_utf8_lossy(&text).into_owned(),
            _ => Details::digest_of(key),
        }
    }
}
