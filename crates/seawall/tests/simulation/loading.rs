//! The same storms on loading caches. Rows start absent, so that a filter has something to hide.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use seawall::{Batched, Error, Loaded, LoadingCache, Seawall};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::history::{History, Reach, Read, Write};
use crate::servers::{Servers, Shape};
use crate::{BOUND, INSTANCES, LENGTH, MS, READERS};

const KEYS: usize = 24;

#[derive(Debug)]
struct Down;

/// Each row is the number of times that it has been written, and zero is absent.
type Rows = Arc<[AtomicU64; KEYS]>;

#[derive(Clone)]
struct Instance {
    number: usize,
    wall: Seawall,
    cache: LoadingCache<usize, u64, Down>,
    rows: Rows,
    history: Arc<History>,
    /// Its `refresh` is then no invalidation, and only the end state is checked.
    is_active: bool,
}

async fn load(rows: Rows, keys: Vec<usize>) -> Result<Vec<(usize, Loaded<u64>)>, Down> {
    let row = |key: usize| Loaded::from(Some(rows[key].load(SeqCst)).filter(|row| *row > 0));
    let found = keys.into_iter().map(|key| (key, row(key).tag(format!("row:{key}")))).collect();
    sleep(MS * fastrand::u32(..if fastrand::u8(..20) == 0 { 3000 } else { 80 })).await;
    if fastrand::u8(..20) == 0 { Err(Down) } else { Ok(found) }
}

async fn list(rows: Rows, after: Option<usize>) -> Result<Vec<usize>, &'static str> {
    let present = (after.map_or(0, |key| key + 1)..KEYS).filter(|key| rows[*key].load(SeqCst) > 0);
    let page = present.take(4).collect();
    sleep(MS * fastrand::u32(..200)).await;
    Ok(page)
}

pub async fn simulate(mut random: Rng, shape: Shape) -> Arc<History> {
    let servers = Servers::new(shape, &mut random);
    let (history, rows, delay) = (Arc::new(History::new()), Rows::default(), MS * random.u32(..20));
    let (is_active, life) = (random.bool(), MS * random.u32(200..6000));
    let life = random.bool().then_some(life);

    let (end, mut tasks, mut instances) = (Instant::now() + LENGTH, JoinSet::new(), Vec::new());
    for number in 0..INSTANCES {
        let (wall, network) = servers.join(delay, &mut random).await;
        wall.origin("rows").max_loads(random.usize(1..=8)).max_wait(LENGTH * 5).build().unwrap();
        let (loaded, listed, cache) = (rows.clone(), rows.clone(), wall.cache("rows"));
        let cache = match (is_active, life) {
            (true, Some(period)) => cache.refresh_every(period),
            (true, None) => cache.active(),
            (false, ttl) => cache.ttl(ttl.unwrap_or(Duration::MAX)),
        };
        let cache = match random.u8(..4) {
            0 => cache.remote_only(),
            1 => cache,
            _ => {
                cache.origin_keys(|after| list(listed, after)).filter(MS * random.u32(1000..20_000))
            }
        };
        let cache = cache.build_with(Batched(|keys| load(loaded, keys))).unwrap();
        let instance = Instance {
            number,
            wall,
            cache,
            rows: rows.clone(),
            history: history.clone(),
            is_active,
        };
        for _ in 0..READERS {
            tasks.spawn(instance.clone().keep_reading(random.fork(), end));
        }
        tasks.spawn(instance.clone().keep_writing(random.fork(), end));
        tasks.spawn(network.storm(random.fork(), end));
        instances.push(instance);
    }
    tasks.join_all().await;

    sleep(BOUND * 5).await;
    for instance in &instances {
        timeout(100 * LENGTH, instance.cache.refreshed()).await.expect("the refresh queue drains");
        instance.wall.shutdown().await.expect("the invalidations are applied");
    }
    history.all_applied();
    sleep(BOUND + MS).await;
    for Instance { cache, number, .. } in &instances {
        for (key, row) in rows.iter().enumerate() {
            let (held, row) = (cache.get(&key).await.unwrap(), row.load(SeqCst));
            if held.as_ref().is_some_and(|held| **held != row) {
                history.failure(format!("{held:?} for key {key} in instance {number}, not {row}"));
            }
        }
    }
    history
}

impl Instance {
    async fn keep_reading(self, mut random: Rng, end: Instant) {
        while Instant::now() < end {
            sleep(MS * random.u32(..60)).await;
            let patience = if random.u8(..8) == 0 { MS * random.u32(..100) } else { 100 * LENGTH };
            let keys = [(); 3].map(|()| random.usize(..KEYS));
            match timeout(patience, self.read(keys, random.u8(..4))).await {
                Ok(
                    Ok(()) | Err(Error::Origin(_) | Error::FailedElsewhere | Error::BreakerOpen),
                ) => {}
                Ok(Err(other)) => self.history.failure(format!("{other:?}")),
                Err(_) => assert!(patience < LENGTH, "a read hung"),
            }
        }
    }

    async fn read(&self, keys: [usize; 3], kind: u8) -> Result<(), Error<Down>> {
        let began = self.history.now();
        let values = match kind {
            0 => self.cache.load_all(&keys).await?,
            1 => Vec::from_iter(
                self.cache
                    .get_or_queue(&keys[0])
                    .await
                    .map_err(Error::widen)?
                    .map(|answer| answer.value),
            ),
            _ => vec![self.cache.load(&keys[0]).await?],
        };
        for (key, value) in keys.into_iter().zip(values).filter(|_| !self.is_active) {
            let row = value.map_or(0, |row| *row);
            self.history.read(Read { instance: self.number, key, began, row, source: None });
        }
        Ok(())
    }

    async fn keep_writing(self, mut random: Rng, end: Instant) {
        while Instant::now() < end {
            sleep(MS * random.u32(..600)).await;
            let (key, kind, began) = (random.usize(..KEYS), random.u8(..6), self.history.now());
            let row = self.rows[key].fetch_add(1, SeqCst) + 1;
            let tell = async {
                match kind {
                    0 => self.cache.invalidate(&key).await,
                    // A tag alone would announce no new row.
                    1 => {
                        let told = self.wall.refresh_tag(format!("row:{key}"));
                        let (by_tag, by_key) = tokio::join!(told, self.cache.refresh(&key));
                        by_tag.and(by_key)
                    }
                    _ => self.cache.refresh(&key).await,
                }
            };
            let patience = if random.u8(..8) == 0 { MS * random.u32(..30) } else { Duration::MAX };
            let is_applied = timeout(patience, tell).await == Ok(Ok(()));
            let ended = self.history.now();
            let applied = is_applied.then_some(ended);
            self.history.write(Write {
                instance: self.number,
                key,
                row,
                reach: Reach::Key,
                began,
                ended,
                applied,
            });
        }
    }
}
