//! How errors become HTTP statuses.

use std::fmt::{self, Display};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use seawall::Error;

pub type Reply<T> = Result<T, Failure>;

#[derive(Clone, Copy, Debug)]
pub struct Failure(StatusCode);

pub const NOT_FOUND: Failure = Failure(StatusCode::NOT_FOUND);

pub fn internal(error: impl Display) -> Failure {
    eprintln!("newsroom: {error}");
    Failure(StatusCode::INTERNAL_SERVER_ERROR)
}

impl From<Error<Failure>> for Failure {
    fn from(error: Error<Failure>) -> Self {
        match error {
            Error::Origin(own) => *own,
            // Seawall is shielding the database; the client should try again later.
            Error::Overloaded | Error::BreakerOpen | Error::TimedOut | Error::FailedElsewhere => {
                Self(StatusCode::SERVICE_UNAVAILABLE)
            }
            error => internal(error),
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        internal(error)
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        internal(error)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}
