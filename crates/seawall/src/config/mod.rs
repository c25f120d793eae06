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
use self::table::{Place, Source, Table};
use self::value::{count, duration, pair, text, url};
use crate::error::Error;
use crate::origin::Limits;
use crate::remote::Settings;

const LARGEST: usize = 1 << 20;

/// What `[remote]` sets.
struct Connection {
    url: Option<String>,
    settings: Settings,
}

/// The default says nothing.
#[derive(Default)]
pub(crate) struct File {
    remote: Option<(Place, Vec<Rule<Connection>>)>,
    /// Names and URLs.
    pub pools: Vec<(String, String)>,
    origins: HashMap<String, Vec<Rule<Limits>>>,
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
        Ok(Self {
            remote: remote.map(read_remote).transpose()?,
            pools: pools.into_iter().map(read_pool).collect::<Result<_, _>>()?,
            origins: origins.into_iter().map(read_origin).collect::<Result<_, _>>()?,
            caches: caches.into_iter().map(cache).collect::<Result<_, _>>()?,
        })
    }

    fn connection(&self, settings: Settings) -> Connection {
        let mut connection = Connection { url: None, settings };
        self.remote.iter().for_each(|(_, rules)| apply(rules, &mut connection));
        connection
    }

    /// `None` if the file has no `[remote]`.
    pub fn url(&self) -> Result<Option<String>, Error> {
        let Some((place, _)) = &self.remote else { return Ok(None) };
        let url = self.connection(Settings::default()).url;
        url.map(Some)
            .ok_or_else(|| place.error("[remote] needs a `url`; for no server, remove the section"))
    }

    pub fn remote(&self, settings: Settings) -> Settings {
        self.connection(settings).settings
    }

    pub fn origin(&self, name: &str, mut limits: Limits) -> Limits {
        self.origins.get(name).inspect(|rules| apply(rules, &mut limits));
        limits
    }

    pub fn cache(&self, name: &str, cache: &mut Draft) -> Result<(), Error> {
        cache::apply(&self.caches, name, cache)
    }
}

fn apply<T>(rules: &[Rule<T>], target: &mut T) {
    rules.iter().for_each(|rule| _ = (rule.apply)(target));
}

fn read_remote(table: Table<'_>) -> Result<(Place, Vec<Rule<Connection>>), Error> {
    let (place, mut read) = (table.place.clone(), Reader::<Connection>::new(table));
    read.setting("url", |value| url(value).map(Some), |remote| &mut remote.url)?;
    read.setting("namespace", text, |remote| &mut remote.settings.namespace)?;
    read.setting("deadline", duration, |remote| &mut remote.settings.deadline)?;
    read.setting("coherence_bound", duration, |remote| &mut remote.settings.bound)?;
    let defaults = Connection { url: None, settings: Settings::default() };
    Ok((place, read.finish(defaults, |remote| remote.settings.check())?))
}

fn read_pool((name, mut table): (&str, Table<'_>)) -> Result<(String, String), Error> {
    let url = table.take("url", url)?;
    table.finish()?;
    let (url, _) = url.ok_or_else(|| table.place.error("a pool needs a `url`"))?;
    Ok((name.into(), url))
}

fn read_origin((name, table): (&str, Table<'_>)) -> Result<(String, Vec<Rule<Limits>>), Error> {
    let mut read = Reader::<Limits>::new(table);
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
    Ok((name.into(), read.finish(Limits::default(), |limits| limits.check(name))?))
}

/// It holds passwords.
impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File").finish_non_exhaustive()
    }
}
