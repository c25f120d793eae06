//! `seawall proxy`, which takes twemproxy's flags.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::ToSocketAddrs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use clap::ArgAction;
use seawall_proxy::{Config, Options, Proxy};
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::output::Output;
use crate::service::{self, Dashboard};
use crate::signals::{Signal, Signals};

/// What a daemon tells the command that started it, unless it has failed.
const READY: &str = "ready";
/// Set for the daemon itself.
const DETACHED: &str = "SEAWALL_DETACHED";

#[derive(clap::Args)]
#[command(version, disable_help_flag = true, args_override_self = true, infer_long_args = true)]
#[command(after_help = "Example:\n  seawall proxy -c nutcracker.yml --dashboard")]
pub struct Args {
    /// twemproxy's YAML, or a seawall.toml
    #[arg(short, long, visible_alias = "config", value_name = "FILE")]
    #[arg(default_value = "/etc/nutcracker/nutcracker.yml")]
    conf_file: PathBuf,
    /// Check the file, and exit
    #[arg(short, long)]
    test_conf: bool,
    /// Let clients empty a pool, with flush_all, FLUSHDB or FLUSHALL
    #[arg(long)]
    allow_flush: bool,
    /// Answer the hottest keys from memory. Writes that go round this proxy, and expiry, are then
    /// seen up to a second late
    #[arg(long)]
    hot_keys: bool,
    /// How many threads serve clients [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    dashboard: Dashboard,

    /// The port for statistics
    #[arg(short, long, value_name = "PORT", default_value_t = 22222)]
    stats_port: u16,
    /// The address for statistics
    #[arg(short = 'a', long, value_name = "HOST", default_value = "127.0.0.1")]
    stats_addr: String,
    /// List the statistics, and exit
    #[arg(short = 'D', long)]
    describe_stats: bool,
    /// Go on in the background once it is listening
    #[arg(short, long)]
    daemonize: bool,
    /// Where to write its process id
    #[arg(short, long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Where to log [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How much to log, from 0 to 11
    #[arg(short, long, value_name = "N", default_value_t = 5)]
    verbose: u32,
    /// Has no effect: statistics are always current
    #[arg(short = 'i', long, value_name = "MS")]
    stats_interval: Option<u64>,
    /// Has no effect: buffers grow as they must
    #[arg(short, long, value_name = "BYTES")]
    mbuf_size: Option<u64>,
    /// Print help
    #[arg(short, long, short_alias = '?', action = ArgAction::Help)]
    help: Option<bool>,
}

pub async fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let is_daemon = args.daemonize && std::env::var_os(DETACHED).is_some();
    if args.describe_stats {
        return Ok(describe_stats(output)?);
    } else if args.test_conf {
        Config::read(&args.conf_file)?;
        let file = args.conf_file.display().to_string();
        return Ok(
            output.print(json!({ "file": file, "valid": true }), || format!("{file} is valid"))?
        );
    } else if args.daemonize && !is_daemon {
        return detach();
    }

    let started = start(&args, is_daemon, output).await;
    if is_daemon {
        let outcome = started.as_ref().map_or_else(|error| format!("{error:#}"), |_| READY.into());
        let _nobody_may_be_reading = writeln!(io::stdout(), "{outcome}");
    }
    let (mut proxy, mut signals, mut dashboard) = started?;
    while signals.next().await == Signal::Reload {
        let reloaded = async { proxy.reload(Config::read(&args.conf_file)?).await };
        match reloaded.await {
            Ok(()) => tracing::info!("the file was reloaded"),
            Err(cause) => {
                tracing::error!(%cause, "the file was not reloaded, and nothing has changed")
            }
        }
    }
    // Its successor needs the port.
    dashboard.shutdown().await;
    tracing::info!("draining");
    let impatience = async { while signals.next().await != Signal::Stop {} };
    tokio::select! { () = proxy.drain() => {}, () = impatience => {} }
    // Its successor may have written its own.
    let is_own = |file: &&PathBuf| fs::read_to_string(file).is_ok_and(|pid| pid == own_pid());
    args.pid_file.iter().filter(is_own).try_for_each(fs::remove_file)?;
    Ok(())
}

fn describe_stats(output: Output) -> io::Result<()> {
    let text = seawall_proxy::describe_stats();
    let group = |lines: &str| {
        let fields = lines.lines().skip(1).filter_map(|line| line.trim().split_once(' '));
        serde_json::Value::from_iter(fields.map(|(name, meaning)| (name, meaning.trim())))
    };
    let (pool, server) = text.split_once("\n\n").unwrap_or_default();
    output.print(json!({ "pool": group(pool), "server": group(server) }), || text.trim_end().into())
}

fn own_pid() -> String {
    std::process::id().to_string()
}

async fn start(
    args: &Args,
    is_daemon: bool,
    output: Output,
) -> anyhow::Result<(Proxy, Signals, JoinSet<io::Result<()>>)> {
    log(args, output)?;
    let signals = Signals::listen(is_daemon)?;
    let stats = (&*args.stats_addr, args.stats_port).to_socket_addrs();
    let options = Options {
        threads: args.threads.unwrap_or(Options::default().threads),
        stats: stats.context("the address for statistics cannot be found")?.next(),
        allow_flush: args.allow_flush,
        hot_keys: args.hot_keys,
    };
    if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%cause, "the limit on open files cannot be raised");
    }
    let proxy = Proxy::start(Config::read(&args.conf_file)?, options).await?;
    let dashboard = args.dashboard.serve(proxy.monitor()).await?;
    if let Some(file) = &args.pid_file {
        fs::write(file, own_pid())
            .with_context(|| format!("{} cannot be written", file.display()))?;
    }
    Ok((proxy, signals, dashboard))
}

/// The file is opened for each line, so that it can be rotated at any time.
fn log(args: &Args, output: Output) -> anyhow::Result<()> {
    let open = |file: &PathBuf| File::options().create(true).append(true).open(file);
    let writer = match args.output.clone() {
        None => BoxMakeWriter::new(io::stderr),
        Some(file) => {
            open(&file).with_context(|| format!("{} cannot be written", file.display()))?;
            BoxMakeWriter::new(move || -> Box<dyn Write> {
                open(&file).map_or_else(|_| Box::new(io::stderr()) as _, |file| Box::new(file) as _)
            })
        }
    };
    let level = match args.verbose {
        ..=3 => Level::ERROR,
        4 => Level::WARN,
        5 | 6 => Level::INFO,
        _ => Level::DEBUG,
    };
    service::log(writer, level, output);
    Ok(())
}

/// Runs the same command again with no terminal, and waits to hear that it is listening.
fn detach() -> anyhow::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(DETACHED, "1");
    let mut daemon =
        command.stdin(Stdio::null()).stderr(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut outcome = String::new();
    BufReader::new(daemon.stdout.take().context("the daemon has no output")?)
        .read_line(&mut outcome)?;
    match outcome.trim_end() {
        READY => Ok(()),
        "" => bail!("the daemon ended before it was listening"),
        cause => bail!("{cause}"),
    }
}
