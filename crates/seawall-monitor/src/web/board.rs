//! What the dashboard shows: the recent past in totals, and the present by label.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use serde_json::json;
use tokio::time::Instant;

use super::hot_keys::HotKeys;
use crate::metric::{Kind, Metric};
use crate::report::{Details, Report, Value, is_fixed};

const POINTS: usize = 600;
/// The tables' rates are over this many ticks.
const SMOOTHING: usize = 5;

/// Counters as rates, and histograms as their rate and quantiles.
type Figures = BTreeMap<String, f32>;

pub struct Board {
    /// The latest is last.
    reports: VecDeque<(Instant, Report)>,
    /// Each with its time, in milliseconds since the Unix epoch.
    history: VecDeque<(u64, Figures)>,
    details: Details,
    hot_keys: HotKeys,
}

impl Board {
    pub fn new(mut first: Report) -> Self {
        Self {
            details: first.details.take().unwrap_or_default(),
            reports: [(Instant::now(), first)].into(),
            history: VecDeque::new(),
            hot_keys: HotKeys::default(),
        }
    }

    pub fn add(&mut self, mut report: Report) {
        let (then, earlier) = &self.reports[self.reports.len() - 1];
        let seconds = then.elapsed().as_secs_f64();
        self.details = report.details.take().unwrap_or_default();
        self.hot_keys.add(std::mem::take(&mut self.details.sampled), seconds);

        let mut totals = BTreeMap::<_, Value>::new();
        for (metric, labels, value) in report.iter() {
            let change = Report::change(earlier, metric, labels, value);
            let total = totals.entry((metric, split(metric, labels).1));
            total.and_modify(|total| total.combine(&change, metric)).or_insert(change);
        }
        let mut figures = Figures::new();
        for ((metric, variant), total) in totals {
            add_figures(&mut figures, (metric, variant), &total, seconds);
        }

        // The page asks for what is after its last point, so times must rise though the clock falls.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let now = self.history.back().map_or(now, |(last, _)| now.max(last + 1));
        self.history.push_back((now, figures));
        self.reports.push_back((Instant::now(), report));
        self.history.drain(..self.history.len().saturating_sub(POINTS));
        self.reports.drain(..self.reports.len().saturating_sub(SMOOTHING + 1));
    }

    /// With the points of history that are later than `after`.
    pub fn view(&self, after: u64) -> serde_json::Value {
        let [(then, earlier), (now, latest)] =
            [0, self.reports.len() - 1].map(|at| &self.reports[at]);
        let seconds = (*now - *then).as_secs_f64().max(f64::MIN_POSITIVE);

        // By the label that names a table, and then by row.
        let mut tables = BTreeMap::<&str, BTreeMap<String, Figures>>::new();
        for (metric, labels, value) in latest.iter() {
            let (row, variant) = split(metric, labels);
            if let Some(table) = metric.describe().labels.iter().rfind(|label| !is_fixed(label)) {
                let figures = tables.entry(table).or_default().entry(row.join(" · ")).or_default();
                let change = Report::change(earlier, metric, labels, value);
                add_figures(figures, (metric, variant), &change, seconds);
            }
        }
        json!({
            "history": Vec::from_iter(self.history.iter().filter(|(time, _)| *time > after)),
            "tables": tables,
            "hot_keys": self.hot_keys.hottest(),
            "rings": self.details.rings,
            "troubles": self.details.troubles,
        })
    }
}

/// The labels that say whose it is, and the one that says which kind, if it has that.
fn split(metric: Metric, labels: &[String]) -> (&[String], Option<&str>) {
    match labels.split_last().zip(metric.describe().labels.last()) {
        Some(((variant, row), name)) if is_fixed(name) => (row, Some(variant)),
        _ => (labels, None),
    }
}

/// Under names such as `Hits`, `Hits.local` and `LoadTime.p99`.
fn add_figures(
    figures: &mut Figures,
    (metric, variant): (Metric, Option<&str>),
    change: &Value,
    seconds: f64,
) {
    let figure = match change {
        Value::Number(growth) if metric.describe().kind == Kind::Counter => growth / seconds,
        Value::Number(level) => *level,
        Value::Durations(new) => {
            for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
                let figure = new.quantile(quantile);
                figures.extend(figure.map(|figure| (format!("{metric:?}.{name}"), figure as f32)));
            }
            new.count() as f64 / seconds
        }
    };
    figures.extend(variant.map(|variant| (format!("{metric:?}.{variant}"), figure as f32)));
    *figures.entry(format!("{metric:?}")).or_default() += figure as f32;
}
