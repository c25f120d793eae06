//! The `metrics` facade, spans, and what the manual says of them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{Read, Seek};
use std::sync::Arc;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use seawall::monitor::Metric;
use seawall::testing::MemoryStore;
use tracing::{Instrument, Level};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::support::*;

const MONITORING: &str = include_str!("../../../../docs/monitoring.md");
const OPERATIONS: &str = include_str!("../../../../docs/operations.md");

async fn read(cache: &Cache<u64, u64>, key: u64) {
    cache.get_or_load(&key, async || Ok::<_, Infallible>(Some(key))).await.unwrap();
}

#[tokio::test]
async fn the_facade_gets_each_count_once_from_all_instances() {
    let recorder = DebuggingRecorder::new();
    let _while_it_runs = metrics::set_default_local_recorder(&recorder);
    for _instance in 0..2 {
        let wall = Seawall::builder().tokio_clock().local();
        let cache = wall.cache("rows").build().unwrap();
        for key in [1, 2, 1, 1, 2] {
            read(&cache, key).await;
            wall.sweep();
        }
    }

    let all = recorder.snapshotter().snapshot().into_vec();
    let value =
        |metric: Metric| &all.iter().find(|one| one.0.key().name() == metric.name()).unwrap().3;
    let counts = [Metric::Reads, Metric::Hits, Metric::LoadsSaved, Metric::Loads].map(value);
    assert_eq!(counts, [10, 6, 6, 4].map(DebugValue::Counter).each_ref());
    assert!(matches!(value(Metric::LoadTime), DebugValue::Histogram(times) if times.len() == 4));
}

#[tokio::test]
async fn a_load_and_a_remote_call_are_spans_of_the_request_and_a_hit_is_none() {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let log = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_writer(file.clone());
    let _while_it_runs = log.with_span_events(FmtSpan::CLOSE).finish().set_default();
    let wall = Seawall::builder().connect_to(Arc::new(MemoryStore::new())).await.unwrap();
    let cache = wall.cache("rows").build().unwrap();
    read(&cache, 987_654).instrument(tracing::info_span!("miss")).await;
    read(&cache, 987_654).instrument(tracing::info_span!("hit")).await;

    let mut log = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    assert!(log.contains("miss:seawall.load{") && log.contains("miss:seawall.remote{"), "{log}");
    assert!(!log.contains("hit:seawall") && !log.contains("987654"), "{log}");
}

/// Those that `text` has, each less a histogram's endings.
fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let names = words.filter(|word| word.starts_with("seawall_"));
    names.map(|name| name.trim_end_matches("_bucket").trim_end_matches("_count")).collect()
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let all = BTreeSet::from_iter(Metric::ALL.iter().map(|metric| metric.name()));
    assert_eq!(names_in(MONITORING), all);
    assert!(names_in(OPERATIONS).is_subset(&all));
}

#[test]
#[ignore = "needs promtool; scripts/test runs it"]
fn the_manuals_alerts_are_valid() {
    let (site, rules) =
        (Site::at(""), OPERATIONS.split("```").find_map(|block| block.strip_prefix("yaml")));
    site.write("rules.yml", rules.unwrap());
    let path = site.folder.path().join("rules.yml");
    feed(&["promtool", "check", "rules", path.to_str().unwrap()], "").ended(0);
}
