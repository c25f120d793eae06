//! What a trigger or a routine can do, as far as its words tell.

use serde::{Deserialize, Serialize};

use super::tokens::{body_leaves_state, pieces, tokenize};
use super::words::Words;
use crate::dialect::Dialect;

/// What makes a PostgreSQL body do more than its words show. MySQL allows neither dynamic SQL nor
/// DDL under a trigger or a function, and SQLite has no such thing.
const DYNAMIC: [&str; 8] =
    ["execute", "prepare", "create", "alter", "drop", "query_to_xml", "ts_stat", "ts_rewrite"];
const SETTINGS: [&str; 7] =
    ["search_path", "set_config", "role", "temp", "temporary", "timezone", "zone"];

#[derive(Default, Serialize, Deserialize)]
pub struct Body {
    /// `None` if it cannot be read.
    pub words: Option<Words>,
    /// Whether the database keeps it from writing, other than through what it calls.
    pub is_read_only: bool,
    pub is_dynamic: bool,
    pub leaves_state: bool,
}

impl Body {
    /// From the text that the catalog gives.
    pub fn of(text: &str, dialect: Dialect) -> Self {
        // MySQL gives strings without their escapes, so nothing shows where one ends.
        let words =
            if dialect == Dialect::MySql { Words::of(text) } else { Words::of_code(text, dialect) };
        let is_dynamic = dialect == Dialect::Postgres
            && (words.has_any(&DYNAMIC) || words.has("truncate") && words.has("cascade"));
        let tokens = tokenize(text, dialect);
        let leaves_state =
            tokens.as_ref().is_some_and(|tokens| body_leaves_state(&pieces(tokens), dialect))
                || (is_dynamic || tokens.is_none()) && Words::of(text).has_any(&SETTINGS);
        Self {
            words: (!text.is_empty()).then_some(words),
            is_read_only: false,
            is_dynamic,
            leaves_state,
        }
    }
}
