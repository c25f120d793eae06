//! The follower's task: read, apply, apply again what was too early, save, and reconnect.
//!
//! The saved position never passes a change that is held, or that a server has yet to take.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::apply::Applier;
use super::changes::Changes;
use super::error::database;
use super::following::{Board, Order};
use super::held::{Batch, Held};
use super::lag::Lag;
use super::log::{Followed, Log, Opened, Past, Setup};
use super::saved::{self, Position, Saved};
use super::{FollowError, Following, State};

/// A batch ends at so many keys or events, even in the middle of a transaction.
pub const BATCH: usize = 4096;
const CHORES: Duration = Duration::from_millis(250);
/// While somebody waits for it to catch up.
const HURRIED_CHORES: Duration = Duration::from_millis(5);
const SURVEYS: Duration = Duration::from_secs(1);
/// An unchanged position is saved again, as its server may have lost it.
const SAVES: Duration = Duration::from_secs(1);
const RECONNECTS: Duration = Duration::from_millis(500);
/// A log that has more and sends nothing for this long has hung.
const SILENCE: Duration = Duration::from_secs(90);
/// One warning is not repeated within this time.
const QUIET: Duration = Duration::from_secs(10);

struct Driver<L: Log> {
    setup: Arc<Setup>,
    name: String,
    applier: Applier,
    held: Held<L>,
    lag: Lag<L::Position>,
    /// Up to where the log has been applied at least once.
    read: Option<Saved<L::Position>>,
    batches: u64,
    saved: Option<(Saved<L::Position>, Instant)>,
    /// Why there is no position, if the server has said that it is lost.
    lost: Option<String>,
    was_current: bool,
    next_survey: Instant,
    /// Those who wait for it to catch up, each with the log's end once that is known.
    waiters: Vec<(Option<L::Position>, oneshot::Sender<()>)>,
    orders: mpsc::Receiver<Order>,
    board: Arc<Mutex<Board>>,
    warned: HashMap<String, Instant>,
}

pub async fn start<L: Log>(setup: Setup) -> Followed<Following> {
    let (setup, board, (orders, ordered)) = (Arc::new(setup), Arc::default(), mpsc::channel(64));
    let mut driver = Driver::<L> {
        name: saved::name(&setup.database, &setup.actions, setup.slot.as_deref()),
        applier: Applier::new(setup.clone())?,
        held: Held::new(setup.replica_lag),
        lag: Lag::new(),
        read: None,
        batches: 0,
        saved: None,
        lost: None,
        was_current: false,
        next_survey: Instant::now(),
        waiters: Vec::new(),
        orders: ordered,
        board: Arc::clone(&board),
        warned: HashMap::new(),
        setup,
    };
    let first = match driver.open(true).await {
        lost @ Err(FollowError::Lost(_)) => lost,
        opened => Ok(opened?),
    };
    Ok(Following { board, orders, task: tokio::spawn(driver.run(first)) })
}

impl<L: Log> Driver<L> {
    async fn run(mut self, mut opened: Followed<Option<L>>) {
        loop {
            let ended = match opened {
                Ok(Some(mut log)) => match self.follow(&mut log).await {
                    Ok(()) => return,
                    Err(fault) => {
                        self.was_current = self.lag.is_current();
                        Some(fault)
                    }
                },
                Ok(None) => None,
                Err(fault) => Some(fault),
            };
            ended.into_iter().for_each(|fault| self.note_fault(fault));
            if self.rest().await.is_break() {
                return self.save(None).await;
            }
            opened = self.open(false).await;
        }
    }

    fn note_fault(&mut self, fault: FollowError) {
        self.warn(format!("{fault}; trying again"));
        self.read = self.settled();
        self.held.rewind(&self.read);
        self.lag.forget();
        self.waiters.iter_mut().for_each(|(end, _)| *end = None);
        if let FollowError::Lost(cause) = &fault {
            self.lost = Some(cause.clone());
        }
        let mut board = self.board.lock();
        (board.status.state, board.status.fault) = (State::Reconnecting, Some(fault));
        board.behind_since.get_or_insert(self.lag.last_reached());
    }

    /// Returns `None` if another follower has the log.
    async fn open(&mut self, is_first: bool) -> Followed<Option<L>> {
        let stored = match self.setup.wall.admin().position(&self.name).await {
            Ok(Some(text)) => {
                Saved::<L::Position>::parse(&text).ok_or("the saved position is unreadable".into())
            }
            Ok(None) => Err("there is no saved position".into()),
            Err(fault) => Err(format!("the saved position cannot be read: {fault}")),
        };
        let saved = match (&self.lost, &self.read, stored.clone()) {
            (Some(cause), ..) => Err(cause.clone()),
            // Another follower may have got further.
            (_, Some(own), Ok(stored)) if !own.position.covers(&stored.position) => Ok(stored),
            (_, Some(own), _) => Ok(own.clone()),
            (_, None, stored) => stored,
        };
        let (was_current, was_lost) = (self.was_current, self.lost.is_some());
        let (mut changes, asked) = (Changes::default(), Instant::now());
        self.read = saved.clone().ok().filter(|_| self.read.is_some());
        match L::open(&self.setup, Past { saved, was_current, was_lost, is_first }, &mut changes)
            .await?
        {
            Opened::Reading(mut log) => {
                (self.lost, self.was_current, self.next_survey) = (None, false, asked);
                self.flush(&mut log, changes).await?;
                tracing::info!(database = self.setup.database, position = %log.place().position, "following");
                self.show(State::Following);
                Ok(Some(log))
            }
            Opened::Taken(end) => {
                self.read = None;
                self.stand_by(stored.ok(), end, asked);
                Ok(None)
            }
        }
    }

    fn show(&self, state: State) {
        let status = &mut self.board.lock().status;
        (status.state, status.fault) = (state, None);
    }

    /// Goes by what the follower that has the log has saved.
    fn stand_by(&mut self, stored: Option<Saved<L::Position>>, end: L::Position, asked: Instant) {
        if self.board.lock().status.state != State::Standby {
            tracing::info!("another follower has the slot; standing by");
        }
        self.show(State::Standby);
        self.note_end(end, asked);
        match &stored {
            Some(stored) => self.reach(&stored.position),
            None if self.lag.last_reached().elapsed() > QUIET => self.warn(
                "whoever has the slot saves no position for these rules in this remote tier, so \
                 they are not being applied; unless it is on its way out, set another `slot`"
                    .into(),
            ),
            None => {}
        }
        stored.inspect(|stored| self.lag.reach(&stored.position));
        self.board.lock().behind_since = self.lag.behind_since(None);
    }

    /// Waits before the next connection, and meanwhile does what needs no database.
    async fn rest(&mut self) -> ControlFlow<()> {
        let until = Instant::now() + RECONNECTS.mul_f32(1.0 - fastrand::f32() / 2.0);
        self.applier.retry().await;
        while Instant::now() < until {
            let wake = self.held.next_repeat().map_or(until, |repeat| repeat.min(until));
            tokio::select! {
                order = self.orders.recv() => self.obey(order)?,
                () = sleep_until(wake) => self.repeat().await,
            }
        }
        Continue(())
    }

    fn obey(&mut self, order: Option<Order>) -> ControlFlow<()> {
        let Some(Order::CatchUp(waiter)) = order else { return Break(()) };
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        self.waiters.push((None, waiter));
        self.next_survey = Instant::now();
        Continue(())
    }

    /// Returns `Ok` once it is told to stop.
    async fn follow(&mut self, log: &mut L) -> Followed<()> {
        let (mut chores, mut heard) = (Instant::now(), Instant::now());
        loop {
            let wake = [self.held.next_look(), self.held.next_repeat()]
                .into_iter()
                .flatten()
                .fold(chores, Instant::min);
            tokio::select! {
                biased;
                order = self.orders.recv() => {
                    if self.obey(order).is_break() {
                        self.save(Some(log)).await;
                        return Ok(());
                    }
                    chores = Instant::now();
                }
                () = sleep_until(wake) => {
                    self.look_again(log).await?;
                    self.repeat().await;
                    if chores <= Instant::now() {
                        let is_behind = self.do_chores(log).await?;
                        if !is_behind || self.held.is_full() {
                            heard = Instant::now();
                        } else if heard.elapsed() > SILENCE {
                            return Err(database(format_args!("its log has been silent for {SILENCE:?}")));
                        }
                        chores = Instant::now() + if self.waiters.is_empty() { CHORES } else { HURRIED_CHORES };
                    }
                }
                event = log.next(), if !self.held.is_full() => {
                    let changes = gather(log, event?).await?;
                    self.flush(log, changes).await?;
                    heard = Instant::now();
                }
            }
        }
    }

    /// Applies what has been taken from the log. Its transactions are looked for first, so if they
    /// are visible, as nearly always, once is enough.
    async fn flush(&mut self, log: &mut L, mut changes: Changes) -> Followed<()> {
        let mut commits = log.commits();
        self.board.lock().status.rows += changes.rows;
        if !changes.is_empty() {
            if log.unseen(&mut commits) > 0 {
                log.look().await?;
            }
            let unseen = log.unseen(&mut commits);
            if !changes.broad.is_empty() {
                self.applier.learn(log.kinds());
            }
            let unfit = self.applier.apply(&changes).await;
            for cause in std::mem::take(&mut changes.causes).into_iter().chain(unfit) {
                self.warn(format!("invalidated broadly: {cause}"));
                let status = &mut self.board.lock().status;
                (status.broad, status.last_broad) = (status.broad + 1, Some(cause));
            }
            self.batches += 1;
            self.held.add(
                Batch { changes, before: self.read.take(), serial: self.batches },
                commits,
                unseen,
            );
        }
        self.read = Some(log.place());
        Ok(())
    }

    async fn look_again(&mut self, log: &mut L) -> Followed<()> {
        if self.held.next_look().is_some_and(|look| look <= Instant::now()) {
            log.look().await?;
            self.applier.apply(&self.held.take_seen(log)).await;
        }
        Ok(())
    }

    async fn repeat(&mut self) {
        let due = self.held.take_due();
        if !due.is_empty() {
            self.applier.apply(&due).await;
        }
    }

    /// Returns whether the log has more than has been read.
    async fn do_chores(&mut self, log: &mut L) -> Followed<bool> {
        self.applier.retry().await;
        let asked = Instant::now();
        if self.next_survey <= asked {
            let mut changes = Changes::default();
            let end = log.survey(&mut changes).await?;
            self.next_survey = Instant::now() + SURVEYS.max(asked.elapsed() * 10);
            self.note_end(end, asked);
            self.flush(log, changes).await?;
        }
        self.save(Some(log)).await;
        if self.applier.is_done() {
            self.lag.reach(&log.place().position);
            self.settled().inspect(|settled| self.reach(&settled.position));
        }
        let behind_since = self.lag.behind_since(log.committed());
        self.board.lock().behind_since = behind_since;
        Ok(behind_since.is_some() && self.applier.is_done())
    }

    fn note_end(&mut self, end: L::Position, asked: Instant) {
        self.waiters.iter_mut().for_each(|(own, _)| _ = own.get_or_insert_with(|| end.clone()));
        self.lag.note_end(end, asked);
    }

    fn reach(&mut self, position: &L::Position) {
        self.board.lock().status.position = Some(position.to_string());
        let is_reached =
            |(end, _): &mut (Option<_>, _)| end.as_ref().is_some_and(|end| position.covers(end));
        self.waiters.extract_if(.., is_reached).for_each(|(_, waiter)| _ = waiter.send(()));
    }

    /// Up to where nothing needs to be applied again.
    fn settled(&self) -> Option<Saved<L::Position>> {
        self.held.before().unwrap_or(&self.read).clone()
    }

    async fn save(&mut self, log: Option<&mut L>) {
        let Some(place) = self.settled().filter(|_| self.applier.is_done()) else { return };
        let is_known =
            self.saved.as_ref().is_some_and(|(saved, at)| *saved == place && at.elapsed() < SAVES);
        if !is_known
            && self.setup.wall.admin().save_position(&self.name, place.to_text()).await.is_ok()
        {
            log.into_iter().for_each(|log| log.confirm(&place.position));
            self.saved = Some((place, Instant::now()));
        }
    }

    fn warn(&mut self, warning: String) {
        self.warned.retain(|_, at| at.elapsed() < QUIET);
        if self.warned.len() < 100 && !self.warned.contains_key(&warning) {
            tracing::warn!(database = self.setup.database, "{warning}");
            self.warned.insert(warning, Instant::now());
        }
    }
}

/// Takes `first`, and whatever else has arrived, up to a batch.
pub async fn gather<L: Log>(log: &mut L, first: L::Event) -> Followed<Changes> {
    let mut changes = Changes::default();
    log.take(first, &mut changes).await?;
    for _ in 0..8 * BATCH {
        let has_room = changes.len() < BATCH;
        let Some(event) = has_room.then(|| unconstrained(log.next()).now_or_never()).flatten()
        else {
            break;
        };
        log.take(event?, &mut changes).await?;
    }
    Ok(changes)
}
