//! What a trigger or a routine can do, as far as its words tell.

use serde::{Deserialize, Serialize};

use super::tokens::{body_leaves_state, pieces, tokenize};
use super::words::Words;
use crate::dialect::Dialect;

#[derive(Default, Serialize, Deserialize)]
pub struct Body {
    /// `None` if it cannot be read.
    pub words: Option<Words>,
    /// Whether the database keeps it from writing, other than through what it calls.
    pub is_read_only: bool,
    pub leaves_state: bool,
}

impl Body {
    pub fn of(text: &str, dialect: Dialect) -> Self {
        let Some(tokens) = tokenize(text, dialect) else {
            return Self { words: Some(Words::of(text)), ..Self::default() };
        };
        let pieces = pieces(&tokens);
        let words = (!text.is_empty()).then(|| Words::among(&pieces, dialect));
        Self { words, is_read_only: false, leaves_state: body_leaves_state(&pieces, dialect) }
    }
}
