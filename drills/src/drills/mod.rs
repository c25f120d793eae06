//! The drills. Each trial gets servers and workers of its own.

mod coherence;
mod faults;
mod loading;
mod loads;
mod ordeal;
mod pools;
mod races;

pub use self::faults::Fault;
use crate::report::Report;
use crate::{following, newsroom, soak};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Drill {
    /// 1,000 callers on a cold key
    Stampede,
    /// The process that is loading is killed
    KilledHolder,
    /// A load that outlasts a lease
    SlowLoad,
    /// Many reads of a few absent ids
    Absent,
    /// Loads forced to end just after an invalidation
    Races,
    /// How long another instance serves an invalidated value
    Coherence,
    /// Servers that freeze, die, fill up, fail over and move, under traffic
    Faults,
    /// One side of a mirror is killed
    MirrorLoss,
    /// A ring gets a fifth node
    Growth,
    /// Single misses that share batches
    Gathering,
    /// Changed keys that every process queues
    RefreshQueue,
    /// A key that is read throughout its refreshes
    HotKey,
    /// Ever different absent ids, behind a filter
    Flood,
    /// A million keys at a set rate
    WarmUp,
    /// Writers that bypass the cache, while the follower, the database and Redis are killed
    Follow,
    /// How long a commit takes to reach every instance
    FollowLatency,
    /// How fast a follower drains a backlog
    FollowBacklog,
    /// The newsroom over HTTP, on two processes
    Newsroom,
    /// The library, the proxy and the follower under random faults
    Soak,
}

impl Drill {
    pub fn run(self, report: &mut Report) {
        match self {
            Self::Stampede => loads::stampede(report),
            Self::KilledHolder => loads::killed_holder(report),
            Self::SlowLoad => loads::slow_load(report),
            Self::Absent => loads::absent(report),
            Self::Races => races::compare(report),
            Self::Coherence => coherence::compare(report),
            Self::Faults => faults::compare(report),
            Self::MirrorLoss => pools::mirror_loss(report),
            Self::Growth => pools::growth(report),
            Self::Gathering => loading::gathering(report),
            Self::RefreshQueue => loading::refresh_queue(report),
            Self::HotKey => loading::hot_key(report),
            Self::Flood => loading::flood(report),
            Self::WarmUp => loading::warm_up(report),
            Self::Follow => following::chaos(report),
            Self::FollowLatency => following::latency(report),
            Self::FollowBacklog => following::backlog(report),
            Self::Newsroom => newsroom::compare(report),
            Self::Soak => soak::run(report),
        }
    }
}
