//! `seawall invalidate` and `seawall purge`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use seawall::{Error, Inspected, KeyText, Seawall};
use seawall_remote::READ_AT_ONCE;
use serde_json::json;

use crate::exit::{Exit, Stop};
use crate::get::KEY_HELP;
use crate::output::{Output, counted, plain, progress};
use crate::target::{Target, check_names, no_url, trouble};
use crate::trace::Trace;

const UNPURGED: &str = "the entries are invalidated, but their bytes may remain";

pub fn examples(command: &str) -> String {
    format!(
        "When it exits with 0, no instance serves the old values beyond its coherence bound, 1 s by default.
Change the database first, or the next read loads the same again.

Examples:
  seawall {command} articles 42 43
  seawall {command} articles --from ids.txt
  seawall {command} --tag author:7
  seawall {command} articles --all"
    )
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, group = ArgGroup::new("what").required(true))]
#[command(
    override_usage = "seawall invalidate|purge [OPTIONS] <CACHE KEY... | CACHE --from FILE | CACHE --all | --tag TAG...>"
)]
pub struct Args {
    /// The cache's name
    #[arg(required_unless_present = "tags", value_parser = no_url::<String>)]
    cache: Option<String>,

    #[arg(value_name = "KEY", group = "what", help = KEY_HELP)]
    keys: Vec<String>,

    /// Take the keys from this file, one a line; - for standard input
    #[arg(long, value_name = "FILE", group = "what")]
    from: Option<PathBuf>,

    /// Every entry that has this tag, in any cache
    #[arg(short, long = "tag", value_name = "TAG", group = "what", conflicts_with = "cache", num_args = 1..)]
    tags: Vec<String>,

    /// The whole cache. It asks first
    #[arg(long, group = "what")]
    all: bool,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, purges: bool, output: Output) -> Result<Exit> {
    let wall = args.target.connect().await?;
    let job = Job { wall: &wall, purges, output };
    let is_done = match &args.cache {
        None => job.tags(&args.tags).await.map(|()| true)?,
        Some(name) if !args.all => job.keys(name, &args).await?,
        Some(name) if args.yes || is_confirmed(&wall, name)? => {
            job.whole(name).await.map(|()| true)?
        }
        Some(_) => false,
    };
    if !is_done {
        output.remark("nothing was changed");
    } else if let Some(window) = wall.admin().warm_restart() {
        output.remark(&format!(
            "a server has warm_restart; run this again if it restarts or fails over within {window:?}"
        ));
    }
    Ok(if is_done { Exit::Done } else { Exit::No })
}

fn is_confirmed(wall: &Seawall, name: &str) -> Result<bool> {
    let unattended = "emptying a cache sends all its reads to the origin, and there is no terminal to ask at; give --yes";
    ensure!(io::stdin().is_terminal(), Stop::Misused(unattended.into()));
    let namespace = wall.admin().namespace().unwrap_or_default();
    eprint!(
        "Empty {name:?} in the namespace {namespace:?}, and send all its reads to the origin? [y/N] "
    );
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

struct Job<'w> {
    wall: &'w Seawall,
    purges: bool,
    output: Output,
}

#[derive(Default)]
struct Tally {
    given: u64,
    removed: u64,
    /// The keys none of whose readings had an entry.
    unmatched: u64,
}

impl Tally {
    /// `found` has an item for each reading of each key.
    fn add(&mut self, readings: &[Vec<KeyText>], found: Vec<Option<Inspected>>) {
        let mut found = found.iter();
        for of_one_key in readings {
            let entries = found.by_ref().take(of_one_key.len()).flatten().count() as u64;
            self.given += 1;
            self.removed += entries;
            self.unmatched += u64::from(entries == 0);
        }
    }
}

impl Job<'_> {
    /// What is queued would be lost with this process, so it gets a last chance and is then a failure.
    async fn applied(&self, outcome: Result<(), Error>) -> Result<()> {
        if !matches!(outcome, Err(Error::Queued)) {
            return Ok(outcome?);
        }
        if self.wall.shutdown().await.is_err() {
            let cause = trouble(self.wall).map(|fault| format!(" ({fault})")).unwrap_or_default();
            bail!(Stop::Unreachable(format!(
                "the invalidation has not reached every node{cause}, so old values may still be served; run it again once they are up"
            )));
        }
        Ok(())
    }

    fn doubt(&self, what: &str) {
        self.output.remark(&format!("{what}; if you expected some, {}", check_names(self.wall)));
    }

    /// Returns whether any key was given.
    async fn keys(&self, name: &str, args: &Args) -> Result<bool> {
        let cache = self.wall.admin().cache(name)?;
        let (mut tally, mut invalidated, mut purged) = (Tally::default(), Ok(()), Ok(()));
        let mut take = async |typed: &[String]| {
            for typed in typed.chunks(READ_AT_ONCE) {
                let readings = Vec::from_iter(typed.iter().map(|key| cache.readings(key)));
                let keys = readings.concat();
                // A node that is down must not keep the others' keys from being invalidated.
                tally.add(&readings, cache.inspect(&keys).await.unwrap_or_default());
                invalidated = cache.invalidate_texts(&keys).await.and(invalidated.clone());
                if self.purges {
                    purged = cache.purge_texts(&keys).await.and(purged.clone());
                }
            }
        };
        take(&args.keys).await;
        if let Some(path) = &args.from {
            let mut lines = Trace::open(path)?;
            while let Some(keys) = lines.next_keys()? {
                let keys: Result<Vec<_>, _> =
                    keys.map(|key| String::from_utf8(key.into())).collect();
                take(&keys.context("a key is not in UTF-8; save the file so, and run it again")?)
                    .await;
            }
        }
        self.applied(invalidated).await?;
        purged.context(UNPURGED)?;

        let Tally { given, removed, unmatched } = tally;
        let result =
            json!({ "cache": name, "keys": given, "removed": removed, "unmatched": unmatched });
        self.output.print(result, || {
            told(
                &format!("Invalidated {} of {}", counted(given, "key", "keys"), plain(name)),
                Some(removed),
            )
        })?;
        if unmatched > 0 {
            self.doubt(&format!("{} no entry", counted(unmatched, "key had", "keys had")));
        }
        Ok(given > 0)
    }

    async fn tags(&self, tags: &[String]) -> Result<()> {
        let (admin, mut were_in_use) = (self.wall.admin(), Vec::new());
        for tag in tags {
            were_in_use.push(admin.is_tag_in_use(tag).await.unwrap_or(true));
        }
        // All are invalidated before the first slow purge begins, and all are purged whatever fails.
        let (invalidated, mut purged) =
            (self.applied(self.wall.invalidate_tags(tags).await).await, Vec::new());
        for tag in tags {
            purged.push(self.purge(admin.purge_tag(tag)).await);
        }
        invalidated?;
        for ((tag, was_in_use), removed) in tags.iter().zip(were_in_use).zip(purged) {
            self.tell(("tag", tag), "the tag", was_in_use, removed?)?;
        }
        Ok(())
    }

    async fn whole(&self, name: &str) -> Result<()> {
        let cache = self.wall.admin().cache(name)?;
        let was_in_use = cache.is_in_use().await.unwrap_or(true);
        let (cleared, purged) =
            (self.applied(cache.clear().await).await, self.purge(cache.purge()).await);
        self.tell(("cache", name), "all of", was_in_use, cleared.and(purged)?)
    }

    fn tell(
        &self,
        (kind, name): (&str, &str),
        words: &str,
        was_in_use: bool,
        removed: Option<u64>,
    ) -> Result<()> {
        let result = json!({ kind: name, "was_in_use": was_in_use, "removed": removed });
        self.output
            .print(result, || told(&format!("Invalidated {words} {}", plain(name)), removed))?;
        if !was_in_use && removed.is_none_or(|count| count == 0) {
            self.doubt(&format!("the {kind} {name} had no valid entries"));
        }
        Ok(())
    }

    async fn purge(&self, work: impl Future<Output = Result<usize, Error>>) -> Result<Option<u64>> {
        if !self.purges {
            return Ok(None);
        }
        let _until_the_end = progress("{spinner} searching every node for the entries, {elapsed}");
        Ok(Some(work.await.context(UNPURGED)? as u64))
    }
}

fn told(done: &str, removed: Option<u64>) -> String {
    let removed =
        removed.map(|count| format!(", and removed {}", counted(count, "entry", "entries")));
    format!("{done}{}.", removed.unwrap_or_default())
}
