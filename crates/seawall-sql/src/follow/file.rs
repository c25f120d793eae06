//! `[follow]` in `seawall.toml`.

use std::path::Path;

use seawall::Seawall;
use seawall_remote::file::value::{any_url, duration, list, text, truth};
use seawall_remote::file::{self, Mistake, Table, Value};

use super::setup::{check_name, parse_url};
use super::{FollowError, Follower, Rule};

const KEY: &str = r#"[{ cache = "articles", key = ["id"] }]"#;

pub fn read(wall: &Seawall, path: &Path) -> Result<Follower, FollowError> {
    let take = |file: &mut Table<'_>| match file.section("follow")? {
        Some(section) => follower(wall, section),
        None => {
            Err(Mistake(format!("{} needs a [follow] with the database's `url`", path.display())))
        }
    };
    file::read(path, take).map_err(|Mistake(text)| FollowError::Config(text))
}

fn follower(wall: &Seawall, mut section: Table<'_>) -> Result<Follower, Mistake> {
    let url = section.take("url", |value| {
        let url = any_url(value, "mysql://seawall@127.0.0.1:3306/news")?;
        parse_url(&url).map(|_| url)
    })?;
    let name = |value: &Value<'_>| text(value).and_then(|name| check_name(&name).map(|()| name));
    let (slot, publication) = (section.take("slot", name)?, section.take("publication", name)?);
    let lag = section.take("replica_lag", duration)?;
    let tables = section.tables("table", "[[follow.table]]")?;
    section.finish()?;
    let (url, _) = url.ok_or_else(|| section.place.error("[follow] needs the database's `url`"))?;
    Ok(Follower {
        slot: slot.map(|(name, _)| name),
        publication: publication.map(|(name, _)| name),
        replica_lag: lag.map(|(lag, _)| lag).unwrap_or_default(),
        rules: tables.into_iter().map(rule).collect::<Result<_, _>>()?,
        ..Follower::new(wall, &url)
    })
}

fn rule(mut table: Table<'_>) -> Result<Rule, Mistake> {
    let name = table.take("name", text)?;
    let mut rule = Rule::table(name.as_ref().map_or("", |(name, _)| name));
    for (setting, add) in [("tags", Rule::tag as fn(Rule, &str) -> Rule), ("delete", Rule::delete)]
    {
        if let Some((templates, place)) = table.take(setting, |value| list(value, text))? {
            rule = templates.iter().fold(rule, |rule, template| add(rule, template));
            rule.actions.as_ref().map_err(|fault| place.error(fault))?;
        }
    }
    for (setting, add) in [
        ("invalidate", Rule::invalidate as fn(Rule, &str, Vec<String>) -> Rule),
        ("refresh", Rule::refresh),
    ] {
        for mut entry in table.tables(setting, KEY)? {
            let (cache, key) = (entry.take("cache", text)?, entry.take("key", key)?);
            entry.finish()?;
            let lacking = || entry.place.error(format_args!("`{setting}` takes {KEY}"));
            let ((cache, _), (key, place)) = cache.zip(key).ok_or_else(lacking)?;
            rule = add(rule, &cache, key);
            rule.actions.as_ref().map_err(|fault| place.error(fault))?;
        }
    }
    for (setting, set) in
        [("narrow", Rule::narrow as fn(Rule) -> Rule), ("exact_spelling", Rule::exact_spelling)]
    {
        if table.take(setting, truth)?.is_some_and(|(is_set, _)| is_set) {
            rule = set(rule);
        }
    }
    table.finish()?;
    name.map(|_| rule).ok_or_else(|| table.place.error("[[follow.table]] needs the table's `name`"))
}

/// A table of fields keeps the file's order.
fn key(value: &Value<'_>) -> Result<Vec<String>, String> {
    let Some(fields) = value.as_table() else { return list(value, text) };
    let mut fields = Vec::from_iter(fields);
    fields.sort_by_key(|(field, _)| field.span().start);
    let parts = fields
        .into_iter()
        .map(|(field, column)| Ok(format!("{field}={}", text(column.get_ref())?)));
    parts.collect()
}
