//! The rate of an origin's background loads.
//!
//! A batch is [admitted](Pace::admit) as if all its keys had to be loaded, which only keeps batches
//! from piling up. The limit itself is [taken](Pace::take) once the read knows which keys it leads,
//! so that a key which another instance has loaded costs nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::Limits;
use crate::remote::Remote;

/// The part of the rate that is aimed for. The rest is room for one batch and for late timers, so
/// that no second holds more than the rate.
const AIM: f64 = 0.95;
const BATCHES_A_SECOND: u32 = 33;
/// How much lost time may be made up for. Timers are a millisecond or two late as a rule.
const SLACK: Duration = Duration::from_millis(10);
/// The longest that keys are held while they wait for their turn.
const HORIZON: Duration = Duration::from_millis(250);
/// Small batches share a booking, so that a slow network does not bound their rate.
const SHORTEST_BOOKING: Duration = Duration::from_millis(10);

pub(crate) struct Pace {
    origin: String,
    /// In seconds.
    per_key: f64,
    pub largest_batch: usize,
    /// One for each background load that may run.
    pub lanes: Arc<Semaphore>,
    pub lane_count: usize,
    /// When the next batch may be admitted.
    next_batch: Mutex<Option<Instant>>,
    refunded: Notify,
    line: tokio::sync::Mutex<()>,
    booked: tokio::sync::Mutex<Option<Booked>>,
}

/// What is left of the time that this instance has booked.
#[derive(Clone, Copy)]
struct Booked {
    from: Instant,
    until: Instant,
}

impl Pace {
    pub(super) fn new(origin: &str, limits: &Limits) -> Self {
        let lane_count = (limits.max_loads / 4).clamp(1, 1024);
        Self {
            origin: origin.into(),
            per_key: 1.0 / (f64::from(limits.background_rate) * AIM),
            largest_batch: (limits.background_rate / BATCHES_A_SECOND).max(1) as usize,
            lanes: Arc::new(Semaphore::new(lane_count)),
            lane_count,
            next_batch: Mutex::default(),
            refunded: Notify::new(),
            line: Default::default(),
            booked: Default::default(),
        }
    }

    fn cost(&self, keys: usize) -> Duration {
        Duration::from_secs_f64(self.per_key * keys as f64)
    }

    /// Waits until it is worth starting a read of so many keys. Callers take turns.
    pub async fn admit(&self, keys: usize) {
        let _turn = self.line.lock().await;
        loop {
            let refunded = self.refunded.notified();
            let at = {
                let mut next = self.next_batch.lock();
                let at = next.map_or_else(Instant::now, |next| next.max(lately()));
                if at <= Instant::now() + SLACK {
                    return *next = Some(at + self.cost(keys));
                }
                at
            };
            let _either_way = timeout_at(at - SLACK, refunded).await;
        }
    }

    /// Says that so many admitted keys were not loaded.
    pub fn refund(&self, keys: usize) {
        if let Some(next) = self.next_batch.lock().as_mut() {
            *next = next.checked_sub(self.cost(keys)).unwrap_or(*next);
        }
        self.refunded.notify_waiters();
    }

    /// Waits until so many keys may be loaded. Returns false at once if other instances have booked
    /// the origin beyond the horizon.
    pub async fn take(&self, keys: usize, remote: Option<&Remote>) -> bool {
        let (cost, mut booked) = (self.cost(keys), self.booked.lock().await);
        let now = Instant::now();
        let Booked { mut from, mut until } = booked.unwrap_or(Booked { from: now, until: now });
        from = from.max(lately());
        if let Some(remote) = remote.filter(|_| from + cost > until) {
            let length = cost * SHORTEST_BOOKING.div_duration_f64(cost).ceil() as u32;
            match remote.book(&self.origin, length, SLACK, HORIZON).await {
                Ok(start) => from = from.max(start),
                Err(free) => {
                    self.admit_from(free - HORIZON.mul_f32(fastrand::f32()));
                    return false;
                }
            }
            until = from + length;
        }
        *booked = Some(Booked { from: from + cost, until });
        drop(booked);
        if from > Instant::now() {
            self.admit_from(from);
            sleep_until(from).await;
        }
        true
    }

    fn admit_from(&self, time: Instant) {
        let mut next = self.next_batch.lock();
        *next = (*next).max(Some(time));
    }
}

fn lately() -> Instant {
    let now = Instant::now();
    now.checked_sub(SLACK).unwrap_or(now)
}
