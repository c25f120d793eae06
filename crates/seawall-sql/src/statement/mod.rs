//! What a statement's text says, before any catalog is asked.

mod shape;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
pub mod words;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Tokenizer;

pub use self::shape::shape;
use self::tokens::Tokens;
use self::words::{Words, leading};
use crate::dialect::Dialect;
use crate::reason::Reason;

const LONGEST: usize = 4 << 20;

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
        let mut outline = Self::default();
        let runs_comments = dialect == Dialect::MySql && sql.contains("/*") && {
            sql.contains("/*!") || sql.contains("/*M!")
        };
        let tokenize = || Tokenizer::new(dialect.grammar(), sql).tokenize().ok();
        let Some(tokens) = (sql.len() <= LONGEST && !runs_comments).then(tokenize).flatten() else {
            outline.judge_by_words(sql, dialect);
            return outline;
        };
        let is_shallow = Tokens::new(&tokens).inspect(&mut outline, dialect);
        let parse = || Parser::new(dialect.grammar()).with_tokens(tokens).parse_statements().ok();
        let statements = is_shallow.then(parse).flatten();
        if !statements.is_some_and(|statements| tree::inspect(&statements, &mut outline, dialect)) {
            outline.judge_by_words(sql, dialect);
        }
        outline
    }

    pub fn is_write(&self) -> bool {
        !self.writes.is_empty() || self.reach > Reach::Nothing
    }

    fn doubt(&mut self, reason: Reason) {
        self.doubt.get_or_insert(reason);
    }

    /// A semicolon in a string makes a piece too many, which only errs towards invalidating.
    fn judge_by_words(&mut self, sql: &str, dialect: Dialect) {
        self.doubt(Reason::Unparsed);
        for piece in sql.split(';') {
            self.reach = self.reach.max(reach(piece, dialect));
        }
        self.words = Some(Words::of(sql));
    }
}

fn reach(piece: &str, dialect: Dialect) -> Reach {
    let mut words = leading(piece);
    match words.next().as_deref() {
        Some("set") if words.next().is_some_and(|word| word == "statement") => Reach::AnyRows,
        None | Some("show" | "savepoint" | "release" | "rollback" | "set" | "use") => {
            Reach::Nothing
        }
        Some("lock" | "unlock" | "notify" | "listen" | "unlisten" | "analyze") => Reach::Nothing,
        Some("do") if dialect == Dialect::Postgres => Reach::Schema,
        Some("select" | "with" | "values" | "table" | "explain" | "describe" | "desc" | "do") => {
            // Strings may hide the start of a comment, so from here on every word counts.
            let all = piece.to_lowercase().replace("for update", "").replace("key update", "");
            let all = Words::of(&all);
            match all.has_any(&["insert", "update", "delete", "merge", "into", "execute"]) {
                true => Reach::AnyRows,
                false => Reach::Nothing,
            }
        }
        Some("insert" | "update" | "delete" | "replace" | "merge" | "truncate") => Reach::AnyRows,
        Some("call" | "load" | "copy" | "execute" | "refresh") => Reach::AnyRows,
        Some(_) => Reach::Schema,
    }
}

/// Whether PostgreSQL or SQLite could take this text for the present time.
pub fn means_now(text: &str) -> bool {
    let is_now = |word: &str| {
        ["now", "today", "tomorrow", "yesterday", "subsec", "subsecond"]
            .iter()
            .any(|now| word.eq_ignore_ascii_case(now))
    };
    text.len() < 40 && text.split(|letter: char| !letter.is_ascii_alphabetic()).any(is_now)
}
