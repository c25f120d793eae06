//! An instance: what its caches share.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use seawall_local::sync::Mutex;
use seawall_local::{Clock, Sweep, Sweeper};
use seawall_monitor::{Monitor, Report, Source};

use crate::admin::Admin;
use crate::builder::CacheBuilder;
use crate::cache::{Key, Value};
use crate::config::File;
use crate::error::{Error, refuse};
use crate::load::Load;
use crate::loading::Loading;
use crate::origin::{Guard, Limits, OriginBuilder};
use crate::readiness::Readiness;
use crate::registry::Registry;
use crate::remote::{Remote, RemoteStatus};
use crate::tags::Tags;
use crate::wall_builder::SeawallBuilder;

/// An instance of Seawall: caches that share tags, origins and a sweeper thread. Make one per
/// process and clone it; two instances share only the remote tier, if they have one.
#[derive(Clone)]
pub struct Seawall(Arc<Instance>);

struct Instance {
    clock: Clock,
    sweeper: Sweeper,
    tags: Arc<Tags>,
    remote: Option<Arc<Remote>>,
    registry: Registry,
    origins: Mutex<BTreeMap<String, Arc<Guard>>>,
    loading: Mutex<Vec<Weak<dyn Loading>>>,
    readiness: Readiness,
    file: File,
    monitor: Monitor,
}

impl Seawall {
    /// With no `clock`, it uses the system's and has a sweeper thread.
    pub(crate) fn new(
        clock: Option<Clock>,
        tags: Arc<Tags>,
        remote: Option<Arc<Remote>>,
        file: File,
    ) -> Self {
        let instance = Arc::new(Instance {
            sweeper: if clock.is_some() { Sweeper::manual() } else { Sweeper::background() },
            clock: clock.unwrap_or_default(),
            tags,
            remote,
            registry: Registry::default(),
            origins: Mutex::default(),
            loading: Mutex::default(),
            readiness: Readiness::default(),
            file,
            monitor: Monitor::default(),
        });
        instance.monitor.watch(Arc::<Instance>::downgrade(&instance));
        instance.sweeper.add(Arc::<Instance>::downgrade(&instance));
        Self(instance)
    }

    /// An instance that caches in this process alone, and needs no server.
    pub fn local() -> Self {
        Self::builder().local()
    }

    /// An instance whose caches share the servers at `url` with every other that uses them:
    /// `redis://127.0.0.1:6379`, `memcached://127.0.0.1:11211`, or another form in docs/remote.md.
    ///
    /// It waits up to 2 s for the servers. If they are down it starts without them, and uses them
    /// once they answer. Its connections run on the current Tokio runtime, which must stay running.
    ///
    /// # Errors
    /// [`Error::Config`] for a bad URL, password, certificate or permission.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::builder().connect(url).await
    }

    /// An instance as a `seawall.toml` describes it: its servers, if it has any, and the settings of
    /// origins and caches by name. Those win over the code's. docs/configuration.md has the format.
    ///
    /// # Errors
    /// [`Error::Config`], with the line, for anything in the file that is unknown or out of range.
    /// Otherwise as [`connect`](Self::connect).
    pub async fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().file(path)?.start().await
    }

    /// Starts an instance with settings.
    pub fn builder() -> SeawallBuilder {
        SeawallBuilder::default()
    }

    /// Starts building the cache called `name`.
    pub fn cache<K: Key, V: Value>(&self, name: impl Into<String>) -> CacheBuilder<K, V> {
        CacheBuilder::new(self.clone(), name.into())
    }

    /// Starts setting the limits of the origin called `name`. Build it before the caches that
    /// name it; an origin that is only named has the defaults.
    pub fn origin(&self, name: impl Into<String>) -> OriginBuilder {
        OriginBuilder::new(self.clone(), name.into())
    }

    /// Invalidates every entry that carries `tag`, in every cache and instance, and every
    /// running load that has or will gain it. The cost does not depend on how many there are.
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), Error> {
        self.invalidate_tags(&[tag.as_ref()]).await
    }

    /// As [`invalidate_tag`](Self::invalidate_tag) for each, in as many round trips as for one.
    pub async fn invalidate_tags(&self, tags: &[impl AsRef<str>]) -> Result<(), Error> {
        let here = || tags.iter().for_each(|tag| self.0.tags.invalidate(tag.as_ref()));
        self.invalidate_tags_by(tags, here).await
    }

    /// Invalidates `tag`, and has each [`LoadingCache`](crate::LoadingCache) of this instance queue
    /// the keys that its local tier held with it, to be loaded again.
    pub async fn refresh_tag(&self, tag: impl AsRef<str>) -> Result<(), Error> {
        let tag = tag.as_ref();
        let here = || {
            self.0.tags.reload(tag);
            self.0.tags.invalidate(tag);
            self.loading().iter().for_each(|cache| cache.reload_tags());
        };
        self.invalidate_tags_by(&[tag], here).await
    }

    async fn invalidate_tags_by(
        &self,
        tags: &[impl AsRef<str>],
        here: impl FnOnce(),
    ) -> Result<(), Error> {
        if let Some(remote) = &self.0.remote {
            return Box::pin(remote.invalidate_tags(tags, here)).await;
        }
        here();
        Ok(())
    }

    /// Invalidates `tag`, and then removes its entries' bytes from the remote tier and this
    /// instance, for a takedown. Returns how many remote entries there were. It reads the whole
    /// namespace, so unlike `invalidate_tag` its cost grows with the cache.
    pub async fn purge_tag(&self, tag: impl AsRef<str>) -> Result<usize, Error> {
        let tag = tag.as_ref();
        let invalidated = self.invalidate_tag(tag).await;
        self.sweep();
        let Some(remote) = &self.0.remote else { return Ok(0) };
        let unpurged =
            |cause: String| Error::Unavailable(format!("the tag's bytes were not purged: {cause}"));
        invalidated.map_err(|queued| unpurged(queued.to_string()))?;
        remote.purge_tag(tag).await.map_err(|fault| unpurged(fault.to_string()))
    }

    /// Whether this is called from a loader, whose entry inherits the tags of whatever it reads.
    pub fn is_loading(&self) -> bool {
        Load::current().is_some()
    }

    /// For programs that invalidate caches whose types they do not know.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    /// The instance's metrics, and with the feature `dashboard` a router that serves them. They reach
    /// the `metrics` facade without this.
    pub fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    /// How the remote tier is doing, if there is one.
    pub fn remote_status(&self) -> Option<RemoteStatus> {
        self.0.remote.as_deref().map(Remote::status)
    }

    /// For a health check: whether no [warm-up](crate::LoadingCache::warm) is under way. Saved hot
    /// keys, and the first listing for a filter or a schedule, count as warm-ups.
    pub fn is_ready(&self) -> bool {
        self.0.readiness.is_ready()
    }

    /// Waits until the instance [is ready](Self::is_ready).
    pub async fn ready(&self) {
        self.0.readiness.ready().await;
    }

    /// Reclaims expired and invalidated entries now, on this thread, calls their listeners, and brings
    /// the `metrics` facade up to date.
    pub fn sweep(&self) {
        self.0.sweeper.sweep();
    }

    /// Finishes pending work before the process exits: removal listeners hear of every entry that
    /// has expired or been invalidated, refresh queues and then queued invalidations get up to 2 s
    /// each, and hot keys are saved. The caches stay usable.
    ///
    /// # Errors
    /// [`Error::Unapplied`] with the invalidations that are left, which are lost if the process
    /// exits. Otherwise [`Error::Unloaded`] for an active cache's queue, or [`Error::NotSaved`].
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.sweep();
        let finished =
            join_all(Vec::from_iter(self.loading().into_iter().map(Loading::shutdown))).await;
        if let Some(remote) = &self.0.remote {
            remote.drain().await?;
        }
        finished.into_iter().collect()
    }

    pub(crate) fn file(&self) -> &File {
        &self.0.file
    }

    pub(crate) fn readiness(&self) -> &Readiness {
        &self.0.readiness
    }

    pub(crate) fn add_loading(&self, cache: Weak<dyn Loading>) {
        let mut loading = self.0.loading.lock();
        loading.retain(|cache| cache.strong_count() > 0);
        loading.push(cache);
    }

    pub(crate) fn remove_loading(&self, cache: &dyn Loading) {
        self.0.loading.lock().retain(|other| !std::ptr::addr_eq(other.as_ptr(), cache));
    }

    fn loading(&self) -> Vec<Arc<dyn Loading>> {
        self.0.loading.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn remote(&self) -> Option<&Arc<Remote>> {
        self.0.remote.as_ref()
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(crate) fn sweeper(&self) -> &Sweeper {
        &self.0.sweeper
    }

    pub(crate) fn tags(&self) -> &Arc<Tags> {
        &self.0.tags
    }

    /// The origin called `name`, made with the file's limits or the defaults if it is new.
    pub(crate) fn guard(&self, name: &str) -> Arc<Guard> {
        let limits = || self.0.file.origin(name, Limits::default());
        let new = || Arc::new(Guard::new(name, limits(), self.clock().clone()));
        self.0.origins.lock().entry(name.into()).or_insert_with(new).clone()
    }

    pub(crate) fn add_guard(&self, name: &str, limits: Limits) -> Result<Arc<Guard>, Error> {
        let limits = self.0.file.origin(name, limits);
        limits.check(name)?;
        let mut origins = self.0.origins.lock();
        let late = "it is already in use; build it once, before the caches that name it";
        refuse("origin", name, &[(origins.contains_key(name), late)])?;
        let guard = Arc::new(Guard::new(name, limits, self.clock().clone()));
        origins.insert(name.into(), guard.clone());
        Ok(guard)
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.0.registry
    }
}

impl Source for Instance {
    fn report(&self, report: &mut Report) {
        self.registry.report(report, |report| {
            let loading = self.loading.lock().clone();
            loading.iter().filter_map(Weak::upgrade).for_each(|cache| cache.report(report));
        });
        self.origins.lock().values().for_each(|origin| origin.report(report));
        self.remote.iter().for_each(|remote| remote.report(report));
    }
}

impl Sweep for Instance {
    fn sweep(&self) {
        self.monitor.publish();
    }
}

impl fmt::Debug for Seawall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seawall").finish_non_exhaustive()
    }
}
