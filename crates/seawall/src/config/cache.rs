//! `[cache.NAME]`, where the name may be a pattern.

use std::time::Duration;

use seawall_remote::file::value::{
    bytes, choice, count, declared, duration, fraction, period, text, truth,
};
use seawall_remote::file::{Mistake, Place, Table, warn_of_slip};
use wildmatch::WildMatch;

use super::rules::{Fit, Reader, Rule};
use crate::builder::Settings;

/// The first keys that are read decide which of the others apply.
const DECIDING: usize = 3;

const ACTIVE: &str = "the cache is active, and nothing in it expires";

/// A cache that is being built.
pub(crate) struct Draft {
    pub settings: Settings,
    /// Whether it is to keep nothing in the remote tier.
    pub is_local: bool,
    pub pool: Option<String>,
    pub code: Code,
    /// Whether it only stands for any cache, so that one section can be checked alone.
    pub is_trial: bool,
}

/// What the application has given a cache, which the file cannot change.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub has_serde: bool,
    pub is_connected: bool,
    pub has_weigher: bool,
    pub has_listener: bool,
    pub has_loader: bool,
    pub has_origin_keys: bool,
    pub has_hot_keys: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Tiers {
    Local,
    Remote,
    Both,
}

pub(super) struct Section {
    name: String,
    pattern: Option<WildMatch>,
    place: Place,
    pub pool: Option<String>,
    rules: Vec<Rule<Draft>>,
}

fn require(holds: bool, otherwise: &'static str) -> Fit {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Draft {
    pub fn trial(name: &str) -> Self {
        let code = Code {
            has_serde: true,
            is_connected: true,
            has_weigher: false,
            has_listener: false,
            has_loader: true,
            has_origin_keys: true,
            has_hot_keys: true,
        };
        let settings = Settings { codec: Some(""), ..Settings::new(name) };
        Self { settings, is_local: false, pool: None, code, is_trial: true }
    }

    fn set_tiers(&mut self, tiers: Tiers) -> Fit {
        let Self { settings, code, .. } = self;
        require(tiers == Tiers::Local || code.has_serde, "the code builds the cache `local_only`")?;
        if tiers == Tiers::Remote {
            require(!code.has_listener, "the code listens for removals from the local tier")?;
        }
        (self.is_local, settings.remote_only) =
            (tiers == Tiers::Local, tiers == Tiers::Remote && code.is_connected);
        Ok(())
    }

    fn local(&mut self) -> Result<&mut Settings, &'static str> {
        require(!self.settings.remote_only, "the cache has no local tier")?;
        Ok(&mut self.settings)
    }

    fn expiring(&mut self) -> Result<&mut Settings, &'static str> {
        require(!self.settings.is_active(), ACTIVE)?;
        Ok(&mut self.settings)
    }

    /// Drops what the code has set that a choice of the file's leaves no use for.
    fn give_way(&mut self, before: &Settings) {
        let settings = &mut self.settings;
        if settings.remote_only && !before.remote_only {
            (settings.entries, settings.bytes, settings.idle, settings.hot_keys) =
                (None, None, None, None);
        }
        if settings.is_active() && !before.is_active() {
            (settings.ttl, settings.idle) = (None, None);
            (settings.while_revalidate, settings.if_error) = (Duration::ZERO, Duration::ZERO);
        }
    }
}

impl Section {
    pub fn read(
        name: &str,
        table: Table<'_>,
        origins: &[&str],
        pools: &[&str],
    ) -> Result<Self, Mistake> {
        let place = table.place.clone();
        let folder = place.folder();
        let mut read = Reader::new(table);

        let tiers = [("local", Tiers::Local), ("remote", Tiers::Remote), ("both", Tiers::Both)];
        read.fitting("tiers", |value| choice(value, &tiers), Draft::set_tiers)?;
        read.setting(
            "refresh_every",
            |value| duration(value).map(Some),
            |cache| &mut cache.settings.refresh_every,
        )?;
        read.fitting("active", truth, |cache, active| {
            let period = cache.settings.refresh_every.take_if(|_| !active);
            cache.settings.active = active;
            require(period.is_none() || !cache.is_trial, "`refresh_every` makes the cache active")
        })?;

        read.setting(
            "pool",
            |value| declared(value, "pool", pools).map(Some),
            |cache| &mut cache.pool,
        )?;
        read.setting(
            "route_by",
            |value| text(value).map(Some),
            |cache| &mut cache.settings.route_by,
        )?;
        read.setting(
            "origin",
            |value| declared(value, "origin", origins),
            |cache| &mut cache.settings.origin,
        )?;
        read.fitting("ttl", duration, |cache, ttl| {
            cache.expiring().map(|all| all.ttl = Some(ttl))
        })?;
        read.setting(
            "absent_ttl",
            |value| duration(value).map(Some),
            |cache| &mut cache.settings.absent_ttl,
        )?;
        read.setting("jitter", fraction, |cache| &mut cache.settings.jitter)?;
        read.fitting("stale_while_revalidate", duration, |cache, window| {
            cache.expiring().map(|all| all.while_revalidate = window)
        })?;
        read.fitting("stale_if_error", duration, |cache, window| {
            cache.expiring().map(|all| all.if_error = window)
        })?;
        read.fitting("idle", duration, |cache, idle| {
            cache.expiring()?;
            cache.local().map(|all| all.idle = Some(idle))
        })?;
        read.fitting("capacity", count, |cache, entries| {
            require(!cache.code.has_weigher, "the code bounds the cache by `max_bytes`")?;
            cache.local().map(|all| all.entries = Some(entries))
        })?;
        read.fitting("max_bytes", bytes, |cache, bytes| {
            require(
                cache.code.has_weigher || cache.is_trial,
                "the code gives the cache no weigher",
            )?;
            cache.local().map(|all| (all.entries, all.bytes) = (None, Some(bytes)))
        })?;

        // A service that only reads or invalidates a cache shares its file with the one that loads it.
        read.setting("batch_size", count, |cache| &mut cache.settings.batch_size)?;
        read.setting("gather", duration, |cache| &mut cache.settings.gather)?;
        read.setting("queue_capacity", count, |cache| &mut cache.settings.queue_capacity)?;
        read.setting("refresh_delay", duration, |cache| &mut cache.settings.refresh_delay)?;
        read.fitting("filter", period, |cache, period| {
            let Code { has_loader, has_origin_keys, .. } = cache.code;
            require(
                has_origin_keys || !has_loader || period.is_none(),
                "the code gives the cache no `origin_keys`",
            )?;
            cache.settings.filter = period.filter(|_| has_loader);
            Ok(())
        })?;
        let pattern = name.contains(['*', '?']).then(|| WildMatch::new(name));
        let is_exact = pattern.is_none();
        read.fitting("hot_keys", text, move |cache, file| {
            let Code { has_loader, has_hot_keys, .. } = cache.code;
            require(is_exact, "each cache needs a file of its own")?;
            require(has_hot_keys || !has_loader, "the code does not call `hot_keys`")?;
            cache.local().map(|all| all.hot_keys = Some(folder.join(file)).filter(|_| has_loader))
        })?;

        let mut trial = Draft::trial(name);
        let rules = read.finish(&mut trial, |cache| cache.settings.check(name, false))?;
        Ok(Self { name: name.into(), pattern, place, pool: trial.pool, rules })
    }

    /// A section overrides those that are less specific, and those that are as specific and earlier.
    fn specificity(&self) -> usize {
        match self.pattern {
            Some(_) => self.name.chars().filter(|letter| !matches!(letter, '*' | '?')).count(),
            None => usize::MAX,
        }
    }
}

/// The rules of the sections that match `name`, in the order in which they apply.
pub(super) fn rules<'s>(
    sections: &'s [Section],
    name: &str,
) -> Vec<(&'s Section, &'s Rule<Draft>)> {
    let matches = |section: &&Section| {
        section.pattern.as_ref().map_or(section.name == name, |pattern| pattern.matches(name))
    };
    let mut rules = Vec::new();
    for section in sections.iter().filter(matches) {
        rules.extend(section.rules.iter().map(|rule| (section, rule)));
    }
    rules.sort_by_key(|(section, rule)| (rule.rank > DECIDING, section.specificity()));
    rules
}

/// Applies the sections that match `name`. What a pattern sets is left out where it does not fit.
pub(super) fn apply(sections: &[Section], name: &str, cache: &mut Draft) -> Result<(), Mistake> {
    let (before, mut made_active) = (cache.settings.clone(), None);
    for (section, rule) in rules(sections, name) {
        match (rule.apply)(cache) {
            Err(reason) if section.pattern.is_none() => return Err(rule.misfit(reason)),
            Err(ACTIVE) if made_active.is_some_and(|by| by < section.specificity()) => {
                return Err(
                    rule.misfit("a broader section makes the cache active; add `active = false`")
                );
            }
            _ if rule.rank <= DECIDING && rule.key != "tiers" => {
                made_active = Some(section.specificity())
            }
            _ => {}
        }
    }
    cache.give_way(&before);

    let exact = sections.iter().filter(|section| section.pattern.is_none());
    warn_of_slip(
        "cache",
        name,
        &Vec::from_iter(exact.map(|section| (&*section.name, &section.place))),
    );
    Ok(())
}
