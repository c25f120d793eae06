//! `seawall.toml`. It is checked whole when it is read, and wins over the code.

mod cache;
mod rules;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use seawall_remote::file::value::{count, duration, pair, text};
use seawall_remote::file::{self, Declared, Mistake, Place, Servers, Table, warn_of_slip};
use seawall_remote::{Pools, Store};

use self::cache::Section;
pub(crate) use self::cache::{Code, Draft};
use self::rules::{Reader, Rule};
use crate::error::Error;
use crate::origin::Limits;
use crate::remote::Settings;

type Origin = (Place, Vec<Rule<Limits>>);

/// The default says nothing.
#[derive(Default)]
pub(crate) struct File {
    servers: Servers,
    remote: Vec<Rule<Settings>>,
    origins: HashMap<String, Origin>,
    caches: Vec<Section>,
    /// Whether a pool that no cache names may be the proxy's.
    has_proxy: bool,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        file::read(path, Self::take).map_err(wrong)
    }

    fn take(file: &mut Table<'_>) -> Result<Self, Mistake> {
        let mut remote = file.section("remote")?;
        let servers = Servers::read(file, remote.as_mut())?;
        let (origins, caches) = (file.named_sections("origin")?, file.named_sections("cache")?);
        let origin_names: Vec<_> = origins.iter().map(|(name, _)| *name).collect();
        let cache = |(name, table)| Section::read(name, table, &origin_names, &servers.names());
        let file = Self {
            has_proxy: !file.named_sections("proxy")?.is_empty(),
            remote: remote.map(read_remote).transpose()?.unwrap_or_default(),
            origins: origins.into_iter().map(read_origin).collect::<Result<_, _>>()?,
            caches: caches.into_iter().map(cache).collect::<Result<_, _>>()?,
            servers,
        };
        let is_needed = !file.has_proxy || file.caches.iter().any(|cache| cache.pool.is_some());
        match (&file.servers.main, &file.servers.first_named) {
            (None, Some(pool)) if is_needed => {
                Err(pool.error("a pool needs a [remote] beside it, which holds the tags"))
            }
            _ => Ok(file),
        }
    }

    /// The pool of `[remote]`, if there is one, and those that are for caches.
    pub fn pools(&self) -> Result<Option<Pools>, Error> {
        let Some(main) = &self.servers.main else { return Ok(None) };
        // One store for each server, so that one on both sides of a migration is seen to be one.
        let identity = |url: &str| {
            seawall_remote::endpoint(url).map_or(url.trim().into(), |server| server.identity())
        };
        let mut stores = HashMap::<String, Arc<dyn Store>>::new();
        let mut open = |declared: &Declared| {
            let urls = declared.clone().map_err(wrong)?;
            for member in urls.members() {
                let store =
                    seawall_remote::open(&member.node).map_err(crate::wall_builder::unusable)?;
                stores.entry(identity(&member.node)).or_insert(store);
            }
            Ok::<_, Error>(urls.map(|member| stores[&identity(&member.node)].clone()))
        };
        let mut pools = Pools::from(open(main)?);
        for (name, declared) in &self.servers.named {
            let is_named = self.caches.iter().any(|cache| cache.pool.as_ref() == Some(name));
            if is_named || !self.has_proxy && !self.servers.sides.contains(name) {
                pools.named.push((name.clone(), open(declared)?));
            }
        }
        Ok(Some(pools))
    }

    pub fn remote(&self, mut settings: Settings) -> Settings {
        apply(&self.remote, &mut settings);
        settings
    }

    pub fn origin(&self, name: &str, mut limits: Limits) -> Limits {
        self.origins.get(name).inspect(|(_, rules)| apply(rules, &mut limits));
        let sections = self.origins.iter().map(|(name, (place, _))| (&**name, place));
        warn_of_slip("origin", name, &Vec::from_iter(sections));
        limits
    }

    /// The `pool` and the `route_by` of the cache called `name`.
    pub fn placement(&self, name: &str) -> (Option<String>, Option<String>) {
        let mut cache = Draft::trial(name);
        // Whatever does not fit is for the application that builds the cache to report.
        cache::rules(&self.caches, name).iter().for_each(|(_, rule)| _ = (rule.apply)(&mut cache));
        (cache.pool, cache.settings.route_by)
    }

    pub fn cache(&self, name: &str, cache: &mut Draft) -> Result<(), Error> {
        cache::apply(&self.caches, name, cache).map_err(wrong)
    }
}

fn apply<T>(rules: &[Rule<T>], target: &mut T) {
    rules.iter().for_each(|rule| _ = (rule.apply)(target));
}

fn wrong(Mistake(text): Mistake) -> Error {
    Error::Config(text)
}

fn read_remote(table: Table<'_>) -> Result<Vec<Rule<Settings>>, Mistake> {
    let mut read = Reader::<Settings>::new(table);
    read.setting("namespace", text, |remote| &mut remote.namespace)?;
    read.setting("deadline", duration, |remote| &mut remote.deadline)?;
    read.setting("coherence_bound", duration, |remote| &mut remote.bound)?;
    read.finish(&mut Settings::default(), Settings::check)
}

fn read_origin((name, table): (&str, Table<'_>)) -> Result<(String, Origin), Mistake> {
    let (place, mut read) = (table.place.clone(), Reader::<Limits>::new(table));
    read.setting("max_loads", count, |limits| &mut limits.max_loads)?;
    read.setting("max_wait", duration, |limits| &mut limits.max_wait)?;
    read.setting("max_queued", count, |limits| &mut limits.max_queued)?;
    read.setting("deadline", duration, |limits| &mut limits.deadline)?;
    read.fitting("break_after", pair, |limits, pair| {
        (limits.failures, limits.window) = pair;
        Ok(())
    })?;
    read.setting("cool_down", duration, |limits| &mut limits.cool_down)?;
    read.setting("background_rate", count, |limits| &mut limits.background_rate)?;
    Ok((name.into(), (place, read.finish(&mut Limits::default(), |limits| limits.check(name))?)))
}

/// It holds passwords.
impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}
