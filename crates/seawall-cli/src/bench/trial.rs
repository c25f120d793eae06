//! The steps of a benchmark on one server.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use seawall::codec::Raw;
use seawall::{Cache, Seawall};

use crate::exit::Stop;
use crate::target::{DEADLINE, check_rights, trouble};

const CACHE: &str = "values";
const BATCH: u64 = 100;
/// The clock costs more than a local hit, so so many are timed together.
const LOCAL_STRETCH: u64 = 10_000;
const MOST_IN_FLIGHT: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Load {
    pub keys: u64,
    pub size: usize,
    pub tasks: u64,
    pub duration: Duration,
}

pub struct Figure {
    pub step: &'static str,
    /// Keys a second.
    pub rate: u64,
    /// Of a whole call.
    pub median: Option<Duration>,
    pub p99: Option<Duration>,
}

pub struct Trial {
    /// Its URL's scheme and its nodes, and so no password.
    pub server: String,
    pub namespace: String,
    load: Load,
    /// Random, so that it does not compress.
    value: Vec<u8>,
    wall: Seawall,
    remote: Cache<u64, Vec<u8>>,
    /// The same entries, through another instance that has a local tier.
    tiered: Cache<u64, Vec<u8>>,
}

/// How a step goes through the keys.
#[derive(Clone, Copy)]
struct Course {
    tasks: u64,
    keys_per_call: u64,
    /// Whether it takes each key once, and not for the load's duration.
    is_once: bool,
}

impl Trial {
    pub async fn connect(url: &str, load: Load) -> Result<Self> {
        let namespace = format!("seawall-bench-{:016x}", fastrand::u64(..));
        let connect = || Seawall::builder().namespace(&namespace).deadline(DEADLINE).connect(url);
        let (wall, other) = tokio::try_join!(connect(), connect())?;
        if let Some(fault) = trouble(&wall) {
            bail!(fault);
        }
        check_rights(&wall).await?;
        let nodes = wall.remote_status().into_iter().flat_map(|status| status.nodes);
        let scheme = url.trim().split(':').next().unwrap_or_default();
        let server =
            format!("{scheme}://{}", Vec::from_iter(nodes.map(|node| node.name)).join(","));

        // Should this process be killed, the entries outlive it by no more than this.
        let ttl = Duration::from_secs(600) + 10 * load.duration;
        wall.origin(CACHE).max_loads(load.tasks as usize).build()?;
        let remote = wall.cache(CACHE).codec(Raw).ttl(ttl).remote_only().build()?;
        let tiered = other.cache(CACHE).codec(Raw).ttl(ttl).capacity(load.keys as usize).build()?;
        let value = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(load.size));
        Ok(Self { server, namespace, load, value, wall, remote, tiered })
    }

    /// `begins` is told of each step.
    pub async fn measure(&self, begins: impl Fn(&'static str)) -> Result<Vec<Figure>> {
        let Self { load, value, remote, tiered, .. } = self;
        let crowd = Course { tasks: load.tasks, keys_per_call: 1, is_once: false };
        let (once, batch) = (Course { is_once: true, ..crowd }, BATCH.min(load.keys));
        let batchers = (load.keys / batch).min(MOST_IN_FLIGHT / (batch * load.size as u64 + 1));
        let batches =
            Course { tasks: batchers.clamp(1, load.tasks), keys_per_call: batch, ..crowd };
        let read = async |cache: &Cache<u64, Vec<u8>>, key| {
            cache.get_or_load(&key, || async { Ok::<_, Infallible>(Some(value.clone())) }).await?;
            Ok(())
        };
        let hit = async |key| read(remote, key).await;
        let hit_many = async |first| {
            let keys = Vec::from_iter((first..first + batch).map(|key| key % load.keys));
            let load = |keys: Vec<u64>| async {
                Ok::<_, Infallible>(keys.into_iter().map(|key| (key, value.clone())))
            };
            Ok(remote.entries(&keys).or_load(load).await.map(drop)?)
        };
        let hit_locally = async |mut key| {
            for _ in 0..LOCAL_STRETCH {
                read(tiered, key).await?;
                key = if key + 1 == load.keys { 0 } else { key + 1 };
            }
            tokio::task::yield_now().await;
            Ok(())
        };

        let mut figures = vec![
            self.step("miss, load and store", once, &begins, hit).await?,
            self.step("remote hit, one caller", Course { tasks: 1, ..crowd }, &begins, hit).await?,
            self.step("remote hit", crowd, &begins, hit).await?,
            self.step("remote hits, 100 to a call", batches, &begins, hit_many).await?,
        ];
        self.step("filling the local tier", once, &begins, async |key| read(tiered, key).await)
            .await?;
        let stretches = Course { tasks: 1, keys_per_call: LOCAL_STRETCH, is_once: false };
        let local = self.step("local hit", stretches, &begins, hit_locally).await?;
        figures.push(Figure { median: None, p99: None, ..local });
        figures.push(
            self.step("set", crowd, &begins, async |key| {
                Ok(remote.set(&key, value.clone()).await?)
            })
            .await?,
        );
        figures.push(
            self.step("invalidate", once, &begins, async |key| Ok(remote.invalidate(&key).await?))
                .await?,
        );
        Ok(figures)
    }

    async fn step(
        &self,
        step: &'static str,
        Course { tasks, keys_per_call, is_once }: Course,
        begins: &impl Fn(&'static str),
        call: impl AsyncFn(u64) -> Result<()>,
    ) -> Result<Figure> {
        begins(step);
        let (done, times) = (Cell::new(0), RefCell::new(Histogram::<u64>::new(3)?));
        let (began, keys) = (Instant::now(), self.load.keys);
        let caller = async || -> Result<()> {
            let mut now = Instant::now();
            while if is_once {
                done.get() < keys
            } else {
                now < began + self.load.duration || done.get() == 0
            } {
                call(done.replace(done.get() + keys_per_call) % keys).await?;
                let called = std::mem::replace(&mut now, Instant::now());
                times.borrow_mut().record((now - called).as_nanos() as u64)?;
                // Calls that fail at once never wait, and would keep an interruption from being seen.
                tokio::task::consume_budget().await;
            }
            Ok(())
        };
        try_join_all((0..tasks).map(|_| caller())).await?;
        let rate = (done.get() as f64 / began.elapsed().as_secs_f64()) as u64;
        self.check()?;
        let time =
            |quantile| Some(Duration::from_nanos(times.borrow().value_at_quantile(quantile)));
        Ok(Figure { step, rate, median: time(0.5), p99: time(0.99) })
    }

    /// A read that the server did not answer is served all the same, and would pass for a fast hit.
    fn check(&self) -> Result<()> {
        let (remote, tiered) = (self.remote.stats(), self.tiered.stats());
        let is_lost = remote.remote_faults + tiered.remote_faults > 0;
        ensure!(!is_lost, Stop::Unreachable("it stopped answering, or is full".into()));
        ensure!(remote.not_stored == 0, "it refused some values; lower --size or --keys");
        ensure!(
            remote.loads + tiered.loads <= self.load.keys,
            "it evicted some entries; lower --keys or --size"
        );
        Ok(())
    }

    /// By name, since a proxy cannot list keys.
    pub async fn remove(&self) -> Result<()> {
        for first in (0..self.load.keys).step_by(1000) {
            let keys = Vec::from_iter(first..self.load.keys.min(first + 1000));
            self.remote.entries(&keys).invalidate().await?;
        }
        self.remote.clear().await?;
        Ok(self.wall.shutdown().await?)
    }
}
