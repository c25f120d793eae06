//! A cache's part of the remote tier, whatever its types.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall_remote::{Companions, Fault, Key};

use super::Remote;
use super::format::names::{LANES, Names};
use super::format::notice::Kind;
use super::format::record::{Head, Id, to_millis};
use super::journal::Journals;
use super::proof::Rechecks;
use super::queue::{Cover, Invalidation};
use super::versions::Versions;
use crate::freshness::Freshness;
use crate::stats::Stats;

pub(super) struct Space {
    pub remote: Arc<Remote>,
    pub prefix: Key,
    pub lanes: [Key; LANES],
    near_lanes: Companions,
    pub journals: Arc<Journals>,
    /// What a `clear` consists of.
    pub clear: Cover,
    /// The longest that an entry without a TTL of its own is kept, in milliseconds.
    pub usual_life: u64,
    /// Whether values are replaced in place, which other instances must then be told.
    pub is_active: bool,
    pub rechecks: Rechecks,
    pub counts: Counts,
}

#[derive(Default)]
pub(super) struct Counts {
    pub hits: AtomicU64,
    pub stale: AtomicU64,
    pub absent: AtomicU64,
    pub faults: AtomicU64,
    pub not_stored: AtomicU64,
    pub undecodable: AtomicU64,
}

impl Counts {
    pub fn add_to(&self, stats: &mut Stats) {
        stats.remote_hits = self.hits.load(Relaxed);
        stats.hits += stats.remote_hits;
        stats.stale += self.stale.load(Relaxed);
        stats.absent += self.absent.load(Relaxed);
        stats.remote_faults = self.faults.load(Relaxed);
        stats.not_stored = self.not_stored.load(Relaxed);
        stats.undecodable = self.undecodable.load(Relaxed);
    }
}

/// Counts one more, and says whether to log it: the first, and then ever more rarely.
pub(super) fn count(counter: &AtomicU64) -> bool {
    (counter.fetch_add(1, Relaxed) + 1).is_power_of_two()
}

impl Space {
    pub fn new(remote: Arc<Remote>, prefix: Key, freshness: &Freshness) -> Self {
        let (lanes, notice) = (Names::lanes(&prefix), remote.notice(Kind::Clear, &prefix));
        let delete = |key| Invalidation { key, notice: notice.clone(), guard: None, cover: None };
        let clear = lanes.iter().cloned().chain(Names::journals(&prefix)).map(delete).collect();
        let (near_lanes, journals) = (remote.router.companions(&lanes), remote.journals(&prefix));
        let (usual_life, is_active) = (to_millis(freshness.longest()), freshness.is_active);
        let (rechecks, counts) = Default::default();
        Self {
            remote,
            prefix,
            lanes,
            near_lanes,
            journals,
            clear,
            usual_life,
            is_active,
            rechecks,
            counts,
        }
    }

    pub fn invalidation(&self, key: &Key) -> Invalidation {
        let notice = self.remote.notice(Kind::Key, key);
        Invalidation { key: key.clone(), notice, guard: None, cover: Some(self.clear.clone()) }
    }

    /// The lane for a new entry: one on its own node, so that losing another node costs it nothing.
    /// A `clear` deletes them all, so instances need not agree on this.
    #[inline]
    pub fn lane(&self, key: &Key) -> u8 {
        self.remote.router.neighbours(key, &self.near_lanes, 0).next().unwrap_or(0) as u8
    }

    #[inline]
    pub fn lane_key(&self, lane: u8) -> &Key {
        &self.lanes[usize::from(lane) % LANES]
    }

    /// Wants every version that `head` records.
    pub fn want_versions(&self, head: &Head, versions: &mut Versions) {
        head.clear.inspect(|(lane, _)| versions.want(self.lane_key(*lane)));
        head.tags.iter().for_each(|(tag, _)| versions.want_tag(&self.remote.names, tag));
    }

    /// Whether every version that `head` records is the one in `versions`.
    #[inline]
    pub fn holds(&self, head: &Head, versions: &Versions) -> Result<bool, Fault> {
        if let Some((lane, id)) = head.clear
            && versions.id(self.lane_key(lane))? != Some(id)
        {
            return Ok(false);
        }
        for (tag, id) in head.tags.iter().filter(|(_, id)| *id != Id::UNREAD) {
            if versions.of_tag(&self.remote.names, tag)? != Some(*id) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The `clear` version for a new record of `key`, which `versions` has been made to hold.
    pub fn clear_version(&self, key: &Key, versions: &Versions) -> Result<(u8, Id), Fault> {
        let lane = self.lane(key);
        Ok((lane, versions.id(self.lane_key(lane))?.ok_or_else(moved)?))
    }
}

pub(super) fn moved() -> Fault {
    Fault::unavailable("the key's node has just changed")
}
