//! `seawall bench`.

mod trial;

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use indicatif::HumanCount;
use serde_json::json;

use self::trial::{Figure, Load, Trial};
use crate::exit::Stop;
use crate::output::{Output, bytes, duration, progress};
use crate::signals::Signals;

const MOST_BYTES: u64 = 1 << 30;
const LONGEST_STEP: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Its keys are in a namespace of their own, and are removed at the end or on Ctrl-C. They take room, and
it loads the server as hard as one core can, so prefer a server that is not in use.

Example:
  seawall bench redis://10.0.0.1:6379 valkey://10.0.0.2:6379 memcached://10.0.0.3:11211 --size 4KB")]
pub struct Args {
    /// The servers, which are measured one after another
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,

    /// How many entries. With their size, at most 1 GiB
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    keys: u64,

    /// The size of each value
    #[arg(long, value_name = "BYTES", default_value = "1000")]
    size: ByteSize,

    /// How many callers at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u64).range(1..=10_000))]
    tasks: u64,

    /// How long each step runs, up to a minute
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

pub async fn run(Args { urls, keys, size, tasks, duration }: Args, output: Output) -> Result<()> {
    let misuse = |cause: &str| Stop::Misused(cause.into());
    ensure!(
        keys.saturating_mul(size.0.max(100)) <= MOST_BYTES,
        misuse("the entries would take over 1 GiB; lower --keys or --size")
    );
    ensure!(
        duration <= LONGEST_STEP && !duration.is_zero(),
        misuse("--duration is above zero, and at most a minute")
    );
    ensure!(
        tasks <= keys,
        misuse(
            "callers that share a key share its reads, so give at least as many --keys as --tasks"
        )
    );
    urls.iter().try_for_each(|url| seawall_remote::open(url).map(drop))?;

    let (load, mut signals) =
        (Load { keys, size: size.0 as usize, tasks, duration }, Signals::listen(false)?);
    for url in &urls {
        let trial = Trial::connect(url, load).await?;
        let bar = progress("{spinner} {prefix}: {msg}").with_prefix(trial.server.clone());
        let measured = tokio::select! {
            measured = trial.measure(|step| bar.set_message(step)) => measured,
            _ = signals.next() => Err(anyhow!("interrupted")),
        };
        bar.set_message("removing its keys");
        let removed = trial.remove().await;
        drop(bar);
        if let Err(cause) = &removed {
            output.remark(&format!(
                "some keys under {}: are left, and will expire: {cause}",
                trial.namespace
            ));
        }
        let figures = measured.with_context(|| format!("{} was not measured", trial.server))?;

        let step = |Figure { step, rate, median, p99 }: &Figure| {
            let [median, p99] = [median, p99].map(|time| time.map(|time| time.as_secs_f64()));
            json!({ "step": step, "keys_per_second": rate, "p50_seconds": median, "p99_seconds": p99 })
        };
        let steps = Vec::from_iter(figures.iter().map(step));
        let result = json!({ "server": trial.server, "keys": keys, "size": size.0, "tasks": tasks, "steps": steps });
        output.print(result, || to_text(&trial.server, load, &figures))?;
    }
    Ok(())
}

fn to_text(server: &str, Load { keys, size, tasks, .. }: Load, figures: &[Figure]) -> String {
    let mut text = format!(
        "{server}: {} values of {}, {tasks} callers on one thread\n",
        HumanCount(keys),
        bytes(size as u64)
    );
    _ = writeln!(text, "  {:28} {:>14} {:>10} {:>10}", "", "keys a second", "p50", "p99");
    for Figure { step, rate, median, p99 } in figures {
        let [median, p99] = [median, p99].map(|time| time.map_or("-".into(), duration));
        _ = writeln!(
            text,
            "  {step:28} {:>14} {median:>10} {p99:>10}",
            HumanCount(*rate).to_string()
        );
    }
    text
}
