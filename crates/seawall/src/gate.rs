//! Where callers wait for a flight that another caller leads.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use seawall_local::sync::Mutex;

use crate::fill::Fill;

/// How a flight ended.
pub(crate) enum Outcome<V> {
    Loaded(Fill<V>),
    /// An `Error<E>`, for the leader's `E`.
    Failed(Arc<dyn Any + Send + Sync>),
    /// The leader was cancelled, panicked or was overtaken.
    Abandoned,
}

pub(crate) struct Gate<V>(Mutex<State<V>>);

struct State<V> {
    outcome: Option<Arc<Outcome<V>>>,
    tickets: u64,
    parked: BTreeMap<u64, Waker>,
}

impl<V> Gate<V> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { outcome: None, tickets: 0, parked: BTreeMap::new() })))
    }

    pub fn join(self: &Arc<Self>) -> Waiter<V> {
        let mut state = self.0.lock();
        state.tickets += 1;
        Waiter { gate: self.clone(), ticket: state.tickets }
    }

    /// Wakes the waiters. An abandoned flight first goes to the newest alone, which wakes the rest
    /// once it leads a flight for them to join. The oldest would be the next to be cancelled by a
    /// client's timeout, and a line of those would restart the load again and again.
    pub fn open(&self, outcome: Outcome<V>) {
        let mut state = self.0.lock();
        let woken = match outcome {
            Outcome::Abandoned => state.parked.pop_last().into_iter().collect(),
            _ => std::mem::take(&mut state.parked),
        };
        state.outcome = Some(Arc::new(outcome));
        drop(state);
        woken.into_values().for_each(Waker::wake);
    }
}

pub(crate) struct Waiter<V> {
    pub gate: Arc<Gate<V>>,
    ticket: u64,
}

impl<V> Waiter<V> {
    pub fn outcome(&self) -> Option<Arc<Outcome<V>>> {
        self.gate.0.lock().outcome.clone()
    }

    pub fn poll_open(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.gate.0.lock();
        if state.outcome.is_some() {
            return Poll::Ready(());
        }
        state.parked.insert(self.ticket, context.waker().clone());
        Poll::Pending
    }
}

impl<V> Drop for Waiter<V> {
    fn drop(&mut self) {
        let mut state = self.gate.0.lock();
        let _own = state.parked.remove(&self.ticket);
        let woken = state.outcome.is_some().then(|| std::mem::take(&mut state.parked));
        drop(state);
        woken.into_iter().flatten().for_each(|(_, waker)| waker.wake());
    }
}
