//! The drills. Each trial gets servers and workers of its own.

mod coherence;
mod faults;
mod loads;
mod ordeal;
mod races;

pub use self::faults::Fault;
use crate::report::Report;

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
        }
    }
}
