//! Shares an origin's background rate among instances. One key holds the time, by its node's clock,
//! up to which the origin is booked.

use std::time::Duration;

use seawall_remote::{Put, Reply, Request};
use tokio::time::Instant;

use super::Remote;
use super::format::record::unchanged;

/// No booking reaches this far ahead, so it was made by a clock that is wrong.
const ABSURD: Duration = Duration::from_secs(2);
const KEPT: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 8;

impl Remote {
    /// Books `length` of the origin's time, and returns its start, which is at most `slack` ago. If
    /// that would be past the `horizon`, it books nothing and the error is when to come back.
    /// Without the node, each instance has the whole rate.
    pub async fn book(
        &self,
        origin: &str,
        length: Duration,
        slack: Duration,
        horizon: Duration,
    ) -> Result<Instant, Instant> {
        let key = self.names.pace(origin);
        let mut reply = self.router.send([Request::get(key.clone())]).await.remove(0);
        for _ in 0..ATTEMPTS {
            let (here, there) = (Instant::now(), Duration::from_millis(self.router.time(&key)));
            let local = |time: Duration| {
                (here + time.saturating_sub(there))
                    .checked_sub(there.saturating_sub(time))
                    .unwrap_or(here)
            };
            let Ok(seen) = reply.map(Reply::into_found) else {
                return Ok(local(there.saturating_sub(slack)));
            };

            let booked = seen.as_deref().and_then(<[u8]>::first_chunk);
            let booked = booked.map(|nanos| Duration::from_nanos(u64::from_le_bytes(*nanos)));
            let start = match booked.filter(|booked| *booked < there + ABSURD) {
                Some(booked) => booked.max(there.saturating_sub(slack)),
                None => there,
            };
            if start > there + horizon {
                return Err(local(start));
            }
            let value = ((start + length).as_nanos() as u64).to_le_bytes().to_vec().into();
            let put =
                Put { value, ttl: Some(KEPT), only_if: unchanged(seen.as_ref()), notice: None };
            reply = self.router.send([Request::put(key.clone(), put)]).await.remove(0);
            if reply == Ok(Reply::Done) {
                return Ok(local(start));
            }
        }
        Err(Instant::now() + horizon)
    }
}
