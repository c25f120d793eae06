//! The `seawall` program.

mod replay;
mod trace;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Keeps the flood off a database.
#[derive(Parser)]
#[command(name = "seawall", version)]
enum Command {
    /// Play an access log through a cache, to see what each capacity would save
    Replay(replay::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Command::parse() {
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
