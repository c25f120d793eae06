//! How long a value that is found in one pool may be kept in another.

use std::time::Duration;

use super::format::journal::Journal;
use super::format::names::{Holds, Names};
use super::format::record;
use super::position::POSITION_LIFE;
use super::versions::{Version, server_ttl};

/// Servers round a time to live up, by at most this many milliseconds.
const ROUNDING: u64 = 1000;

/// `None` for what is not worth copying: a lease, a booking, or a value at the end of its life.
pub(super) fn left(names: &Names, key: &[u8], value: &[u8], now: u64) -> Option<Duration> {
    let expires = match names.holds(key)? {
        Holds::Record => {
            let (head, _) = record::parse(value)?;
            let body = head.body.filter(|_| head.lease.is_none())?;
            // The original is kept for that much longer than its value.
            body.loaded_at.min(now).saturating_add(body.kept).saturating_add(ROUNDING)
        }
        Holds::Version => Version::parse(value).expires,
        Holds::Journal => Journal::parse(value)?.expires,
        Holds::Position => return Some(POSITION_LIFE),
    };
    let left = expires.checked_sub(now + ROUNDING).filter(|left| *left > 0)?;
    Some(server_ttl(left).unwrap_or(Duration::MAX))
}
