//! Keeps a node connected, and closes its breaker once it answers in time.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep, timeout};

use super::dispatch::in_time;
use super::node::{Link, Node};
use super::{Shared, back_off, silence};
use crate::fault::Fault;
use crate::store::{Connection, Status};

/// A node that fails again within this long of recovering is left alone for longer each time.
const PROBATION: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(100);

pub(super) async fn run(shared: &Shared, node: &Node) {
    let (mut run, mut failures) = (None, 0);
    loop {
        let connected = shared.patiently(&node.name, shared.store.connect(&node.name, None)).await;
        let began = Instant::now();
        let fault = match connected {
            Ok(connection) => watch(shared, node, connection, &mut run).await,
            Err(fault) => fault,
        };
        // A connection that had been working is replaced at once, and requests wait for that.
        if node.fault().is_none() && began.elapsed() >= SHORTEST_REST {
            node.set(Link::Connecting);
            failures = 0;
        } else {
            node.set(Link::Down(fault));
            sleep(back_off(failures)).await;
            failures += 1;
        }
    }
}

/// Probes a connection until it breaks.
async fn watch(
    shared: &Shared,
    node: &Node,
    connection: Arc<dyn Connection>,
    run: &mut Option<u64>,
) -> Fault {
    let mut relapses = 0;
    loop {
        let sent = Instant::now();
        let status = match probe(shared, node, &*connection).await {
            Ok(Some(status)) => status,
            Ok(None) => continue,
            Err(fault) => return fault,
        };
        let wall = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = status.time.map_or_else(wall, |time| time + sent.elapsed() / 2);
        node.set_started(now.saturating_sub(shared.started.elapsed()));
        if run.replace(status.run).is_some_and(|before| before != status.run) {
            shared.observer.restarted();
        }
        if node.fault().is_some() {
            *node.recovered.lock() = Some(Instant::now());
        }
        node.set(Link::Up(connection.clone()));

        let trouble = node.link.wait(|link| (!matches!(link, Link::Up(_))).then_some(()));
        let _either_way = timeout(shared.timing.heartbeat, trouble).await;
        if node.fault().is_some() {
            let recovered = *node.recovered.lock();
            relapses = recovered.filter(|at| at.elapsed() < PROBATION).map_or(0, |_| relapses + 1);
            sleep(SHORTEST_REST * ((1 << relapses.min(4)) - 1)).await;
        }
    }
}

/// `None` if the answer came too late to close the breaker.
async fn probe(
    shared: &Shared,
    node: &Node,
    connection: &dyn Connection,
) -> Result<Option<Status>, Fault> {
    let deadline = shared.timing.deadline;
    let mut answer = pin!(connection.probe());
    if let Some(status) = in_time(connection, Instant::now() + deadline, answer.as_mut()).await {
        return status.map(Some);
    }
    node.set(Link::Down(silence(&node.name, deadline)));
    shared.patiently(&node.name, answer).await.map(|_| None)
}
