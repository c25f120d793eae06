//! How errors become HTTP statuses.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use seawall::Error;

pub type Reply<T> = Result<T, Failure>;

pub struct Failure(StatusCode);

pub const NOT_FOUND: Failure = Failure(StatusCode::NOT_FOUND);

fn internal(error: impl Display) -> Failure {
    eprintln!("newsroom: {error}");
    Failure(StatusCode::INTERNAL_SERVER_ERROR)
}

impl<E: Display> From<Error<E>> for Failure {
    fn from(error: Error<E>) -> Self {
        match error {
            // Seawall is shielding the database; the client should try again later.
            Error::Overloaded | Error::BreakerOpen | Error::TimedOut | Error::FailedElsewhere => {
                Self(StatusCode::SERVICE_UNAVAILABLE)
            }
            // The write is committed, and other processes will show it once the cache is back.
            Error::Queued => Self(StatusCode::ACCEPTED),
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

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}
