//! A store that fails on demand.

use std::fmt;
use std::future::pending;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use crate::signal::Signal;
use crate::{
    Action, Connection, Fault, Key, Layout, Limits, Listener, Reply, Request, Status, Store,
};

/// What is wrong with a [`FaultyStore`]. By default nothing is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Faults {
    /// Connections break, and new ones are refused.
    pub down: bool,
    /// Nothing gets through until this is unset. Then everything does, however late.
    pub frozen: bool,
    /// Notices are lost, and the heartbeats behind them, with no sign that anything broke.
    pub deaf: bool,
    /// Values are refused, and deletes work.
    pub full: bool,
    /// Each message takes this long, each way. Batches can overtake each other; notices cannot.
    pub delay: Option<RangeInclusive<Duration>>,
    /// The chance that a batch is lost, and again that its replies are.
    pub loss: f64,
    /// If given, the faults are at the node of this name alone.
    pub node: Option<String>,
}

/// One instance's way to a [`Store`], with [`Faults`] that a test turns on and off. Clones share
/// the faults.
#[derive(Clone)]
pub struct FaultyStore {
    store: Arc<dyn Store>,
    network: Arc<Network>,
}

struct Network {
    faults: Signal<Faults>,
    random: Mutex<fastrand::Rng>,
    batches: AtomicU64,
}

/// The part of the network that leads to one node, or to all.
#[derive(Clone)]
struct Path(Arc<Network>, Option<String>);

struct Line {
    connection: Arc<dyn Connection>,
    path: Path,
    broken: AtomicBool,
    /// For a subscription, whose messages arrive in order.
    ordered: Option<mpsc::UnboundedSender<(Instant, Message)>>,
}

enum Message {
    Notice(Bytes),
    Heartbeat(oneshot::Sender<()>),
}

impl FaultyStore {
    /// Wraps `store`. `seed` decides the delays and losses.
    pub fn new(store: Arc<dyn Store>, seed: u64) -> Self {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        let network = Network { faults: Signal::default(), random, batches: 0.into() };
        Self { store, network: Arc::new(network) }
    }

    /// The way to another store over the same network, which so has the same faults.
    #[must_use]
    pub fn beside(&self, store: Arc<dyn Store>) -> Self {
        Self { store, network: self.network.clone() }
    }

    /// Changes the faults.
    pub fn set(&self, change: impl FnOnce(&mut Faults)) {
        self.network.faults.change(change);
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.set(|faults| *faults = Faults::default());
    }

    /// How many batches of requests it has been given.
    pub fn round_trips(&self) -> u64 {
        self.network.batches.load(SeqCst)
    }
}

impl Path {
    fn faults(&self) -> Faults {
        self.0.faults.get(|faults| self.own(faults))
    }

    fn own(&self, faults: &Faults) -> Faults {
        let applies = faults.node.is_none() || faults.node == self.1;
        if applies { faults.clone() } else { Faults::default() }
    }

    fn delay(&self) -> Duration {
        let millis = |time: &Duration| time.as_millis() as u64;
        let range = self.faults().delay.map(|delay| millis(delay.start())..=millis(delay.end()));
        Duration::from_millis(range.map_or(0, |range| self.0.random.lock().u64(range)))
    }

    async fn thaw(&self) {
        self.0.faults.wait(|faults| (!self.own(faults).frozen).then_some(())).await;
    }

    /// Carries one message one way.
    async fn carry(&self) -> Result<(), Fault> {
        let delay = self.delay();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.thaw().await;
        if self.faults().down { Err(Fault::unavailable("connection refused")) } else { Ok(()) }
    }

    fn loses(&self) -> bool {
        self.0.random.lock().f64() < self.faults().loss
    }

    /// Hands on a subscription's messages. Once one is lost, so are all after it.
    async fn relay(self, mut from: mpsc::UnboundedReceiver<(Instant, Message)>, to: Listener) {
        while let Some((arrival, message)) = from.recv().await {
            if arrival > Instant::now() {
                sleep_until(arrival).await;
            }
            self.thaw().await;
            match (self.faults(), message) {
                (Faults { deaf: true, .. } | Faults { down: true, .. }, _) => return,
                (_, Message::Notice(notice)) => to(&notice),
                (_, Message::Heartbeat(answer)) => _ = answer.send(()),
            }
        }
    }
}

impl Store for FaultyStore {
    fn limits(&self) -> Limits {
        self.store.limits()
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        Box::pin(async {
            Path(self.network.clone(), None).carry().await?;
            self.store.layout().await
        })
    }

    fn connect<'a>(
        &'a self,
        node: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async move {
            let path = Path(self.network.clone(), Some(node.into()));
            path.carry().await?;
            let ordered = listener.map(|listener| {
                let (ordered, arriving) = mpsc::unbounded_channel();
                tokio::spawn(path.clone().relay(arriving, listener));
                ordered
            });
            let listener = ordered.clone().map(|ordered| -> Listener {
                let path = path.clone();
                Arc::new(move |notice| {
                    let notice = Message::Notice(Bytes::copy_from_slice(notice));
                    let _lost = ordered.send((Instant::now() + path.delay(), notice));
                })
            });
            let connection = self.store.connect(node, listener).await?;
            Ok(Arc::new(Line { connection, path, broken: false.into(), ordered }) as _)
        })
    }
}

impl Line {
    async fn carry(&self) -> Result<(), Fault> {
        if self.broken.load(SeqCst) {
            return Err(Fault::unavailable("connection reset"));
        }
        self.path.carry().await.inspect_err(|_| self.broken.store(true, SeqCst))
    }
}

impl Connection for Line {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        Box::pin(async move {
            self.path.0.batches.fetch_add(1, SeqCst);
            if self.broken.load(SeqCst) {
                return Err(Fault::unavailable("connection reset"));
            }
            if self.path.loses() {
                return pending().await;
            }
            // What is on the wire arrives even if its sender has given up.
            let (connection, path, all) =
                (self.connection.clone(), self.path.clone(), requests.to_vec());
            let served = tokio::spawn(async move {
                path.carry().await?;
                let full = path.faults().full;
                let refused = |request: &Request| full && matches!(request.action, Action::Put(_));
                let taken: Vec<_> = all.iter().filter(|one| !refused(one)).cloned().collect();
                let mut replies = connection.send(&taken).await?.into_iter();
                let reply = |request| match refused(request) {
                    true => Some(Err(Fault::refused("the server is full"))),
                    false => replies.next(),
                };
                Ok(all.iter().filter_map(reply).collect())
            });
            let replies = served.await.unwrap_or_else(|error| Err(Fault::unavailable(error)));
            if self.path.loses() {
                return pending().await;
            }
            self.carry().await?;
            replies.inspect_err(|_| self.broken.store(true, SeqCst))
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async {
            self.carry().await?;
            let status = self.connection.probe().await?;
            if let Some(ordered) = &self.ordered {
                let (answer, answered) = oneshot::channel();
                let _lost = ordered.send((Instant::now(), Message::Heartbeat(answer)));
                if answered.await.is_err() {
                    return pending().await;
                }
            }
            self.carry().await.map(|()| status)
        })
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        self.connection.keys(prefix)
    }

    fn traffic(&self) -> u64 {
        self.connection.traffic()
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FaultyStore").field(&self.network.faults.get(Faults::clone)).finish()
    }
}
