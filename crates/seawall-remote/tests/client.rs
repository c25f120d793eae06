//! The client, and the stores for tests, by a paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use seawall_remote::testing::{FaultyStore, MemoryStore};
use seawall_remote::{
    Client, Connection, Fault, Hearing, Key, Layout, Limits, Listener, Observer, Reply, Request,
    Status, Store, Timing, conformance,
};
use tokio::time::{Instant, sleep};

const MS: Duration = Duration::from_millis(1);
const TIMING: Timing =
    Timing { deadline: Duration::from_millis(100), heartbeat: Duration::from_millis(250) };

#[tokio::test(start_paused = true)]
async fn the_stores_for_tests_conform() {
    let memory = MemoryStore::new;
    for store in [memory(), memory().without_channel(), memory().with_nodes(3)] {
        conformance::check(&store).await;
    }
    let delayed = FaultyStore::new(Arc::new(memory()), 1);
    delayed.set(|faults| faults.delay = Some(MS..=5 * MS));
    conformance::check(&delayed).await;
}

/// What a client has told its observer, with repeats left out.
#[derive(Default)]
struct Log(Mutex<Vec<&'static str>>);

impl Log {
    fn push(&self, event: &'static str) {
        let mut events = self.0.lock();
        events.push(event);
        events.dedup();
    }

    fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Observer for Log {
    fn notice(&self, _: &[u8]) {}

    fn gap(&self) {
        self.push("gap");
    }

    fn hearing(&self, hearing: Hearing) {
        self.push(if matches!(hearing, Hearing::Until(_)) { "heard" } else { "lost" });
    }

    fn restarted(&self) {
        self.push("restarted");
    }
}

type Answer = fn(&str, &Request) -> Result<Reply, Fault>;

/// Nodes that answer by a rule, after a while in which bytes move at some rate. Every key is
/// placed on the first.
struct Script {
    nodes: Mutex<Vec<&'static str>>,
    answer: Answer,
    takes: Duration,
    bytes_per_milli: u64,
    batches: AtomicU64,
}

struct Scripted(Arc<Script>, String, Instant);

impl Script {
    fn new(nodes: &[&'static str]) -> Self {
        let answer: Answer = |node, _| Ok(Reply::Found(Some(node.to_owned().into())));
        Self {
            nodes: Mutex::new(nodes.into()),
            answer,
            takes: MS,
            bytes_per_milli: 0,
            batches: 0.into(),
        }
    }

    async fn start(self) -> (Client, Arc<Script>, Arc<Log>) {
        let (script, log) = (Arc::new(self), Arc::new(Log::default()));
        let store = Arc::new(Scripted(script.clone(), String::new(), Instant::now()));
        (Client::start(store, TIMING, log.clone()).await.unwrap(), script, log)
    }
}

impl Store for Scripted {
    fn limits(&self) -> Limits {
        Limits { longest_key: 250, rewind: None }
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        let nodes = self.0.nodes.lock().iter().map(|node| node.to_string()).collect();
        Box::pin(async { Ok(Layout { nodes, ..Layout::single("", true) }) })
    }

    fn connect<'a>(
        &'a self,
        node: &'a str,
        _: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        Box::pin(async { Ok(Arc::new(Self(self.0.clone(), node.into(), self.2)) as _) })
    }
}

impl Connection for Scripted {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        Box::pin(async {
            self.0.batches.fetch_add(1, SeqCst);
            sleep(self.0.takes).await;
            Ok(requests.iter().map(|request| (self.0.answer)(&self.1, request)).collect())
        })
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async { Ok(Status::default()) })
    }

    fn keys<'a>(&'a self, _: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        Box::pin(futures_util::stream::empty())
    }

    fn traffic(&self) -> u64 {
        self.2.elapsed().as_millis() as u64 * self.0.bytes_per_milli
    }
}

async fn get(client: &Client) -> Result<Reply, Fault> {
    client.send([Request::get("key".into())]).await.remove(0)
}

fn from(node: &'static str) -> Result<Reply, Fault> {
    Ok(Reply::Found(Some(node.into())))
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_moved_is_sent_on_once() {
    let moved: Answer = |node, request| match (node, request.redirected) {
        ("b", true) => from("b"),
        _ => Err(Fault::Moved("b".into())),
    };
    let (client, ..) = Script { answer: moved, ..Script::new(&["a", "b"]) }.start().await;
    assert_eq!(tokio::join!(get(&client), get(&client)), (from("b"), from("b")));

    let circling: Answer = |_, _| Err(Fault::Moved("a".into()));
    let (client, script, _) = Script { answer: circling, ..Script::new(&["a"]) }.start().await;
    assert_eq!(
        (get(&client).await, script.batches.load(SeqCst)),
        (Err(Fault::Moved("a".into())), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn time_spent_moving_data_fast_does_not_count_against_the_deadline() {
    for (bytes_per_milli, answers) in [(100_000, true), (1000, false)] {
        let script = Script { takes: 500 * MS, bytes_per_milli, ..Script::new(&["a"]) };
        let (client, began) = (script.start().await.0, Instant::now());
        assert_eq!(get(&client).await.is_ok(), answers);
        assert!(answers || began.elapsed() < 105 * MS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_answers_probes_but_no_requests_is_left_alone_for_longer_and_longer() {
    let (client, script, _) = Script { takes: Duration::MAX, ..Script::new(&["a"]) }.start().await;
    let began = Instant::now();
    while began.elapsed() < 20_000 * MS {
        assert!(get(&client).await.is_err());
        sleep(MS).await;
    }
    assert!((10..20).contains(&script.batches.load(SeqCst)), "{:?}", script.batches);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_nodes_is_a_gap_before_anything_more_is_heard() {
    let (client, script, log) = Script::new(&["a"]).start().await;
    assert_eq!(log.take(), ["lost", "gap", "heard"]);

    script.nodes.lock().push("b");
    sleep(TIMING.heartbeat + MS).await;
    assert!(log.take().ends_with(&["lost", "gap", "heard"]));

    script.nodes.lock().remove(0);
    sleep(TIMING.heartbeat).await;
    assert!(log.take().ends_with(&["gap", "restarted", "heard"]));
    assert_eq!(get(&client).await, from("b"));
}

#[tokio::test(start_paused = true)]
async fn a_read_outlives_a_restart_that_broke_its_connection() {
    let (store, log) = (MemoryStore::new(), Arc::new(Log::default()));
    let client = Client::start(Arc::new(store.clone()), TIMING, log.clone()).await.unwrap();
    sleep(200 * MS).await;
    store.restart();
    assert_eq!(get(&client).await, Ok(Reply::Found(None)));
    assert!(log.take().contains(&"restarted"));
}

#[test]
fn requests_fail_at_once_when_the_clients_runtime_is_gone() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (client, ..) = runtime().block_on(Script::new(&["a"]).start());
    assert!(matches!(runtime().block_on(get(&client)), Err(Fault::Unavailable(_))));
}
