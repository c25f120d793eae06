//! Listens to every node, and works out up to when no notice can have been missed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::node::Node;
use super::{Shared, back_off};
use crate::fault::Fault;

/// Is told what a [`Client`](super::Client) learns. No method may block or use the client.
pub trait Observer: Send + Sync + 'static {
    /// A write's notice, this client's own included.
    fn notice(&self, notice: &[u8]);

    /// Notices may have been missed. This comes before any [`Hearing`] that reaches past them.
    fn gap(&self);

    /// The state of the channel, at every heartbeat.
    fn hearing(&self, hearing: Hearing);

    /// A node has restarted or been replaced, and may lack writes that were acknowledged. A node
    /// whose connection broke takes no request before this has returned.
    fn restarted(&self);

    /// How long a copy of `value` may be kept, if one may be made. `now` is its node's
    /// [time](super::Client::time), and [`Duration::MAX`] is for good.
    fn life(&self, _key: &[u8], _value: &[u8], _now: u64) -> Option<Duration> {
        None
    }
}

/// The state of a store's channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hearing {
    /// The store has none.
    NoChannel,
    /// Some node is not being heard.
    Lost,
    /// Since the last gap, the notice of every write acknowledged before this has been delivered.
    Until(Instant),
}

pub(super) async fn run(shared: &Shared, node: &Node) {
    let mut failures = 0;
    loop {
        let Err(fault) = listen(shared, node, &mut failures).await;
        node.set_heard(Err(fault));
        shared.report(&shared.surveyed.lock());
        sleep(back_off(failures)).await;
        failures += 1;
    }
}

async fn listen(
    shared: &Shared,
    node: &Node,
    failures: &mut u32,
) -> Result<std::convert::Infallible, Fault> {
    let observer = shared.observer.clone();
    let listener = Arc::new(move |notice: &[u8]| observer.notice(notice));
    let connecting = shared.store.connect(&node.name, Some(listener));
    let connection = shared.patiently(&node.name, connecting).await?;
    let mut run = None;
    loop {
        let sent = Instant::now();
        let status = shared.patiently(&node.name, connection.probe()).await?;
        {
            let surveyed = shared.surveyed.lock();
            if run.replace(status.run) != Some(status.run) {
                shared.observer.gap();
            } else {
                *failures = 0;
            }
            node.set_heard(Ok(sent));
            shared.report(&surveyed);
        }
        sleep(shared.timing.heartbeat).await;
    }
}

impl Shared {
    /// A node that has joined unseen is not being heard, so the layout's age counts too.
    pub(super) fn report(&self, surveyed: &Option<Instant>) {
        let heard = |node: &Arc<Node>| node.heard.get(|heard| heard.clone()?.ok());
        let hearing = match &**self.map.load() {
            Ok(map) if !map.channel => Hearing::NoChannel,
            Ok(map) => {
                let oldest = map.nodes.iter().map(heard).fold(*surveyed, Option::min);
                oldest.map_or(Hearing::Lost, Hearing::Until)
            }
            Err(_) => Hearing::Lost,
        };
        self.observer.hearing(hearing);
    }
}
