//! Two processes with a Redis and a database of their own, and the clients that call them.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use newsroom::database::{Article, Database};
use seawall_testbed::Redis;

use super::server::Orders;
use crate::actor::Actor;
use crate::clock::now;
use crate::history::History;
use crate::subjects::Subject;
use crate::wire::{Key, Outcome, Read, Written};

const CLIENTS: usize = 32;
const WRITE_EVERY: usize = 100;

pub struct Site {
    servers: [(Actor, String); 2],
    pub redis: Redis,
    http: reqwest::Client,
    pub history: RefCell<History>,
    /// Two edits of one article could commit in either order, so they do not overlap.
    editing: RefCell<HashSet<Key>>,
    pub requests: Cell<usize>,
    pub took: Duration,
}

impl Site {
    pub async fn start(subject: Option<Subject>) -> Self {
        let redis = Redis::start();
        let database = redis.folder().join("news.sqlite");
        Database::seed(&database).await.expect("cannot make a database");
        let orders = Orders { subject, database: database.into(), redis: redis.url() };
        let orders = serde_json::to_string(&orders).expect("the path is text");
        let servers = [(); 2].map(|()| {
            let mut actor = Actor::start("newsroom", |command| command.arg(&orders));
            let url = format!("http://{}", actor.reply::<String>());
            (actor, url)
        });
        let http = reqwest::Client::builder().no_proxy().build().expect("no HTTP client");
        let (history, editing, requests, took) = Default::default();
        Self { servers, redis, http, history, editing, requests, took }
    }

    /// The processes take the requests in turn.
    pub async fn play(&mut self, ids: &[Key]) {
        let (began, left) = (now(), RefCell::new(ids.iter()));
        let client = async || {
            while let Some(&id) = { left.borrow_mut().next() } {
                let nth = self.requests.replace(self.requests.get() + 1);
                let server = (nth + nth / WRITE_EVERY) % 2;
                if nth % WRITE_EVERY == 1 && self.editing.borrow_mut().insert(id) {
                    self.edit(server, id, nth as u64).await;
                    self.editing.borrow_mut().remove(&id);
                } else {
                    self.read(server, id).await;
                }
            }
        };
        join_all((0..CLIENTS).map(|_| client())).await;
        self.took += now() - began;
    }

    /// A title is its version, and one that has never been edited has the version 0.
    async fn read(&self, server: usize, key: Key) {
        let (began, request) =
            (now(), self.http.get(format!("{}/articles/{key}", self.servers[server].1)));
        let article = async { request.send().await?.error_for_status()?.json::<Article>().await };
        let answer = article.await.map(|article| Some(article.title.parse().unwrap_or(0)));
        let answer = answer.map_err(|error| error.to_string());
        self.history.borrow_mut().reads.push(Read {
            worker: server as u32,
            key,
            began,
            ended: now(),
            answer,
        });
    }

    async fn edit(&self, server: usize, key: Key, version: u64) {
        let request = self.http.put(format!("{}/articles/{key}", self.servers[server].1));
        let done = request
            .body(version.to_string())
            .send()
            .await
            .and_then(|reply| reply.error_for_status());
        let outcome =
            done.map_or_else(|error| Outcome::Failed(error.to_string()), |_| Outcome::Applied);
        self.history.borrow_mut().writes.push(Written {
            worker: server as u32,
            key,
            version,
            ended: now(),
            outcome,
        });
    }

    pub async fn queries(&self) -> u64 {
        let ask = async |(_, url): &(Actor, String)| {
            self.http.get(format!("{url}/queries")).send().await?.json::<u64>().await
        };
        let counts = join_all(self.servers.iter().map(ask)).await;
        counts.into_iter().sum::<reqwest::Result<u64>>().expect("a process has died")
    }

    /// Of both processes, less SQLite's threads.
    pub fn cpu(&self) -> Duration {
        self.servers.iter().map(|(actor, _)| cpu_time(actor.id())).sum()
    }
}

pub fn cpu_time(process: u32) -> Duration {
    let of_thread = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        read("comm").filter(|name| !name.starts_with("sqlx"))?;
        Some(Duration::from_nanos(read("schedstat")?.split(' ').next()?.parse().ok()?))
    };
    let threads = fs::read_dir(format!("/proc/{process}/task")).expect("it has died");
    threads.flatten().filter_map(of_thread).sum()
}
