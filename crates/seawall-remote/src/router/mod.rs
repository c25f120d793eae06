//! Pools in use: a [`Client`] for each store, and the way from a key to those that hold it.

mod chorus;
mod copy;
mod coverage;
mod fence;
mod pair;
mod send;
mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::{join_all, try_join_all};

use self::chorus::Chorus;
pub use self::coverage::{Coverage, Reach};
use self::pair::Pair;
pub use self::send::Sending;
use crate::client::{Client, NodeStatus, Observer, Task, Timing};
use crate::fault::Fault;
use crate::key::Key;
use crate::route::{Pool, Ring};
use crate::store::{Connection, Limits, Store};

/// A main pool, and named ones that have the keys of certain prefixes.
///
/// It never rehashes: instances would disagree about what is down. Its work runs on the Tokio
/// runtime that started it, and ends when it is dropped.
pub struct Router {
    /// Each with what its nodes' names start with in a status.
    clients: Vec<(String, Arc<Client>)>,
    /// The main pool comes first.
    routes: Vec<(String, Route)>,
    prefixes: ArcSwap<Vec<(Key, usize)>>,
    _fences: Vec<Task>,
}

/// What a [`Router`] is to use.
#[derive(Clone)]
pub struct Pools {
    /// Has every key that is not [assigned](Router::assign).
    pub main: Pool,
    /// The others, by name.
    pub named: Vec<(String, Pool)>,
}

enum Route {
    Ring(Ring<Arc<Client>>),
    Pair(Arc<Pair>),
}

#[derive(Clone, Copy)]
enum Home<'r> {
    One(&'r Client),
    Two(&'r Arc<Pair>, [&'r Client; 2]),
}

/// Some keys of one pool, sorted by their stores; see [`Router::companions`].
#[derive(Debug)]
pub struct Companions {
    route: usize,
    /// For each member of the ring, with their positions.
    by_member: Vec<Vec<(usize, Key)>>,
}

impl Pools {
    fn all(&self) -> impl Iterator<Item = (&str, &Pool)> {
        [("", &self.main)].into_iter().chain(self.named.iter().map(|(name, pool)| (&**name, pool)))
    }

    /// The strictest of its stores' limits.
    pub fn limits(&self) -> Limits {
        let each = self.all().flat_map(|(_, pool)| pool.members()).map(|one| one.node.limits());
        each.fold(Limits { longest_key: usize::MAX, rewind: None }, |a, b| Limits {
            longest_key: a.longest_key.min(b.longest_key),
            rewind: a.rewind.max(b.rewind),
        })
    }
}

impl From<Pool> for Pools {
    fn from(main: Pool) -> Self {
        Self { main, named: Vec::new() }
    }
}

impl Route {
    /// The ring that says which keys are neighbours, and whose clocks count.
    #[inline]
    fn chief(&self) -> &Ring<Arc<Client>> {
        match self {
            Self::Ring(ring) => ring,
            Self::Pair(pair) => &pair.sides[pair.pairing.sole_side().unwrap_or(0)],
        }
    }
}

impl Router {
    /// Starts a client for each store, as [`Client::start`] does. A store that is given twice gets
    /// one. The router's own keys start with `namespace`.
    ///
    /// # Errors
    /// Only [`Fault::Config`].
    pub async fn start(
        pools: Pools,
        namespace: &Key,
        timing: Timing,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Fault> {
        let mut stores = Vec::<(String, &Arc<dyn Store>)>::new();
        for (name, pool) in pools.all() {
            if pool.rings().iter().any(Ring::is_random) {
                return Err(Fault::config(
                    "with the distribution `random` an invalidation would miss its key: use ketama",
                ));
            }
            let label = if name.is_empty() { String::new() } else { format!("pool {name:?} at ") };
            for member in pool.members() {
                if !stores.iter().any(|(_, known)| Arc::ptr_eq(known, &member.node)) {
                    stores.push((label.clone(), &member.node));
                }
            }
        }

        let mut starts = Vec::new();
        for ((label, store), voice) in stores.iter().zip(Chorus::voices(&observer, stores.len())) {
            starts.push(async move {
                let client = Client::start(Arc::clone(store), timing, voice).await;
                let client = client.map_err(|fault| Fault::config(format!("{label}{fault}")))?;
                Ok::<_, Fault>((label.clone(), Arc::new(client)))
            });
        }
        let clients = try_join_all(starts).await?;

        let (mut routes, mut fences) = (Vec::new(), Vec::new());
        for (name, pool) in pools.all() {
            let pool = pool.map(|member| {
                let at = stores.iter().position(|(_, store)| Arc::ptr_eq(store, &member.node));
                clients[at.expect("every store was listed")].1.clone()
            });
            let route = match pool {
                Pool::Ring(ring) => Route::Ring(ring),
                Pool::Pair(sides, pairing) => {
                    let pair = Arc::new(Pair::new(sides, pairing, namespace, observer.clone()));
                    fences.push(pair.clone().watch_fences());
                    Route::Pair(pair)
                }
            };
            routes.push((name.to_owned(), route));
        }
        Ok(Self { clients, routes, prefixes: ArcSwap::default(), _fences: join_all(fences).await })
    }

    /// Sends the keys that start with `prefix` to the pool of this name, if there is one. Call it
    /// before any such key is used.
    pub fn assign(&self, prefix: &[u8], pool: &str) {
        if let Some(route) = self.routes.iter().position(|(name, _)| name == pool) {
            self.prefixes.rcu(|all| {
                let others = all.iter().filter(|(other, _)| other[..] != *prefix).cloned();
                others.chain([(prefix.into(), route)]).collect::<Vec<_>>()
            });
        }
    }

    #[inline]
    fn route_of(&self, key: &[u8]) -> usize {
        if self.routes.len() == 1 {
            return 0;
        }
        let prefixes = self.prefixes.load();
        prefixes.iter().find(|(prefix, _)| key.starts_with(prefix)).map_or(0, |(_, route)| *route)
    }

    #[inline]
    fn route(&self, key: &[u8]) -> &Route {
        &self.routes[self.route_of(key)].1
    }

    #[inline]
    fn home(&self, key: &[u8]) -> Home<'_> {
        match self.route(key) {
            Route::Ring(ring) => Home::One(ring.node(key)),
            Route::Pair(pair) => match pair.homes(key) {
                [first, second] if std::ptr::eq(first, second) => Home::One(first),
                homes => Home::Two(pair, homes),
            },
        }
    }

    /// Prepares `keys`, which must be of one pool, for [`neighbour`](Self::neighbour).
    pub fn companions(&self, keys: &[Key]) -> Companions {
        let route = keys.first().map_or(0, |key| self.route_of(key));
        let ring = self.routes[route].1.chief();
        let mut by_member = vec![Vec::new(); ring.members().len()];
        for (at, key) in keys.iter().enumerate() {
            by_member[ring.place(key)].push((at, key.clone()));
        }
        Companions { route, by_member }
    }

    /// The position of the first companion that lives on the same node as `key`, counting round
    /// from `start`.
    #[inline]
    pub fn neighbour(&self, key: &[u8], companions: &Companions, start: usize) -> Option<usize> {
        let ring = self.routes[companions.route].1.chief();
        let member = ring.place(key);
        let near = &companions.by_member[member];
        let (before, after) = near.split_at(near.iter().take_while(|(at, _)| *at < start).count());
        let mut candidates = after.iter().chain(before);
        let keys = candidates.clone().map(|(_, key)| &key[..]);
        candidates.nth(ring.members()[member].node.neighbour(key, keys)?).map(|(at, _)| *at)
    }

    /// As [`Client::time`]. Of two homes, the first one's clock counts, if it has been read.
    #[inline]
    pub fn time(&self, key: &[u8]) -> u64 {
        match self.home(key) {
            Home::One(client) => client.time(key),
            Home::Two(pair, homes) => {
                let chief = pair.pairing.sole_side().unwrap_or(0);
                homes[if homes[chief].knows_time(key) { chief } else { 1 - chief }].time(key)
            }
        }
    }

    /// Each node's state.
    pub fn status(&self) -> Vec<NodeStatus> {
        let mut all = Vec::new();
        for (label, client) in &self.clients {
            for node in client.status() {
                all.push(NodeStatus { name: format!("{label}{}", node.name), ..node });
            }
        }
        all
    }

    /// Whether every home of `key` is up.
    pub fn is_up(&self, key: &[u8]) -> bool {
        match self.home(key) {
            Home::One(client) => client.is_up(key),
            Home::Two(_, homes) => homes.iter().all(|home| home.is_up(key)),
        }
    }

    /// Whether what can be read under `key` is known to be no older than a write of this `reach`.
    /// Once false, it stays so.
    pub fn shields(&self, reach: Reach) -> bool {
        reach == Reach::All || self.fenced_pair(reach).is_some()
    }

    fn fenced_pair(&self, reach: Reach) -> Option<&Pair> {
        self.routes.iter().find_map(|(_, route)| match (route, reach) {
            (Route::Pair(pair), Reach::Fenced(id)) if pair.fence.stands(id) => Some(&**pair),
            _ => None,
        })
    }

    /// Whether a write of `key` that had this `reach` would get further now. Ask at least once a
    /// second for as long as the write is owed, since that keeps its fence up.
    pub fn would_get_further(&self, key: &[u8], reach: Reach) -> bool {
        if let Some(pair) = self.fenced_pair(reach) {
            pair.fence.want();
            return pair.is_whole(0) && pair.is_whole(1);
        }
        match self.home(key) {
            Home::One(client) => client.is_up(key),
            Home::Two(pair, homes) => {
                pair.fence.want();
                let up = homes.iter().filter(|home| home.is_up(key)).count();
                up == 2 || up == 1 && (reach == Reach::None || pair.fence.own().is_some())
            }
        }
    }

    /// How long `key` has been within reach again, if it has ever been out of it.
    pub fn recovered_for(&self, key: &[u8]) -> Option<Duration> {
        match self.home(key) {
            Home::One(client) => client.recovered_for(key),
            Home::Two(_, [first, second]) => {
                Some(first.recovered_for(key)?.max(second.recovered_for(key)?))
            }
        }
    }

    /// A new connection to each node, for [listing keys](Connection::keys).
    pub async fn connections(&self) -> Result<Vec<Arc<dyn Connection>>, Fault> {
        let each = Vec::from_iter(self.clients.iter().map(|(_, client)| client.connections()));
        Ok(try_join_all(each).await?.concat())
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.status()).finish()
    }
}
