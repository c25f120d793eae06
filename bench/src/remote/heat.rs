//! Timing tasks that read for a while. The contestants take turns, as in the local races.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::task::{JoinSet, yield_now};

use super::median;

/// Local hits never wait, so a task yields after about this long to let the others run.
const LOCAL_STRETCH: Duration = Duration::from_micros(50);
/// The share of reads that the other tier may answer. A tiny local tier still hits now and then,
/// and a local entry may need revalidating. Such reads take time but are not counted.
const MOST_STRAYS: f64 = 0.01;

pub trait Reader: Send + Sync + 'static {
    /// Reads and decodes the articles `ids`. Anything but those very articles is an error.
    fn read(&self, task: usize, ids: Range<usize>) -> impl Future<Output = Result<()>> + Send;

    /// How many keys the remote tier has answered so far, by the best witness there is.
    fn remote_hits(&self) -> u64;
}

/// Checks what a [`Reader`] got.
#[inline]
pub fn expect(ids: Range<usize>, found: impl IntoIterator<Item = Option<usize>>) -> Result<()> {
    ensure!(found.into_iter().eq(ids.map(Some)), "a read missed, or got another's article");
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Course {
    pub keys: usize,
    pub keys_per_read: usize,
    /// Whether hits should come from the local tier.
    pub local: bool,
}

/// One task's part in a turn.
struct Lane {
    task: usize,
    tasks: usize,
    end: Instant,
}

type Start = dyn Fn(&mut JoinSet<Result<usize>>, Lane);

pub struct Entrant {
    name: &'static str,
    course: Course,
    start: Box<Start>,
    remote_hits: Box<dyn Fn() -> u64>,
}

impl Entrant {
    pub fn new(name: &'static str, course: Course, reader: impl Reader) -> Self {
        let reader = Arc::new(reader);
        let witness = reader.clone();
        Self {
            name,
            course,
            start: Box::new(move |set, lane| _ = set.spawn(run(reader.clone(), course, lane))),
            remote_hits: Box::new(move || witness.remote_hits()),
        }
    }

    /// Returns how many keys were read.
    async fn play(&self, tasks: usize, length: Duration) -> Result<usize> {
        let (mut set, end) = (JoinSet::new(), Instant::now() + length);
        (0..tasks).for_each(|task| (self.start)(&mut set, Lane { task, tasks, end }));
        set.join_all().await.into_iter().sum()
    }

    /// Returns hits per second from the intended tier.
    async fn turn(&self, tasks: usize, length: Duration) -> Result<f64> {
        if self.course.local {
            // Entries that sat unread during the others' turns may have lost their trust.
            self.play(self.course.keys, Duration::ZERO).await?;
        }
        let (before, began) = ((self.remote_hits)(), Instant::now());
        let reads = self.play(tasks, length).await? as f64;
        let seconds = began.elapsed().as_secs_f64();
        let remote = reads.min(((self.remote_hits)() - before) as f64);
        let strays = if self.course.local { remote } else { reads - remote };
        ensure!(strays <= reads * MOST_STRAYS, "the wrong tier gave {strays} of {reads} hits");
        Ok((reads - strays) / seconds)
    }
}

/// Goes round the task's own keys, so that no two tasks can share a read.
async fn run(reader: Arc<impl Reader>, course: Course, lane: Lane) -> Result<usize> {
    let Course { keys, keys_per_read, local } = course;
    let (first, stride) = (lane.task * keys_per_read, lane.tasks * keys_per_read);
    // A turn that always began at the first key would favour a cache that remembers it.
    let (mut next, mut count) = (first + fastrand::usize(..keys / stride) * stride, 0);
    // The clock costs more than a local hit, so it is read only between stretches.
    let mut stretch = 1;
    loop {
        let began = Instant::now();
        for _ in 0..stretch {
            reader.read(lane.task, next..next + keys_per_read).await?;
            count += keys_per_read;
            next = if next + stride + keys_per_read <= keys { next + stride } else { first };
        }
        let now = Instant::now();
        if now >= lane.end {
            return Ok(count);
        }
        if local {
            stretch <<= u32::from(now - began < LOCAL_STRETCH);
            yield_now().await;
        }
    }
}

/// Returns each entrant's keys per second in its median turn.
pub async fn race(
    entrants: &[Entrant],
    tasks: usize,
    rounds: usize,
    turn: Duration,
) -> Result<Vec<f64>> {
    let mut rates = vec![Vec::new(); entrants.len()];
    let (mut order, mut random) = (Vec::from_iter(0..entrants.len()), fastrand::Rng::with_seed(3));
    for entrant in entrants {
        entrant.play(tasks, turn / 4).await.context(entrant.name)?;
    }
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for &at in &order {
            rates[at].push(entrants[at].turn(tasks, turn).await.context(entrants[at].name)?);
        }
    }
    Ok(rates.into_iter().map(median).collect())
}
