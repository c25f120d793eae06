//! The origin, and the readers and writers of each instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use seawall::{Answer, Cache, Error, Loaded, Seawall};
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep, timeout};

use crate::MS;
use crate::history::{History, Moment, Reach, Read, Write};
use crate::servers::Network;

/// Key 0 has no tags. Odd keys declare theirs, and the other even ones learn theirs as they load.
pub const KEYS: usize = 5;
/// From this key on, rows are invalidated only by tag, and so pages can be built from them.
const PAGED: usize = 3;

/// Each row is the number of times that it has been written.
pub struct Origin {
    rows: [AtomicU64; KEYS],
    /// A `set` is right only if no other writer commits between its own commit and its call.
    writers: [RwLock<()>; KEYS],
    history: Arc<History>,
    is_stormy: bool,
}

#[derive(Debug)]
struct Down;

#[derive(Clone)]
pub struct Instance {
    pub number: usize,
    pub wall: Seawall,
    pub rows: Cache<usize, u64>,
    /// Each holds a row that its loader read through `rows`.
    pub pages: Cache<usize, u64>,
    pub network: Network,
    pub origin: Arc<Origin>,
}

fn tags(key: usize) -> Vec<String> {
    vec![format!("row:{key}"), "all".into()]
}

fn loaded(key: usize, row: u64) -> Loaded<u64> {
    let learnt = tags(key).into_iter().filter(|_| key > 0 && key.is_multiple_of(2));
    learnt.fold(Loaded::new(row), Loaded::tag)
}

impl Origin {
    pub fn new(history: Arc<History>, is_stormy: bool) -> Self {
        Self { rows: Default::default(), writers: Default::default(), history, is_stormy }
    }

    /// Reads at once and answers later, which is what lets a write overtake it.
    async fn load(&self, key: usize, asked: Moment, mut random: Rng) -> Result<Loaded<u64>, Down> {
        let row = self.rows[key].load(SeqCst);
        self.history.load(key, asked);
        let longest = if random.u8(..20) == 0 { 3000 } else { 80 };
        sleep(MS * random.u32(..longest)).await;
        if self.is_stormy && random.u8(..20) == 0 { Err(Down) } else { Ok(loaded(key, row)) }
    }

    /// Runs `work`, but in a storm sometimes cancels it.
    async fn impatiently<T>(&self, random: &mut Rng, work: impl Future<Output = T>) -> Option<T> {
        let cancels = self.is_stormy && random.u8(..8) == 0;
        timeout(if cancels { MS * random.u32(..100) } else { Duration::MAX }, work).await.ok()
    }
}

impl Instance {
    async fn row(
        &self,
        key: usize,
        asked: Moment,
        random: Rng,
    ) -> Result<Answer<u64>, Error<Down>> {
        let (entry, load) = (self.rows.entry(&key), || self.origin.load(key, asked, random));
        if key % 2 == 1 {
            entry.tags(|| tags(key)).read(load).await
        } else {
            entry.read(load).await
        }
    }

    pub async fn read(&self, key: usize, random: &mut Rng) {
        let (history, mut own) = (&self.origin.history, random.fork());
        let began = history.now();
        let note = |key, row: Option<&u64>, source| {
            row.inspect(|row| {
                history.read(Read { instance: self.number, key, began, row: **row, source })
            });
        };
        let outcome = match random.u8(..8) {
            0 => self
                .rows
                .get(&key)
                .await
                .map(|row| note(key, row.as_deref(), None))
                .map_err(Error::widen),
            1 => return note(key, self.rows.peek(&key, |row| *row).as_ref(), None),
            2 if key % 2 == 1 => {
                let keys = if random.bool() { [1, 3] } else { [3, 1] };
                let load = |keys: Vec<usize>| {
                    let row = |key| {
                        self.origin.load(key, began, own.fork()).map_ok(move |row| (key, row))
                    };
                    try_join_all(keys.into_iter().map(row).collect::<Vec<_>>())
                };
                let answers = self.rows.entries(&keys).tags(|key| tags(*key)).read(load).await;
                answers.map(|answers| {
                    keys.into_iter()
                        .zip(answers)
                        .for_each(|(key, one)| note(key, one.value.as_deref(), Some(one.source)));
                })
            }
            3 | 4 if key >= PAGED => {
                let render =
                    || async { Ok(self.row(key, began, own).await?.value.map(|row| *row)) };
                match self.pages.get_or_load(&key, render).await {
                    Err(Error::<Error<Down>>::Origin(inner)) => Err(Error::clone(&inner)),
                    Err(Error::FailedElsewhere | Error::BreakerOpen) => Err(Error::FailedElsewhere),
                    Err(other) => return history.failure(format!("{other:?}")),
                    Ok(page) => return note(key, page.as_deref(), None),
                }
            }
            _ => self
                .row(key, began, own)
                .await
                .map(|one| note(key, one.value.as_deref(), Some(one.source))),
        };
        match outcome {
            Err(Error::Origin(_) | Error::FailedElsewhere | Error::BreakerOpen)
                if self.origin.is_stormy => {}
            Err(other) => history.failure(format!("{other:?}")),
            Ok(()) => {}
        }
    }

    pub async fn keep_reading(self, mut random: Rng, end: Instant) {
        while Instant::now() < end {
            sleep(MS * random.u32(..60)).await;
            let (key, mut own) = (random.usize(..KEYS), random.fork());
            self.origin.impatiently(&mut random, self.read(key, &mut own)).await;
        }
    }

    pub async fn keep_writing(self, mut random: Rng, end: Instant) {
        let pace = random.u32(100..2000);
        while Instant::now() < end {
            sleep(MS * random.u32(..pace)).await;
            self.write(random.usize(..KEYS), &mut random).await;
        }
    }

    async fn write(&self, key: usize, random: &mut Rng) {
        let (origin, history) = (&self.origin, &self.origin.history);
        let kind =
            if key >= PAGED { random.u8(5..8) } else { random.u8(..if key == 0 { 5 } else { 8 }) };
        let _alone = if kind == 0 { Some(origin.writers[key].write().await) } else { None };
        let _among_others = if kind == 0 { None } else { Some(origin.writers[key].read().await) };

        let committed = AtomicU64::new(0);
        let commit = || {
            committed.store(origin.rows[key].fetch_add(1, SeqCst) + 1, SeqCst);
            loaded(key, committed.load(SeqCst))
        };
        let pauses = [(); 2].map(|()| MS * random.u32(..60));
        let slowly = || async {
            sleep(pauses[0]).await;
            let row = commit();
            sleep(pauses[1]).await;
            Ok(row)
        };
        let (entry, began) = (self.rows.entry(&key), history.now());
        let work = async {
            match (kind, key % 2 == 1) {
                (0, true) => entry.tags(|| tags(key)).set(commit()).await,
                (0, false) => entry.set(commit()).await,
                (1, true) => entry.tags(|| tags(key)).update(slowly).await.map(drop),
                (1, false) => entry.update(slowly).await.map(drop),
                _ => {
                    drop(commit());
                    match kind {
                        2 | 3 => self.rows.invalidate(&key).await,
                        4 => self.rows.clear().await,
                        _ => self.wall.invalidate_tag(&tags(key)[usize::from(kind == 7)]).await,
                    }
                }
            }
        };
        let is_applied = match origin.impatiently(random, work).await {
            Some(Ok(()) | Err(Error::NotStored(_))) => true,
            Some(Err(Error::Queued)) | None => false,
            Some(Err(other)) => return history.failure(format!("{other:?}")),
        };
        let reach = match kind {
            0..=3 => Reach::Key,
            5 | 6 => Reach::KeyAndLearners,
            _ => Reach::All,
        };
        let (row, ended) = (committed.load(SeqCst), history.now());
        history.write(Write {
            instance: self.number,
            key,
            row,
            reach,
            began,
            ended,
            applied: is_applied.then_some(ended),
        });
    }
}
