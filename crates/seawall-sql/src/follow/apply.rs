//! Carries changes out, and keeps at those that a server has not taken.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::FutureExt;
use futures_util::future::{join_all, join3};
use seawall::{Admin, Error, NamedCache};
use tokio::task::JoinSet;

use super::FollowError;
use super::changes::Changes;
use super::log::Followed;
use super::rule::Target;
use super::setup::Setup;
use super::watch::Kinds;

/// Past this many, a sweep stands in for the plain keys that are still to be deleted.
const MOST_UNDELETED: usize = 100_000;

pub struct Applier {
    setup: Arc<Setup>,
    admin: Admin,
    caches: HashMap<String, NamedCache>,
    /// For each action, which of its columns were last known to hold integers.
    integers: Vec<Vec<bool>>,
    undeleted: HashSet<String>,
    /// The actions whose plain keys must all go. That lists every key, so it has a task of its own,
    /// which returns those that it could not finish.
    unswept: BTreeSet<usize>,
    sweep: JoinSet<Vec<usize>>,
    /// How many restarts of the remote tier's nodes have been swept after.
    restarts: u64,
}

impl Applier {
    pub fn new(setup: Arc<Setup>) -> Followed<Self> {
        let (admin, mut caches) = (setup.wall.admin(), HashMap::new());
        for action in &setup.actions {
            let Target::Cache { name, refreshes, .. } = &action.target else { continue };
            let cache =
                admin.cache(name).map_err(|fault| FollowError::Config(fault.to_string()))?;
            caches.insert(name.clone(), cache);
            if *refreshes && !setup.loads(action) {
                tracing::warn!(
                    cache = name,
                    "this follower has no loader, so `refresh` only invalidates"
                );
            }
        }
        let integers =
            setup.actions.iter().map(|action| vec![false; action.columns.len()]).collect();
        let (undeleted, unswept, sweep) = Default::default();
        let restarts = setup.wall.remote_status().map_or(0, |remote| remote.restarts);
        Ok(Self { setup, admin, caches, integers, undeleted, unswept, sweep, restarts })
    }

    pub fn learn(&mut self, kinds: &Kinds) {
        for (integers, kinds) in self.integers.iter_mut().zip(kinds) {
            if let Ok(kinds) = kinds {
                *integers = kinds.iter().map(|kind| kind.is_integer()).collect();
            }
        }
    }

    /// Whatever does not reach a server stays queued: in the instance, or for plain keys here.
    /// Returns the causes of any broad invalidation beyond those in `changes`.
    pub async fn apply(&mut self, changes: &Changes) -> Vec<String> {
        let (mut cleared, mut every_tag) = (BTreeSet::new(), false);
        for action in &changes.broad {
            match &self.setup.actions[*action].target {
                Target::Cache { name, .. } => _ = cleared.insert(name),
                Target::Tag(_) => every_tag = true,
                Target::Plain(_) => _ = self.unswept.insert(*action),
            }
        }
        // A refresh may read a cached query, so the tags go first.
        let is_refresh = |action: &usize| {
            matches!(self.setup.actions[*action].target, Target::Cache { refreshes: true, .. })
        };
        let (late, early): (Vec<_>, Vec<_>) = changes.keys.keys().copied().partition(is_refresh);
        let tags = async {
            let _or_queued = match Vec::from_iter(&changes.tags) {
                _ if every_tag => self.admin.invalidate_every_tag().await,
                tags if tags.is_empty() => Ok(()),
                tags => self.setup.wall.invalidate_tags(&tags).await,
            };
        };
        let plain = async {
            match Vec::from_iter(changes.plain.iter().cloned()) {
                none if none.is_empty() => none,
                keys => self.admin.delete_plain(keys).await,
            }
        };
        let keys = join_all(early.into_iter().map(|action| self.invalidate(action, changes)));
        let ((), undeleted, mut unfit) = join3(tags, plain, keys).await;
        let _or_queued = join_all(cleared.into_iter().map(|name| self.caches[name].clear())).await;
        unfit.extend(
            join_all(late.into_iter().map(|action| self.invalidate(action, changes))).await,
        );
        self.owe(undeleted);
        self.start_sweep();
        unfit.into_iter().flatten().collect()
    }

    /// Returns why it had to clear the cache, if it did.
    async fn invalidate(&self, action: usize, changes: &Changes) -> Option<String> {
        let Target::Cache { name, refreshes, .. } = &self.setup.actions[action].target else {
            return None;
        };
        let keys = self.setup.keys(action, changes);
        let applied = match self.setup.attached.get(name) {
            Some(cache) => cache.invalidate(&keys, *refreshes).await,
            None => self.caches[name].invalidate(&keys).await,
        };
        let Err(Error::Invalid(fault)) = applied else { return None };
        let _or_queued = self.caches[name].clear().await;
        Some(format!("a rule does not fit the keys of cache {name:?}: {fault}"))
    }

    fn owe(&mut self, keys: Vec<String>) {
        self.undeleted.extend(keys);
        if self.undeleted.len() > MOST_UNDELETED {
            self.sweep_all();
        }
    }

    /// Returns whether there are any plain keys.
    fn sweep_all(&mut self) -> bool {
        let is_plain =
            |action: &usize| matches!(self.setup.actions[*action].target, Target::Plain(_));
        self.unswept.extend(self.setup.all().filter(is_plain));
        self.undeleted = HashSet::default();
        !self.unswept.is_empty()
    }

    fn start_sweep(&mut self) {
        if self.unswept.is_empty() || !self.sweep.is_empty() {
            return;
        }
        let (setup, integers) = (self.setup.clone(), self.integers.clone());
        let actions = std::mem::take(&mut self.unswept);
        self.sweep.spawn(async move {
            let mut unfinished = Vec::new();
            for action in actions {
                let Target::Plain(template) = &setup.actions[action].target else { continue };
                let (admin, prefix) = (setup.wall.admin(), template.prefix());
                match admin
                    .sweep_plain(prefix, |key| template.could_give(key, &integers[action]))
                    .await
                {
                    Ok(()) => {}
                    Err(Error::Config(fault)) => {
                        tracing::error!(
                            prefix,
                            "plain keys may be out of date until they expire: {fault}"
                        );
                    }
                    Err(_) => unfinished.push(action),
                }
            }
            unfinished
        });
    }

    /// Tries again what is left over.
    pub async fn retry(&mut self) {
        // Unlike entries, plain keys are believed when they come back from a snapshot or a replica.
        let restarts = self.setup.wall.remote_status().map_or(0, |remote| remote.restarts);
        if std::mem::replace(&mut self.restarts, restarts) != restarts && self.sweep_all() {
            tracing::warn!(
                "a cache node has restarted, so every plain key that a rule deletes is being deleted"
            );
        }
        if let Some(Some(Ok(unfinished))) = self.sweep.join_next().now_or_never() {
            self.unswept.extend(unfinished);
        }
        self.start_sweep();
        if !self.undeleted.is_empty() {
            let left = self.admin.delete_plain(self.undeleted.drain().collect()).await;
            self.owe(left);
        }
    }

    /// Whether every server has taken all that has been applied.
    pub fn is_done(&self) -> bool {
        self.undeleted.is_empty()
            && self.unswept.is_empty()
            && self.sweep.is_empty()
            && self
                .setup
                .wall
                .remote_status()
                .is_none_or(|remote| (remote.queued, remote.restarts) == (0, self.restarts))
    }
}
