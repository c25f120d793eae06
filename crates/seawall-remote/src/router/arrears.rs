//! The values that never expire, and that one side of a pair has missed.
//!
//! What that side holds instead is valid, but older, and time would not replace it. So it is
//! dropped when the side is back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::pair::{Pair, ask};
use crate::key::Key;
use crate::request::{Put, Request};

const MOST: usize = 1_000_000;
const AT_ONCE: usize = 4096;

/// Each key, with the side that missed it and the notice of its write.
pub(super) type Arrears = Mutex<BTreeMap<Key, (usize, Option<Bytes>)>>;

impl Pair {
    pub fn note_missed(&self, key: &Key, put: &Put, side: usize) {
        if self.life(key, &put.value) == Some(Duration::MAX) {
            let mut arrears = self.arrears.lock();
            if arrears.len() < MOST {
                arrears.insert(key.clone(), (side, put.notice.clone()));
            }
        }
    }

    pub async fn settle_arrears(self: &Arc<Self>) {
        let is_whole = [0, 1].map(|side| self.is_whole(side));
        let due = {
            let mut arrears = self.arrears.lock();
            if arrears.is_empty() {
                return;
            }
            // Or the older values could be copied over the newer.
            self.fence.want();
            let is_due = is_whole == [true; 2];
            Vec::from_iter(std::iter::from_fn(|| arrears.pop_first()).take(if is_due {
                AT_ONCE
            } else {
                0
            }))
        };
        let mut drops = Vec::new();
        for (key, (side, notice)) in due {
            drops.push(async move {
                let delete = Request::delete(key.clone(), notice.clone());
                if ask(self.homes(&key)[side], delete).await.is_err() {
                    self.arrears.lock().entry(key).or_insert((side, notice));
                }
            });
        }
        join_all(drops).await;
    }
}
