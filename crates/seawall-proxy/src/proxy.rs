//! The running proxy: its listeners and workers, and what happens at a reload and a drain.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_monitor::Monitor;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use crate::config::Front;
use crate::listen::{Accepted, Address, Listener};
use crate::metrics::Serving;
use crate::pool::{Pool, Shared};
use crate::stats::{self, PoolStat};
use crate::worker::{self, Order, Seat};
use crate::{Config, Error};

/// After a failure to accept, which is usually for want of file descriptors.
const PAUSE: Duration = Duration::from_millis(50);
/// How long a listener that is closing takes in the connections that are already made.
const LAST_CALL: Duration = Duration::from_millis(20);

/// What the command line says, and a reload does not change.
#[derive(Clone, Debug)]
pub struct Options {
    /// The default is one for each core.
    pub threads: NonZeroUsize,
    /// Where statistics are served. The default is `127.0.0.1:22222`.
    pub stats: Option<SocketAddr>,
    /// Whether clients may empty a pool.
    pub allow_flush: bool,
    /// For the pools that do not say.
    pub hot_keys: bool,
}

/// A proxy that is serving. Dropping it starts a drain that nothing waits for.
pub struct Proxy {
    options: Options,
    workers: Workers,
    ends: Vec<oneshot::Receiver<()>>,
    entrances: HashMap<Address, Entrance>,
    doors: u64,
    serving: Arc<Serving>,
    monitor: Monitor,
    shared: Arc<Shared>,
    serving_stats: JoinSet<()>,
}

type Workers = Arc<[mpsc::UnboundedSender<Order>]>;

/// A listener, which closes when `route` is dropped.
struct Entrance {
    route: watch::Sender<Route>,
    accepting: JoinHandle<()>,
}

/// Where a listener's clients go.
#[derive(Clone)]
struct Route {
    door: u64,
    front: Arc<Front>,
    pool: Arc<Pool>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Self {
            threads,
            stats: Some((Ipv4Addr::LOCALHOST, 22222).into()),
            allow_flush: false,
            hot_keys: false,
        }
    }
}

impl Proxy {
    /// Starts its workers, and accepts clients on the current Tokio runtime.
    ///
    /// # Errors
    /// If an address cannot be listened on. No server need be up.
    pub async fn start(config: Config, options: Options) -> Result<Self, Error> {
        let (serving, mut serving_stats) = (Arc::<Serving>::default(), JoinSet::new());
        let monitor = Monitor::default();
        monitor.watch(Arc::<Serving>::downgrade(&serving));
        serving_stats.spawn(publish(monitor.clone()));
        if let Some(address) = options.stats {
            let refused = |cause| {
                Error(format!(
                    "statistics cannot be served on {address}: {cause}; give another port with -s"
                ))
            };
            serving_stats.spawn(serve_stats(
                TcpListener::bind(address).await.map_err(refused)?,
                serving.clone(),
            ));
        }
        let workers = (0..options.threads.get())
            .map(|number| worker::spawn(number, serving.clone()))
            .collect::<Result<(Vec<_>, Vec<_>), _>>();
        let (workers, ends) =
            workers.map_err(|cause| Error(format!("a thread cannot be started: {cause}")))?;
        let (workers, entrances) = (workers.into(), HashMap::new());
        let mut proxy = Self {
            options,
            workers,
            ends,
            entrances,
            doors: 0,
            serving,
            monitor,
            shared: Arc::default(),
            serving_stats,
        };
        proxy.reload(config).await.map(|()| proxy)
    }

    /// Its metrics, hot keys and rings. The metrics reach the `metrics` facade without this.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Serves by another file. Clients stay connected, but for those of a listener that is gone or
    /// now speaks the other protocol, which are drained.
    ///
    /// # Errors
    /// If a new address cannot be listened on. Nothing has then changed.
    pub async fn reload(&mut self, config: Config) -> Result<(), Error> {
        let mut listeners = HashMap::new();
        for pool in
            config.pools.iter().filter(|pool| !self.entrances.contains_key(&pool.front.address))
        {
            let (name, address) = (&pool.settings.name, &pool.front.address);
            let refused =
                |cause| Error(format!("pool {name:?} cannot listen on {address}: {cause}"));
            listeners.insert(address, Listener::bind(&pool.front).map_err(refused)?);
        }

        let (mut left, earlier, mut pools) =
            (std::mem::take(&mut self.entrances), self.serving.pools.load_full(), Vec::new());
        earlier.iter().for_each(|pool| self.shared.adopt(pool));
        for config in &config.pools {
            let (front, address) = (Arc::new(config.front.clone()), &config.front.address);
            let is_same = |old: &&Arc<Pool>| {
                old.settings.name == config.settings.name && old.dialect.0 == config.protocol
            };
            let pool = Pool::new(
                config,
                &self.options,
                &self.shared,
                earlier.iter().find(is_same).map(|old| &**old),
            );
            let old = left.get(address).map(|entrance| entrance.route.borrow().clone());
            let kept =
                old.as_ref().filter(|old| old.pool.dialect == pool.dialect).map(|old| old.door);
            self.doors += 1;
            let route = Route { door: kept.unwrap_or(self.doors), front, pool: pool.clone() };
            tell(&self.workers, || Order::Open(route.door, route.front.clone(), pool.clone()));
            let entrance = match (left.remove(address), listeners.remove(address)) {
                (Some(entrance), _) => {
                    entrance.route.send_replace(route);
                    entrance
                }
                (None, listener) => {
                    let (route, routes) = watch::channel(route);
                    let listener = listener.expect("each new address was bound");
                    Entrance {
                        route,
                        accepting: tokio::spawn(accept(listener, routes, self.workers.clone())),
                    }
                }
            };
            if let (Some(old), None) = (old, kept) {
                tell(&self.workers, || Order::Close(old.door));
            }
            tracing::info!(pool = pool.settings.name, %address, servers = pool.servers.len(), "serving");
            self.entrances.insert(address.clone(), entrance);
            pools.push(pool);
        }
        self.serving.pools.store(Arc::new(pools));
        for door in join_all(left.into_values().map(Entrance::close)).await {
            tell(&self.workers, || Order::Close(door));
        }
        Ok(())
    }

    /// Stops listening, answers every request that has come, and lets the clients go.
    pub async fn drain(mut self) {
        // Its successor needs the port.
        self.serving_stats.shutdown().await;
        join_all(self.entrances.into_values().map(Entrance::close)).await;
        drop(self.workers);
        join_all(self.ends).await;
        self.serving.pools.load().iter().for_each(|pool| self.shared.adopt(pool));
        for server in self.shared.orphans().iter().filter(|server| !server.node.ledger.is_empty()) {
            let (keys, server) = (server.node.ledger.len(), &server.endpoint);
            tracing::warn!(%server, keys, "a server may hold old values; empty it before it is next used");
        }
    }
}

impl Entrance {
    /// Returns its door.
    async fn close(self) -> u64 {
        let door = self.route.borrow().door;
        drop(self.route);
        _ = self.accepting.await;
        door
    }
}

fn tell(workers: &Workers, order: impl Fn() -> Order) {
    workers.iter().for_each(|worker| _ = worker.send(order()));
}

async fn accept(listener: Listener, mut routes: watch::Receiver<Route>, workers: Workers) {
    let (route, mut is_failing) = (routes.clone(), false);
    let accepting = async {
        loop {
            match listener.accept().await {
                Ok(accepted) => {
                    is_failing = false;
                    route.borrow().hand_over(accepted, &workers);
                }
                Err(cause) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!(%cause, "clients cannot be accepted");
                    }
                    sleep(PAUSE).await;
                }
            }
        }
    };
    let closed = async {
        while routes.changed().await.is_ok() {}
        sleep(LAST_CALL).await;
    };
    tokio::select! { biased; () = accepting => {}, () = closed => {} }
}

impl Route {
    /// To the worker that has the fewest of the pool's clients.
    fn hand_over(&self, accepted: Accepted, workers: &Workers) {
        let (counts, dialect) = (&self.pool.lasting.counts, self.pool.dialect);
        if self.pool.lasting.clients() >= self.front.most_clients as i64 {
            counts[0].add(PoolStat::ClientErrors, 1);
            let _as_a_courtesy =
                accepted.socket.send(&dialect.error(&"max number of clients reached"));
        } else if let Some((worker, counts)) =
            workers.iter().zip(counts).min_by_key(|(_, own)| own.get(PoolStat::Clients))
        {
            _ = worker.send(Order::Serve(self.door, accepted, Seat::take(counts)));
        }
    }
}

async fn publish(monitor: Monitor) {
    loop {
        sleep(Duration::from_millis(500)).await;
        monitor.publish();
    }
}

/// Gives each connection one line of JSON.
async fn serve_stats(listener: TcpListener, serving: Arc<Serving>) {
    let started = Instant::now();
    loop {
        let Ok((mut socket, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        let line = format!("{}\n", stats::report(&serving.pools.load(), started.elapsed()));
        tokio::spawn(timeout(Duration::from_secs(1), async move {
            socket.write_all(line.as_bytes()).await?;
            socket.shutdown().await?;
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }));
    }
}
