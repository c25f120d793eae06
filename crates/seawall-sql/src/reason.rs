//! Why a read is not cached.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

/// Why a read went to the database; see [`Db::uncached`](crate::Db::uncached).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// The statement, or a view that it reads, could not be parsed or is no plain query.
    Unparsed,
    /// Its result depends on the time or on chance.
    Volatile,
    /// It calls a function that is not known to depend on its arguments alone.
    UnknownFunction,
    /// It takes locks.
    Locking,
    /// Its result depends on the connection: a variable, a temporary table or the last insert.
    ConnectionState,
    /// It reads a table with row-level security.
    RowSecurity,
    /// It reads something whose changes cannot be seen, such as a system, foreign or unlogged table.
    UnknownTable,
    /// It is in a transaction.
    Transaction,
    /// It also writes.
    Write,
    /// Its arguments are over 64 KiB, or cached rows did not decode.
    Unencodable,
}

const ALL: [(Reason, &str); 10] = [
    (Reason::Unparsed, "unparsed"),
    (Reason::Volatile, "volatile"),
    (Reason::UnknownFunction, "unknown_function"),
    (Reason::Locking, "locking"),
    (Reason::ConnectionState, "connection_state"),
    (Reason::RowSecurity, "row_security"),
    (Reason::UnknownTable, "unknown_table"),
    (Reason::Transaction, "transaction"),
    (Reason::Write, "write"),
    (Reason::Unencodable, "unencodable"),
];

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(ALL[*self as usize].1)
    }
}

#[derive(Default)]
pub(crate) struct Tally([AtomicU64; ALL.len()]);

impl Tally {
    pub fn count(&self, reason: Reason) {
        self.0[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn counts(&self) -> BTreeMap<Reason, u64> {
        let counts = ALL.map(|(reason, _)| (reason, self.0[reason as usize].load(Relaxed)));
        counts.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}
