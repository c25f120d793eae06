//! Follows the store's layout, and runs the tasks of each node in it.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::dispatch::Dispatcher;
use super::node::Node;
use super::{Shared, hearing, link};
use crate::fault::Fault;
use crate::store::{Layout, Placement};
use crate::task::Task;

pub(super) struct Map {
    pub nodes: Vec<Arc<Node>>,
    pub place: Placement,
    pub channel: bool,
}

impl Map {
    #[inline]
    pub fn node(&self, key: &[u8]) -> &Arc<Node> {
        match &self.nodes[..] {
            [only] => only,
            nodes => &nodes[(self.place)(key)],
        }
    }
}

/// The nodes in use, by name, each with its tasks.
type Running = HashMap<String, (Arc<Node>, [Task; 3])>;

/// `first` gets the outcome of the first look.
pub(super) async fn run(
    shared: Arc<Shared>,
    first: oneshot::Sender<Result<Vec<Arc<Node>>, Fault>>,
) {
    let (mut running, mut first, mut failing) = (Running::new(), Some(first), false);
    loop {
        let asked = Instant::now();
        let layout = shared.patiently("the store", shared.store.layout()).await;
        let nodes = layout.map(|layout| adopt(&shared, layout, asked, &mut running));
        if let Err(fault) = &nodes {
            if !failing {
                tracing::warn!(%fault, "the cache's nodes cannot be found");
            }
            if shared.map.load().is_err() {
                shared.map.store(Arc::new(Err(fault.clone())));
            }
        }
        failing = nodes.is_err();
        if let Some(first) = first.take() {
            let _no_longer_wanted = first.send(nodes);
        }
        sleep(shared.timing.heartbeat).await;
    }
}

fn adopt(
    shared: &Arc<Shared>,
    Layout { nodes: names, place, channel }: Layout,
    asked: Instant,
    running: &mut Running,
) -> Vec<Arc<Node>> {
    let mut surveyed = shared.surveyed.lock();
    let before = running.len();
    running.retain(|name, _| names.contains(name));
    // A primary that was replaced may have taken writes until this moment.
    let replaced = running.len() < before;
    let node = |name: String| {
        running.entry(name).or_insert_with_key(|name| start(shared, name, channel)).0.clone()
    };
    let nodes: Vec<_> = names.into_iter().map(node).collect();
    shared.map.store(Arc::new(Ok(Map { nodes: nodes.clone(), place, channel })));
    if replaced {
        shared.observer.gap();
        shared.observer.restarted();
    }
    *surveyed = Some(asked);
    shared.report(&surveyed);
    nodes
}

fn start(shared: &Arc<Shared>, name: &str, channel: bool) -> (Arc<Node>, [Task; 3]) {
    let node = Arc::new(Node::new(name.into()));
    let dispatch = Task::spawn(Dispatcher(node.clone()).run(shared.timing.deadline));
    let [linked, heard] = [(); 2].map(|()| (shared.clone(), node.clone()));
    let link = Task::spawn(async move { link::run(&linked.0, &linked.1).await });
    let hearing = Task::spawn(async move {
        match channel {
            true => hearing::run(&heard.0, &heard.1).await,
            false => heard.1.set_heard(Ok(Instant::now())),
        }
    });
    (node, [dispatch, link, hearing])
}
