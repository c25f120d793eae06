//! The processes that the coordinator starts: the follower, and applications that read.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Cache, Seawall};
use seawall_sql::Follower;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::AUTHORS;
use super::sql::{Pairs, Sql};
use crate::clock::{Moment, ms, now};
use crate::vitals::Vitals;
use crate::wire;

/// The variable with the database's URL.
pub const DATABASE: &str = "DRILL_DATABASE";
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// To the follower.
    CatchUp,
    /// Read at random among so many articles, until the next order.
    Roam(i32),
    /// Compare all that is cached with the database. The reply is how many, and those that differ.
    Check(i32),
    /// Cache so many articles.
    Fill(i32),
    /// The reply is when each article has left the local tier.
    Removals,
    Vitals,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub rows: u64,
    pub broad: u64,
    /// Its most resident bytes so far.
    pub memory: usize,
    pub vitals: Vitals,
}

fn start(file: &str) -> anyhow::Result<(Runtime, Seawall)> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let wall = runtime.block_on(Seawall::from_file(file))?;
    Ok((runtime, wall))
}

pub fn read(file: &str) -> anyhow::Result<()> {
    let (runtime, wall) = start(file)?;
    let (reader, mut roaming) = (runtime.block_on(Reader::new(wall))?, JoinSet::new());
    obey(|order| Ok(runtime.block_on(reader.obey(order, &mut roaming))))
}

fn obey(mut work: impl FnMut(Order) -> anyhow::Result<Value>) -> anyhow::Result<()> {
    wire::send(&mut io::stdout(), &())?;
    for line in io::stdin().lock().lines() {
        wire::send(&mut io::stdout(), &work(serde_json::from_str(&line?)?)?)?;
    }
    Ok(())
}

pub fn follow(file: &str) -> anyhow::Result<()> {
    let (runtime, wall) = start(file)?;
    let follower = Follower::from_file(&wall, file)?;
    let (following, memory) = (runtime.block_on(follower.start())?, Arc::new(Mutex::new(0)));
    let most = memory.clone();
    runtime.spawn(async move {
        loop {
            let resident = memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem);
            let before = *most.lock();
            *most.lock() = resident.max(before);
            tokio::time::sleep(ms(50)).await;
        }
    });
    obey(|_| {
        runtime
            .block_on(async { tokio::time::timeout(PATIENCE, following.caught_up()).await })??;
        let (status, vitals) = (following.status(), runtime.block_on(async { Vitals::own() }));
        Ok(json!(Progress {
            rows: status.rows,
            broad: status.broad,
            memory: *memory.lock(),
            vitals
        }))
    })
}

/// Half of all reads and writes go to a few articles, so that they race.
pub fn some_article(articles: i32) -> i32 {
    fastrand::i32(0..if fastrand::bool() { 20 } else { articles })
}

/// One of the things that a reader caches.
#[derive(Clone, Copy, Debug)]
enum Question {
    /// By its key, and by a tag.
    Article(i32),
    List(i32),
    /// Cached queries: one that names a tag, and one of a view of a table that cascades change.
    Narrow(i32),
    Comments(i32),
}

impl Question {
    fn sql(self) -> String {
        match self {
            Self::Article(id) => format!("SELECT author_id, version FROM articles WHERE id = {id}"),
            Self::List(id) | Self::Narrow(id) => {
                format!("SELECT id, version FROM articles WHERE author_id = {id} ORDER BY id")
            }
            Self::Comments(id) => {
                format!("SELECT id, article FROM recent WHERE article = {id} ORDER BY id")
            }
        }
    }
}

#[derive(Clone)]
struct Reader {
    wall: Seawall,
    sql: Sql,
    articles: Cache<i32, Pairs>,
    lists: Cache<i32, Pairs>,
    removals: Arc<Mutex<BTreeMap<i32, Moment>>>,
}

impl Reader {
    async fn new(wall: Seawall) -> anyhow::Result<Self> {
        let (sql, removals) =
            (Sql::connect(&wall, &std::env::var(DATABASE)?).await, Arc::default());
        let noted = Arc::<Mutex<BTreeMap<_, _>>>::clone(&removals);
        let articles = wall
            .cache("articles")
            .capacity(100_000)
            .on_removal(move |id, _, _| _ = noted.lock().insert(id, now()));
        Ok(Self {
            articles: articles.build()?,
            lists: wall.cache("lists").build()?,
            sql,
            removals,
            wall,
        })
    }

    /// `None` while the database is down.
    async fn ask(&self, question: Question) -> Option<Pairs> {
        let load = async || {
            self.sql
                .direct(question.sql())
                .await
                .map(|rows| Some(rows).filter(|rows| !rows.is_empty()))
        };
        let answer = match question {
            Question::Article(id) => self.articles.get_or_load(&id, load).await,
            Question::List(id) => {
                self.lists.entry(&id).tags(|| vec![format!("author:{id}")]).or_load(load).await
            }
            Question::Narrow(id) => {
                return self.sql.cached(question.sql(), Some(format!("author:{id}"))).await;
            }
            Question::Comments(_) => return self.sql.cached(question.sql(), None).await,
        };
        Some(answer.ok()?.map_or(Vec::new(), |rows| rows.to_vec()))
    }

    async fn roam(self, articles: i32) {
        loop {
            let id = some_article(articles);
            let others = [
                Question::List(id % AUTHORS),
                Question::Narrow(id % AUTHORS),
                Question::Comments(id % 20),
            ];
            let question =
                others.get(fastrand::usize(..8)).copied().unwrap_or(Question::Article(id));
            match self.ask(question).await {
                Some(_) => tokio::task::yield_now().await,
                None => tokio::time::sleep(ms(10)).await,
            }
        }
    }

    /// Whatever is not cached is afterwards, for the next round's writes to hit.
    async fn check(&self, articles: i32) -> (u64, Vec<String>) {
        let loads = || self.articles.stats().loads + self.lists.stats().loads + self.sql.loads();
        let lists = (0..AUTHORS).flat_map(|id| [Question::List(id), Question::Narrow(id)]);
        let (mut cached, mut wrong) = (0, Vec::new());
        for question in
            (0..articles).map(Question::Article).chain(lists).chain((0..20).map(Question::Comments))
        {
            let before = loads();
            let Some(answer) = self.ask(question).await.filter(|_| loads() == before) else {
                continue;
            };
            let truth = self.sql.direct(question.sql()).await.expect("the database is up");
            cached += 1;
            wrong.extend(
                (answer != truth).then(|| format!("{question:?}: {answer:?}, not {truth:?}")),
            );
        }
        (cached, wrong)
    }

    async fn obey(&self, order: Order, roaming: &mut JoinSet<()>) -> Value {
        roaming.shutdown().await;
        match order {
            Order::Roam(articles) => {
                (0..4).for_each(|_| _ = roaming.spawn(self.clone().roam(articles)))
            }
            Order::Check(articles) => return json!(self.check(articles).await),
            Order::Fill(articles) => {
                assert!(self.wall.remote_status().is_some_and(|remote| remote.listening));
                for id in 0..articles {
                    self.ask(Question::Article(id)).await.expect("the database is up");
                }
                self.removals.lock().clear();
            }
            Order::Removals => return json!(*self.removals.lock()),
            Order::Vitals => return json!(Vitals::own()),
            Order::CatchUp => {}
        }
        Value::Null
    }
}
