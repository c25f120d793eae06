//! The `seawall` program.

mod follow;
mod proxy;
mod replay;
mod signals;
mod trace;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// The system's gives large buffers back at once, and the proxy then spends its time on page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps the flood off a database.
#[derive(Parser)]
#[command(name = "seawall", version)]
enum Command {
    /// Invalidate caches from the log of MySQL, MariaDB or PostgreSQL
    Follow(follow::Args),
    /// Serve pools of Redis or memcached to clients in any language, in twemproxy's place
    Proxy(proxy::Args),
    /// Play an access log through a cache, to see what each capacity would save
    Replay(replay::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Follow(args) => follow::run(args).await,
        Command::Proxy(args) => proxy::run(args).await,
        Command::Replay(args) => replay::run(args).await,
    };
    match result {
        Err(error) if !reader_left(&error) => {
            eprintln!("seawall: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// As in `seawall … | head -1`, which is no failure.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
