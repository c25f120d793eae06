//! The follower's task: read, apply, apply again what was too early, save, and reconnect.
//!
//! The saved position never passes a change that is held, or that a server has yet to take.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, sleep_until};

use super::apply::Applier;
use super::changes::Changes;
use super::error::database;
use super::following::Order;
use super::held::{Batch, Held};
use super::log::{Followed, Log, Opened, Past};
use super::progress::Progress;
use super::saved::{self, Saved};
use super::setup::Setup;
use super::{FollowError, Following, State};

/// A batch ends at so many keys or events, even in the middle of a transaction.
pub const BATCH: usize = 4096;
const CHORES: Duration = Duration::from_millis(250);
/// While somebody waits for it to catch up.
const HURRIED_CHORES: Duration = Duration::from_millis(5);
const SURVEYS: Duration = Duration::from_secs(1);
/// An unchanged position is saved again, as its server may have lost it.
const SAVES: Duration = Duration::from_secs(1);
/// After so long without a save, the server may let go of its log all the same. A restart would
/// then invalidate broadly.
const UNSAVED: Duration = Duration::from_secs(10);
const RECONNECTS: Duration = Duration::from_millis(500);
/// After so many events in a row, more are likely to be on their way.
const STREAK: usize = 16;
/// A log that has more and sends nothing for this long has hung.
const SILENCE: Duration = Duration::from_secs(90);
/// How long a standby goes without a sign of the other follower before it says so.
const UNSEEN: Duration = Duration::from_secs(10);

struct Driver<L: Log> {
    setup: Arc<Setup>,
    name: String,
    applier: Applier,
    held: Held<L>,
    progress: Progress<L::Position>,
    /// Up to where the log has been applied at least once.
    read: Option<Saved<L::Position>>,
    batches: u64,
    saved: Option<(Saved<L::Position>, Instant)>,
    /// Since when saving has failed, and why.
    unsaved: Option<(Instant, FollowError)>,
    /// Why there is no position, if the server has said that it is lost.
    lost: Option<String>,
    next_survey: Instant,
    orders: mpsc::Receiver<Order>,
}

pub async fn start<L: Log>(setup: Setup) -> Followed<Following> {
    let (setup, (orders, ordered)) = (Arc::new(setup), mpsc::channel(64));
    let mut driver = Driver::<L> {
        name: saved::name(&setup),
        applier: Applier::new(setup.clone())?,
        held: Held::new(setup.replica_lag),
        progress: Progress::new(&setup.database),
        read: None,
        batches: 0,
        saved: None,
        unsaved: None,
        lost: None,
        next_survey: Instant::now(),
        orders: ordered,
        setup,
    };
    let first = match driver.open(true).await {
        lost @ Err(FollowError::Lost(_)) => lost,
        opened => Ok(opened?),
    };
    let (setup, board) = (driver.setup.clone(), driver.progress.board.clone());
    Ok(Following::new(&setup, board, orders, tokio::spawn(driver.run(first))))
}

impl<L: Log> Driver<L> {
    async fn run(mut self, mut opened: Followed<Option<L>>) {
        loop {
            let ended = match opened {
                Ok(Some(mut log)) => match self.follow(&mut log).await {
                    Ok(()) => return,
                    Err(fault) => Some(fault),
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
        self.read = self.settled();
        self.held.rewind(&self.read);
        if let FollowError::Lost(cause) = &fault {
            self.lost = Some(cause.clone());
        }
        self.progress.fail(fault);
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
            (_, Some(own), Ok(stored)) if stored.is_past(own) => Ok(stored),
            (_, Some(own), _) => Ok(own.clone()),
            (_, None, stored) => stored,
        };
        let was_lost = self.lost.is_some();
        let (mut changes, asked) = (Changes::default(), Instant::now());
        self.read = saved.clone().ok().filter(|_| self.read.is_some());
        match L::open(&self.setup, Past { saved, was_lost, is_first }, &mut changes).await? {
            Opened::Reading(mut log) => {
                (self.lost, self.next_survey) = (None, asked);
                self.flush(&mut log, changes).await?;
                tracing::info!(database = self.setup.database, position = %log.place().position, "following");
                self.progress.show(State::Following);
                Ok(Some(log))
            }
            Opened::Taken(end) => {
                (self.read, self.lost) = (None, None);
                self.stand_by(stored.ok(), end, asked);
                Ok(None)
            }
        }
    }

    /// Goes by what the follower that has the log has saved.
    fn stand_by(&mut self, stored: Option<Saved<L::Position>>, end: L::Position, asked: Instant) {
        let progress = &mut self.progress;
        if progress.show(State::Standby) {
            tracing::info!("another follower has the slot; standing by");
        }
        progress.note_end(end, asked);
        if let Some(Saved { position, .. }) = &stored {
            progress.lag.reach(position);
            progress.settle(position);
        } else if progress.lag.last_reached().elapsed() > UNSEEN {
            let warning = "whoever has the slot saves no position for this URL and these rules in this \
                remote tier; unless it is on its way out, set another `slot`";
            progress.warn(warning.into());
        }
        progress.show_lag(None);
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
        self.progress.add_waiter(waiter);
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
                        chores = Instant::now() + if self.progress.is_awaited() { HURRIED_CHORES } else { CHORES };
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
        self.progress.count_rows(changes.rows);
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
                self.progress.count_broad(cause);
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
            self.progress.note_end(end, asked);
            self.flush(log, changes).await?;
        }
        self.save(Some(log)).await;
        self.progress.show_trouble(log.trouble().or(self.unsaved.clone().map(|(_, fault)| fault)));
        if self.applier.is_done() {
            self.progress.lag.reach(&log.place().position);
            self.settled().inspect(|settled| self.progress.settle(&settled.position));
        }
        Ok(self.progress.show_lag(log.committed()) && self.applier.is_done())
    }

    /// Up to where nothing needs to be applied again.
    fn settled(&self) -> Option<Saved<L::Position>> {
        self.held.before().unwrap_or(&self.read).clone()
    }

    async fn save(&mut self, log: Option<&mut L>) {
        let Some(place) = self.settled().filter(|_| self.applier.is_done()) else { return };
        let is_known =
            self.saved.as_ref().is_some_and(|(saved, at)| *saved == place && at.elapsed() < SAVES);
        if is_known {
            return;
        }
        match self.setup.wall.admin().save_position(&self.name, place.to_text()).await {
            Ok(()) => (self.saved, self.unsaved) = (Some((place.clone(), Instant::now())), None),
            Err(fault) => {
                _ = self
                    .unsaved
                    .get_or_insert((Instant::now(), FollowError::Unsaved(fault.to_string())))
            }
        }
        if self.unsaved.as_ref().is_none_or(|(since, _)| since.elapsed() > UNSAVED) {
            log.into_iter().for_each(|log| log.confirm(&place.position));
        }
    }
}

/// Takes `first`, and whatever else has arrived, up to a batch.
pub async fn gather<L: Log>(log: &mut L, first: L::Event) -> Followed<Changes> {
    let (mut changes, mut streak) = (Changes::default(), 1);
    log.take(first, &mut changes).await?;
    for _ in 0..8 * BATCH {
        if changes.len() >= BATCH {
            break;
        }
        match unconstrained(log.next()).now_or_never() {
            Some(event) => log.take(event?, &mut changes).await.map(|()| streak += 1)?,
            // Another task may be reading ahead, and need this thread for it.
            None if std::mem::take(&mut streak) >= STREAK => yield_now().await,
            None => break,
        }
    }
    Ok(changes)
}
