//! How a store fails.

use std::sync::Arc;

/// Why a store did not do as it was asked. No text holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The node is out of reach or cannot serve just now. A write may or may not be applied.
    #[error("{0}")]
    Unavailable(Arc<str>),
    /// The node is well, and would not do this: it is full, or the value is too large. The write
    /// was not applied, though the key may have lost its value.
    #[error("{0}")]
    Refused(Arc<str>),
    /// Trying again will not help: the URL, a password, a certificate or a permission is wrong.
    #[error("{0}")]
    Config(Arc<str>),
    /// The key belongs to the node of this name. The write was not applied.
    #[error("the key has moved to {0}")]
    Moved(Arc<str>),
}

impl Fault {
    /// A [`Fault::Unavailable`].
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string().into())
    }

    /// A [`Fault::Refused`].
    pub fn refused(cause: impl ToString) -> Self {
        Self::Refused(cause.to_string().into())
    }

    /// A [`Fault::Config`].
    pub fn config(cause: impl ToString) -> Self {
        Self::Config(cause.to_string().into())
    }
}
