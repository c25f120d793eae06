//! Follows other instances' invalidations, and knows for how long that can be relied on.
//!
//! A local entry is *covered* if every node was being heard when its read began. It is then trusted
//! up to the horizon, which each heartbeat moves on, and is dropped at a gap. Any other entry needs
//! a proof (`proof.rs`).

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::RwLock;
use seawall_local::Clock;
use seawall_remote::{Hearing, Observer};
use tokio::sync::Notify;

use super::format::names::Names;
use super::format::notice::{Kind, Notice};
use super::queue::Queue;
use crate::tags::{Tags, Validity};

/// Keys share these, and a needless wake costs one poll.
const BELLS: usize = 512;

pub(super) struct Coherence {
    /// This instance, as the sender of notices.
    pub id: u64,
    /// In nanoseconds.
    pub bound: u64,
    pub clock: Clock,
    started: u64,
    names: Arc<Names>,
    pub tags: Arc<Tags>,
    queue: Arc<Queue>,
    listening: AtomicBool,
    pub restarts: AtomicU64,
    /// `u64::MAX` on a store with no channel, where no entry is covered.
    horizon: AtomicU64,
    /// By prefix.
    caches: RwLock<HashMap<Box<[u8]>, Member>>,
    bells: Box<[Bell]>,
}

type Member = (Arc<Validity>, Weak<dyn Follower>);

/// A cache that hears of invalidated keys.
pub(crate) trait Follower: Send + Sync {
    fn forget(&self, key: &[u8]);
}

/// Rung when a lease ends.
#[derive(Default)]
pub(super) struct Bell {
    rings: AtomicU64,
    listeners: Notify,
}

/// A time before something was asked of the remote tier.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub time: u64,
    pub covered: bool,
}

impl Coherence {
    pub fn new(
        id: u64,
        names: Arc<Names>,
        bound: Duration,
        clock: Clock,
        tags: Arc<Tags>,
        queue: Arc<Queue>,
    ) -> Self {
        let bound = bound.as_nanos().min(1 << 61) as u64;
        let bells = (0..BELLS).map(|_| Bell::default()).collect();
        let (listening, restarts, horizon, caches) = Default::default();
        Self {
            id,
            bound,
            started: clock.now(),
            clock,
            names,
            tags,
            queue,
            listening,
            restarts,
            horizon,
            caches,
            bells,
        }
    }

    pub fn add(&self, prefix: &[u8], validity: Arc<Validity>, cache: Weak<dyn Follower>) {
        let mut caches = self.caches.write();
        validity.set_horizon(self.horizon.load(Acquire));
        caches.insert(prefix.into(), (validity, cache));
    }

    /// Take it after the load's stamp, so that a gap before it voids the load.
    #[inline]
    pub fn moment(&self) -> Moment {
        let time = self.clock.coarse();
        Moment { time, covered: self.listening.load(Acquire) && time < self.horizon.load(Acquire) }
    }

    /// For how long some node has not been heard. `None` if there is no channel.
    pub fn silence(&self) -> Option<u64> {
        let horizon = Some(self.horizon.load(Acquire)).filter(|horizon| *horizon != u64::MAX)?;
        let heard = if horizon == 0 { self.started } else { horizon.saturating_sub(self.bound) };
        Some(self.clock.now().saturating_sub(heard))
    }

    pub fn may_hear(&self) -> bool {
        self.horizon.load(Acquire) != u64::MAX
    }

    pub fn bell(&self, key: &[u8]) -> &Bell {
        &self.bells[FixedState::default().hash_one(key) as usize % BELLS]
    }

    /// The cache that `key` belongs to, if this instance has it.
    pub fn follower(&self, key: &[u8]) -> Option<Arc<dyn Follower>> {
        self.cache(key)?.1.upgrade()
    }

    fn cache(&self, key: &[u8]) -> Option<Member> {
        self.caches.read().get(self.names.prefix_of(key)?).cloned()
    }
}

impl Observer for Coherence {
    fn notice(&self, notice: &[u8]) {
        let Some(Notice { sender, kind, subject }) = Notice::parse(notice) else { return };
        let Some(rest) = subject.strip_prefix(&self.names.namespace[..]) else { return };
        match kind {
            _ if sender == self.id => {}
            Kind::Released => {}
            Kind::Key => _ = self.follower(subject).inspect(|cache| cache.forget(subject)),
            Kind::Tag => self.tags.invalidate(&String::from_utf8_lossy(rest)),
            Kind::Clear => _ = self.cache(subject).inspect(|(validity, _)| validity.clear()),
            Kind::Everything => {
                self.tags.invalidate_all();
                self.gap();
            }
        }
        if matches!(kind, Kind::Key | Kind::Released) {
            self.bell(subject).ring();
        }
    }

    fn gap(&self) {
        self.caches.read().values().for_each(|(validity, _)| validity.clear());
    }

    fn hearing(&self, hearing: Hearing) {
        let horizon = match hearing {
            Hearing::NoChannel => Some(u64::MAX),
            Hearing::Lost => None,
            Hearing::Until(heard) => Some(
                (self.clock.now() + self.bound).saturating_sub(heard.elapsed().as_nanos() as u64),
            ),
        };
        if let Some(horizon) = horizon {
            let caches = self.caches.read();
            self.horizon.store(horizon, Release);
            caches.values().for_each(|(validity, _)| validity.set_horizon(horizon));
        }
        self.listening.store(matches!(hearing, Hearing::Until(_)), Release);
    }

    fn restarted(&self) {
        self.restarts.fetch_add(1, Release);
        self.queue.replay();
    }

    fn life(&self, key: &[u8], value: &[u8], now: u64) -> Option<Duration> {
        super::life::left(&self.names, key, value, now)
    }
}

impl Bell {
    pub fn rings(&self) -> u64 {
        self.rings.load(Acquire)
    }

    fn ring(&self) {
        self.rings.fetch_add(1, Release);
        self.listeners.notify_waiters();
    }

    /// Waits until it has rung more than `rings` times.
    pub async fn after(&self, rings: u64) {
        let rung = self.listeners.notified();
        if self.rings() == rings {
            rung.await;
        }
    }
}
