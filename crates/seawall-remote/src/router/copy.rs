//! Copies a value to the side of a pair that lacks it, in the background.
//!
//! A copy leaves a marker on its target, waits for [`SKEW`], reads the source, and replaces the
//! marker. An invalidation counts only if it reached both sides within `SKEW`. So either it reached
//! the target after the marker, and removed that or the copy; or it reached the source before the
//! read. This holds in both directions, and a pause of either party only makes it safer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join;
use tokio::time::sleep;

use super::pair::{Pair, ask, unmarked};
use crate::client::Client;
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};

pub(super) const SKEW: Duration = Duration::from_secs(2);
/// A marker is this and 16 random bytes.
const MARKER: &[u8] = b"\0seawall:copy:";
const MARKER_LIFE: Duration = Duration::from_secs(5);
/// Most differences are writes that are half done.
const SETTLING: Duration = Duration::from_millis(50);
/// Further keys are mended when they are next read.
const MOST_AT_ONCE: usize = 50_000;
/// Enough of a value to tell it from its successor.
const IDENTITY: usize = 32;

pub(super) fn is_marker(value: &[u8]) -> bool {
    value.len() == MARKER.len() + 16 && value.starts_with(MARKER)
}

/// The marker that the key now holds, be it another's, or else what is in the way.
pub(super) async fn reserve(
    home: &Client,
    key: &Key,
    only_if: Condition,
) -> Result<Result<Bytes, Option<Bytes>>, Fault> {
    let marker = Bytes::from([MARKER, &fastrand::u128(..).to_le_bytes()].concat());
    let put = Put { value: marker.clone(), ttl: Some(MARKER_LIFE), only_if, notice: None };
    Ok(match ask(home, Request::put(key.clone(), put)).await? {
        Reply::Done => Ok(marker),
        Reply::Found(Some(held)) if is_marker(&held) => Ok(held),
        Reply::Found(held) => Err(held),
    })
}

async fn value(home: &Client, key: &Key) -> Result<Option<Bytes>, Fault> {
    let reply = unmarked(ask(home, Request::get(key.clone())).await)?;
    Ok(if let Reply::Found(value) = reply { value } else { None })
}

impl Pair {
    /// Makes the key's two homes alike, soon, if they are not.
    pub fn mend(self: &Arc<Self>, key: &Key) {
        let mut mending = self.mending.lock();
        if mending.len() < MOST_AT_ONCE && mending.insert(key.clone()) {
            let (pair, key) = (self.clone(), key.clone());
            self.runtime.spawn(async move {
                sleep(SETTLING).await;
                pair.copy(&key).await;
                pair.mending.lock().remove(&key);
            });
        }
    }

    async fn copy(&self, key: &Key) -> Option<()> {
        let (source, marker) = self.reserve_target(key).await?;
        sleep(SKEW).await;
        self.fence.is_known_open().then_some(())?;
        let homes = self.homes(key);
        let value = value(homes[source], key).await.ok()??;
        let ttl = Some(self.life(key, &value)?).filter(|life| *life != Duration::MAX);
        let put = Put { value, ttl, only_if: Condition::StartsWith(marker), notice: None };
        ask(homes[1 - source], Request::put(key.clone(), put)).await.ok().map(drop)
    }

    /// Returns the side to copy from, and the marker on the other.
    async fn reserve_target(&self, key: &Key) -> Option<(usize, Bytes)> {
        self.fence.is_known_open().then_some(())?;
        let homes = self.homes(key);
        let (source, value, replaced) =
            match try_join(value(homes[0], key), value(homes[1], key)).await.ok()? {
                (first, second) if first == second => return None,
                // Both are valid, and the one with longer to live is the newer.
                (Some(first), Some(second))
                    if self.life(key, &first) < self.life(key, &second)
                        && self.life(key, &first).is_some() =>
                {
                    (1, second, Some(first))
                }
                (Some(first), second) => (0, first, second),
                (None, second) => (1, second?, None),
            };
        self.life(key, &value)?;
        let only_if = replaced.map_or(Condition::Missing, |old| {
            Condition::StartsWith(old.slice(..old.len().min(IDENTITY)))
        });
        Some((source, reserve(homes[1 - source], key, only_if).await.ok()?.ok()?))
    }

    pub fn life(&self, key: &Key, value: &[u8]) -> Option<Duration> {
        self.observer.life(key, value, self.homes(key)[0].time(key))
    }
}
