//! Changes that have been applied, and must be again.
//!
//! ```text
//! follower                       reader
//! reads the commit
//! invalidates
//!                                misses, loads the old row, caches it
//!         the row becomes visible
//! invalidates again
//! ```
//!
//! A replica opens the same gap, for as long as it lags.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::changes::Changes;
use super::log::Log;
use super::saved::Saved;

/// With this much held, the log is read no further.
const MOST: usize = 500_000;
/// What an entry weighs by itself, in keys.
const OVERHEAD: usize = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct Batch<P> {
    pub changes: Changes,
    /// The place before it, which is where a restart must begin. `None` at a first start.
    pub before: Option<Saved<P>>,
    pub serial: u64,
}

pub struct Held<L: Log> {
    /// Each with how many of its transactions are not visible.
    unseen: Vec<(Batch<L::Position>, L::Commits, usize)>,
    /// Each with the time by which replicas have it.
    lagging: VecDeque<(Batch<L::Position>, Instant)>,
    lag: Duration,
    weight: usize,
    /// When to look again, and the pause before that.
    look: (Instant, Duration),
}

impl<L: Log> Held<L> {
    pub fn new(lag: Duration) -> Self {
        let look = (Instant::now(), SHORTEST_PAUSE);
        Self { unseen: Vec::new(), lagging: VecDeque::new(), lag, weight: 0, look }
    }

    pub fn is_full(&self) -> bool {
        self.weight >= MOST
    }

    fn has_unseen(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// Takes a batch that was applied while `unseen` of its `commits` were not visible.
    pub fn add(&mut self, batch: Batch<L::Position>, commits: L::Commits, unseen: usize) {
        self.weight += OVERHEAD + batch.changes.len();
        if unseen == 0 {
            return self.wait_for_replicas(batch);
        }
        self.unseen.push((batch, commits, unseen));
        self.look = (self.look.0.min(Instant::now() + SHORTEST_PAUSE), SHORTEST_PAUSE);
    }

    fn wait_for_replicas(&mut self, batch: Batch<L::Position>) {
        match self.lag.is_zero() {
            true => self.weight -= OVERHEAD + batch.changes.len(),
            false => self.lagging.push_back((batch, Instant::now() + self.lag)),
        }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.has_unseen().then_some(self.look.0)
    }

    pub fn next_repeat(&self) -> Option<Instant> {
        self.lagging.front().map(|(_, due)| *due)
    }

    /// The changes of which more has become visible at the log's last look.
    pub fn take_seen(&mut self, log: &L) -> Changes {
        let mut seen = Changes::default();
        for (batch, mut commits, before) in std::mem::take(&mut self.unseen) {
            let unseen = log.unseen(&mut commits);
            if unseen < before {
                seen.add(&batch.changes);
            }
            match unseen {
                0 => self.wait_for_replicas(batch),
                _ => self.unseen.push((batch, commits, unseen)),
            }
        }
        self.look = (Instant::now() + self.look.1, LONGEST_PAUSE.min(self.look.1 * 5 / 4));
        seen
    }

    /// The changes that replicas have by now.
    pub fn take_due(&mut self) -> Changes {
        let (mut all, now) = (Changes::default(), Instant::now());
        while let Some((batch, _)) = self.lagging.pop_front_if(|(_, due)| *due <= now) {
            self.weight -= OVERHEAD + batch.changes.len();
            all.add(&batch.changes);
        }
        all
    }

    /// The place before the oldest batch, if there is any.
    pub fn before(&self) -> Option<&Option<Saved<L::Position>>> {
        let unseen = self.unseen.iter().map(|(batch, ..)| batch);
        let all = unseen.chain(self.lagging.iter().map(|(batch, _)| batch));
        all.min_by_key(|batch| batch.serial).map(|batch| &batch.before)
    }

    /// The connection has ended, and the next will read on from `place`.
    pub fn rewind(&mut self, place: &Option<Saved<L::Position>>) {
        for (batch, ..) in std::mem::take(&mut self.unseen) {
            self.weight -= OVERHEAD + batch.changes.len();
        }
        self.lagging.iter_mut().for_each(|(batch, _)| batch.before.clone_from(place));
    }
}
