//! The coordinator's side of the worker processes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::marker::PhantomData;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, thread};

use clap::ValueEnum;
use parking_lot::Mutex;
use seawall_testbed::wait_until;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Handle, Runtime};

use crate::clock::{Moment, now};
use crate::origin::Origin;
use crate::subjects::{BULKHEAD, Subject};
use crate::wire::{self, Change, FromWorker, Key, Order, Read, ToWorker, Written};

pub const WORKERS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(120);

/// Four instances of one subject, and the origin that they share.
pub struct Crew {
    pub workers: [Worker; WORKERS],
    pub origin: Arc<Origin>,
    /// Runs the origin's loads.
    _runtime: Runtime,
}

impl Crew {
    pub fn start(subject: Subject, url: &str) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_time().build().expect("no runtime");
        let origin = Arc::<Origin>::default();
        let workers =
            [(); WORKERS].map(|()| Worker::start(subject, url, &origin, runtime.handle()));
        let crew = Self { workers, origin, _runtime: runtime };
        crew.settle();
        crew
    }

    /// Counts round the workers.
    pub fn worker(&self, nth: impl TryInto<usize>) -> &Worker {
        &self.workers[nth.try_into().ok().expect("a small number") % WORKERS]
    }

    /// Has every worker read every key.
    pub fn read(&self, keys: impl IntoIterator<Item = Key> + Clone) -> Vec<Read> {
        gather(self.workers.iter().map(|worker| worker.read(keys.clone())))
    }

    pub fn settled(&self) -> bool {
        self.workers.iter().all(Worker::settled)
    }

    /// Returns a moment by which every earlier invalidation had left its queue.
    pub fn settle(&self) -> Moment {
        wait_until("every worker is connected and has nothing queued", || self.settled());
        now()
    }
}

/// Gives all the orders, and then waits for all.
pub fn gather(orders: impl IntoIterator<Item = Pending<Vec<Read>>>) -> Vec<Read> {
    Vec::from_iter(orders).into_iter().flat_map(Pending::wait).collect()
}

pub struct Worker {
    child: Mutex<Child>,
    line: Arc<Line>,
}

struct Line {
    pipe: Mutex<ChildStdin>,
    waiting: Mutex<HashMap<u64, mpsc::Sender<Value>>>,
    origin: Arc<Origin>,
}

/// An order under way.
pub struct Pending<T>(mpsc::Receiver<Value>, PhantomData<T>);

impl<T: DeserializeOwned> Pending<T> {
    pub fn wait(self) -> T {
        let reply = self.0.recv_timeout(PATIENCE).expect("a worker hung or died");
        serde_json::from_value(reply).expect("a reply does not suit its order")
    }
}

impl Worker {
    fn start(subject: Subject, url: &str, origin: &Arc<Origin>, runtime: &Handle) -> Self {
        let subject = subject.to_possible_value().expect("no subject is hidden");
        let mut child = Command::new(env::current_exe().expect("cannot find this program"))
            .args(["--subjects", subject.get_name(), "--worker", url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("cannot start a worker");
        let (pipe, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let line = Line { pipe: pipe.into(), waiting: Mutex::default(), origin: origin.clone() };
        let line = Arc::new(line);
        let (listener, id, runtime) = (line.clone(), child.id(), runtime.clone());
        thread::spawn(move || listener.listen(id, output, &runtime));
        Self { child: child.into(), line }
    }

    pub fn order<T>(&self, order: Order) -> Pending<T> {
        let (id, (reply, replied)) = (fastrand::u64(..), mpsc::channel());
        self.line.waiting.lock().insert(id, reply);
        self.line.tell(&ToWorker::Order { id, order });
        Pending(replied, PhantomData)
    }

    /// Reads few enough keys at a time that none need queue for the origin.
    pub fn read(&self, keys: impl IntoIterator<Item = Key>) -> Pending<Vec<Read>> {
        self.order(Order::Read { keys: Vec::from_iter(keys), width: BULKHEAD / 2, at: now() })
    }

    /// Reads all the keys at once, at the moment `at`.
    pub fn rush(&self, keys: impl IntoIterator<Item = Key>, at: Moment) -> Pending<Vec<Read>> {
        self.order(Order::Read { keys: Vec::from_iter(keys), width: usize::MAX, at })
    }

    /// Commits a write at the origin, and then has this worker tell its cache.
    pub fn write(&self, key: Key, change: Change) -> Pending<Written> {
        self.order(Order::Write { key, version: self.line.origin.write(key), change })
    }

    pub fn settled(&self) -> bool {
        self.order(Order::Settled).wait()
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        _ = child.kill();
        _ = child.wait();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Line {
    /// A dead worker shows when its reply is awaited.
    fn tell(&self, message: &ToWorker) {
        _ = wire::send(&mut *self.pipe.lock(), message);
    }

    fn listen(self: Arc<Self>, worker: u32, output: ChildStdout, runtime: &Handle) {
        let lines = BufReader::new(output).lines();
        // A killed worker may leave half a line.
        for message in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
            match message {
                FromWorker::Done { id, reply } => {
                    _ = self.waiting.lock().remove(&id).expect("no such order").send(reply);
                }
                FromWorker::Load { id, key } => {
                    let line = self.clone();
                    runtime.spawn(async move {
                        let version = line.origin.load(worker, key).await;
                        line.tell(&ToWorker::Loaded { id, version });
                    });
                }
            }
        }
        self.waiting.lock().clear();
    }
}
