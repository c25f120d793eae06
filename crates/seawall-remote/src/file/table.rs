//! Reads a TOML table key by key, and says where and why a file is wrong.
//!
//! No message quotes a value or a line, either of which may hold a password.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Mistake;

pub(super) struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// A place in the file.
#[derive(Clone)]
pub struct Place {
    pub(super) source: Arc<Source>,
    pub(super) offset: usize,
}

impl Place {
    /// The folder that paths in the file start from.
    pub fn folder(&self) -> PathBuf {
        self.source.path.parent().map(Path::to_owned).unwrap_or_default()
    }

    pub(super) fn moved_to(&self, offset: usize) -> Self {
        Self { source: self.source.clone(), offset }
    }

    /// A mistake here.
    pub fn error(&self, fault: impl Display) -> Mistake {
        Mistake(format!("{self}: {fault}"))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Source { path, text } = &*self.source;
        let line = text.bytes().take(self.offset).filter(|byte| *byte == b'\n').count() + 1;
        write!(f, "{}, line {line}", path.display())
    }
}

type Entry<'t> = (&'t str, Place, &'t DeValue<'t>);

/// A section, less the keys that have been taken from it.
pub struct Table<'t> {
    /// As the file would write its header.
    title: String,
    /// Where it starts.
    pub place: Place,
    /// By their plain spelling.
    unread: BTreeMap<String, Entry<'t>>,
    known: Vec<&'static str>,
}

/// Letter case, and a hyphen or a space for an underscore, make no difference.
pub fn plain(word: &str) -> String {
    word.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The one of `known` that `word` is most likely a slip for.
fn nearest<'k>(word: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let word: String = plain(word).chars().take(200).collect();
    let score = |known: &'k str| {
        let known_plain = plain(known);
        let is_close = strsim::osa_distance(&word, &known_plain) <= word.len().div_ceil(3).min(2);
        let likeness = strsim::jaro_winkler(&word, &known_plain);
        (is_close || likeness > 0.88).then_some((likeness, known))
    };
    known.into_iter().filter_map(score).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// Other programs may share the file, so a section that is not used here is no error.
pub fn warn_of_slip(kind: &str, name: &str, sections: &[(&str, &Place)]) {
    let near = nearest(name, sections.iter().map(|(name, _)| *name));
    if sections.iter().all(|(other, _)| *other != name)
        && let Some((near, place)) = sections.iter().find(|(other, _)| Some(*other) == near)
    {
        tracing::warn!(
            "{kind} {name:?} has no section; is [{kind}.{near}] at {place} meant for it?"
        );
    }
}

/// What to write in place of `word`.
pub fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the choices are `{}`", known.join("`, `")),
    }
}

fn entries<'t>(table: &'t DeTable<'t>, source: &Arc<Source>) -> Vec<Entry<'t>> {
    let entry =
        |(key, value): (&'t Spanned<std::borrow::Cow<'t, str>>, &'t Spanned<DeValue<'t>>)| {
            (
                &**key.get_ref(),
                Place { source: source.clone(), offset: key.span().start },
                value.get_ref(),
            )
        };
    let mut entries: Vec<_> = table.iter().map(entry).collect();
    entries.sort_by_key(|(_, place, _)| place.offset);
    entries
}

impl<'t> Table<'t> {
    pub(super) fn new(
        title: String,
        place: Place,
        table: &'t DeTable<'t>,
    ) -> Result<Self, Mistake> {
        let mut unread = BTreeMap::new();
        for (key, place, value) in entries(table, &place.source) {
            if unread.insert(plain(key), (key, place.clone(), value)).is_some() {
                return Err(
                    place.error(format_args!("{title} has `{}` twice; remove one", plain(key)))
                );
            }
        }
        Ok(Self { title, place, unread, known: Vec::new() })
    }

    /// Lets keys pass that another part of Seawall reads.
    pub fn skip(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
        self.unread.retain(|key, _| !keys.contains(&&**key));
    }

    /// A key's value, if it is there. `parse` says what is wrong as the end of a sentence.
    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&'t DeValue<'t>) -> Result<T, String>,
    ) -> Result<Option<(T, Place)>, Mistake> {
        self.known.push(key);
        let Some((_, place, value)) = self.unread.remove(key) else { return Ok(None) };
        match parse(value) {
            Ok(value) => Ok(Some((value, place))),
            Err(fault) => Err(place.error(format_args!("`{key}` {fault}"))),
        }
    }

    fn take_table(
        &mut self,
        key: &'static str,
        example: &str,
    ) -> Result<Option<(&'t DeTable<'t>, Place)>, Mistake> {
        self.take(key, |value| value.as_table().ok_or(format!("is a section; write {example}")))
    }

    /// The section `[key]`.
    pub fn section(&mut self, key: &'static str) -> Result<Option<Self>, Mistake> {
        let title = format!("[{key}]");
        self.take_table(key, &title)?
            .map(|(table, place)| Self::new(title, place, table))
            .transpose()
    }

    /// The sections `[key.NAME]`, in the file's order.
    pub fn named_sections(&mut self, key: &'static str) -> Result<Vec<(&'t str, Self)>, Mistake> {
        let example = format!("[{key}.NAME]");
        let Some((table, place)) = self.take_table(key, &example)? else { return Ok(Vec::new()) };
        let section = |(name, place, value): Entry<'t>| match value.as_table() {
            Some(table) => Ok((name, Self::new(format!("[{key}.{name}]"), place, table)?)),
            None if key == "cache" => Err(place
                .error(format_args!("`{name}` belongs under {example}, or [cache.\"*\"] for all"))),
            None => Err(place.error(format_args!("`{name}` belongs under {example}"))),
        };
        entries(table, &place.source).into_iter().map(section).collect()
    }

    /// The tables of `key`, be they `[[sections]]`, a list of inline ones, or only one.
    pub fn tables(&mut self, key: &'static str, example: &str) -> Result<Vec<Self>, Mistake> {
        let Some((value, place)) = self.take(key, Ok)? else { return Ok(Vec::new()) };
        let table = |(value, place): (&'t DeValue<'t>, Place)| match value.as_table() {
            Some(table) => Self::new(format!("`{key}`"), place, table),
            None => Err(place.error(format_args!("`{key}` takes tables; write {example}"))),
        };
        let placed = |item: &'t Spanned<_>| (item.get_ref(), place.moved_to(item.span().start));
        match value.as_array() {
            Some(items) => items.iter().map(placed).map(table).collect(),
            None => Ok(vec![table((value, place))?]),
        }
    }

    /// Refuses whatever has not been taken.
    pub fn finish(&self) -> Result<(), Mistake> {
        let first = self.unread.values().min_by_key(|(_, place, _)| place.offset);
        let Some((key, place, value)) = first else { return Ok(()) };
        let remedy = match value.is_table() && self.title.contains('.') {
            true => "put a name that has a dot in quotes".into(),
            false => suggest(key, &self.known),
        };
        Err(place.error(format_args!("{} has no `{key}`; {remedy}", self.title)))
    }
}
