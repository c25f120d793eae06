//! What a statement's text says, before any catalog is asked.

mod body;
mod respell;
mod shape;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
pub mod words;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

pub use self::body::Body;
use self::respell::respell;
pub use self::shape::shape;
use self::words::{Words, leading};
use crate::dialect::Dialect;
use crate::reason::Reason;

/// Names are in lower case throughout. Two that differ only in case are taken for one, with the
/// traits of both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

/// What a write does to a table's rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Change {
    Insert,
    /// Of these columns.
    Update(BTreeSet<String>),
    Delete,
    Any,
}

/// What may change besides the tables that are named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    #[default]
    Nothing,
    AnyRows,
    Schema,
}

/// What a statement leaves behind on its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Residue {
    #[default]
    Nothing,
    /// It belongs inside a transaction.
    Savepoint,
    /// Settings or temporary tables.
    State,
    /// It begins or ends a transaction.
    Boundary,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    pub relations: BTreeSet<Name>,
    /// What `WITH` defines.
    pub defined: BTreeSet<String>,
    /// Each with its number of arguments.
    pub calls: BTreeSet<(Name, usize)>,
    pub writes: Vec<(Name, Change)>,
    /// Why it cannot be cached, whatever the catalog says.
    pub doubt: Option<Reason>,
    pub reach: Reach,
    pub residue: Residue,
    /// The temporary tables and views that it makes.
    pub temporary: Vec<String>,
    /// In place of all the names, where it is not understood.
    pub words: Option<Words>,
}

impl Outline {
    pub fn of(sql: &str, dialect: Dialect) -> Self {
        let Some(tokens) = tokens::tokenize(sql, dialect) else { return Self::of_text(sql) };
        let (mut outline, pieces) = (Self::default(), tokens::pieces(&tokens));
        let is_shallow = tokens::inspect(&pieces, &mut outline, dialect);
        let parse = || {
            let mut tokens = Vec::with_capacity(pieces.len() + 1);
            for statement in tokens::statements(&pieces) {
                respell(statement, dialect, &mut tokens);
                tokens.push(Token::SemiColon);
            }
            Parser::new(dialect.grammar()).with_tokens(tokens).parse_statements().ok()
        };
        let statements = is_shallow.then(parse).flatten();
        if !statements.is_some_and(|statements| tree::inspect(&statements, &mut outline, dialect)) {
            let reaches =
                tokens::statements(&pieces).map(|statement| tokens::reach(statement, dialect));
            (outline.reach, outline.words) =
                (reaches.max().unwrap_or_default(), Some(Words::among(&pieces, dialect)));
            outline.doubt(Reason::Unparsed);
        }
        outline
    }

    /// Nothing tells its strings and comments from the rest, so only one plain `SELECT` is harmless.
    fn of_text(sql: &str) -> Self {
        let (words, is_alone) =
            (Words::of(sql), !sql.trim_end().trim_end_matches(';').contains(';'));
        let (reach, residue) = match leading(sql).next().filter(|_| is_alone).as_deref() {
            Some("select") if !words.has("into") => (Reach::Nothing, Residue::Nothing),
            Some("insert" | "update" | "delete" | "replace") => (Reach::AnyRows, Residue::Nothing),
            _ => (Reach::Schema, Residue::State),
        };
        Self {
            doubt: Some(Reason::Unparsed),
            reach,
            residue,
            words: Some(words),
            ..Self::default()
        }
    }

    pub fn is_write(&self) -> bool {
        !self.writes.is_empty() || self.reach > Reach::Nothing
    }

    fn doubt(&mut self, reason: Reason) {
        self.doubt.get_or_insert(reason);
    }
}

/// Whether PostgreSQL or SQLite could take this text for a time that depends on the present.
pub fn means_now(text: &str) -> bool {
    let is_among =
        |word: &str, list: &[&str]| list.iter().any(|one| word.eq_ignore_ascii_case(one));
    let is_now =
        |word| is_among(word, &["now", "today", "tomorrow", "yesterday", "subsec", "subsecond"]);
    let words =
        || text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty());
    // After it, or beside a time of day, there may be any zone.
    let is_a_time = || {
        words().next().is_some_and(is_now)
            || text.contains(|letter: char| letter.is_ascii_digit())
            || words().all(|word| {
                is_now(word) || is_among(word, &["infinity", "epoch", "allballs", "utc"])
            })
    };
    text.len() < 64 && words().any(is_now) && is_a_time()
}
