//! A pool as every worker sees it: its servers, which of them are in use, and where keys go.

mod claims;
mod hot;
mod ledger;
mod node;
mod stamps;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_local::Sampler;
use seawall_remote::route::{self, Pairing, Ring};
use seawall_remote::{Endpoint, Fault};
use tokio::time::Instant;

pub use self::claims::Claims;
pub use self::hot::Hot;
pub use self::node::Node;
use self::stamps::Stamps;
pub use self::turns::Turn;
use self::turns::Turns;
use crate::config::{PoolConfig, Settings};
use crate::proxy::Options;
use crate::stats::{PoolCounts, PoolStat};
use crate::wire::dialect::Dialect;

/// One reading of a pool's section. A reload makes another.
pub struct Pool {
    pub dialect: Dialect,
    pub settings: Settings,
    pub allows_flush: bool,
    /// Each once, however many names it has. The nodes of `placement` are places in this.
    pub servers: Vec<Server>,
    pub placement: route::Pool<usize>,
    view: ArcSwap<View>,
    /// Held while the view is changed.
    changing: Mutex<()>,
    pub lasting: Arc<Lasting>,
    pub shared: Arc<Shared>,
    pub hot: Option<Hot>,
    /// Whether a server that fails is taken out of use.
    pub is_watched: bool,
    /// Whether a read may take a second trip.
    pub repeats_reads: bool,
    /// Whether requests only pass through.
    pub is_plain: bool,
}

/// What a pool keeps across reloads.
pub struct Lasting {
    pub started: Instant,
    /// One for each worker.
    pub counts: Vec<Arc<PoolCounts>>,
    pub claims: Claims,
    pub sampler: Sampler<Box<[u8]>>,
}

/// What all pools have in common, since two may have the same servers.
#[derive(Default)]
pub struct Shared {
    pub stamps: Stamps,
    pub turns: Turns,
    views: AtomicU64,
    /// The servers that may hold old values and that no pool has at present, by identity.
    orphans: Mutex<HashMap<String, Server>>,
}

#[derive(Clone)]
pub struct Server {
    pub endpoint: Endpoint,
    pub node: Arc<Node>,
}

/// Where keys go while some servers are ejected.
struct View {
    number: u64,
    out: Vec<bool>,
    /// `None` while all are in use, or none is.
    ring: Option<Ring<usize>>,
}

/// The servers of a key. They differ only in a mirror or a migration.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Homes {
    pub servers: [usize; 2],
    /// The number of the view, and whether that has moved any keys.
    pub view: u64,
    pub is_provisional: bool,
}

impl Lasting {
    fn new(workers: usize) -> Self {
        let counts = (0..workers).map(|_| Arc::default()).collect();
        Self {
            started: Instant::now(),
            counts,
            claims: Claims::default(),
            sampler: Sampler::default(),
        }
    }

    pub fn total(&self, stat: PoolStat) -> i64 {
        self.counts.iter().map(|counts| counts.get(stat)).sum()
    }

    pub fn clients(&self) -> i64 {
        self.total(PoolStat::Clients)
    }
}

impl Shared {
    /// Keeps what is known of the servers of a pool that is about to be replaced.
    pub fn adopt(&self, pool: &Pool) {
        let doubtful = pool.servers.iter().filter(|server| server.node.is_in_doubt());
        self.orphans
            .lock()
            .extend(doubtful.map(|server| (server.endpoint.identity(), server.clone())));
    }

    /// Of those, the ones that no pool has taken again.
    pub fn orphans(&self) -> Vec<Server> {
        self.orphans.lock().values().cloned().collect()
    }

    fn view(&self, out: Vec<bool>, ring: Option<Ring<usize>>) -> View {
        View { number: self.views.fetch_add(1, Relaxed), out, ring }
    }
}

impl Pool {
    /// It takes over what is known of each of its servers, by the `earlier` pool of its name if it can.
    pub fn new(
        config: &PoolConfig,
        options: &Options,
        shared: &Arc<Shared>,
        earlier: Option<&Self>,
    ) -> Arc<Self> {
        let (workers, settings) = (options.threads.get(), config.settings.clone());
        let (mut servers, mut places) = (Vec::new(), HashMap::new());
        let known = earlier.iter().flat_map(|earlier| &earlier.servers);
        let known = HashMap::<_, _>::from_iter(
            known.map(|server| (server.endpoint.identity(), server.node.clone())),
        );
        let placement = config.servers.map(|member| {
            *places.entry(member.node.identity()).or_insert_with_key(|identity| {
                let orphan = shared.orphans.lock().remove(identity).map(|server| server.node);
                let node = known
                    .get(identity)
                    .cloned()
                    .or(orphan)
                    .unwrap_or_else(|| Arc::new(Node::new(workers)));
                servers.push(Server { endpoint: member.node.clone(), node });
                servers.len() - 1
            })
        });
        let lasting =
            earlier.map_or_else(|| Arc::new(Lasting::new(workers)), |old| old.lasting.clone());
        // A new view would drop all that has been written to stand-ins.
        let is_alike = |old: &&Self| {
            let nodes = old.servers.iter().zip(&servers);
            (&old.placement, old.settings.auto_eject_hosts)
                == (&placement, settings.auto_eject_hosts)
                && nodes.into_iter().all(|(old, new)| Arc::ptr_eq(&old.node, &new.node))
        };
        let view = earlier
            .filter(is_alike)
            .map_or_else(|| Arc::new(shared.view(Vec::new(), None)), |old| old.view.load_full());
        let hot = settings
            .hot_keys
            .unwrap_or(options.hot_keys)
            .then(|| Hot::new(settings.coherence_bound));
        let is_pair = matches!(placement, route::Pool::Pair(..));
        // A server may still owe deletes from the settings before.
        let has_debts = servers.iter().any(|server| server.node.is_in_doubt());
        let is_watched = settings.auto_eject_hosts || is_pair || has_debts;
        let repeats_reads = is_pair || settings.stampede_wait.is_some();
        let pool = Self {
            dialect: Dialect(config.protocol),
            allows_flush: options.allow_flush,
            is_plain: !is_watched && !repeats_reads && hot.is_none(),
            view: ArcSwap::new(view),
            shared: shared.clone(),
            changing: Mutex::default(),
            settings,
            servers,
            placement,
            lasting,
            hot,
            is_watched,
            repeats_reads,
        };
        pool.refresh_view();
        Arc::new(pool)
    }

    #[inline]
    pub fn node(&self, server: usize) -> &Node {
        &self.servers[server].node
    }

    #[inline]
    pub fn pairing(&self) -> Option<Pairing> {
        if let route::Pool::Pair(_, pairing) = self.placement { Some(pairing) } else { None }
    }

    #[inline]
    pub fn homes(&self, key: &[u8]) -> Homes {
        let (servers, view, is_provisional) = match &self.placement {
            route::Pool::Ring(ring) if !self.is_watched => ([*ring.node(key); 2], 0, false),
            route::Pool::Ring(ring) => {
                let view = self.view.load();
                let is_provisional = view.ring.is_some() && !ring.is_random();
                ([*view.ring.as_ref().unwrap_or(ring).node(key); 2], view.number, is_provisional)
            }
            route::Pool::Pair(sides, _) => {
                (sides.each_ref().map(|side| *side.node(key)), self.view(), false)
            }
        };
        Homes { servers, view, is_provisional }
    }

    /// `None` if there are no keys, or they are not all in one place.
    #[inline]
    pub fn common_homes(&self, keys: &[&[u8]]) -> Option<Homes> {
        let (first, others) = keys.split_first()?;
        let homes = self.homes(first);
        let is_near = |key: &&[u8]| self.homes(key).servers == homes.servers;
        (others.iter().all(is_near) || self.placement.rings()[0].is_random()).then_some(homes)
    }

    /// The ring whose servers hold each key once.
    pub fn chief(&self) -> &Ring<usize> {
        &self.placement.rings()[self.pairing().and_then(Pairing::sole_side).unwrap_or(0)]
    }

    pub fn view(&self) -> u64 {
        self.view.load().number
    }

    /// Has `answer` give the key's reply, if the key is hot.
    #[inline]
    pub fn peek_hot(&self, key: &[u8], answer: impl FnOnce(&bytes::Bytes)) -> bool {
        self.hot.as_ref().is_some_and(|hot| hot.peek(key, &self.shared.stamps, answer))
    }

    /// Counts a connection that failed its requests.
    pub fn note_failure(&self, server: usize, fault: &Fault) {
        let (node, pool) = (self.node(server), &self.settings.name);
        let failures = node.note_failure();
        if failures == 1 {
            tracing::warn!(pool, %fault, "a server has failed");
        }
        let limit = match self.pairing() {
            Some(_) => Some(1),
            None => self.settings.auto_eject_hosts.then_some(self.settings.server_failure_limit),
        };
        if limit.is_some_and(|limit| failures >= limit) {
            self.eject(server);
        }
    }

    /// Whether every key that `pattern` gives for its `*` has the homes of `key`.
    pub fn holds_all(&self, pattern: &[u8], key: &[u8]) -> bool {
        self.placement.rings().iter().all(|ring| {
            let part = ring.hashed_part(pattern);
            ring.members().len() == 1 || part == ring.hashed_part(key) && !part.contains(&b'*')
        })
    }

    pub fn eject(&self, server: usize) {
        if self.node(server).eject() {
            self.lasting.counts[0].add(PoolStat::Ejects, 1);
            let (pool, server) = (&self.settings.name, &self.servers[server].endpoint);
            tracing::warn!(pool, %server, "a server is out of use");
            self.refresh_view();
        }
    }

    /// Shares the keys out among the servers that are in use now.
    pub fn refresh_view(&self) {
        let _turn = self.changing.lock();
        let out = Vec::from_iter(self.servers.iter().map(|server| server.node.is_out()));
        if out != self.view.load().out {
            let moves_keys = self.settings.auto_eject_hosts && out.contains(&true);
            let ring = moves_keys.then(|| self.chief().only(|server| !out[*server])).flatten();
            self.view.store(Arc::new(self.shared.view(out, ring)));
            self.servers.iter().for_each(|server| server.node.ledger.want_sweep());
        }
    }
}
