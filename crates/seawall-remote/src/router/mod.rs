//! Pools in use: a [`Client`] for each store, and the way from a key to those that hold it.

mod arrears;
mod chorus;
mod copy;
mod coverage;
mod fence;
mod list;
mod pair;
mod report;
mod send;
mod write;

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::{join_all, try_join_all};

use self::chorus::Chorus;
pub use self::coverage::{Coverage, Reach};
pub(crate) use self::list::next_page;
pub use self::list::{Listing, Page, READ_AT_ONCE};
use self::pair::Pair;
pub use self::send::Sending;
use crate::client::{Client, NodeStatus, Observer, Timing};
use crate::fault::Fault;
use crate::key::Key;
use crate::route::{Pool, Ring};
use crate::store::{Limits, Store};
use crate::task::Task;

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
    /// For each side and each of its members, with their positions.
    by_member: Vec<Vec<Vec<(usize, Key)>>>,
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
    #[inline]
    fn sides(&self) -> &[Ring<Arc<Client>>] {
        match self {
            Self::Ring(ring) => std::slice::from_ref(ring),
            Self::Pair(pair) => &pair.sides,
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
                    pair.check_apart(namespace).await?;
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

    /// Whether `key` belongs on one of `client`'s nodes.
    pub fn is_home(&self, client: &Client, key: &[u8]) -> bool {
        self.route(key).sides().iter().any(|side| std::ptr::eq(&**side.node(key), client))
    }

    /// Prepares `keys`, which must be of one pool, for [`neighbours`](Self::neighbours).
    pub fn companions(&self, keys: &[Key]) -> Companions {
        let route = keys.first().map_or(0, |key| self.route_of(key));
        let sort = |ring: &Ring<_>| {
            let mut by_member = vec![Vec::new(); ring.members().len()];
            for (at, key) in keys.iter().enumerate() {
                by_member[ring.place(key)].push((at, key.clone()));
            }
            by_member
        };
        Companions { route, by_member: self.routes[route].1.sides().iter().map(sort).collect() }
    }

    /// For each side, the position of the first companion that lives on the same node as `key`,
    /// counting round from `start`, or else `start`. The side that serves comes first.
    #[inline]
    pub fn neighbours(
        &self,
        key: &[u8],
        companions: &Companions,
        start: usize,
    ) -> impl Iterator<Item = usize> {
        let route = &self.routes[companions.route].1;
        let chief = if let Route::Pair(pair) = route { pair.chief() } else { 0 };
        (0..route.sides().len()).map(move |nth| {
            let ring = &route.sides()[nth ^ chief];
            let member = ring.place(key);
            let near = &companions.by_member[nth ^ chief][member];
            let (before, after) =
                near.split_at(near.iter().take_while(|(at, _)| *at < start).count());
            let mut candidates = after.iter().chain(before);
            let found = ring.members()[member]
                .node
                .neighbour(key, candidates.clone().map(|(_, key)| &key[..]));
            found.and_then(|nth| candidates.nth(nth)).map_or(start, |(at, _)| *at)
        })
    }

    /// As [`Client::time`]. Of two homes, the first one's clock counts, if it has been read.
    #[inline]
    pub fn time(&self, key: &[u8]) -> u64 {
        match self.home(key) {
            Home::One(client) => client.time(key),
            Home::Two(pair, homes) => {
                let chief = pair.chief();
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

    /// Writes share their reach when they are sent together, so only those of one kind should be.
    pub fn kind(&self, key: &[u8]) -> impl Ord + use<> {
        let is_up = match self.home(key) {
            Home::One(client) => client.is_up(key),
            Home::Two(_, homes) => homes.iter().all(|home| home.is_up(key)),
        };
        (self.route_of(key), is_up)
    }

    /// Stands for which nodes are down and which fences stand. `None` if every node is up.
    pub fn troubles(&self) -> Option<u64> {
        let is_down = Vec::from_iter(self.status().into_iter().map(|node| node.fault.is_some()));
        let fence = |(_, route): &(_, Route)| {
            if let Route::Pair(pair) = route { pair.fence.own() } else { None }
        };
        let fences = Vec::from_iter(self.routes.iter().map(fence));
        is_down
            .contains(&true)
            .then(|| foldhash::quality::FixedState::default().hash_one((&is_down, fences)))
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
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.status()).finish()
    }
}
