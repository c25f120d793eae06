//! What every store needs around it: batching, one deadline and a breaker per node, reconnecting,
//! and heartbeats.

mod batch;
mod dispatch;
mod hearing;
mod link;
mod node;
mod pending;
mod survey;
mod traffic;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_monitor::{Metric, Report, RingShare};
use tokio::time::{Instant, timeout};

use self::batch::Slot;
pub use self::hearing::{Hearing, Observer};
use self::node::Node;
pub use self::pending::{Pending, Replies};
use self::survey::Map;
use crate::fault::Fault;
use crate::request::Request;
use crate::store::{Connection, Store, shares_of};
use crate::task::Task;

/// How long a node has to answer, unless a user says otherwise.
pub const DEADLINE: Duration = Duration::from_millis(100);

/// How long connecting, a probe or a look at the layout may take before it is given up. No request
/// waits for these past its own deadline.
const PATIENCE: Duration = Duration::from_secs(2);

/// The timing of a [`Client`].
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a node has to answer a batch, reconnecting included.
    pub deadline: Duration,
    /// The pause between probes.
    pub heartbeat: Duration,
}

/// A [`Store`] in use. Requests made at about the same time go out together, whoever made them.
///
/// Its work runs on the Tokio runtime that started it, and ends when it is dropped.
pub struct Client {
    shared: Arc<Shared>,
    _survey: Task,
}

struct Shared {
    store: Arc<dyn Store>,
    timing: Timing,
    observer: Arc<dyn Observer>,
    map: ArcSwap<Result<Map, Fault>>,
    /// When the layout was last confirmed. Held while the observer is told what has been heard.
    surveyed: Mutex<Option<Instant>>,
    started: Instant,
}

/// How a node is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its address. Empty if no server has been reached yet.
    pub name: String,
    /// Why its breaker is open, if it is.
    pub fault: Option<Fault>,
}

impl Client {
    /// Starts to use `store`, and waits up to 2 s for the first contact with each node.
    ///
    /// # Errors
    /// Only [`Fault::Config`]. A node that is down is tried again for as long as the client lives.
    pub async fn start(
        store: Arc<dyn Store>,
        timing: Timing,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Fault> {
        let shared = Arc::new(Shared {
            store,
            timing,
            observer,
            map: ArcSwap::from_pointee(Err(Fault::unavailable("no server has answered yet"))),
            surveyed: Mutex::new(None),
            started: Instant::now(),
        });
        let (first, outcome) = tokio::sync::oneshot::channel();
        let client = Self { _survey: Task::spawn(survey::run(shared.clone(), first)), shared };
        let contact = async {
            let nodes = outcome.await.unwrap_or(Ok(Vec::new()))?;
            let contacts = nodes.iter().map(|node: &Arc<Node>| node.first_contact());
            let mut faults = futures_util::future::join_all(contacts).await.into_iter().flatten();
            faults.find(|fault| matches!(fault, Fault::Config(_))).map_or(Ok(()), Err)
        };
        let contact = timeout(PATIENCE, contact).await;
        // The observer is told under this lock.
        drop(client.shared.surveyed.lock());
        match contact {
            Ok(Err(fault @ Fault::Config(_))) => Err(fault),
            _ => Ok(client),
        }
    }

    /// Sends each request to its key's node. `requests` must not use the client.
    #[inline]
    pub fn send(&self, requests: impl IntoIterator<Item = Request>) -> Pending<'_> {
        let slots = match &**self.shared.map.load() {
            Ok(map) => match &map.nodes[..] {
                [only] => only.enqueue(requests),
                _ => {
                    requests.into_iter().flat_map(|one| map.node(&one.key).enqueue([one])).collect()
                }
            },
            Err(fault) => requests.into_iter().map(|_| Slot::failed(fault.clone())).collect(),
        };
        Pending::new(&self.shared, slots)
    }

    /// The first of `candidates` that lives on the same node as `key`.
    #[inline]
    pub fn neighbour<'k>(
        &self,
        key: &[u8],
        mut candidates: impl Iterator<Item = &'k [u8]>,
    ) -> Option<usize> {
        let map = self.shared.map.load();
        let map = Result::as_ref(&map).ok()?;
        let home = map.node(key);
        candidates.position(|candidate| Arc::ptr_eq(map.node(candidate), home))
    }

    /// The time by the clock of `key`'s node, in milliseconds since the Unix epoch. For a node
    /// that does not tell its time, this machine's clock stands in.
    #[inline]
    pub fn time(&self, key: &[u8]) -> u64 {
        let started =
            Result::as_ref(&self.shared.map.load()).map_or(0, |map| map.node(key).started());
        (started + self.shared.started.elapsed().as_micros() as u64) / 1000
    }

    /// Whether `key`'s node has ever told its time.
    pub(crate) fn knows_time(&self, key: &[u8]) -> bool {
        Result::as_ref(&self.shared.map.load()).is_ok_and(|map| map.node(key).started() != 0)
    }

    /// Whether every node's breaker is closed.
    pub(crate) fn is_whole(&self) -> bool {
        let map = self.shared.map.load();
        Result::as_ref(&map).is_ok_and(|map| map.nodes.iter().all(|node| node.fault().is_none()))
    }

    /// Each node's state.
    pub fn status(&self) -> Vec<NodeStatus> {
        let status = |node: &Arc<Node>| NodeStatus { name: node.name.clone(), fault: node.fault() };
        match &**self.shared.map.load() {
            Ok(map) => map.nodes.iter().map(status).collect(),
            Err(fault) => vec![NodeStatus { name: String::new(), fault: Some(fault.clone()) }],
        }
    }

    /// `unreached` names the store while none of its nodes is known.
    pub(crate) fn report(&self, unreached: &str, report: &mut Report) {
        for node in Result::as_ref(&self.shared.map.load()).iter().flat_map(|map| &map.nodes) {
            node.traffic.report(&node.name, report);
        }
        for NodeStatus { name, fault } in self.status() {
            let name = if name.is_empty() { unreached } else { &name };
            report.put(Metric::NodeUp, &[name], f64::from(fault.is_none()));
            if let Some((details, fault)) = report.details().zip(fault) {
                details
                    .troubles
                    .push(format!("A node is down, and its keys go to the origin: {fault}."));
            }
        }
    }

    /// Each node's part of the store's keys.
    pub(crate) fn shares(&self, unreached: &str) -> Vec<RingShare> {
        let map = self.shared.map.load();
        let Ok(map) = &**map else {
            return vec![RingShare { node: unreached.into(), share: 1.0, up: false }];
        };
        let share = |(node, share): (&Arc<Node>, f64)| RingShare {
            node: node.name.clone(),
            share,
            up: node.fault().is_none(),
        };
        map.nodes.iter().zip(shares_of(map.nodes.len(), &map.place)).map(share).collect()
    }

    /// Whether the breaker of `key`'s node is closed.
    pub fn is_up(&self, key: &[u8]) -> bool {
        Result::as_ref(&self.shared.map.load()).is_ok_and(|map| map.node(key).fault().is_none())
    }

    /// How long ago the breaker of `key`'s node closed, if it has ever been open.
    pub fn recovered_for(&self, key: &[u8]) -> Option<Duration> {
        let recovered = *Result::as_ref(&self.shared.map.load()).ok()?.node(key).recovered.lock();
        recovered.map(|at| at.elapsed())
    }

    /// A new connection to each node, for [listing keys](Connection::keys).
    pub(crate) async fn connections(&self) -> Vec<Result<Arc<dyn Connection>, Fault>> {
        let nodes = match &**self.shared.map.load() {
            Ok(map) => map.nodes.clone(),
            Err(fault) => return vec![Err(fault.clone())],
        };
        let connect = |node: Arc<Node>| async move {
            self.shared.patiently(&node.name, self.shared.store.connect(&node.name, None)).await
        };
        futures_util::future::join_all(nodes.into_iter().map(connect)).await
    }
}

impl Shared {
    async fn patiently<T>(
        &self,
        whom: &str,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let patience = PATIENCE.max(self.timing.deadline);
        timeout(patience, work).await.unwrap_or_else(|_| Err(silence(whom, patience)))
    }
}

fn silence(whom: &str, waited: Duration) -> Fault {
    Fault::unavailable(format!("{whom} did not answer within {waited:?}"))
}

/// The pause before connecting again, after so many failures in a row.
fn back_off(failures: u32) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(20);
    const LONGEST: Duration = Duration::from_millis(500);
    (SHORTEST * (1 << failures.min(8))).min(LONGEST).mul_f32(1.0 - fastrand::f32() / 2.0)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.status()).finish()
    }
}
