//! One node: the batches that wait for it, its breaker and its clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::{Batch, Slot, Slots};
use super::traffic::Traffic;
use crate::fault::Fault;
use crate::request::Request;
use crate::signal::Signal;
use crate::store::Connection;

/// The limits on a batch's room. A write to the socket costs as much as ten requests.
const SMALLEST_BATCH: usize = 32;
const LARGEST_BATCH: usize = 256;
const BATCH_BYTES: usize = 512 << 10;
/// Beyond about this many, requests are refused.
const MOST_WAITING: usize = 1 << 20;

pub(super) struct Node {
    pub name: String,
    pub queue: Mutex<Queue>,
    pub link: Signal<Link>,
    /// The send time of its subscription's last answered heartbeat. `None` before the first try.
    pub heard: Signal<Option<Result<Instant, Fault>>>,
    /// When its breaker last closed.
    pub recovered: Mutex<Option<Instant>>,
    pub traffic: Traffic,
    /// What its clock showed when the client started, in microseconds.
    started: AtomicU64,
}

#[derive(Default)]
pub(super) struct Queue {
    pub batches: VecDeque<Batch>,
    pub dispatcher: Option<Waker>,
    /// The size of the last batch, and the most requests that were lately unanswered at once.
    pub usual: usize,
    pub busiest: usize,
    /// The bytes in each of the last batch's replies, on average.
    pub reply_bytes: usize,
    pub closed: bool,
}

/// The node's breaker. A request that goes unanswered opens it, and a prompt probe closes it.
#[derive(Clone, Default)]
pub(super) enum Link {
    /// Requests wait for the outcome, within their deadline.
    #[default]
    Connecting,
    Up(Arc<dyn Connection>),
    /// Requests fail at once.
    Down(Fault),
}

impl Queue {
    /// How many requests a batch takes: half of the load, so that the server answers one batch
    /// while the callers of another run, and few enough that their replies fit a core's cache.
    #[inline]
    fn room(&self) -> usize {
        (self.busiest / 2 + 2).clamp(SMALLEST_BATCH, LARGEST_BATCH).min(self.fitting(BATCH_BYTES))
    }

    /// How many requests are likely to bring so many bytes.
    #[inline]
    pub fn fitting(&self, bytes: usize) -> usize {
        bytes / (self.reply_bytes + 1) + 2
    }

    #[inline]
    fn open_batch(&mut self) -> Result<&mut Batch, &'static str> {
        let room = self.room();
        if self.batches.back().is_none_or(|batch| batch.requests.len() >= room) {
            if self.batches.len() * room >= MOST_WAITING {
                return Err("has too many requests");
            }
            self.batches.extend((!self.closed).then(|| Batch::new(self.usual)));
        }
        self.batches.back_mut().ok_or("is no longer in use")
    }
}

impl Node {
    pub fn new(name: String) -> Self {
        Self {
            name,
            queue: Mutex::default(),
            link: Signal::default(),
            heard: Signal::default(),
            recovered: Mutex::default(),
            traffic: Traffic::default(),
            started: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn enqueue(&self, requests: impl IntoIterator<Item = Request>) -> Slots {
        let (mut slots, mut queue) = (Slots::new(), self.queue.lock());
        let was_empty = queue.batches.is_empty();
        for request in requests {
            slots.push(match queue.open_batch() {
                Ok(batch) => batch.add(request),
                Err(why) => Slot::failed(Fault::unavailable(format!("{} {why}", self.name))),
            });
        }
        let dispatcher = queue.dispatcher.take_if(|_| was_empty && !slots.is_empty());
        drop(queue);
        dispatcher.into_iter().for_each(Waker::wake);
        slots
    }

    pub async fn connection(&self) -> Result<Arc<dyn Connection>, Fault> {
        let settled = |link: &Link| match link {
            Link::Up(connection) => Some(Ok(connection.clone())),
            Link::Down(fault) => Some(Err(fault.clone())),
            Link::Connecting => None,
        };
        self.link.wait(settled).await
    }

    /// Sets the link, and logs when the breaker opens or closes.
    pub fn set(&self, link: Link) {
        match (&self.link.change(|now| std::mem::replace(now, link.clone())), link) {
            (Link::Up(_) | Link::Connecting, Link::Down(fault)) => {
                tracing::warn!(node = self.name, %fault, "a cache node is down");
            }
            (Link::Down(_), Link::Up(_)) => tracing::info!(node = self.name, "a cache node is up"),
            _ => {}
        }
    }

    /// Has a new connection made, if `broken` is the one in use.
    pub fn replace(&self, broken: &Arc<dyn Connection>) {
        self.link.change(|link| {
            if matches!(link, Link::Up(connection) if Arc::ptr_eq(connection, broken)) {
                *link = Link::Connecting;
            }
        });
    }

    pub fn fault(&self) -> Option<Fault> {
        self.link.get(|link| if let Link::Down(fault) = link { Some(fault.clone()) } else { None })
    }

    /// Waits until both connections have been tried. Returns what went wrong.
    pub async fn first_contact(&self) -> Option<Fault> {
        match self.connection().await {
            Ok(_) => self.heard.wait(Clone::clone).await.err(),
            Err(fault) => Some(fault),
        }
    }

    pub fn set_heard(&self, heard: Result<Instant, Fault>) {
        self.heard.change(|last| *last = Some(heard));
    }

    #[inline]
    pub fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    pub fn set_started(&self, time: Duration) {
        self.started.store(time.as_micros() as u64, Relaxed);
    }
}
