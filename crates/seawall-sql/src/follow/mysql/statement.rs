//! What a statement in the log, as opposed to its rows, may have changed.

use super::schema::Schema;
use crate::follow::changes::Changes;
use crate::follow::log::Setup;
use crate::statement::words::{Words, leading};

#[derive(Debug, PartialEq)]
enum Class {
    Harmless,
    /// Only the tables that it names.
    Definition,
    /// Anything in its database, through triggers, views and functions.
    Write,
    /// Anything at all: its rows were logged when it was prepared, too early to count.
    LateCommit,
}

fn classify(sql: &str) -> (Class, String) {
    let words = Vec::from_iter(leading(sql).take(4));
    let class = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["xa", "commit", ..] => Class::LateCommit,
        [] | ["begin" | "commit" | "rollback" | "savepoint" | "release" | "xa", ..] => {
            Class::Harmless
        }
        ["analyze", "table" | "tables", ..] | ["optimize" | "flush", ..] => Class::Harmless,
        ["create" | "drop", "temporary", ..] | ["create", "or", "replace", "temporary"] => {
            Class::Harmless
        }
        ["drop", "database" | "schema", ..]
        | ["create", "or", "replace", "database" | "schema"] => Class::Write,
        [
            "create" | "alter" | "drop" | "rename" | "truncate" | "repair" | "grant" | "revoke",
            ..,
        ] => Class::Definition,
        _ => Class::Write,
    };
    (class, words.first().map_or(String::new(), |verb| verb.to_uppercase()))
}

/// Returns whether the schema may have changed. `current` is the statement's default database. Its
/// text may hold anything, so only its first word is ever shown.
pub fn take(
    sql: &str,
    current: &str,
    schema: &Schema,
    setup: &Setup,
    changes: &mut Changes,
) -> bool {
    let (class, verb) = classify(sql);
    if class == Class::Harmless {
        return false;
    }
    let (words, database) = (Words::of(sql), setup.database.to_lowercase());
    let is_near = |other: &str| other == current.to_lowercase() || words.has(other);
    let cascades_here = || schema.catalog.databases().any(is_near);
    match class {
        Class::Definition if is_near(&database) => {
            // Text in another character set has lost its letters beyond ASCII.
            let is_garbled = sql.contains(char::REPLACEMENT_CHARACTER);
            let actions =
                schema.actions(|(_, table)| words.has(table) || is_garbled && !table.is_ascii());
            changes.whole(&database, actions, format!("the log has a {verb} statement"));
        }
        Class::Write if is_near(&database) || cascades_here() => {
            changes.whole(
                &database,
                setup.all(),
                format!("the log has a {verb} statement, and not its rows"),
            );
        }
        Class::LateCommit => {
            changes.whole(&database, setup.all(), "the log has an XA COMMIT".into())
        }
        _ => return false,
    }
    class == Class::Definition
        || !matches!(&*verb, "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "XA")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_told_apart_by_their_first_words() {
        for (sql, class) in [
            ("BEGIN", Class::Harmless),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`", Class::Harmless),
            ("/* by hand */ truncate articles", Class::Definition),
            ("/*!50003 CREATE*/ TRIGGER t", Class::Definition),
            ("DROP DATABASE news", Class::Write),
            ("SET STATEMENT max_statement_time = 1 FOR UPDATE a SET b = 1", Class::Write),
            ("ANALYZE UPDATE a SET b = 1", Class::Write),
            ("XA COMMIT X'61',X'',1", Class::LateCommit),
        ] {
            assert_eq!(classify(sql).0, class, "{sql}");
        }
    }
}
