//! How a command ends.

use std::io;
use std::process::ExitCode;

use seawall::{Error, Fault};
use seawall_sql::FollowError;
use serde_json::json;

use crate::output::{Output, plain};

pub const HELP: &str = "\
Exit codes:
  0  done
  1  failed
  2  wrong arguments
  3  nothing was found, `doctor` has findings, or the question was declined
  4  a server is out of reach; try again";

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done,
    Failed,
    Misused,
    No,
    Unreachable,
}

/// An error that says itself how the command ends.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("{0}")]
    Misused(String),
    #[error("{0}")]
    Unreachable(String),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

pub fn fail(error: &anyhow::Error, output: Output) -> Exit {
    // As in `seawall … | head -1`.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return Exit::Done;
    }
    let message = format!("{error:#}");
    match output.json {
        true => eprintln!("{}", json!({ "error": message })),
        false => eprintln!("seawall: {}", Vec::from_iter(message.lines().map(plain)).join("\n")),
    }
    match (
        error.downcast_ref(),
        error.downcast_ref::<Error>(),
        error.downcast_ref(),
        error.downcast_ref(),
    ) {
        (Some(Stop::Misused(_)), ..) => Exit::Misused,
        (Some(Stop::Unreachable(_)), ..)
        | (_, Some(Error::Unavailable(_) | Error::Queued | Error::Unapplied(_)), ..)
        | (_, _, Some(Fault::Unavailable(_)), _)
        | (.., Some(FollowError::Database(_))) => Exit::Unreachable,
        _ => Exit::Failed,
    }
}

/// The parser quotes an argument that it does not expect, which may be a URL with a password.
pub fn refuse_arguments(error: &clap::Error) -> ExitCode {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let secrets = Vec::from_iter(
        arguments.filter_map(|argument| Some(argument.split_once("://")?.1.to_owned())),
    );
    let mut message = error.to_string();
    if !error.use_stderr()
        || !secrets.iter().any(|secret| !secret.is_empty() && message.contains(secret))
    {
        error.exit();
    }
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        message = message.replace(secret, "…");
    }
    eprint!("{message}");
    Exit::Misused.into()
}
