//! What single tokens give away, whether or not the statement parses.

use sqlparser::tokenizer::Token;

use super::{Outline, Residue, means_now};
use crate::dialect::Dialect;
use crate::reason::Reason;

/// A chain of operators becomes a tree as deep as it is long, and freeing that takes stack.
const MOST_OPERATORS: usize = 4000;

/// Each token but white space, with its text in lower case if it is a word without quotes.
pub struct Tokens<'t>(Vec<(&'t Token, String)>);

impl<'t> Tokens<'t> {
    pub fn new(tokens: &'t [Token]) -> Self {
        let with_word = |token: &'t Token| match token {
            Token::Whitespace(_) => None,
            Token::Word(word) if word.quote_style.is_none() => {
                Some((token, word.value.to_lowercase()))
            }
            _ => Some((token, String::new())),
        };
        Self(tokens.iter().filter_map(with_word).collect())
    }

    /// Returns whether it is safe to parse.
    pub fn inspect(&self, outline: &mut Outline, dialect: Dialect) -> bool {
        let mut in_body = false;
        for statement in self.0.split(|(token, _)| **token == Token::SemiColon) {
            let words = Vec::from_iter(statement.iter().map(|(_, word)| &**word));
            // A trigger's body has statements of its own, and an `END`.
            in_body |= words.first() == Some(&"create")
                && words.iter().take(4).any(|word| is_routine(word))
                && words.contains(&"begin");
            if !in_body {
                outline.residue = outline.residue.max(residue(&words, statement, dialect));
            }
            outline.temporary.extend(temporary(&words, statement));
            // In SQLite `x IN a` reads the table `a`, and the parser takes it for a column.
            let hides_table =
                |two: &[(&Token, String)]| two[0].1 == "in" && *two[1].0 != Token::LParen;
            if dialect == Dialect::Sqlite && statement.windows(2).any(hides_table) {
                outline.doubt(Reason::Unparsed);
            }
            for (at, (token, _)) in statement.iter().enumerate() {
                doubt(token, &words[at..], dialect).inspect(|reason| outline.doubt(*reason));
            }
        }
        if !outline.temporary.is_empty() {
            outline.residue = outline.residue.max(Residue::State);
        }
        self.0.iter().filter(|(token, word)| may_be_operator(token, word)).count() <= MOST_OPERATORS
    }
}

fn is_routine(word: &str) -> bool {
    matches!(word, "trigger" | "procedure" | "function" | "event" | "definer")
}

fn may_be_operator(token: &Token, word: &str) -> bool {
    use Token::{Comma, LParen, Number, Placeholder, RParen, SingleQuotedString};
    !matches!(token, Comma | LParen | RParen | Number(..) | Placeholder(_) | SingleQuotedString(_))
        && !matches!(word, "null" | "default" | "true" | "false")
}

/// `words` start at `token`.
fn doubt(token: &Token, words: &[&str], dialect: Dialect) -> Option<Reason> {
    let is_mysql = dialect == Dialect::MySql;
    Some(match words {
        ["for", "update" | "share", ..] | ["for", "key", "share", ..] => Reason::Locking,
        ["for", "no", "key", ..] | ["lock", "in", ..] => Reason::Locking,
        ["current_timestamp" | "current_date" | "current_time", ..] => Reason::Volatile,
        ["localtime" | "localtimestamp" | "tablesample" | "nextval", ..] => Reason::Volatile,
        ["utc_date" | "utc_time" | "utc_timestamp" | "sysdate", ..] => Reason::Volatile,
        ["sql_no_cache", ..] | ["next", "value", "for", ..] => Reason::Volatile,
        ["sql_calc_found_rows" | "currval", ..] => Reason::ConnectionState,
        ["previous", "value", "for", ..] => Reason::ConnectionState,
        ["current_user" | "current_role" | "session_user", ..] => Reason::ConnectionState,
        [word, ..] if is_mysql && word.starts_with('@') => Reason::ConnectionState,
        _ => match token {
            Token::AtSign | Token::AtAt if is_mysql => Reason::ConnectionState,
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text)
                if !is_mysql && means_now(text) =>
            {
                Reason::Volatile
            }
            Token::DollarQuotedString(text) if means_now(&text.value) => Reason::Volatile,
            Token::Word(word) if word.quote_style == Some('"') && dialect == Dialect::Sqlite => {
                means_now(&word.value).then_some(Reason::Volatile)?
            }
            _ => return None,
        },
    })
}

fn residue(words: &[&str], statement: &[(&Token, String)], dialect: Dialect) -> Residue {
    let is_postgres = dialect == Dialect::Postgres;
    match words {
        ["rollback", rest @ ..] if rest.contains(&"to") => Residue::Savepoint,
        ["savepoint" | "release", ..] => Residue::Savepoint,
        ["begin", "not", ..] => Residue::State,
        ["begin" | "commit" | "rollback" | "abort" | "xa", ..] => Residue::Boundary,
        ["end"] | ["end", "transaction" | "work", ..] => Residue::Boundary,
        ["start" | "prepare", "transaction", ..] => Residue::Boundary,
        ["set", "local" | "transaction" | "constraints", ..] if is_postgres => Residue::Nothing,
        ["lock", ..] if is_postgres => Residue::Nothing,
        ["set", "statement", ..] => Residue::Nothing,
        ["set", variable, ..] if is_user_variable(variable) && statement.len() <= 4 => {
            Residue::Nothing
        }
        ["set" | "reset" | "use" | "discard" | "lock", ..] => Residue::State,
        // Only with `true` at its end does a setting end with the transaction.
        _ if words.contains(&"set_config") && !words.ends_with(&["true", ""]) => Residue::State,
        _ => Residue::Nothing,
    }
}

fn is_user_variable(word: &str) -> bool {
    word.starts_with('@') && !word.starts_with("@@")
}

/// The name of the temporary table or view that a statement makes.
fn temporary(words: &[&str], statement: &[(&Token, String)]) -> Option<String> {
    let is_temporary = |word: &&str| matches!(*word, "temp" | "temporary" | "pg_temp");
    let at = match words {
        ["create", ..] => words.iter().take(7).position(is_temporary)?,
        _ => words.windows(2).position(|two| two[0] == "into" && is_temporary(&two[1]))? + 1,
    };
    let is_filler = |word| matches!(word, "table" | "view" | "virtual" | "if" | "not" | "exists");
    statement[at + 1..].iter().find_map(|(token, word)| match token {
        Token::Word(name) if !is_filler(&**word) => Some(name.value.to_lowercase()),
        _ => None,
    })
}
