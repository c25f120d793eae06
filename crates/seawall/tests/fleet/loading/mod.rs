//! Loading caches, embedded and on each backend.

mod active;
mod filter;
mod reads;
mod refresh;
mod warm;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Mutex;

use seawall::{Batched, LoadingCache};

use crate::fleet::*;

type Rows = LoadingCache<u32, u32, Down>;

/// A table that logs its queries.
#[derive(Clone, Default)]
struct Table(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: BTreeMap<u32, u32>,
    latency: Duration,
    is_down: bool,
    /// A query for any of these fails.
    poisoned: BTreeSet<u32>,
    queries: Vec<(Instant, Vec<u32>)>,
}

impl Table {
    /// With the keys under `count`, at version 1.
    fn of(count: u32) -> Self {
        let rows = (0..count).map(|key| (key, 1)).collect();
        Self(Arc::new(Mutex::new(State { rows, latency: 5 * MS, ..State::default() })))
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn write(&self, keys: impl IntoIterator<Item = u32>, version: u32) {
        self.state().rows.extend(keys.into_iter().map(|key| (key, version)));
    }

    fn queries(&self) -> usize {
        self.state().queries.len()
    }

    fn keys_loaded(&self) -> usize {
        self.state().queries.iter().map(|(_, keys)| keys.len()).sum()
    }

    /// The most keys that were asked for in any one second.
    fn peak_rate(&self) -> usize {
        let queries = &self.state().queries;
        let from = |(at, (start, _)): (usize, &(Instant, _))| {
            let within = queries[at..].iter().take_while(|(time, _)| *time < *start + SECOND);
            within.map(|(_, keys)| keys.len()).sum()
        };
        queries.iter().enumerate().map(from).max().unwrap_or(0)
    }

    /// Reads at once and answers later, as `Database` does. Each row has the tag of its hundred.
    async fn load(self, keys: Vec<u32>) -> Result<Vec<(u32, Loaded<u32>)>, Down> {
        let (rows, latency) = {
            let mut state = self.state();
            state.queries.push((Instant::now(), keys.clone()));
            let fails = state.is_down || keys.iter().any(|key| state.poisoned.contains(key));
            let row = |key: &u32| Some((*key, *state.rows.get(key)?));
            ((!fails).then(|| Vec::from_iter(keys.iter().filter_map(row))), state.latency)
        };
        sleep(latency).await;
        let tagged = |(key, row)| (key, Loaded::new(row).tag(format!("hundred:{}", key / 100)));
        Ok(rows.ok_or(Down)?.into_iter().map(tagged).collect())
    }

    fn cache_with(&self, wall: &Seawall, settings: impl FnOnce(Settings) -> Settings) -> Rows {
        let table = self.clone();
        settings(wall.cache("rows").jitter(0.0))
            .build_with(Batched(|keys| table.load(keys)))
            .unwrap()
    }

    fn cache(&self, wall: &Seawall) -> Rows {
        self.cache_with(wall, |cache| cache)
    }

    /// Lets the cache list the keys, in pages of 64.
    fn listed(&self, cache: Settings) -> Settings {
        let table = self.clone();
        cache.origin_keys(async move |after: Option<u32>| {
            let page = Vec::from_iter(
                table
                    .state()
                    .rows
                    .range(after.map_or(0, |key| key + 1)..)
                    .map(|row| *row.0)
                    .take(64),
            );
            sleep(MS).await;
            Ok::<_, Infallible>(page)
        })
    }

    /// Waits until there have been so many queries.
    async fn asked(&self, count: usize) {
        until(|| self.queries() >= count).await;
    }
}

async fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < 60 * SECOND, "it never came about");
        sleep(MS).await;
    }
}

async fn load(rows: &Rows, key: u32) -> Read {
    rows.load(&key).await.map(plain)
}

async fn cached(rows: &Cache<u32, u32>, keys: impl IntoIterator<Item = u32>) -> Vec<Option<u32>> {
    rows.entries(&Vec::from_iter(keys)).get().await.unwrap().into_iter().map(plain).collect()
}

/// A task for each key, all at once.
async fn rush(rows: &Rows, keys: impl IntoIterator<Item = u32>) -> Vec<Read> {
    let start = |key| {
        let rows = rows.clone();
        tokio::spawn(async move { load(&rows, key).await })
    };
    results(keys.into_iter().map(start).collect()).await
}
