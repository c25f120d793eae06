//! Puts the requests for one key in one order, across workers, where that takes several steps.
//!
//! A key that is in step on its two homes stays so if both get the same writes in the same order.
//! Writes of one lane do, so each may follow as soon as the one before has been sent. Any other
//! waits until the key is free.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::Mutex;
use seawall_remote::Key;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::Shared;

/// How far along a line a run looks for more of its lane.
const LONGEST_RUN: usize = 512;
const MOST_WATCHED: usize = 65_536;

/// One lock, so that a request for several keys joins all their lines at once and cannot deadlock.
#[derive(Default)]
pub struct Turns {
    lines: Mutex<HashMap<Key, Line>>,
    length: AtomicUsize,
    /// The keys whose copies are yet to be checked, and whether each has been written since.
    watched: Mutex<HashMap<Key, bool>>,
}

/// A station's generation, its worker, and one of its lanes.
pub type Lane = (u64, usize, usize);

#[derive(Default)]
struct Line {
    running: usize,
    /// The lane whose next request may follow those that are running.
    open_to: Option<Lane>,
    is_in_step: bool,
    /// Whether the run has been given its length.
    is_gathered: bool,
    /// The server that a running request has found to be out of step.
    stray: Option<usize>,
    waiting: VecDeque<Arc<Ticket>>,
}

struct Ticket {
    lane: Lane,
    may_follow: bool,
    /// How many of its keys it is still waiting for.
    missing: AtomicUsize,
    granted: Notify,
}

/// A place in the lines of some keys, whose stamps count it as a write.
pub struct Turn {
    shared: Arc<Shared>,
    keys: SmallVec<[Key; 1]>,
    ticket: Arc<Ticket>,
}

impl Line {
    /// Starts the next request, if it may.
    fn advance(&mut self) {
        let Self { running, open_to, .. } = *self;
        let may_start =
            |next: &mut Arc<Ticket>| running == 0 || next.may_follow && open_to == Some(next.lane);
        if let Some(next) = self.waiting.pop_front_if(may_start) {
            (self.running, self.open_to) = (running + 1, None);
            if next.missing.fetch_sub(1, SeqCst) == 1 {
                next.granted.notify_one();
            }
        }
    }
}

impl Turns {
    #[inline]
    pub fn has_line(&self, key: &[u8]) -> bool {
        self.length.load(SeqCst) > 0 && self.lines.lock().contains_key(&Key::from(key))
    }

    /// Returns false if the key is being watched already, or too many are.
    pub fn watch(&self, key: &Key) -> bool {
        let mut watched = self.watched.lock();
        watched.len() < MOST_WATCHED && watched.insert(key.clone(), false).is_none()
    }

    pub fn note_write(&self, key: &Key) {
        self.watched.lock().get_mut(key).into_iter().for_each(|is_written| *is_written = true);
    }

    /// Ends a watch, and returns whether the key was left alone.
    pub fn unwatch(&self, key: &Key) -> bool {
        self.watched.lock().remove(key) == Some(false)
    }
}

impl Turn {
    pub fn take(shared: &Arc<Shared>, keys: &[&[u8]], lane: Lane, may_follow: bool) -> Self {
        let mut keys = SmallVec::<[Key; 1]>::from_iter(keys.iter().map(|key| (*key).into()));
        keys.sort_unstable();
        keys.dedup();
        let may_follow = may_follow && keys.len() == 1;
        let ticket = Arc::new(Ticket {
            lane,
            may_follow,
            missing: keys.len().into(),
            granted: Notify::new(),
        });
        let mut lines = shared.turns.lines.lock();
        for key in &keys {
            let line = lines.entry(key.clone()).or_default();
            line.waiting.push_back(ticket.clone());
            line.advance();
        }
        shared.turns.length.store(lines.len(), SeqCst);
        keys.iter().for_each(|key| shared.stamps.begin(key));
        Self { shared: shared.clone(), keys, ticket }
    }

    pub async fn come(&self) {
        self.ticket.granted.notified().await;
    }

    fn line<R>(&self, with: impl FnOnce(&mut Line) -> R) -> R {
        with(self.shared.turns.lines.lock().get_mut(&self.keys[0]).expect("its turn has come"))
    }

    /// Whether it follows a write that both homes took while they were in step.
    pub fn is_in_step(&self) -> bool {
        self.line(|line| line.is_in_step && line.stray.is_none())
    }

    /// Its requests have been sent, so the next of its lane may follow.
    pub fn pass_on(&self, is_in_step: bool) {
        let Ticket { lane, may_follow, .. } = *self.ticket;
        self.line(|line| {
            // Those of its lane that are waiting go in one run, or lanes would take turns singly.
            if !std::mem::replace(&mut line.is_gathered, true) && may_follow {
                let mut can_pass = true;
                let (own, others) = line
                    .waiting
                    .drain(..line.waiting.len().min(LONGEST_RUN))
                    .partition::<VecDeque<_>, _>(|next| {
                    can_pass &= next.lane != lane || next.may_follow;
                    can_pass && next.lane == lane
                });
                own.into_iter().chain(others).rev().for_each(|next| line.waiting.push_front(next));
            }
            (line.open_to, line.is_in_step) = (may_follow.then_some(lane), is_in_step);
            line.advance();
        });
    }

    /// The server that is out of step: `found`, unless an earlier request of the run found one.
    pub fn stray(&self, found: Option<usize>) -> Option<usize> {
        self.line(|line| {
            line.stray = line.stray.or(found);
            line.stray
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Shared { turns, stamps, .. } = &*self.shared;
        let mut lines = turns.lines.lock();
        for key in &self.keys {
            stamps.end(key);
            let Some(line) = lines.get_mut(key) else { continue };
            let is_waiting = self.ticket.missing.load(SeqCst) > 0;
            let place = is_waiting
                .then(|| line.waiting.iter().position(|one| Arc::ptr_eq(one, &self.ticket)));
            match place.flatten() {
                Some(place) => _ = line.waiting.remove(place),
                None => line.running -= 1,
            }
            if line.running == 0 && line.waiting.is_empty() {
                lines.remove(key);
            } else if line.running == 0 {
                *line = Line { waiting: std::mem::take(&mut line.waiting), ..Line::default() };
                line.advance();
            }
        }
        turns.length.store(lines.len(), SeqCst);
    }
}
