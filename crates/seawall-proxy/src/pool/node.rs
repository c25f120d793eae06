//! What is known of one server, for as long as the file names it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::stats::{ServerCounts, ServerStat};

pub struct Node {
    /// In a row.
    failures: AtomicU32,
    is_out: AtomicBool,
    ejected: Mutex<Option<(Instant, SystemTime)>>,
    pub ledger: Ledger,
    /// One for each worker.
    counts: Vec<ServerCounts>,
}

impl Node {
    pub fn new(workers: usize) -> Self {
        let (failures, is_out, ejected, ledger) = Default::default();
        Self {
            failures,
            is_out,
            ejected,
            ledger,
            counts: (0..workers).map(|_| Default::default()).collect(),
        }
    }

    #[inline]
    pub fn counts(&self, worker: usize) -> &ServerCounts {
        &self.counts[worker]
    }

    pub fn total(&self, stat: ServerStat) -> i64 {
        match (stat, *self.ejected.lock()) {
            (ServerStat::EjectedAt, Some((_, at))) => {
                at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64
            }
            _ => self.counts.iter().map(|counts| counts.get(stat)).sum(),
        }
    }

    #[inline]
    pub fn note_reply(&self) {
        if self.failures.load(SeqCst) > 0 {
            self.failures.store(0, SeqCst);
        }
    }

    pub fn failures(&self) -> u32 {
        self.failures.load(SeqCst)
    }

    /// Returns how many there have been in a row.
    pub fn note_failure(&self) -> u32 {
        self.failures.fetch_add(1, SeqCst).saturating_add(1)
    }

    #[inline]
    pub fn is_out(&self) -> bool {
        self.is_out.load(SeqCst)
    }

    /// Whether it is out, or may hold old values.
    pub fn is_in_doubt(&self) -> bool {
        self.is_out() || !self.ledger.is_empty()
    }

    /// Returns false if it was out already.
    pub fn eject(&self) -> bool {
        let mut ejected = self.ejected.lock();
        let was_in = !self.is_out.swap(true, SeqCst);
        if was_in {
            *ejected = Some((Instant::now(), SystemTime::now()));
        }
        was_in
    }

    /// Takes it back into use, if it has been out for `rest` and all that it missed is on record.
    pub fn restore(&self, rest: Duration) -> bool {
        let ejected = self.ejected.lock();
        let is_due = ejected.is_some_and(|(since, _)| since.elapsed() >= rest);
        is_due && !self.ledger.is_spoiled() && self.is_out.swap(false, SeqCst)
    }
}
