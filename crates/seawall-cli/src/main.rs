//! The `seawall` program.

mod bench;
mod doctor;
mod exit;
mod follow;
mod get;
mod keys;
mod output;
mod payload;
mod proxy;
mod replay;
mod service;
mod signals;
mod slabs;
mod takedown;
mod target;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::exit::Exit;
use crate::output::Output;

/// The system's gives large buffers back at once, and the proxy then spends its time on page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps the flood off a database.
#[derive(Parser)]
#[command(name = "seawall", version, after_help = exit::HELP)]
struct Program {
    #[command(subcommand)]
    command: Command,

    /// Print JSON, an object a line, for results, logs and errors alike
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show an entry with its age, TTL and tags
    Get(get::Args),
    /// List the caches, or one cache's keys
    Keys(keys::Args),
    /// Invalidate keys, tags or a whole cache in every instance
    #[command(after_help = takedown::examples("invalidate"))]
    Invalidate(takedown::Args),
    /// Invalidate, and then remove the entries' bytes from the servers
    #[command(after_help = takedown::examples("purge"))]
    Purge(takedown::Args),
    /// Check the configuration against the live servers, and say what to change
    Doctor(doctor::Args),
    /// Show what a memcached's slab classes waste, and recommend -f and -n
    Slabs(slabs::Args),
    /// Measure servers through the library, in a namespace that is then removed
    Bench(bench::Args),
    /// Play an access log through a cache, to see what each capacity would save
    Replay(replay::Args),
    /// Invalidate caches from the log of MySQL, MariaDB or PostgreSQL
    Follow(follow::Args),
    /// Serve pools of Redis or memcached to clients in any language, in twemproxy's place
    Proxy(proxy::Args),
    /// Print a script that completes this program's arguments
    #[command(after_help = "Example:\n  source <(seawall completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Program { command, json } = match Program::try_parse() {
        Ok(program) => program,
        Err(error) => return exit::refuse_arguments(&error),
    };
    let output = Output { json };
    let done = |()| Exit::Done;
    let result = match command {
        Command::Get(args) => get::run(args, output).await,
        Command::Keys(args) => keys::run(args, output).await,
        Command::Invalidate(args) => takedown::run(args, false, output).await,
        Command::Purge(args) => takedown::run(args, true, output).await,
        Command::Doctor(args) => doctor::run(args, output).await,
        Command::Slabs(args) => slabs::run(args, output).await.map(done),
        Command::Bench(args) => bench::run(args, output).await.map(done),
        Command::Replay(args) => replay::run(args, output).await.map(done),
        Command::Follow(args) => follow::run(args, output).await.map(done),
        Command::Proxy(args) => proxy::run(args, output).await.map(done),
        Command::Completions { shell } => complete(shell).map(done),
    };
    result.unwrap_or_else(|error| exit::fail(&error, output)).into()
}

fn complete(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if its reader leaves.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Program::command(), "seawall", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
