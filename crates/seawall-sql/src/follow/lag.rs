//! How far behind a follower is. It asks now and then where the log ends, and notes when it gets there.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::saved::Position;

const MOST_ENDS: usize = 1024;
/// For so long after reaching the log's end, a follower is taken to be keeping up.
const CURRENT: Duration = Duration::from_secs(3);

pub struct Lag<P> {
    /// Where the log ended at each time, for those that have not been reached.
    ends: VecDeque<(P, Instant)>,
    /// When the last end that has been reached was asked for.
    reached: Instant,
    has_reached: bool,
}

impl<P: Position> Lag<P> {
    pub fn new() -> Self {
        Self { ends: VecDeque::new(), reached: Instant::now(), has_reached: false }
    }

    pub fn note_end(&mut self, end: P, asked: Instant) {
        self.ends.truncate(MOST_ENDS);
        self.ends.push_back((end, asked));
    }

    pub fn reach(&mut self, position: &P) {
        while let Some((_, asked)) = self.ends.pop_front_if(|(end, _)| position.covers(end)) {
            (self.reached, self.has_reached) = (asked, true);
        }
    }

    pub fn forget(&mut self) {
        self.ends.clear();
    }

    fn is_current(&self) -> bool {
        self.has_reached && self.reached.elapsed() < CURRENT
    }

    pub fn last_reached(&self) -> Instant {
        self.reached
    }

    /// Since when a change has been waiting, if any is. The clock of the server, which `committed`
    /// the change that was read last, counts only in a backlog.
    pub fn behind_since(&self, committed: Option<SystemTime>) -> Option<Instant> {
        let (_, asked) = self.ends.front()?;
        let age = committed.filter(|_| !self.is_current()).and_then(|time| time.elapsed().ok());
        Some(
            age.and_then(|age| Instant::now().checked_sub(age))
                .map_or(*asked, |then| then.min(*asked)),
        )
    }
}
