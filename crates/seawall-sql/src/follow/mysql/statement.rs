//! What a statement in the log, as opposed to its rows, may have changed.

use super::schema::Schema;
use crate::catalog::Id;
use crate::dialect::Dialect;
use crate::follow::changes::Changes;
use crate::follow::setup::Setup;
use crate::statement::Change;
use crate::statement::words::{Words, leading};

#[derive(Debug, PartialEq)]
enum Class {
    Harmless,
    /// It changes no row of a table that exists.
    Addition,
    /// Only the tables that it names.
    Definition,
    DroppedDatabase,
    /// Anything in any database, through triggers, views and functions. `XA COMMIT` is one too: its
    /// rows were logged when it was prepared, too early to count.
    Write,
}

fn classify(words: &[String]) -> Class {
    match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["xa", "commit", ..] => Class::Write,
        [] | ["begin" | "commit" | "rollback" | "savepoint" | "release" | "xa", ..] => {
            Class::Harmless
        }
        ["analyze", "table" | "tables", ..] | ["optimize" | "flush", ..] => Class::Harmless,
        ["set", "password" | "default", ..]
        | ["create" | "alter" | "drop", "user" | "role", ..] => Class::Harmless,
        ["create" | "drop", "temporary", ..] | ["create", "or", "replace", "temporary", ..] => {
            Class::Harmless
        }
        ["drop", "database" | "schema", ..]
        | ["create", "or", "replace", "database" | "schema", ..] => Class::DroppedDatabase,
        ["create", "or", "replace", "table", ..] => Class::Definition,
        ["create" | "grant" | "revoke", ..] => Class::Addition,
        ["alter" | "drop" | "rename" | "truncate" | "repair", ..] => Class::Definition,
        _ => Class::Write,
    }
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
    let first = Vec::from_iter(leading(sql).take(12));
    let class = classify(&first);
    if class == Class::Harmless {
        return false;
    }
    let (database, verb) = (setup.database.to_lowercase(), first[0].to_uppercase());
    if class == Class::Write {
        changes.whole(
            &database,
            setup.all(),
            format!("the log has the text of a statement ({verb}), and not its rows"),
        );
        return !matches!(&*verb, "INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "XA");
    }
    let words = Words::of_code(sql, Dialect::MySql);
    // Text in another character set has lost its letters beyond ASCII.
    let is_garbled = |name: &str| !name.is_ascii() && sql.contains(char::REPLACEMENT_CHARACTER);
    let names = |words: &Words, name: &str| words.has(name) || is_garbled(name);
    let is_current = current.to_lowercase() == database && class != Class::DroppedDatabase;
    if !is_current && !names(&words, &database) {
        return false;
    }
    let actions = match class {
        Class::DroppedDatabase => Vec::from_iter(setup.all()),
        Class::Addition => {
            let head =
                first.iter().take_while(|word| !matches!(&***word, "like" | "as" | "select"));
            let head = Words::of(&String::from_iter(head.flat_map(|word| [word, " "])));
            schema.actions(|(_, table)| {
                first.get(1).is_some_and(|what| what == "table") && names(&head, table)
            })
        }
        _ => {
            // Earlier rows were read without a foreign key that this has removed or renamed.
            let unlinks =
                words.has_any(&["foreign", "constraint", "rename", "change"]) || verb == "DROP";
            let named =
                schema.catalog.tables().filter(|(_, table)| unlinks && names(&words, table));
            let below = Vec::<&Id>::from_iter(
                named.flat_map(|table| schema.catalog.cascades(table, Change::Any)),
            );
            schema.actions(|table| names(&words, &table.1) || below.contains(&table))
        }
    };
    let cause = format!("the schema has changed ({verb}){}", setup.concerning(&actions));
    changes.whole(&database, actions, cause);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_told_apart_by_their_first_words() {
        for (sql, class) in [
            ("BEGIN", Class::Harmless),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`", Class::Harmless),
            ("SET PASSWORD FOR a = 'b'", Class::Harmless),
            ("/* by hand */ truncate articles", Class::Definition),
            ("/*!50003 CREATE*/ TRIGGER t", Class::Addition),
            ("DROP DATABASE news", Class::DroppedDatabase),
            ("SET STATEMENT max_statement_time = 1 FOR UPDATE a SET b = 1", Class::Write),
            ("ANALYZE UPDATE a SET b = 1", Class::Write),
            ("XA COMMIT X'61',X'',1", Class::Write),
        ] {
            assert_eq!(classify(&Vec::from_iter(leading(sql))), class, "{sql}");
        }
    }
}
