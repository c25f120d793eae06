//! Looks for what is set up wrongly on live servers, as `seawall doctor` does. It only reads.

mod balance;
mod settings;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use crate::fault::Fault;
use crate::route::Pool;
use crate::store::{Facts, Store, shares_of};

const PATIENCE: Duration = Duration::from_secs(3);
/// Probes stop at whichever of these comes first.
const PROBES: usize = 21;
const PROBING: Duration = Duration::from_secs(1);

/// What has been looked at, and what was found.
#[derive(Debug, Default)]
pub struct Checkup {
    /// By address, each node that answered.
    pub nodes: BTreeMap<String, Examined>,
    /// In the order in which they were found.
    pub findings: Vec<Finding>,
    /// By URL, so that a server in two pools is examined once.
    stores: HashMap<String, Option<Vec<Weighed>>>,
}

/// A node that answered.
#[derive(Clone, Debug)]
pub struct Examined {
    /// Its product and version. `None` for a proxy, which hides them.
    pub product: Option<String>,
    /// The median round trip.
    pub latency: Duration,
}

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// One word for what was checked, such as `eviction`.
    pub check: &'static str,
    /// The node, pool, database or file.
    pub subject: String,
    /// What is wrong, and what comes of it.
    pub problem: String,
    /// What to do.
    pub remedy: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Something does not work, or wrong values can be served.
    Error,
    /// It works, and is likely to cause trouble.
    Warning,
    /// It could not be checked.
    Unchecked,
}

/// A node as its ring sees it.
#[derive(Clone, Debug)]
struct Weighed {
    name: String,
    /// Of its store's keys.
    share: f64,
    keys: Option<u64>,
    memory: Option<u64>,
}

impl Severity {
    /// A finding of this severity.
    pub fn of(
        self,
        check: &'static str,
        subject: &str,
        problem: impl ToString,
        remedy: impl ToString,
    ) -> Finding {
        let (problem, remedy) = (problem.to_string(), remedy.to_string());
        Finding { severity: self, check, subject: subject.into(), problem, remedy }
    }
}

impl Checkup {
    /// Examines a pool of URLs, whose clients wait for `deadline`.
    pub async fn examine(&mut self, name: &str, pool: &Pool<String>, deadline: Duration) {
        let mut urls = Vec::new();
        for url in pool.members().map(|member| &member.node) {
            if self.stores.insert(url.clone(), self.stores.get(url).cloned().flatten()).is_none() {
                urls.push(url);
            }
        }
        let visits = join_all(urls.iter().map(|url| visit(url))).await;
        for (url, visit) in urls.into_iter().zip(visits) {
            let nodes = match visit {
                Ok((store, nodes)) => self.judge(&*store, nodes, deadline),
                Err(fault) => {
                    let subject =
                        crate::endpoint(url).map_or(name.into(), |server| server.to_string());
                    self.findings.push(unreachable(&subject, fault));
                    None
                }
            };
            self.stores.insert(url.clone(), nodes);
        }
        for ring in pool.rings() {
            let findings =
                balance::check(name, &ring.map(|member| self.stores[&member.node].clone()));
            self.findings.extend(findings);
        }
    }

    /// `None` unless every node answered.
    fn judge(
        &mut self,
        store: &dyn Store,
        nodes: Vec<Visited>,
        deadline: Duration,
    ) -> Option<Vec<Weighed>> {
        let mut weighed = Vec::new();
        for Visited { name, share, outcome } in nodes {
            let (latency, facts) = match outcome {
                Ok(answered) => answered,
                Err(fault) => {
                    self.findings.push(unreachable(&name, fault));
                    weighed.push(None);
                    continue;
                }
            };
            let examined = Examined { product: settings::product(&facts), latency };
            if self.nodes.insert(name.clone(), examined).is_none() {
                self.findings.extend(slow(&name, latency, deadline));
                self.findings.extend(settings::check(&name, &facts, store.limits().rewind));
            }
            let (keys, memory) = settings::load(&facts);
            weighed.push(Some(Weighed { name, share, keys, memory }));
        }
        weighed.into_iter().collect()
    }
}

struct Visited {
    name: String,
    share: f64,
    outcome: Result<(Duration, Facts), Fault>,
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| Fault::unavailable(format!("it did not answer within {PATIENCE:?}"));
    timeout(PATIENCE, work).await.map_err(silent)?
}

async fn visit(url: &str) -> Result<(Arc<dyn Store>, Vec<Visited>), Fault> {
    let store = crate::open(url)?;
    let layout = in_time(store.layout()).await?;
    let outcomes = join_all(layout.nodes.iter().map(|node| question(&*store, node))).await;
    let shares = shares_of(layout.nodes.len(), &layout.place);
    let nodes = layout.nodes.into_iter().zip(shares).zip(outcomes);
    Ok((store, nodes.map(|((name, share), outcome)| Visited { name, share, outcome }).collect()))
}

async fn question(store: &dyn Store, node: &str) -> Result<(Duration, Facts), Fault> {
    let connection = in_time(store.connect(node, None)).await?;
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.len() < PROBES && began.elapsed() < PROBING {
        let sent = Instant::now();
        in_time(connection.probe()).await?;
        times.push(sent.elapsed());
    }
    times.sort_unstable();
    Ok((times[times.len() / 2], in_time(connection.facts()).await?))
}

fn unreachable(node: &str, fault: Fault) -> Finding {
    let text = fault.to_string();
    // A mistake in the set-up comes with its own remedy.
    let (problem, remedy) = match (&fault, text.rsplit_once(": ")) {
        (Fault::Config(_), Some(both)) => both,
        _ => (&*text, "start the server, or correct its address, and check the firewall between"),
    };
    Severity::Error.of("connection", node, problem, remedy)
}

fn slow(node: &str, latency: Duration, deadline: Duration) -> Option<Finding> {
    let (severity, effect) = match latency {
        _ if latency >= deadline => (Severity::Error, "so the node will count as down"),
        _ if latency > deadline / 10 => {
            (Severity::Warning, "so a busy moment will look like an outage")
        }
        _ => return None,
    };
    Some(severity.of(
        "latency",
        node,
        format_args!("a round trip takes {latency:.0?} and the deadline is {deadline:?}, {effect}"),
        "run it nearer to its clients and look for what keeps it busy, or raise the deadline",
    ))
}
