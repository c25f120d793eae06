//! `seawall invalidate` and `seawall purge`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use seawall::{Error, NamedCache, Seawall};
use seawall_remote::READ_AT_ONCE;
use serde_json::json;

use crate::exit::{Exit, Stop};
use crate::get::KEY_HELP;
use crate::output::{Output, counted, plain, progress};
use crate::target::{Target, check_names, trouble};
use crate::trace::Trace;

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
    #[arg(required_unless_present = "tags")]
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
    let Some(name) = &args.cache else { return job.tags(&args.tags).await.map(|()| Exit::Done) };
    let cache = wall.admin().cache(name)?;
    if !args.all {
        job.keys(&cache, name, &args).await?;
    } else if args.yes || is_confirmed(&wall, name)? {
        job.whole(&cache, name).await?;
    } else {
        output.remark("nothing was changed");
        return Ok(Exit::No);
    }
    Ok(Exit::Done)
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

    /// Invalidating a key deletes it, so there is nothing more to purge.
    async fn keys(&self, cache: &NamedCache, name: &str, args: &Args) -> Result<()> {
        let (mut given, mut stored, mut outcome) = (0, 0, Ok(()));
        let mut take = async |typed: &[String]| {
            for typed in typed.chunks(READ_AT_ONCE) {
                let keys = Vec::from_iter(typed.iter().flat_map(|key| cache.readings(key)));
                // A node that is down must not keep the others' keys from being invalidated.
                stored += cache
                    .inspect(&keys)
                    .await
                    .map_or(0, |found| found.iter().flatten().count() as u64);
                outcome = cache.invalidate_texts(&keys).await.and(outcome.clone());
                given += typed.len() as u64;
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
        self.applied(outcome).await?;
        self.output.print(json!({ "cache": name, "keys": given, "removed": stored }), || {
            let (given, stored) =
                (counted(given, "key", "keys"), counted(stored, "entry", "entries"));
            format!("Invalidated {given} of {}, and removed {stored}.", plain(name))
        })?;
        if stored == 0 && given > 0 {
            self.doubt("the remote tier had no such entries");
        }
        Ok(())
    }

    async fn tags(&self, tags: &[String]) -> Result<()> {
        let mut were_in_use = Vec::new();
        for tag in tags {
            were_in_use.push(self.wall.admin().is_tag_in_use(tag).await.unwrap_or(true));
        }
        // All are invalidated before the first slow purge begins.
        self.applied(self.wall.invalidate_tags(tags).await).await?;
        for (tag, was_in_use) in tags.iter().zip(were_in_use) {
            let removed = self.purge(self.wall.purge_tag(tag)).await?;
            self.output.print(
                json!({ "tag": tag, "was_in_use": was_in_use, "removed": removed }),
                || told(&format!("Invalidated the tag {}", plain(tag)), removed),
            )?;
            if !was_in_use && removed.is_none_or(|count| count == 0) {
                self.doubt(&format!("no valid entries had the tag {tag}"));
            }
        }
        Ok(())
    }

    async fn whole(&self, cache: &NamedCache, name: &str) -> Result<()> {
        let was_in_use = cache.is_in_use().await.unwrap_or(true);
        self.applied(cache.clear().await).await?;
        let removed = self.purge(cache.purge()).await?;
        self.output.print(
            json!({ "cache": name, "was_in_use": was_in_use, "removed": removed }),
            || told(&format!("Invalidated all of {}", plain(name)), removed),
        )?;
        if !was_in_use && removed.is_none_or(|count| count == 0) {
            self.doubt(&format!("{name} had no valid entries"));
        }
        Ok(())
    }

    async fn purge(&self, work: impl Future<Output = Result<usize, Error>>) -> Result<Option<u64>> {
        if !self.purges {
            return Ok(None);
        }
        let _until_the_end = progress("{spinner} searching every node for the entries, {elapsed}");
        Ok(Some(
            work.await.context("the entries are invalidated, but their bytes may remain")? as u64
        ))
    }
}

fn told(done: &str, removed: Option<u64>) -> String {
    let removed =
        removed.map(|count| format!(", and removed {}", counted(count, "entry", "entries")));
    format!("{done}{}.", removed.unwrap_or_default())
}
