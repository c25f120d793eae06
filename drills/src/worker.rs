//! A worker process: one instance of the cache under test, on two threads, following orders.

use std::collections::HashMap;
use std::io::stdout;
use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::oneshot;
use tokio::task::{spawn, yield_now};
use tokio::time::sleep;

use crate::clock::{ms, now, until};
use crate::subjects::{Amalgam, ByHand, Cache, Row, Seawall, Subject};
use crate::vitals::Vitals;
use crate::wire::{self, FromWorker, Key, Order, Outcome, Read, ToWorker, Version};
use crate::wire::{Watched, Written};

/// The worker's way to the origin.
#[derive(Clone, Default)]
pub struct Loader {
    waiting: Arc<Mutex<HashMap<u64, oneshot::Sender<Option<Version>>>>>,
}

impl Loader {
    pub async fn load(&self, key: Key) -> Option<Row> {
        let (id, (answer, answered)) = (fastrand::u64(..), oneshot::channel());
        self.waiting.lock().insert(id, answer);
        tell(&FromWorker::Load { id, key });
        let version = answered.await.expect("a sender stays until it is used");
        version.map(|version| Row::new(key, version))
    }
}

pub fn run(subject: Subject, url: &str) -> anyhow::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).enable_all().build()?.block_on(async {
        match subject {
            Subject::Seawall => serve(Seawall::connect(url).await?, url).await,
            Subject::ByHand => serve(ByHand::<Row>::connect(url).await?, url).await,
            Subject::Amalgam => serve(Amalgam::<Row>::connect(url, false).await?, url).await,
            Subject::AmalgamStrict => serve(Amalgam::<Row>::connect(url, true).await?, url).await,
        }
    })
}

/// Ends when the coordinator does, so that no worker outlives it.
async fn serve(cache: impl Cache, url: &str) -> anyhow::Result<()> {
    let (cache, loader) = (Arc::new(cache), Loader::default());
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line)? {
            ToWorker::Loaded { id, version } => {
                _ = loader.waiting.lock().remove(&id).context("no such load")?.send(version);
            }
            ToWorker::Order { id, order } => {
                let (cache, loader, url) = (cache.clone(), loader.clone(), url.to_owned());
                spawn(async move {
                    tell(&FromWorker::Done { id, reply: obey(order, cache, loader, &url).await });
                });
            }
        }
    }
    Ok(())
}

fn tell(message: &FromWorker) {
    if wire::send(stdout(), message).is_err() {
        process::exit(1);
    }
}

async fn obey(order: Order, cache: Arc<impl Cache>, loader: Loader, url: &str) -> Value {
    match order {
        Order::Read { keys, width, at } => {
            if at > now() {
                sleep(until(at)).await;
            }
            // A task for each caller, as in a server.
            let callers = keys.into_iter().map(|key| read(key, cache.clone(), loader.clone()));
            let reads = stream::iter(callers).map(spawn).buffer_unordered(width);
            json!(reads.map(|read| read.expect("a read panicked")).collect::<Vec<_>>().await)
        }
        Order::Write { key, version, change } => {
            let outcome = cache.write(Row::new(key, version), change).await;
            let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
            json!(Written { worker: process::id(), key, version, ended: now(), outcome })
        }
        Order::Watch { key, pause, patience } => json!(watch(&*cache, key, pause, patience).await),
        Order::Job(job) => job.run(url).await.map(|done| json!(done)).unwrap_or_else(|error| {
            eprintln!("a job failed: {error}");
            process::exit(1)
        }),
        Order::Settled => json!(cache.settled()),
        Order::Vitals => json!(Vitals::own()),
    }
}

async fn read(key: Key, cache: Arc<impl Cache>, loader: Loader) -> Read {
    let began = now();
    let answer = cache.read(key, loader).await;
    let ended = now();
    let answer = match answer {
        Ok(Some(row)) if row != Row::new(key, row.version) => Err("the wrong row".into()),
        Ok(row) => Ok(row.map(|row| row.version)),
        Err(error) => Err(error.to_string()),
    };
    Read { worker: process::id(), key, began, ended, answer }
}

async fn watch(cache: &impl Cache, key: Key, pause: Duration, patience: Duration) -> Watched {
    let (end, mut last_old) = (now() + patience, None);
    while now() < end {
        let began = now();
        if cache.get(key).await.is_none_or(|row| row.version > 0) {
            return Watched { last_old, first_new: Some(began) };
        }
        last_old = Some(began);
        if pause < ms(1) {
            // Tokio's timer counts whole milliseconds, and spinning would starve the server.
            std::thread::sleep(pause);
            yield_now().await;
        } else {
            sleep(pause).await;
        }
    }
    Watched { last_old, first_new: None }
}
