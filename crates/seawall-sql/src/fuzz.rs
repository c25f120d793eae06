//! What `fuzz/` does to statements and to the logs.

use crate::dialect::Dialect;
pub use crate::follow::fuzz::*;
use crate::statement::words::Words;
use crate::statement::{Body, Outline, means_now, shape};

/// Any text, as a statement and as a routine's body.
pub fn statement(text: &str) {
    for dialect in [Dialect::MySql, Dialect::Postgres, Dialect::Sqlite] {
        _ = (Outline::of(text, dialect), Body::of(text, dialect), Words::of_code(text, dialect));
    }
    _ = (shape(text), means_now(text));
}
