//! `seawall keys`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroU64;

use anyhow::Result;
use indicatif::ProgressBar;
use seawall::{Inspected, KeyText, NamedCache, Seawall};
use seawall_remote::READ_AT_ONCE;
use serde::Serialize;
use serde_json::json;

use crate::exit::Exit;
use crate::get::{Summary, state};
use crate::output::{Output, duration, plain, progress};
use crate::target::{Target, check_names, no_url};

const PROGRESS: &str = "{spinner} {human_pos} keys in {elapsed}";

#[derive(clap::Args)]
#[command(after_help = "\
The servers go on serving meanwhile. Keys come in no order, and those that a tag or a clear has
invalidated are listed until they expire.

Examples:
  seawall keys                          each cache, with its number of keys
  seawall keys articles --long --limit 20
  seawall keys pages --prefix de: | seawall invalidate pages --from -")]
pub struct Args {
    /// The cache whose keys to list
    #[arg(value_parser = no_url::<String>)]
    cache: Option<String>,

    /// Only keys whose text starts so
    #[arg(long, value_name = "TEXT", requires = "cache", allow_hyphen_values = true)]
    prefix: Option<String>,

    /// Read each entry, and show its state, age, TTL, size and tags
    #[arg(short, long, requires = "cache")]
    long: bool,

    /// Stop after so many
    #[arg(long, value_name = "N", requires = "cache")]
    limit: Option<NonZeroU64>,

    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Listed<'k> {
    cache: &'k str,
    key: &'k str,
}

pub async fn run(args: Args, output: Output) -> Result<Exit> {
    let wall = args.target.connect().await?;
    let found = match &args.cache {
        Some(name) => list(&wall.admin().cache(name)?, name, &args, output).await?,
        None => count(&wall, output).await?,
    };
    if found == 0 {
        output.remark(&format!("no keys were found; {}", check_names(&wall)));
    }
    Ok(if found == 0 { Exit::No } else { Exit::Done })
}

async fn count(wall: &Seawall, output: Output) -> Result<u64> {
    let bar = progress(PROGRESS);
    let counts = wall.admin().count_keys(|more| bar.inc(more as u64)).await?;
    drop(bar);
    for (cache, keys) in &counts {
        output.print(json!({ "cache": cache, "keys": keys }), || {
            format!("{keys:>10}  {}", plain(cache))
        })?;
    }
    Ok(counts.values().sum())
}

async fn list(cache: &NamedCache, name: &str, args: &Args, output: Output) -> Result<u64> {
    // On a terminal the keys show the progress themselves.
    let is_watched = io::stdout().is_terminal();
    let bar = if is_watched { ProgressBar::hidden() } else { progress(PROGRESS) };
    let (mut out, limit) = (BufWriter::new(io::stdout()), args.limit.map_or(u64::MAX, u64::from));
    if args.long && is_watched && !output.json {
        writeln!(out, "{:11} {:>8} {:>8} {:>9}  key, tags", "state", "age", "ttl", "bytes")?;
    }
    let mut print = async |keys: &[KeyText]| -> Result<()> {
        for keys in keys.chunks(READ_AT_ONCE) {
            if args.long {
                for entry in cache.inspect(keys).await?.iter().flatten() {
                    output.write(&mut out, Summary::new(name, entry), || row(entry))?;
                    bar.inc(1);
                }
            } else {
                for key in keys.iter().map(KeyText::to_string) {
                    output.write(&mut out, Listed { cache: name, key: &key }, || {
                        plain(&key).into()
                    })?;
                }
                bar.inc(keys.len() as u64);
            }
        }
        Ok(out.flush()?)
    };
    let mut printed = Ok(());
    let visit = async |mut keys: Vec<KeyText>| {
        keys.truncate((limit - bar.position()).try_into().unwrap_or(usize::MAX));
        printed = print(&keys).await;
        printed.is_ok() && bar.position() < limit
    };
    cache.list(args.prefix.as_deref().unwrap_or(""), visit).await?;
    printed.map(|()| bar.position())
}

fn row(entry: &Inspected) -> String {
    let value = entry.value.as_ref();
    let [age, ttl, bytes] = [
        value.map(|value| duration(value.age)),
        value.and_then(|value| value.ttl).map(duration),
        value.map(|value| {
            if value.is_absent() { "absent".into() } else { value.stored_bytes().to_string() }
        }),
    ]
    .map(|cell| cell.unwrap_or("-".into()));
    let row = format!(
        "{:11} {age:>8} {ttl:>8} {bytes:>9}  {}  {}",
        state(entry).0,
        entry.key,
        entry.tags.join(",")
    );
    plain(row.trim_end()).into()
}
