//! Tells a node's own data from what a restart or a failover has brought back.
//!
//! Every stored value starts with a mark made from the node's `run_id`, which a restart changes,
//! and its `master_replid`, which changes when it is promoted. A value with any other mark is
//! missing. `script.lua` makes the same mark.

use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::time::Instant;

use super::errors;
use super::link::Link;
use crate::fault::Fault;

pub(super) type Mark = [u8; 8];

/// For users who trust what survives a restart.
const WARM: Mark = *b"seawall:";
/// A connection outlives a failover and back, so what was learnt on it does not hold for good.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

const REPLICA: &str = "is a replica";

pub(super) fn is_replica(fault: &Fault) -> bool {
    fault.to_string().ends_with(REPLICA)
}

/// What a node said of itself.
pub(super) struct Report {
    pub run: u64,
    pub run_id: String,
    pub time: Option<Duration>,
}

impl Report {
    pub fn command() -> Cmd {
        redis::cmd("INFO").arg("server").arg("replication").take()
    }

    /// Fails on a node that is not a primary.
    pub fn read(link: &Link, answer: Value) -> Result<Self, Fault> {
        // Before 7, `INFO` takes one section.
        if matches!(&answer, Value::ServerError(error) if error.details() == Some("syntax error")) {
            return Err(errors::too_old(&link.address));
        }
        let info = link.text(answer)?;
        let needed = |name| {
            field(&info, name).ok_or_else(|| {
                Fault::config(format!(
                    "{} gives no {name} in INFO, so its restarts cannot be seen: use Redis 7 or \
                     later, or Valkey",
                    link.address
                ))
            })
        };
        if needed("role")? != "master" {
            return Err(Fault::unavailable(format!("{} {REPLICA}", link.address)));
        }
        let run_id = needed("run_id")?.to_owned();
        let digest = sha1_smol::Sha1::from(run_id.clone() + needed("master_replid")?).digest();
        let run = u64::from_be_bytes(std::array::from_fn(|at| digest.bytes()[at]));
        let micros = field(&info, "server_time_usec").and_then(|micros| micros.parse().ok());
        Ok(Self { run, run_id, time: micros.map(Duration::from_micros) })
    }
}

/// The latest that is known of the node behind one connection.
pub(super) struct Identity {
    warm: bool,
    latest: Mutex<Sighting>,
}

#[derive(Clone, Copy)]
struct Sighting {
    /// `None` if the node was not fit to serve.
    run: Option<u64>,
    asked: Instant,
}

impl Identity {
    pub fn new(run: u64, asked: Instant, warm: bool) -> Self {
        Self { warm, latest: Mutex::new(Sighting { run: Some(run), asked }) }
    }

    /// The node's mark, if it was confirmed lately.
    pub fn trusted(&self) -> Option<Mark> {
        let Sighting { run, asked } = *self.latest.lock();
        run.filter(|_| asked.elapsed() <= TRUSTED_FOR).map(|run| self.mark(run))
    }

    /// Takes in the answer to a [`Report::command`] that was sent no earlier than `asked`.
    pub fn learn(&self, link: &Link, answer: Value, asked: Instant) -> Result<Report, Fault> {
        let report = Report::read(link, answer);
        let mut latest = self.latest.lock();
        if asked >= latest.asked {
            *latest = Sighting { run: report.as_ref().ok().map(|report| report.run), asked };
        }
        report
    }

    pub fn mark(&self, run: u64) -> Mark {
        if self.warm { WARM } else { run.to_be_bytes() }
    }
}

/// A `name:value` line of `INFO`.
pub(super) fn field<'i>(info: &'i str, name: &str) -> Option<&'i str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
