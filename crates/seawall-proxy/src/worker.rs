//! A thread that serves its own clients over its own connections to the servers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::client::{self, Outbox};
use crate::config::Front;
use crate::listen::Accepted;
use crate::metrics::Serving;
use crate::pool::Pool;
use crate::station::Station;
use crate::stats::{PoolCounts, PoolStat};

/// Servers get on with the requests of so many clients while the next are read. With all at once,
/// the proxy and the servers would only take turns.
const SOCKETS_AT_ONCE: usize = 16;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// How long a drain waits for the last replies, and then for the last deletes that are owed.
const DRAIN: Duration = Duration::from_secs(20);
const LAST_SWEEP: Duration = Duration::from_secs(2);

/// Doors are known by numbers, which are never used again.
pub enum Order {
    /// Opens a door, or has it lead to a pool that was read anew.
    Open(u64, Arc<Front>, Arc<Pool>),
    Serve(u64, Accepted, Seat),
    /// Drains its clients.
    Close(u64),
}

/// Counts a client while it is connected.
pub struct Seat(Arc<PoolCounts>, Cell<bool>);

/// A pool's way in, at one worker.
pub struct Door {
    front: RefCell<Arc<Front>>,
    station: RefCell<Rc<Station>>,
    closed_at: Cell<Option<Instant>>,
    clients: RefCell<HashMap<u64, Rc<Outbox>>>,
}

/// A client's entry at its door.
pub struct Listed<'d>(&'d Door, u64);

/// The worker drains and ends when its orders do. The receiver is told when it has.
pub fn spawn(
    number: usize,
    serving: Arc<Serving>,
) -> io::Result<(mpsc::UnboundedSender<Order>, oneshot::Receiver<()>)> {
    let ((orders, received), (ended, has_ended)) = (mpsc::unbounded_channel(), oneshot::channel());
    std::thread::Builder::new().name(format!("proxy-{number}")).spawn(move || {
        match Builder::new_current_thread()
            .enable_all()
            .max_io_events_per_tick(SOCKETS_AT_ONCE)
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => {
                serving.workers.lock().push(runtime.metrics());
                drop(serving);
                runtime.block_on(work(number, received));
            }
            Err(cause) => tracing::error!(%cause, "a worker cannot start"),
        }
        _ = ended.send(());
    })?;
    Ok((orders, has_ended))
}

async fn work(number: usize, mut orders: mpsc::UnboundedReceiver<Order>) {
    let (mut doors, mut clients) = (HashMap::<u64, Rc<Door>>::new(), JoinSet::new());
    let (mut generation, mut served) = (0, 0);
    while let Some(order) = orders.recv().await {
        while clients.try_join_next().is_some() {}
        match order {
            Order::Open(id, front, pool) => {
                generation += 1;
                let station = Station::new(pool, number, generation);
                let door = doors.entry(id).or_insert_with(|| Rc::new(Door::new(&front, &station)));
                (*door.front.borrow_mut(), *door.station.borrow_mut()) = (front, station);
            }
            Order::Serve(id, accepted, seat) => {
                served += 1;
                if let Some(door) = doors.get(&id) {
                    clients.spawn_local(serve(
                        door.clone(),
                        accepted,
                        seat,
                        (number as u64) << 40 | served,
                    ));
                }
            }
            Order::Close(id) => doors.remove(&id).iter().for_each(|door| door.close()),
        }
    }
    doors.values().for_each(|door| door.close());
    if timeout(DRAIN, async { while clients.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(clients = clients.len(), "clients were still waiting when the drain ended");
    }
    clients.shutdown().await;
    for station in doors.values().map(|door| door.station()).filter(|_| number == 0) {
        let sweeps = (0..station.pool.servers.len()).map(|server| station.sweep(server));
        let _either_way = timeout(LAST_SWEEP, futures_util::future::join_all(sweeps)).await;
    }
}

async fn serve(door: Rc<Door>, accepted: Accepted, seat: Seat, id: u64) {
    let served = async {
        let front = door.front();
        let mut socket = accepted.adopt(&front)?;
        if let Some(tls) = &front.tls {
            socket = Box::new(Box::pin(timeout(HANDSHAKE, tls.accept(socket))).await??);
        }
        client::serve(&mut *socket, &door, &seat, id).await
    };
    match served.await {
        Ok(()) => seat.0.add(PoolStat::ClientEof, 1),
        Err(cause) => {
            tracing::debug!(%cause, "a client was lost");
            seat.0.add(PoolStat::ClientErrors, 1);
        }
    }
}

impl Seat {
    pub fn take(counts: &Arc<PoolCounts>) -> Self {
        counts.add(PoolStat::Clients, 1);
        Self(counts.clone(), true.into())
    }

    /// A client that has gone keeps no other out while its last replies are awaited.
    pub fn vacate(&self) {
        self.0.add(PoolStat::Clients, -i64::from(self.1.take()));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.vacate();
    }
}

impl Door {
    fn new(front: &Arc<Front>, station: &Rc<Station>) -> Self {
        let (closed_at, clients) = Default::default();
        Self { front: front.clone().into(), station: station.clone().into(), closed_at, clients }
    }

    #[inline]
    pub fn front(&self) -> Arc<Front> {
        self.front.borrow().clone()
    }

    #[inline]
    pub fn station(&self) -> Rc<Station> {
        self.station.borrow().clone()
    }

    #[inline]
    pub fn closed_at(&self) -> Option<Instant> {
        self.closed_at.get()
    }

    /// Has a client woken when the door closes.
    pub fn list(&self, id: u64, outbox: &Rc<Outbox>) -> Listed<'_> {
        self.clients.borrow_mut().insert(id, outbox.clone());
        Listed(self, id)
    }

    fn close(&self) {
        self.closed_at.set(Some(Instant::now()));
        let clients = self.clients.borrow();
        clients.values().filter_map(|outbox| outbox.replies().waker.take()).for_each(Waker::wake);
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.clients.borrow_mut().remove(&self.1);
    }
}
