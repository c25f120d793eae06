//! A pool as one worker uses it: its connections to the servers, and the way of each request.

mod get;
mod janitor;
mod mend;
mod read;
mod sightings;
mod whole_pool;
mod wipe;
mod write;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use seawall_remote::{Fault, Key};
use smallvec::SmallVec;
use tokio::sync::{Semaphore, oneshot};

use self::sightings::Sightings;
use crate::link::{Answer, Link, Sink};
use crate::pool::{Homes, Pool, Turn};
use crate::stats::PoolCounts;
use crate::wire::{Effect, Message};

pub struct Station {
    pub pool: Arc<Pool>,
    /// Tells it from the stations before and after a reload.
    pub generation: u64,
    worker: usize,
    /// For each server, a link for each lane. The last lane is the proxy's own.
    links: Vec<OnceCell<Link>>,
    lanes: usize,
    sightings: Sightings,
    keys_seen: Cell<u64>,
    /// The keys that are being mended, and the permits to read one whole.
    mending: RefCell<HashSet<Key>>,
    copiers: Semaphore,
    has_been_refused: Cell<bool>,
}

/// All of a caller's requests to one server take one link, and so stay in order.
#[derive(Clone, Copy, PartialEq)]
pub struct Caller {
    pub id: u64,
    pub is_resp3: bool,
}

/// A request whose keys all have the same homes.
#[derive(Clone, Copy)]
pub struct Call<'c> {
    pub caller: Caller,
    pub homes: Homes,
    pub keys: &'c [&'c [u8]],
    pub effect: Effect,
    pub message: Message<'c>,
}

/// The proxy's own requests.
const ITSELF: Caller = Caller { id: u64::MAX, is_resp3: false };

/// The homes of a call, in the order in which they count.
#[derive(Clone, Copy)]
struct Sides {
    first: usize,
    second: Option<usize>,
    /// Whether the first holds none of the keys wrongly.
    is_clean: bool,
    /// Whether the second is up and clean, so that it is read and written too.
    shares: bool,
}

impl Station {
    /// The first worker's also looks after the servers that are out of use.
    pub fn new(pool: Arc<Pool>, worker: usize, generation: u64) -> Rc<Self> {
        let lanes = 2 * pool.settings.server_connections + 1;
        let links = (0..pool.servers.len() * lanes).map(|_| OnceCell::new()).collect();
        let (sightings, keys_seen, mending, has_been_refused) = Default::default();
        let copiers = Semaphore::new(mend::COPIERS);
        let station = Rc::new(Self {
            pool,
            generation,
            worker,
            links,
            lanes,
            sightings,
            keys_seen,
            mending,
            copiers,
            has_been_refused,
        });
        let Pool { servers, settings, is_watched, .. } = &*station.pool;
        for server in 0..servers.len() {
            for id in (0..settings.server_connections as u64).filter(|_| settings.preconnect) {
                station.link(Caller { id, is_resp3: false }, server);
            }
            if *is_watched && worker == 0 {
                tokio::task::spawn_local(janitor::tend(Rc::downgrade(&station), server));
            }
        }
        station
    }

    pub fn counts(&self) -> Arc<PoolCounts> {
        self.pool.lasting.counts[self.worker].clone()
    }

    /// Offers a key that a client has named to the dashboard's sample.
    #[inline]
    pub fn note(&self, key: &[u8]) {
        self.keys_seen.set(self.keys_seen.get() + 1);
        self.pool.lasting.sampler.offer(self.keys_seen.get(), || key.into());
    }

    #[inline]
    fn lane(&self, caller: Caller) -> usize {
        match self.lanes / 2 {
            _ if caller == ITSELF => self.lanes - 1,
            1 => usize::from(caller.is_resp3),
            connections => 2 * (caller.id as usize % connections) + usize::from(caller.is_resp3),
        }
    }

    #[inline]
    fn link(&self, caller: Caller, server: usize) -> &Link {
        let open = || Link::open(&self.pool, server, self.worker, caller.is_resp3);
        self.links[server * self.lanes + self.lane(caller)].get_or_init(open)
    }

    #[inline]
    fn forward(&self, caller: Caller, server: usize, message: Message<'_>, sink: Sink) {
        self.link(caller, server).send(caller.id, message, sink);
    }

    /// Sends it at once, whenever the answer is awaited.
    fn exchange(
        &self,
        caller: Caller,
        server: usize,
        message: Message<'_>,
    ) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        self.forward(caller, server, message, Sink::then(|answer| _ = sender.send(answer)));
        async { answer.await.unwrap_or_else(|_| Err(Fault::unavailable("the proxy is stopping"))) }
    }

    fn ask(
        &self,
        caller: Caller,
        server: usize,
        command: &[u8],
    ) -> impl Future<Output = Answer> + use<> {
        self.exchange(caller, server, Message::Commands(&[command], 1))
    }

    fn turn(&self, caller: Caller, keys: &[&[u8]], may_follow: bool) -> Turn {
        Turn::take(
            &self.pool.shared,
            keys,
            (self.generation, self.worker, self.lane(caller)),
            may_follow,
        )
    }

    #[inline]
    pub fn send(self: &Rc<Self>, call: Call<'_>, sink: Sink) {
        match self.pool.is_plain {
            true => self.forward(call.caller, call.homes.servers[0], call.message, sink),
            false => self.send_with_care(call, false, sink),
        }
    }

    /// A request that takes one step goes at once, unless one that takes several is before it.
    /// `is_value` is for the read of a plain value.
    fn send_with_care(self: &Rc<Self>, call: Call<'_>, is_value: bool, sink: Sink) {
        let (sides, Call { caller, homes, effect, .. }) = (self.sides(call), call);
        let shared = &self.pool.shared;
        let is_busy = |key: &&[u8]| shared.stamps.take(key).is_none() && shared.turns.has_line(key);
        let is_simple = sides.is_clean && (effect == Effect::Read || sides.second.is_none());
        if is_simple && !(self.pool.is_watched && call.keys.iter().any(is_busy)) {
            return self.send_in_one_step(call, sides, is_value, sink);
        }

        let (station, message) = (self.clone(), call.message.keep());
        let turn =
            self.turn(caller, call.keys, matches!(effect, Effect::Overwrite | Effect::Change));
        let failures = self.pool.node(sides.first).failures();
        let keys = SmallVec::<[Key; 1]>::from_iter(call.keys.iter().map(|key| (*key).into()));
        tokio::task::spawn_local(async move {
            let (keys, piece) =
                (SmallVec::<[_; 2]>::from_iter(keys.iter().map(|key| &key[..])), [message.bytes()]);
            turn.come().await;
            let homes = station.pool.common_homes(&keys).unwrap_or(homes);
            let call = Call { caller, homes, keys: &keys, effect, message: message.with(&piece) };
            let (meant, sides) = (sides.first, station.sides(call));
            // Or each request of a line would wait out a timeout of its own.
            if sides.first == meant && station.pool.node(meant).failures() > failures {
                let server = &station.pool.servers[meant].endpoint;
                sink.fill(Err(Fault::unavailable(format!(
                    "{server} failed an earlier request for the key"
                ))));
            } else if !sides.is_clean
                && let Err(fault) = station.clean(call, sides.first).await
            {
                sink.fill(Err(fault));
            } else if let Some(second) = sides.second.filter(|_| effect != Effect::Read) {
                let answer =
                    station.write_twice(call, [sides.first, second], sides.shares, turn).await;
                sink.fill(answer);
            } else {
                station.send_in_one_step(call, sides, is_value, sink);
            }
        });
    }

    fn send_in_one_step(self: &Rc<Self>, call: Call<'_>, sides: Sides, is_value: bool, sink: Sink) {
        match call.effect {
            Effect::Read => self.read(call, sides, is_value, sink),
            _ => self.write_once(call, sides.first, sink),
        }
    }

    /// Picks the home that decides.
    fn sides(&self, Call { homes, keys, .. }: Call<'_>) -> Sides {
        let is_up = |server: usize| !self.pool.node(server).is_out();
        let is_clean = |server: usize| {
            keys.iter().all(|key| self.pool.node(server).ledger.is_clean(key, homes.view))
        };
        let is_fit = |server: usize| is_up(server) && is_clean(server);
        let [one, other] = homes.servers;
        let (first, second) = match self.pool.pairing().and_then(|pairing| pairing.sole_side()) {
            _ if one == other => (one, None),
            Some(sole) => (homes.servers[sole], Some(homes.servers[1 - sole])),
            None if is_fit(one) => {
                return Sides {
                    first: one,
                    second: Some(other),
                    is_clean: true,
                    shares: is_fit(other),
                };
            }
            None if is_fit(other) || !is_up(one) && is_up(other) => (other, Some(one)),
            None => (one, Some(other)),
        };
        Sides { first, second, is_clean: is_clean(first), shares: false }
    }

    fn is_good(&self, answer: &Answer) -> bool {
        answer.as_ref().is_ok_and(|reply| !self.pool.dialect.is_error(reply))
    }

    fn has_found(&self, answer: &Answer) -> bool {
        self.is_good(answer)
            && answer.as_ref().is_ok_and(|reply| !self.pool.dialect.is_blank(reply))
    }
}
