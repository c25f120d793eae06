//! What a node has been asked, and how it has answered.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use seawall_monitor::{Latencies, Metric, Report};

use super::batch::Batch;
use crate::fault::Fault;
use crate::request::Reply;

#[derive(Default)]
pub(super) struct Traffic {
    gets: AtomicU64,
    puts: AtomicU64,
    deletes: AtomicU64,
    errors: AtomicU64,
    round_trips: Latencies,
}

impl Traffic {
    pub fn count(&self, batch: &Batch, replies: &[Result<Reply, Fault>], took: Duration) {
        let is_error = |reply: &&Result<_, _>| !matches!(reply, Ok(_) | Err(Fault::Moved(_)));
        let gets = batch.requests.len() - batch.puts - batch.deletes;
        for (counter, more) in [
            (&self.gets, gets),
            (&self.puts, batch.puts),
            (&self.deletes, batch.deletes),
            (&self.errors, replies.iter().filter(is_error).count()),
        ] {
            if more > 0 {
                counter.fetch_add(more as u64, Relaxed);
            }
        }
        self.round_trips.record(took.as_nanos() as u64);
    }

    pub fn count_unanswered(&self, requests: usize) {
        self.errors.fetch_add(requests as u64, Relaxed);
    }

    pub fn report(&self, node: &str, report: &mut Report) {
        for (operation, count) in
            [("get", &self.gets), ("put", &self.puts), ("delete", &self.deletes)]
        {
            report.put(Metric::NodeRequests, &[node, operation], count.load(Relaxed) as f64);
        }
        report.put(Metric::NodeErrors, &[node], self.errors.load(Relaxed) as f64);
        report.put_durations(Metric::RoundTrip, &[node], self.round_trips.histogram());
    }
}
