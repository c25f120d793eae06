//! Why a follower cannot follow.

use std::fmt::{self, Display};

/// Why a follower cannot start, or is not following for now. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FollowError {
    /// The file, the URL or a rule is wrong.
    #[error("{0}")]
    Config(String),
    /// The server must be set up first.
    #[error("the database is not set up to be followed:\n{}", List(.0))]
    Settings(Vec<Problem>),
    /// The server is out of reach, or has refused something.
    #[error("the database cannot be followed: {0}")]
    Database(String),
    /// The server's log no longer holds the position.
    #[error("the position is lost: {0}")]
    Lost(String),
    /// The remote tier does not take the position.
    #[error("the position is not being saved, so a restart will invalidate broadly: {0}")]
    Unsaved(String),
    /// A warm-up's loads failed.
    #[error("the warm-up failed: {0}")]
    Unloaded(String),
    /// The follower's task has ended.
    #[error("the follower has stopped")]
    Stopped,
}

/// A setting of the server's that stands in the way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong.
    pub finding: String,
    /// Statements that put it right, with any other step as a comment.
    pub fix: Vec<String>,
}

/// What [`Follower::check`](super::Follower::check) has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// What keeps a follower from starting.
    pub problems: Vec<Problem>,
    /// What does not, and is likely to cause trouble.
    pub warnings: Vec<Problem>,
    /// What is wrong with PostgreSQL's slot.
    pub slot: Vec<Problem>,
}

impl Problem {
    pub(super) fn new(finding: impl Display, fix: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { finding: finding.to_string(), fix: fix.into_iter().map(Into::into).collect() }
    }
}

/// As a script for the database's own client.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "-- {}", self.finding.replace(['\r', '\n'], " "))?;
        self.fix.iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}

struct List<'p>(&'p [Problem]);

impl Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|problem| write!(f, "\n{problem}\n"))
    }
}

pub(super) fn database(cause: impl Display) -> FollowError {
    FollowError::Database(cause.to_string())
}

pub(super) fn refuse(problems: Vec<Problem>) -> Result<(), FollowError> {
    if problems.is_empty() { Ok(()) } else { Err(FollowError::Settings(problems)) }
}
