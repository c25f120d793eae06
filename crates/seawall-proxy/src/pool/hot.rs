//! The replies to the reads of the hottest keys.

use std::time::Duration;

use bytes::Bytes;
use seawall_local::Cache;
use tokio::time::Instant;

use super::stamps::{Stamp, Stamps};

const BYTES: usize = 64 << 20;
const LONGEST_REPLY: usize = 1 << 20;
/// The cache's clock may be behind by this much.
const TICK: Duration = Duration::from_millis(5);

/// A write removes nothing here. It moves the key's stamp on, and that voids the reply.
pub struct Hot {
    replies: Cache<Box<[u8]>, (Bytes, Stamp)>,
    bound: Duration,
}

impl Hot {
    pub fn new(bound: Duration) -> Self {
        let replies = Cache::<Box<[u8]>, (Bytes, Stamp)>::weighed(BYTES, |key, (reply, _)| {
            key.len() + reply.len() + 160
        });
        Self { replies: replies.build(), bound }
    }

    #[inline]
    pub fn peek(&self, key: &[u8], stamps: &Stamps, answer: impl FnOnce(&Bytes)) -> bool {
        self.replies
            .read(key, |(reply, stamp), _| stamps.holds(*stamp).then(|| answer(reply)))
            .is_some()
    }

    pub fn hits(&self) -> u64 {
        self.replies.stats().hits
    }

    /// Keeps the reply to a read that was sent at `asked`, just after `stamp` was taken.
    pub fn keep(&self, key: &[u8], reply: &[u8], stamp: Stamp, asked: Instant) {
        let life =
            self.bound.checked_sub(asked.elapsed() + TICK).filter(|_| reply.len() <= LONGEST_REPLY);
        if let Some(life) = life {
            // A copy, or it would hold on to the whole buffer that it was read into.
            self.replies.insert_for(key.into(), (Bytes::copy_from_slice(reply), stamp), life);
        }
    }
}
