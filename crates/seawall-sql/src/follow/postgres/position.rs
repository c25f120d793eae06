//! A place in PostgreSQL's log, and which transactions readers can see.

use std::fmt;
use std::str::FromStr;

use pgwire_replication::Lsn;

use crate::follow::saved::Position;

/// Written as `16/B374D848:751`.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub lsn: Lsn,
    /// The last transaction before it. The log is not kept, so a warm-up goes by this.
    pub xid: u32,
}

impl Position for Place {
    fn covers(&self, other: &Self) -> bool {
        self.lsn >= other.lsn
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.lsn, self.xid)
    }
}

impl FromStr for Place {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (lsn, xid) = text.split_once(':').ok_or(())?;
        Ok(Self { lsn: Lsn::parse(lsn).map_err(drop)?, xid: xid.parse().map_err(drop)? })
    }
}

/// `pg_current_snapshot()`, with ids cut to the 32 bits that the log gives.
#[derive(Debug)]
pub struct Snapshot {
    /// This one and all later ones had not ended.
    pub unborn: u32,
    running: Vec<u32>,
}

impl Snapshot {
    pub fn parse(text: &str) -> Option<Self> {
        let id = |text: &str| Some(text.parse::<u64>().ok()? as u32);
        let [_, unborn, running] = Vec::from_iter(text.split(':'))[..] else { return None };
        let running = running.split(',').filter(|one| !one.is_empty()).map(id);
        Some(Self { unborn: id(unborn)?, running: running.collect::<Option<_>>()? })
    }

    pub fn shows(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.unborn).cast_signed() < 0 && !self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_read_across_the_wrap_of_transaction_ids() {
        let snapshot = Snapshot::parse("4294967294:4294967301:4294967294,4294967299").unwrap();
        let shown =
            [u32::MAX - 2, u32::MAX - 1, u32::MAX, 3, 4, 5, 6].map(|xid| snapshot.shows(xid));
        assert_eq!(shown, [true, false, true, false, true, false, false]);
    }
}
