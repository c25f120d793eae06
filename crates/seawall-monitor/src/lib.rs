//! What Seawall tells an operator: metrics, a Prometheus endpoint and a dashboard.
//!
//! Applications get a [`Monitor`] from `Seawall::monitor`. The library, the proxy and the follower
//! each keep their own counters, and as a [`Source`] copy them into a [`Report`] when asked. So
//! watching costs a request nothing.

mod facade;
mod latency;
mod metric;
mod monitor;
mod report;
#[cfg(feature = "dashboard")]
mod web;

pub use latency::{Histogram, Latencies};
pub use metric::Metric;
pub use monitor::{Monitor, Source};
pub use report::{Details, Report, RingShare, RingView, Value};
