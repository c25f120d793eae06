//! What a follower tells others: its status, its log, and those who wait for it to catch up.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::following::Board;
use super::lag::Lag;
use super::saved::Position;
use super::{FollowError, State};

/// One warning is not repeated within this time.
const QUIET: Duration = Duration::from_secs(10);
const MOST_WARNINGS: usize = 100;

pub struct Progress<P> {
    pub board: Arc<Mutex<Board>>,
    pub lag: Lag<P>,
    /// Each with the log's end, once that is known.
    waiters: Vec<(Option<P>, oneshot::Sender<()>)>,
    warned: HashMap<String, Instant>,
    database: String,
}

impl<P: Position> Progress<P> {
    pub fn new(database: &str) -> Self {
        let (board, waiters, warned) = Default::default();
        Self { board, lag: Lag::new(), waiters, warned, database: database.into() }
    }

    pub fn add_waiter(&mut self, waiter: oneshot::Sender<()>) {
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        self.waiters.push((None, waiter));
    }

    pub fn is_awaited(&self) -> bool {
        self.waiters.iter().any(|(_, waiter)| !waiter.is_closed())
    }

    /// The log ended here when it was `asked`.
    pub fn note_end(&mut self, end: P, asked: Instant) {
        self.waiters.iter_mut().for_each(|(own, _)| _ = own.get_or_insert_with(|| end.clone()));
        self.lag.note_end(end, asked);
    }

    /// Nothing before `position` needs to be applied again.
    pub fn settle(&mut self, position: &P) {
        self.board.lock().status.position = Some(position.to_string());
        let is_reached =
            |(end, _): &mut (Option<P>, _)| end.as_ref().is_some_and(|end| position.covers(end));
        self.waiters.extract_if(.., is_reached).for_each(|(_, waiter)| _ = waiter.send(()));
    }

    /// Returns whether there is any.
    pub fn show_lag(&self, committed: Option<SystemTime>) -> bool {
        let since = self.lag.behind_since(committed);
        self.board.lock().behind_since = since;
        since.is_some()
    }

    /// Returns whether that is news.
    pub fn show(&self, state: State) -> bool {
        let status = &mut self.board.lock().status;
        status.fault = None;
        std::mem::replace(&mut status.state, state) != state
    }

    pub fn fail(&mut self, fault: FollowError) {
        self.warn(format!("{fault}; trying again"));
        // Another server's positions may not compare with these.
        self.lag.forget();
        self.waiters.iter_mut().for_each(|(end, _)| *end = None);
        let mut board = self.board.lock();
        (board.status.state, board.status.fault) = (State::Reconnecting, Some(fault));
        board.behind_since.get_or_insert(self.lag.last_reached());
    }

    /// Something is wrong, though it is following.
    pub fn show_trouble(&mut self, trouble: Option<FollowError>) {
        trouble.iter().for_each(|trouble| self.warn(trouble.to_string()));
        self.board.lock().status.fault = trouble;
    }

    pub fn count_rows(&self, rows: u64) {
        self.board.lock().status.rows += rows;
    }

    pub fn count_broad(&mut self, cause: String) {
        self.warn(format!("invalidated broadly: {cause}"));
        let status = &mut self.board.lock().status;
        (status.broad, status.last_broad) = (status.broad + 1, Some(cause));
    }

    pub fn warn(&mut self, warning: String) {
        self.warned.retain(|_, at| at.elapsed() < QUIET);
        if self.warned.len() < MOST_WARNINGS && !self.warned.contains_key(&warning) {
            tracing::warn!(database = self.database, "{warning}");
            self.warned.insert(warning, Instant::now());
        }
    }
}
