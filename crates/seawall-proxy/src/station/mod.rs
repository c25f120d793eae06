//! A pool as one worker uses it: its connections to the servers, and the way of each request.

mod get;
mod janitor;
mod mend;
mod read;
mod sightings;
mod whole_pool;
mod write;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use seawall_remote::Key;
use tokio::sync::oneshot;

use self::sightings::Sightings;
use crate::link::{Link, Sink};
use crate::pool::{Homes, Pool};
use crate::stats::PoolCounts;
use crate::wire::{Effect, Message};

pub struct Station {
    pub pool: Arc<Pool>,
    /// Tells it from the stations before and after a reload.
    pub generation: u64,
    worker: usize,
    /// For each server, a link for each lane.
    links: Vec<OnceCell<Link>>,
    lanes: usize,
    sightings: Sightings,
    /// The keys that are being mended.
    mending: RefCell<HashSet<Key>>,
}

/// All of a caller's requests to one server take one link, and so stay in order.
#[derive(Clone, Copy)]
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
const ITSELF: Caller = Caller { id: 0, is_resp3: false };

/// The homes of a call, in the order in which they count.
#[derive(Clone, Copy)]
struct Sides {
    first: usize,
    second: Option<usize>,
    /// Whether the second is up and in step, so that it is read and written too.
    shares: bool,
}

impl Station {
    /// The first worker's also looks after the servers that are out of use.
    pub fn new(pool: Arc<Pool>, worker: usize, generation: u64) -> Rc<Self> {
        let lanes = 2 * pool.settings.server_connections;
        let links = (0..pool.servers.len() * lanes).map(|_| OnceCell::new()).collect();
        let (sightings, mending) = Default::default();
        let station = Rc::new(Self { pool, generation, worker, links, lanes, sightings, mending });
        let Pool { servers, settings, is_watched, .. } = &*station.pool;
        for server in 0..servers.len() {
            for id in (0..settings.server_connections as u64).filter(|_| settings.preconnect) {
                station.link(Caller { id, ..ITSELF }, server);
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

    #[inline]
    fn lane(&self, caller: Caller) -> usize {
        let connection = if self.lanes == 2 { 0 } else { caller.id as usize % (self.lanes / 2) };
        2 * connection + usize::from(caller.is_resp3)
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

    #[inline]
    pub fn send(self: &Rc<Self>, call: Call<'_>, sink: Sink) {
        match call.effect {
            _ if self.pool.is_plain => {
                self.forward(call.caller, call.homes.servers[0], call.message, sink)
            }
            Effect::Read => self.read(call, false, sink),
            _ => self.write(call, sink),
        }
    }

    /// Picks the home that decides, and has it drop whatever it holds wrongly before anything else.
    fn sides(&self, Call { caller, homes, keys, .. }: Call<'_>) -> Sides {
        let is_up = |server: usize| !self.pool.node(server).is_out();
        let is_clean =
            |server: usize, key: &[u8]| self.pool.node(server).ledger.is_clean(key, homes.view);
        let is_fit = |server: usize| is_up(server) && keys.iter().all(|key| is_clean(server, key));
        let [one, other] = homes.servers;
        let side = |first, second, shares| Sides { first, second: Some(second), shares };
        let sides = match self.pool.pairing().and_then(|pairing| pairing.sole_side()) {
            _ if one == other => Sides { first: one, second: None, shares: false },
            Some(sole) => side(homes.servers[sole], homes.servers[1 - sole], false),
            None if is_fit(one) => return side(one, other, is_fit(other)),
            None if is_fit(other) || !is_up(one) && is_up(other) => side(other, one, false),
            None => side(one, other, false),
        };
        for key in keys.iter().filter(|key| !is_clean(sides.first, key)) {
            self.wipe(caller, sides.first, key, ());
        }
        sides
    }

    /// Deletes a key on a server, where it counts as dirty until then. `after` is dropped when that
    /// has been tried.
    fn wipe(&self, caller: Caller, server: usize, key: &[u8], after: impl Sized + 'static) {
        let (node, dialect) = (self.pool.servers[server].node.clone(), self.pool.dialect);
        let (serial, key) = (node.ledger.soil(key, false), Key::from(key));
        let delete = dialect.delete(&key);
        let note = move |answer: crate::link::Answer| {
            match serial.filter(|_| answer.is_ok_and(|reply| !dialect.is_error(&reply))) {
                Some(serial) => node.ledger.cleaned(&key, serial),
                None => node.ledger.want_sweep(),
            }
            drop(after);
        };
        self.forward(caller, server, Message::Commands(&[&delete], 1), Sink::then(note));
    }

    /// Marks a key to be deleted on a server before it is next used there.
    fn soil(&self, server: usize, key: &[u8], anew: bool) {
        let ledger = &self.pool.node(server).ledger;
        ledger.soil(key, anew);
        ledger.want_sweep();
        if ledger.is_spoiled() {
            self.pool.eject(server);
        }
    }

    /// Sends one of the proxy's own commands at once. `None` if no reply comes.
    fn ask(&self, server: usize, command: Vec<u8>) -> impl Future<Output = Option<Bytes>> + use<> {
        let (sender, answer) = oneshot::channel();
        let sink = Sink::then(|answer| _ = sender.send(answer));
        self.forward(ITSELF, server, Message::Commands(&[&command], 1), sink);
        async { answer.await.ok()?.ok() }
    }
}
