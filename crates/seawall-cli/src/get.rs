//! `seawall get`.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use seawall::{EntryState, Inspected, InspectedValue};
use serde::Serialize;

use crate::exit::{Exit, Stop};
use crate::output::{Output, bytes, duration, plain};
use crate::payload::Decoded;
use crate::target::{Target, check_names, no_url};

pub const KEY_HELP: &str = "As `seawall keys` prints it, or as it is: 42, 'New York', de:7 for a tuple, or user=7:lang=de for a struct, with its fields in their order";

#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "\
It reads the remote tier, and never loads or changes anything.

Examples:
  seawall get articles 42
  seawall get articles 42 --json | jq .value.title
  seawall get pages /home --raw --url redis://127.0.0.1 > home.html"
)]
pub struct Args {
    /// The cache's name
    #[arg(value_parser = no_url::<String>)]
    cache: String,

    #[arg(required = true, value_name = "KEY", help = KEY_HELP)]
    keys: Vec<String>,

    /// Write only the value's bytes, as its codec made them
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    target: Target,
}

/// An entry without its value, as `--json` prints it.
#[derive(Serialize)]
pub struct Summary<'e> {
    cache: &'e str,
    key: &'e str,
    state: &'static str,
    leased: bool,
    tags: &'e [String],
    absent: bool,
    age_seconds: Option<f64>,
    ttl_seconds: Option<f64>,
    version: Option<u32>,
    codec: Option<&'static str>,
    bytes: Option<usize>,
}

#[derive(Serialize)]
struct Whole<'e> {
    #[serde(flatten)]
    summary: Summary<'e>,
    value: &'e Option<Decoded>,
}

/// A word, and what it means where that is not plain.
pub fn state(entry: &Inspected) -> (&'static str, &'static str) {
    match entry.state {
        EntryState::Fresh => ("fresh", ""),
        EntryState::Stale => {
            ("stale", ": past its TTL, and served only where the cache's policy allows")
        }
        EntryState::Expired => ("expired", ": no longer served"),
        EntryState::Invalidated => {
            ("invalidated", ": never served; its bytes stay until they expire or are purged")
        }
        EntryState::Loading => ("loading", ": it has no value yet"),
        EntryState::Failed => ("failed", ": its last load gave no value"),
        _ => ("unreadable", ": it is not in Seawall's format, and counts as a miss"),
    }
}

impl<'e> Summary<'e> {
    pub fn new(cache: &'e str, entry: &'e Inspected) -> Self {
        let value = entry.value.as_ref();
        Self {
            cache,
            key: &entry.key,
            state: state(entry).0,
            leased: entry.is_leased,
            tags: &entry.tags,
            absent: value.is_some_and(InspectedValue::is_absent),
            age_seconds: value.map(|value| value.age.as_secs_f64()),
            ttl_seconds: value.and_then(|value| Some(value.ttl?.as_secs_f64())),
            version: value.map(|value| value.version),
            codec: value.and_then(|value| value.codec),
            bytes: value.map(InspectedValue::stored_bytes),
        }
    }
}

pub async fn run(Args { cache: name, keys, raw, target }: Args, output: Output) -> Result<Exit> {
    ensure!(!(raw && output.json), Stop::Misused("give --raw or --json, not both".into()));
    let wall = target.connect().await?;
    let (cache, mut exit) = (wall.admin().cache(&name)?, Exit::Done);
    for key in &keys {
        let entries =
            Vec::from_iter(cache.inspect(&cache.readings(key)).await?.into_iter().flatten());
        if entries.is_empty() {
            let advice = if cache.is_in_use().await? {
                String::new()
            } else {
                format!(", nor any other; {}", check_names(&wall))
            };
            output.remark(&format!("{name} has no entry for {key}{advice}"));
            exit = Exit::No;
        }
        for entry in &entries {
            let payload = entry.value.as_ref().map(InspectedValue::payload).transpose();
            let payload = payload
                .map_err(|cause| anyhow!("the value of {} is damaged: {cause}", entry.key))?
                .flatten();
            match (raw, payload) {
                (true, Some(payload)) => io::stdout().write_all(&payload)?,
                (true, None) => {
                    output.remark(&format!("the entry for {key} holds no value"));
                    exit = Exit::No;
                }
                (false, payload) => {
                    let summary = Summary::new(&name, entry);
                    let value = &payload.map(|bytes| Decoded::new(summary.codec, &bytes));
                    output
                        .print(Whole { summary, value }, || text(&name, entry, value.as_ref()))?;
                }
            }
        }
    }
    io::stdout().flush()?;
    Ok(exit)
}

fn text(cache: &str, entry: &Inspected, decoded: Option<&Decoded>) -> String {
    let mut text = plain(&format!("{cache} {}", entry.key)).into_owned();
    let mut line = |name: &str, value: &str| _ = write!(text, "\n  {name:8}{}", plain(value));
    let (word, meaning) = state(entry);
    line("state", &format!("{word}{meaning}"));
    if entry.is_leased {
        line("lease", "an instance is loading or writing it now");
    }
    if !entry.tags.is_empty() {
        line("tags", &entry.tags.join(", "));
    }
    let Some(value) = &entry.value else { return text };
    line("age", &duration(value.age));
    line(
        "ttl",
        &match value.ttl.map(|ttl| (duration(ttl), ttl.checked_sub(value.age))) {
            None => "none".into(),
            Some((ttl, Some(left))) => format!("{ttl}, with {} left", duration(left)),
            Some((ttl, None)) => ttl,
        },
    );
    match decoded {
        None if value.is_absent() => line("value", "none: the origin has no such key"),
        None => line("value", "none: it could not be stored, so each instance loads its own"),
        Some(decoded) => {
            let (size, codec) = (
                bytes(value.stored_bytes() as u64),
                value.codec.unwrap_or("the application's own codec"),
            );
            line("stored", &format!("{size} in {codec}, version {}", value.version));
            for (at, row) in
                serde_json::to_string_pretty(decoded).unwrap_or_default().lines().enumerate()
            {
                line(if at == 0 { "value" } else { "" }, row);
            }
        }
    }
    text
}
