//! The thread that reclaims entries which nobody reads or overwrites.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, ReentrantMutex};

const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Resting this many times as long as the last pass took keeps sweeping under 3% of a core.
const REST_PER_WORK: u32 = 33;

/// Housekeeping that a [`Sweeper`] repeats.
pub trait Sweep: Send + Sync {
    /// Does one pass.
    fn sweep(&self);
}

/// Frees the expired and removed entries of any number of caches. Reads check expiry themselves,
/// so a late sweep costs memory and never serves an old value.
#[derive(Clone)]
pub struct Sweeper {
    jobs: Arc<Jobs>,
    /// The thread ends when the last clone of this is dropped.
    _running: Option<mpsc::Sender<()>>,
}

#[derive(Default)]
struct Jobs {
    list: Mutex<Vec<Weak<dyn Sweep>>>,
    /// Held throughout a pass. A listener may ask for another.
    pass: ReentrantMutex<()>,
}

impl Sweeper {
    /// Starts a thread that sweeps twice a second. After a pass of over 15 ms it rests for
    /// longer, up to 10 s.
    ///
    /// # Panics
    /// If the system cannot start a thread.
    pub fn background() -> Self {
        let jobs = Arc::new(Jobs::default());
        let (running, stopped) = mpsc::channel();
        let sweeper = Self { jobs: jobs.clone(), _running: Some(running) };
        let work = move || {
            let mut rest = SHORTEST_REST;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let _pass = jobs.pass.lock();
                for job in jobs.live() {
                    // The panic hook has reported a listener's panic; other caches still need us.
                    let _ = catch_unwind(AssertUnwindSafe(move || job.sweep()));
                }
                rest = (began.elapsed() * REST_PER_WORK).clamp(SHORTEST_REST, LONGEST_REST);
            }
        };
        let thread = thread::Builder::new().name("seawall-sweeper".into());
        thread.spawn(work).expect("the system refused to start the cache's sweeper thread");
        sweeper
    }

    /// A sweeper with no thread, which works only when [`sweep`](Self::sweep) is called.
    pub fn manual() -> Self {
        Self { jobs: Arc::default(), _running: None }
    }

    /// Includes `job` in every pass for as long as it lives.
    pub fn add(&self, job: Weak<dyn Sweep>) {
        self.jobs.list.lock().push(job);
    }

    /// Does one pass now, on this thread, after any that is under way.
    pub fn sweep(&self) {
        let _pass = self.jobs.pass.lock();
        self.jobs.live().iter().for_each(|job| job.sweep());
    }
}

impl Jobs {
    fn live(&self) -> Vec<Arc<dyn Sweep>> {
        let mut jobs = self.list.lock();
        jobs.retain(|job| job.strong_count() > 0);
        jobs.iter().filter_map(Weak::upgrade).collect()
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweeper").finish_non_exhaustive()
    }
}
