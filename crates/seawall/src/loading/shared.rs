//! A loading cache's parts, and the life of its background tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use seawall_monitor::{Metric, Report};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Progress;
use super::backlog::Backlog;
use super::gather::Gatherer;
use super::hot_keys::KeyLines;
use super::loader::{AnyLoader, Lister, Loader, erase};
use super::work::Chore;
use crate::builder::Settings;
use crate::cache::{Key, Value};
use crate::engine::Engine;
use crate::error::Error;

/// How long `shutdown` waits for the refresh queue.
const LAST_CHANCE: Duration = Duration::from_secs(2);
/// How long an active cache goes on with its queue after its last handle is dropped.
const AFTERLIFE: Duration = Duration::from_secs(60);

/// What a builder has been given that only a loading cache can use.
pub(crate) struct Extras<K> {
    pub lister: Option<Lister<K>>,
    pub key_lines: Option<KeyLines<K>>,
}

/// What the handles and the tasks share.
pub(super) struct Shared<K, V, E> {
    pub engine: Arc<Engine<K, V>>,
    pub settings: Settings,
    pub loader: AnyLoader<K, V, E>,
    pub lister: Option<Lister<K>>,
    pub key_lines: Option<KeyLines<K>>,
    pub batch_size: usize,
    pub gatherer: Gatherer<K, V, E>,
    /// Apart, so that a flood of misses cannot crowd out a changed key.
    pub due: Backlog<K>,
    pub wanted: Backlog<K>,
    pub scheduled: Backlog<K>,
    pub changed: Arc<Backlog<K>>,
    /// The keys that an active cache has warmed or refreshed, and a count of those with no room.
    pub published: Mutex<HashSet<K>>,
    pub unpublished: AtomicU64,
    /// How many calls of `refresh_tag` there have been, and how many have had their keys queued.
    pub tags_asked: watch::Sender<u64>,
    pub tags_queued: watch::Sender<u64>,
    pub may_save: AtomicBool,
    has_saved: AtomicBool,
    pub warmed: AtomicU64,
    pub last_error: Mutex<Option<Error<E>>>,
}

/// Ends the tasks when the last handle is dropped.
pub(super) struct Running<K: Key, V: Value, E: Send + Sync + 'static> {
    pub shared: Arc<Shared<K, V, E>>,
    tasks: JoinSet<()>,
    runtime: Handle,
}

/// A loading cache as its instance sees it.
pub(crate) trait Loading: Send + Sync {
    /// A tag whose entries are to be reloaded has been invalidated.
    fn reload_tags(&self);

    fn report(&self, report: &mut Report);

    fn shutdown(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>>;
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Running<K, V, E> {
    pub fn start<L: Loader<K, V, Error: Into<E>>>(
        engine: Arc<Engine<K, V>>,
        settings: Settings,
        loader: L,
        Extras { lister, key_lines }: Extras<K>,
        runtime: &Handle,
    ) -> Arc<Self> {
        let wall = engine.wall.clone();
        let changed = Arc::new(Backlog::new(settings.queue_capacity));
        engine.local.reclaimer.reloads.get_or_init(|| Arc::downgrade(&changed));
        let shared = Arc::new(Shared {
            loader: erase(loader, engine.origin.clone()),
            batch_size: if L::BATCHES { settings.batch_size } else { 1 },
            gatherer: Gatherer::default(),
            due: Backlog::new(settings.queue_capacity),
            wanted: Backlog::new(settings.queue_capacity),
            scheduled: Backlog::new(settings.queue_capacity),
            changed,
            published: Mutex::default(),
            unpublished: 0.into(),
            has_saved: false.into(),
            tags_asked: watch::Sender::new(0),
            tags_queued: watch::Sender::new(0),
            may_save: false.into(),
            warmed: 0.into(),
            last_error: Mutex::new(None),
            engine,
            settings,
            lister,
            key_lines,
        });

        let (mut tasks, _inside) = (JoinSet::new(), runtime.enter());
        let [due, wanted, scheduled, changed] = [(); 4].map(|()| shared.clone());
        tasks.spawn(async move { due.work(&due.due, Chore::Due).await });
        tasks.spawn(async move { wanted.work(&wanted.wanted, Chore::Wanted).await });
        tasks.spawn(async move { scheduled.work(&scheduled.scheduled, Chore::Wanted).await });
        tasks.spawn(async move { changed.work(&changed.changed, Chore::Changed).await });
        tasks.spawn(shared.clone().reload_tags());
        if let Some(period) = shared.settings.refresh_every {
            tasks.spawn(shared.clone().refresh_held(period));
            let unready = shared.lister.as_ref().map(|_| wall.readiness().hold());
            tasks.spawn(shared.clone().refresh_published(period, unready));
        }
        if let Some(period) = shared.settings.filter {
            tasks.spawn(shared.clone().rebuild_filter(period, wall.readiness().hold()));
            tasks.spawn(shared.clone().follow_journals());
        }
        if shared.settings.hot_keys.is_some() {
            tasks.spawn(shared.clone().restore(wall.readiness().hold()));
        }
        wall.add_loading(Arc::<Shared<K, V, E>>::downgrade(&shared));
        Arc::new(Self { shared, tasks, runtime: runtime.clone() })
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    pub fn progress(&self) -> Progress {
        let backlogs = [&self.due, &self.wanted, &self.scheduled, &*self.changed];
        let filter = self.engine.filter.as_ref();
        Progress {
            warmed: self.warmed.load(Relaxed),
            queued: backlogs.iter().map(|backlog| backlog.len()).sum(),
            dropped: backlogs.iter().map(|backlog| backlog.counts().refused).sum::<u64>()
                + self.unpublished.load(Relaxed),
            filtering: filter.is_some_and(|filter| filter.is_whole()),
            filtered: filter.map_or(0, |filter| filter.answered.load(Relaxed)),
        }
    }

    pub async fn refreshed(&self) {
        let asked = *self.tags_asked.borrow();
        let _sender_is_here =
            self.tags_queued.subscribe().wait_for(|queued| *queued >= asked).await.is_ok();
        self.changed.down_to(0).await;
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Loading for Shared<K, V, E> {
    fn reload_tags(&self) {
        self.tags_asked.send_modify(|asked| *asked += 1);
    }

    fn report(&self, report: &mut Report) {
        let Progress { queued, dropped, .. } = self.progress();
        report.put(Metric::RefreshQueue, &[&self.engine.name], queued as f64);
        report.put(Metric::RefreshesDropped, &[&self.engine.name], dropped as f64);
    }

    fn shutdown(self: Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            let is_refreshed = timeout(LAST_CHANCE, self.refreshed()).await.is_ok();
            let shared = self.clone();
            let saved = tokio::task::spawn_blocking(move || shared.save_hot_keys()).await;
            self.has_saved.store(true, Relaxed);
            // Any other cache's changed keys are invalid already, and the next read loads them.
            if !is_refreshed && self.settings.is_active() {
                return Err(Error::Unloaded(self.changed.len().max(1) as u64));
            }
            saved.unwrap_or_else(|stopped| Err(Error::NotSaved(stopped.to_string())))
        })
    }
}

/// A server usually drops its handles before it calls `shutdown`.
impl<K: Key, V: Value, E: Send + Sync + 'static> Drop for Running<K, V, E> {
    fn drop(&mut self) {
        let shared = self.shared.clone();
        if !shared.has_saved.swap(true, Relaxed)
            && let Err(error) = shared.save_hot_keys()
        {
            tracing::warn!(cache = shared.engine.name, %error);
        }
        if !shared.settings.is_active() {
            return shared.engine.wall.remove_loading(&*shared);
        }
        let tasks = std::mem::take(&mut self.tasks);
        self.runtime.spawn(async move {
            let _until_the_end = tasks;
            if timeout(AFTERLIFE, shared.refreshed()).await.is_err() {
                let (cache, left) = (&shared.engine.name, shared.changed.len());
                tracing::warn!(cache, left, "a dropped cache gave up on its changed keys");
            }
        });
    }
}
