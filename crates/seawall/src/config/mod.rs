//! `seawall.toml`. It is checked whole when it is read, and wins over the code.

mod cache;
mod rules;
mod table;
mod value;

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use toml::de::DeTable;

use self::cache::Section;
pub(crate) use self::cache::{Code, Draft};
use self::rules::{Reader, Rule};
use self::table::{Place, Source, Table, warn_of_slip};
use self::value::{count, duration, pair, text, url};
use crate::error::Error;
use crate::origin::Limits;
use crate::remote::Settings;

const LARGEST: usize = 1 << 20;

/// A server's URL, or why it has none. That matters only to an instance that connects to it.
type Url = Result<String, Error>;

type Origin = (Place, Vec<Rule<Limits>>);

/// The default says nothing.
#[derive(Default)]
pub(crate) struct File {
    pub url: Option<Url>,
    remote: Vec<Rule<Settings>>,
    pub pools: Vec<(String, Url)>,
    origins: HashMap<String, Origin>,
    caches: Vec<Section>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::Config(format!("{} cannot be read: {cause}", path.display()))
        };
        let mut text = String::new();
        let file = std::fs::File::open(path).map_err(|cause| unreadable(&cause))?;
        if file
            .take(LARGEST as u64 + 1)
            .read_to_string(&mut text)
            .map_err(|cause| unreadable(&cause))?
            > LARGEST
        {
            return Err(unreadable(&"it is over 1 MiB"));
        }
        let source = Arc::new(Source { path: path.into(), text });
        let place = |offset| Place { source: source.clone(), offset };
        let document = DeTable::parse(&source.text).map_err(|fault| {
            place(fault.span().map_or(0, |span| span.start))
                .error(format_args!("this is not TOML: {}", fault.message()))
        })?;

        let mut file = Table::new("the file".into(), place(0), document.get_ref())?;
        let (remote, pools) = (file.section("remote")?, file.named_sections("pool")?);
        let (origins, caches) = (file.named_sections("origin")?, file.named_sections("cache")?);
        file.finish()?;

        if let (None, Some((_, pool))) = (&remote, pools.first()) {
            return Err(pool
                .place
                .error("a pool needs a [remote] beside it, which holds the tags"));
        }
        let pool_names: Vec<_> = pools.iter().map(|(name, _)| *name).collect();
        let origin_names: Vec<_> = origins.iter().map(|(name, _)| *name).collect();
        let cache = |(name, table)| Section::read(name, table, &origin_names, &pool_names);
        let (url, remote) = remote.map(read_remote).transpose()?.unzip();
        Ok(Self {
            url,
            remote: remote.unwrap_or_default(),
            pools: pools.into_iter().map(read_pool).collect::<Result<_, _>>()?,
            origins: origins.into_iter().map(read_origin).collect::<Result<_, _>>()?,
            caches: caches.into_iter().map(cache).collect::<Result<_, _>>()?,
        })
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

    pub fn cache(&self, name: &str, cache: &mut Draft) -> Result<(), Error> {
        cache::apply(&self.caches, name, cache)
    }
}

fn apply<T>(rules: &[Rule<T>], target: &mut T) {
    rules.iter().for_each(|rule| _ = (rule.apply)(target));
}

fn read_url(table: &mut Table<'_>) -> Url {
    let url = table.take("url", url)?;
    url.map(|(url, _)| url)
        .ok_or_else(|| table.place.error("the section needs a `url`; for no server, remove it"))
}

fn read_remote(mut table: Table<'_>) -> Result<(Url, Vec<Rule<Settings>>), Error> {
    let (url, mut read) = (read_url(&mut table), Reader::<Settings>::new(table));
    read.setting("namespace", text, |remote| &mut remote.namespace)?;
    read.setting("deadline", duration, |remote| &mut remote.deadline)?;
    read.setting("coherence_bound", duration, |remote| &mut remote.bound)?;
    Ok((url, read.finish(Settings::default(), Settings::check)?))
}

fn read_pool((name, mut table): (&str, Table<'_>)) -> Result<(String, Url), Error> {
    let url = read_url(&mut table);
    table.finish().map(|()| (name.into(), url))
}

fn read_origin((name, table): (&str, Table<'_>)) -> Result<(String, Origin), Error> {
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
    Ok((name.into(), (place, read.finish(Limits::default(), |limits| limits.check(name))?)))
}

/// It holds passwords.
impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}
