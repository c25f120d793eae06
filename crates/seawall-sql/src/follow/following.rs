//! The handle of a follower that is running.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::monitor::{Metric, Report, Source};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{Instant, timeout};

use super::FollowError;
use super::setup::Setup;

/// How long a follower that is told to stop may take to save its position.
const LAST_CHANCE: Duration = Duration::from_secs(3);
/// The dashboard calls a longer lag a problem.
const BEHIND: Duration = Duration::from_secs(2);

/// A running follower. Dropping it stops the follower at once.
#[must_use = "the follower stops when this is dropped"]
pub struct Following {
    watched: Arc<Watched>,
    orders: mpsc::Sender<Order>,
    task: JoinHandle<()>,
}

struct Watched {
    database: String,
    board: Arc<Mutex<Board>>,
    task: AbortHandle,
}

pub(super) enum Order {
    CatchUp(oneshot::Sender<()>),
    Stop,
}

#[derive(Default)]
pub(super) struct Board {
    pub status: Status,
    pub behind_since: Option<Instant>,
}

/// What a follower is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is reading the log.
    #[default]
    Following,
    /// Another follower has PostgreSQL's slot, and this one takes over when that stops.
    Standby,
    /// It has lost the database, and is trying again.
    Reconnecting,
    /// Its task has ended.
    Stopped,
}

/// How a follower is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// How long the oldest change that is not invalidated everywhere has been waiting, to within a
    /// second. While it cannot reach the database, the time since it last knew.
    pub lag: Duration,
    /// Everything before this has been applied.
    pub position: Option<String>,
    /// The changed rows that it has read. In MySQL, rows that no rule needs count once an event.
    pub rows: u64,
    /// How often it has invalidated broadly.
    pub broad: u64,
    /// Why it last did.
    pub last_broad: Option<String>,
    /// Why it is reconnecting, or else what needs attention while it follows.
    pub fault: Option<FollowError>,
}

impl Watched {
    fn status(&self) -> Status {
        let board = self.board.lock();
        let state = if self.task.is_finished() { State::Stopped } else { board.status.state };
        let lag = board.behind_since.map(|since| since.elapsed()).unwrap_or_default();
        Status { state, lag, ..board.status.clone() }
    }
}

impl Source for Watched {
    fn report(&self, report: &mut Report) {
        let (database, Status { state, lag, rows, broad, fault, .. }) =
            (&*self.database, self.status());
        let is_up = matches!(state, State::Following | State::Standby);
        report.put(Metric::FollowerUp, &[database], is_up.into());
        report.put(Metric::FollowerLag, &[database], lag.as_secs_f64());
        report.put(Metric::FollowedRows, &[database], rows as f64);
        report.put(Metric::FollowedBroadly, &[database], broad as f64);

        let Some(details) = report.details() else { return };
        let fault = if state == State::Stopped { Some(FollowError::Stopped) } else { fault };
        details.troubles.extend(fault.map(|fault| format!("Following {database}: {fault}")));
        if lag > BEHIND {
            details
                .troubles
                .push(format!("The follower of {database} is {} s behind.", lag.as_secs()));
        }
    }
}

impl Following {
    pub(super) fn new(
        setup: &Setup,
        board: Arc<Mutex<Board>>,
        orders: mpsc::Sender<Order>,
        task: JoinHandle<()>,
    ) -> Self {
        let watched = Arc::new(Watched {
            database: setup.database.clone(),
            board,
            task: task.abort_handle(),
        });
        setup.wall.monitor().watch(Arc::<Watched>::downgrade(&watched));
        Self { watched, orders, task }
    }

    /// How it is doing now.
    pub fn status(&self) -> Status {
        self.watched.status()
    }

    /// Waits until all that the database had logged at this call has been invalidated. It waits out
    /// any outage, so give it a timeout.
    ///
    /// # Errors
    /// [`FollowError::Stopped`].
    pub async fn caught_up(&self) -> Result<(), FollowError> {
        let (done, is_done) = oneshot::channel();
        self.orders.send(Order::CatchUp(done)).await.map_err(|_| FollowError::Stopped)?;
        is_done.await.map_err(|_| FollowError::Stopped)
    }

    /// Saves the position and stops.
    pub async fn stop(mut self) {
        let stop = async {
            let _unless_stopped = self.orders.send(Order::Stop).await;
            let _or_panicked = (&mut self.task).await;
        };
        let _else_when_dropped = timeout(LAST_CHANCE, stop).await;
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Following {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Following").field(&self.status()).finish()
    }
}
