//! The remote tier: what an instance does with a store to keep the promises across processes.
//! ARCHITECTURE.md has the map.

mod ask;
mod bid;
mod booking;
mod claim;
mod claims;
mod coherence;
mod consult;
mod directory;
mod enrol;
mod fill;
mod foreign;
pub(crate) mod format;
#[cfg(fuzzing)]
pub mod fuzz;
mod glance;
mod inspect;
mod journal;
mod lease;
mod life;
mod look;
mod modify;
mod outdate;
mod position;
mod promote;
mod proof;
mod purge;
mod queue;
mod seize;
mod settings;
mod space;
mod tier;
mod untyped;
mod versions;
mod visit;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use seawall_local::Clock;
use seawall_monitor::{Metric, Report};
use seawall_remote::{Fault, Key, NodeStatus, Pools, Router, Timing};
use tokio::runtime::Handle;

pub(crate) use self::claims::Claims;
use self::coherence::Coherence;
use self::format::names::Names;
use self::format::notice::{Kind, Notice};
use self::format::record::Token;
pub(crate) use self::glance::Missed;
use self::journal::{Desk, Journals};
pub(crate) use self::lease::{DEAD_LEASE, SURE_LEASE};
pub(crate) use self::proof::Proof;
use self::queue::Queue;
pub(crate) use self::seize::Notified;
pub(crate) use self::settings::Settings;
pub(crate) use self::tier::{Coding, Tier, WriteKey};
pub(crate) use self::untyped::Untyped;
pub(crate) use self::visit::Visit;
use crate::error::Error;
use crate::tags::Tags;

/// With a longer bound, a node's failure or return would only be noticed later.
const LONGEST_HEARTBEAT: Duration = Duration::from_millis(250);

/// An instance's remote tier.
pub(crate) struct Remote {
    router: Router,
    names: Arc<Names>,
    coherence: Arc<Coherence>,
    queue: Arc<Queue>,
    /// By journal.
    appending: Mutex<HashMap<Key, Arc<Desk>>>,
    /// By the prefix of their cache.
    journals: Mutex<HashMap<Key, Arc<Journals>>>,
    deadline: Duration,
    runtime: Handle,
    /// Tokens count up from a random start, so no two anywhere are alike.
    first_token: u128,
    tokens: AtomicU64,
}

/// How an instance's remote tier is doing; see [`Seawall::remote_status`](crate::Seawall::remote_status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemoteStatus {
    /// Each node, and why it is not in use, if it is not.
    pub nodes: Vec<NodeStatus>,
    /// Whether other instances' invalidations are being heard as they happen. If not, as always on
    /// memcached, local entries are checked against the remote tier within the bound.
    pub listening: bool,
    /// Invalidations that have yet to reach a node.
    pub queued: usize,
    /// How often a node has been seen to restart, or to be replaced.
    pub restarts: u64,
}

impl Remote {
    pub async fn connect(
        pools: Pools,
        Settings { namespace, deadline, bound }: Settings,
        clock: Clock,
        tags: Arc<Tags>,
    ) -> Result<Arc<Self>, Fault> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(Fault::config)?;
        let first_token = u128::from_le_bytes(random);

        let limits = pools.limits();
        let names = Arc::new(Names::new(&namespace, limits.longest_key));
        let id = (first_token >> 64) as u64 | 1;
        let queue = Arc::new(Queue::new(limits.rewind, &names, id));
        let coherence =
            Arc::new(Coherence::new(id, names.clone(), bound, clock, tags, queue.clone()));
        let timing = Timing { deadline, heartbeat: LONGEST_HEARTBEAT.min(bound / 4) };
        let router = Router::start(pools, &names.namespace, timing, coherence.clone()).await?;

        let (runtime, tokens) = (Handle::current(), AtomicU64::new(0));
        let remote = Arc::new(Self {
            router,
            names,
            coherence,
            queue,
            appending: Mutex::default(),
            journals: Mutex::default(),
            deadline,
            runtime,
            first_token,
            tokens,
        });
        tokio::spawn(queue::retry(remote.queue.clone(), Arc::downgrade(&remote)));
        Ok(remote)
    }

    /// Keeps the cache called `name` in one of the file's pools.
    pub fn assign(&self, name: &str, pool: &str) {
        self.router.assign(&self.names.prefix(name), pool);
    }

    fn token(&self) -> Token {
        Token(self.first_token.wrapping_add(self.tokens.fetch_add(1, Relaxed).into()))
    }

    fn notice(&self, kind: Kind, subject: &[u8]) -> bytes::Bytes {
        Notice { sender: self.coherence.id, kind, subject }.to_bytes()
    }

    pub fn status(&self) -> RemoteStatus {
        let (nodes, listening) = (self.router.status(), self.coherence.moment().covered);
        let restarts = self.coherence.restarts.load(Relaxed);
        RemoteStatus { nodes, listening, queued: self.queue.owed(), restarts }
    }

    pub fn report(&self, report: &mut Report) {
        self.router.report(report);
        let (queued, bound, silence) =
            (self.queue.owed(), self.coherence.bound, self.coherence.silence());
        report.put(Metric::QueuedInvalidations, &[], queued as f64);
        report.put(Metric::Restarts, &[], self.coherence.restarts.load(Relaxed) as f64);
        report.put(Metric::CoherenceBound, &[], bound as f64 / 1e9);
        silence.inspect(|silence| report.put(Metric::CoherenceLag, &[], *silence as f64 / 1e9));

        let Some(details) = report.details() else { return };
        if queued > 0 {
            details.troubles.push(format!(
                "Invalidations that have not reached the remote tier: {queued}. They are lost if this process exits."
            ));
        }
        if silence.is_some_and(|silence| silence > bound) {
            details.troubles.push(
                "Other instances' invalidations are not being heard, so local entries last only for the coherence bound.".into(),
            );
        }
    }

    pub fn warm_restart(&self) -> Option<Duration> {
        self.queue.rewind
    }

    pub fn namespace(&self) -> String {
        String::from_utf8_lossy(&self.names.namespace).trim_end_matches(':').into()
    }

    /// Invalidates tags everywhere. `here` does it in this instance.
    pub async fn invalidate_tags(
        &self,
        names: &[impl AsRef<str>],
        here: impl FnOnce(),
    ) -> Result<(), Error> {
        let mut invalidations = Vec::with_capacity(names.len());
        for name in names.iter().map(AsRef::as_ref) {
            let notice = self.notice(Kind::Tag, &[&self.names.namespace, name.as_bytes()].concat());
            invalidations.push(self.queue.of_tag(
                self.names.tag(name),
                Names::stripe(name),
                notice,
            ));
        }
        self.invalidate(invalidations, here).await
    }

    pub async fn invalidate_every_tag(&self, here: impl FnOnce()) -> Result<(), Error> {
        self.invalidate(self.queue.all_tags.to_vec(), here).await
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let owed = self.queue.owed();
        if owed > 0 {
            tracing::warn!(
                owed,
                "an instance was dropped with invalidations queued; they are lost"
            );
        }
        self.queue.close();
    }
}
