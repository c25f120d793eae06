//! What a worker does with a loading cache. These need millions of loads, so the origin is in the
//! worker: a row's version follows from the job, and each query is logged by the common clock.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seawall::{Batched, Error, LoadingCache};
use serde::{Deserialize, Serialize};
use tokio::task::spawn;
use tokio::time::{interval, sleep};

use crate::clock::{Moment, ms, now, until};
use crate::origin::{ABSENT, LATENCY};
use crate::subjects::{Row, instance};
use crate::wire::{Key, Version};

/// Of a batch in the background. Callers' loads take the usual 50 ms.
const QUICK: Duration = ms(5);

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub task: Task,
    /// The keys are those under this.
    pub keys: Key,
    pub version: Version,
    pub is_active: bool,
    /// The origin's background rate.
    pub rate: u32,
    pub at: Moment,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// A caller for each key, all at once.
    Rush,
    /// Reads key 0 twice a millisecond, for so many TTLs.
    Hot {
        ttl: Duration,
        ttls: u32,
    },
    /// Queues every key so many times, and waits for the queue.
    Refresh {
        times: usize,
    },
    /// Counts the keys that the remote tier lacks, and those that it has at another version.
    Check,
    /// Reads so many absent ids behind a filter, and then every key.
    Flood {
        absent: usize,
    },
    Warm,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    /// When each began, and for how many keys.
    pub queries: Vec<(Moment, usize)>,
    pub absent_loaded: usize,
    pub wrong: usize,
    pub missing: usize,
    pub reads: usize,
    /// Reads that took half as long as a load, or longer.
    pub waited: usize,
    pub slowest: Duration,
    pub took: Duration,
    /// Resident bytes, a tenth of the way through a warm-up and at most.
    pub memory: (usize, usize),
}

type Rows = LoadingCache<Key, Row>;

impl Job {
    pub async fn run(self, url: &str) -> Result<Done> {
        let Self { task, keys, version, is_active, rate, at } = self;
        let (wall, done) = (instance(url).await?, Arc::new(Mutex::new(Done::default())));
        wall.origin("jobs").background_rate(rate).build()?;
        let latency = if matches!(task, Task::Rush | Task::Hot { .. }) { LATENCY } else { QUICK };
        let log = done.clone();
        let loader = async move |ids: Vec<Key>| {
            log.lock().queries.push((now(), ids.len()));
            log.lock().absent_loaded += ids.iter().filter(|id| ABSENT.contains(id)).count();
            sleep(latency).await;
            let present = ids.into_iter().filter(|id| !ABSENT.contains(id));
            Ok::<_, Infallible>(Vec::from_iter(present.map(|id| (id, Row::new(id, version)))))
        };
        let page = async move |after: Option<Key>| {
            Ok::<_, Infallible>(Vec::from_iter((after.map_or(0, |id| id + 1)..keys).take(10_000)))
        };
        let settings = wall.cache("jobs");
        let settings = match task {
            Task::Hot { ttl, .. } => settings.ttl(ttl),
            Task::Flood { .. } => settings.origin_keys(page).filter(Duration::from_secs(600)),
            _ if is_active => settings.active(),
            _ => settings.ttl(Duration::from_secs(600)),
        };
        let rows: Rows = settings.build_with(Batched(loader))?;
        wall.ready().await;
        sleep(until(at)).await;

        let (began, all) = (now(), Vec::from_iter((0..keys).take(100_000)));
        let is_wrong =
            |row: &Option<Arc<Row>>| row.as_ref().is_none_or(|row| row.version != version);
        let mut took = None;
        let wrong = match task {
            Task::Rush => try_join_all(all.iter().map(|key| read(&rows, *key)))
                .await?
                .iter()
                .filter(|row| is_wrong(row))
                .count(),
            Task::Hot { ttl, ttls } => hot(&rows, ttl * ttls, &done).await?,
            Task::Refresh { times } => {
                for _ in 0..times {
                    match rows.refresh_all(&all).await {
                        Ok(()) | Err(Error::Queued) => {}
                        Err(other) => return Err(other.into()),
                    }
                }
                rows.refreshed().await;
                0
            }
            Task::Check => {
                let held = rows.entries(&all).get().await?;
                done.lock().missing = held.iter().filter(|row| row.is_none()).count();
                held.iter().filter(|row| row.is_some() && is_wrong(row)).count()
            }
            Task::Flood { absent } => {
                let found = count_found(&rows, ABSENT.start..ABSENT.start + absent as Key).await?;
                took = Some(now() - began);
                found + (keys as usize - count_found(&rows, 0..keys).await?)
            }
            Task::Warm => (keys - warm(&rows, keys, &done).await?) as usize,
        };
        let done = std::mem::take(&mut *done.lock());
        Ok(Done { wrong, took: took.unwrap_or(now() - began), ..done })
    }
}

/// In a task of its own, as in a server.
fn read(rows: &Rows, key: Key) -> impl Future<Output = Result<Option<Arc<Row>>>> + use<> {
    let rows = rows.clone();
    let task = spawn(async move { rows.load(&key).await });
    async { Ok(task.await??) }
}

async fn count_found(rows: &Rows, keys: Range<Key>) -> Result<usize> {
    let rows = rows.clone();
    let reads = stream::iter(keys).map(move |key| read(&rows, key)).buffer_unordered(1000);
    reads.try_fold(0, async |found, row| Ok(found + usize::from(row.is_some()))).await
}

async fn hot(rows: &Rows, lasts: Duration, done: &Arc<Mutex<Done>>) -> Result<usize> {
    read(rows, 0).await?;
    let (end, mut ticks, mut callers) = (now() + lasts, interval(ms(1)), Vec::new());
    while now() < end {
        ticks.tick().await;
        for (rows, done) in [(); 2].map(|()| (rows.clone(), done.clone())) {
            callers.push(spawn(async move {
                let began = now();
                let is_right =
                    rows.read(&0).await.is_ok_and(|answer| answer.value.is_some() && !answer.stale);
                let (took, mut done) = (now() - began, done.lock());
                done.reads += 1;
                done.waited += usize::from(took >= LATENCY / 2);
                done.slowest = done.slowest.max(took);
                is_right
            }));
        }
    }
    Ok(try_join_all(callers).await?.into_iter().filter(|is_right| !is_right).count())
}

async fn warm(rows: &Rows, keys: Key, done: &Mutex<Done>) -> Result<u64> {
    let measure = |key: &Key| {
        if key.is_multiple_of(keys / 100) {
            let resident = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem);
            let (early, most) = &mut done.lock().memory;
            *most = resident.max(*most);
            if *key <= keys / 10 {
                *early = *most;
            }
        }
    };
    rows.warm(stream::iter(0..keys).inspect(measure)).await?;
    Ok(rows.progress().warmed)
}
