//! Followers' positions.

use std::time::Duration;

use seawall_remote::{Condition, Fault, Put, Request};

use super::Remote;

/// A follower that is gone leaves nothing for good. One that comes back later starts afresh.
pub(super) const POSITION_LIFE: Duration = Duration::from_secs(28 * 86_400);

impl Remote {
    pub async fn position(&self, name: &str) -> Result<Option<String>, Fault> {
        let reply = self.ask([Request::get(self.names.position(name))]).await.remove(0)?;
        Ok(reply.into_found().map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// It needs no condition: a write that arrives late only makes a follower repeat some work.
    pub async fn save_position(&self, name: &str, position: String) -> Result<(), Fault> {
        let (value, ttl) = (position.into(), Some(POSITION_LIFE));
        let put = Put { value, ttl, only_if: Condition::Always, notice: None };
        let saving = self.router.send([Request::put(self.names.position(name), put)]);
        saving.await.remove(0).map(drop)
    }
}
