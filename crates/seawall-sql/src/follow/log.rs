//! What the driver needs of a database's log.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::changes::Changes;
use super::error::database;
use super::saved::{Position, Saved};
use super::setup::Setup;
use super::watch::Kinds;
use super::{Checked, FollowError};

pub type Followed<T> = Result<T, FollowError>;

/// How long a server has to connect, or to answer a short query.
const PATIENCE: Duration = Duration::from_secs(10);
pub const LONG_PATIENCE: Duration = Duration::from_secs(120);

/// One connection to a server's log.
pub trait Log: Sized + Send + 'static {
    type Position: Position;
    type Event: Send;
    /// Stands for some transactions, until they are seen to be visible.
    type Commits: Send;

    /// Checks the server and starts to read. What it cannot vouch for goes into `changes`.
    fn open(
        setup: &Arc<Setup>,
        past: Past<Self::Position>,
        changes: &mut Changes,
    ) -> impl Future<Output = Followed<Opened<Self>>> + Send;

    /// Cancelling it loses nothing.
    fn next(&mut self) -> impl Future<Output = Followed<Self::Event>> + Send;

    fn take(
        &mut self,
        event: Self::Event,
        changes: &mut Changes,
    ) -> impl Future<Output = Followed<()>> + Send;

    /// The end of the last whole transaction that has been taken.
    fn place(&self) -> Saved<Self::Position>;

    /// When the transaction last taken was committed, by the server's clock.
    fn committed(&self) -> Option<SystemTime>;

    /// The transactions of what has been taken since the last call.
    fn commits(&mut self) -> Self::Commits;

    /// Asks the server what is visible now.
    fn look(&mut self) -> impl Future<Output = Followed<()>> + Send;

    /// How many of `commits` were not visible at the last look.
    fn unseen(&self, commits: &mut Self::Commits) -> usize;

    /// Returns the log's end, and notes any change that the log does not show.
    fn survey(
        &mut self,
        changes: &mut Changes,
    ) -> impl Future<Output = Followed<Self::Position>> + Send;

    /// Lets the server forget what is before `position`.
    fn confirm(&mut self, _: &Self::Position) {}

    fn kinds(&self) -> &Kinds;

    /// What keeps some changes out of the log, though it can be read.
    fn trouble(&self) -> Option<FollowError>;

    /// See [`Follower::check`](super::Follower::check).
    fn check(setup: &Setup) -> impl Future<Output = Followed<Checked>> + Send;

    /// See [`Follower::warm_since`](super::Follower::warm_since).
    fn warm(setup: &Arc<Setup>, since: &str) -> impl Future<Output = Followed<u64>> + Send;
}

/// What is known from before this connection.
pub struct Past<P> {
    /// Or why there is no position.
    pub saved: Result<Saved<P>, String>,
    /// Whether the server said that the position is lost.
    pub was_lost: bool,
    /// A rule that does not fit is refused at first. Later it invalidates broadly.
    pub is_first: bool,
}

pub enum Opened<L: Log> {
    Reading(L),
    /// Another follower has the slot, and the log ends here.
    Taken(L::Position),
}

pub async fn promptly<T, E: std::fmt::Display>(
    work: impl Future<Output = Result<T, E>>,
) -> Followed<T> {
    within(PATIENCE, work).await
}

pub async fn within<T, E: std::fmt::Display>(
    patience: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Followed<T> {
    let silent = |_| database(format_args!("it did not answer within {patience:?}"));
    tokio::time::timeout(patience, work).await.map_err(silent)?.map_err(database)
}
