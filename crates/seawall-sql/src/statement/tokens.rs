//! What single tokens give away, whether or not the statement parses.

use sqlparser::tokenizer::{Token, Tokenizer};

use super::{Outline, Reach, Residue, means_now};
use crate::dialect::Dialect;
use crate::reason::Reason;

const LONGEST: usize = 4 << 20;
/// A chain of operators becomes a tree as deep as it is long, and freeing that takes stack.
const MOST_OPERATORS: usize = 4000;

/// A token that is no white space.
pub struct Piece<'t> {
    pub token: &'t Token,
    /// Its text in lower case, if it is a word without quotes.
    pub word: String,
}

impl Piece<'_> {
    pub fn nesting(&self) -> isize {
        isize::from(*self.token == Token::LParen) - isize::from(*self.token == Token::RParen)
    }
}

/// `None` also if MySQL would run one of its comments.
pub fn tokenize(sql: &str, dialect: Dialect) -> Option<Vec<Token>> {
    let runs_comments = dialect == Dialect::MySql && (sql.contains("/*!") || sql.contains("/*M!"));
    let tokenize = || Tokenizer::new(dialect.grammar(), sql).tokenize().ok();
    (sql.len() <= LONGEST && !runs_comments).then(tokenize).flatten()
}

pub fn pieces(tokens: &[Token]) -> Vec<Piece<'_>> {
    let piece = |token| match token {
        &Token::Whitespace(_) => None,
        Token::Word(word) if word.quote_style.is_none() => {
            Some(Piece { token, word: word.value.to_lowercase() })
        }
        _ => Some(Piece { token, word: String::new() }),
    };
    tokens.iter().filter_map(piece).collect()
}

pub fn statements<'p, 't>(pieces: &'p [Piece<'t>]) -> impl Iterator<Item = &'p [Piece<'t>]> {
    pieces.split(|piece| *piece.token == Token::SemiColon).filter(|statement| !statement.is_empty())
}

fn words<'p>(statement: &'p [Piece<'_>]) -> Vec<&'p str> {
    statement.iter().map(|piece| &*piece.word).collect()
}

/// Returns whether it is safe to parse.
pub fn inspect(pieces: &[Piece<'_>], outline: &mut Outline, dialect: Dialect) -> bool {
    let mut in_body = false;
    for statement in statements(pieces) {
        let words = words(statement);
        // A trigger's body has statements of its own, and an `END`.
        let is_routine =
            |word: &&str| ["trigger", "procedure", "function", "event", "definer"].contains(word);
        in_body |= words[0] == "create"
            && words.iter().take(4).any(is_routine)
            && words.contains(&"begin");
        if !in_body {
            outline.residue = outline.residue.max(residue(&words, statement, dialect));
            outline.temporary.extend(temporary(&words, statement));
        }
        in_body |= words.starts_with(&["begin", "not"]);
        for (at, piece) in statement.iter().enumerate() {
            let next = statement.get(at + 1).map(|piece| piece.token);
            doubt(piece.token, next, &words[at..], dialect)
                .inspect(|reason| outline.doubt(*reason));
        }
    }
    if !outline.temporary.is_empty() {
        outline.residue = outline.residue.max(Residue::State);
    }
    pieces.iter().filter(|piece| may_be_operator(piece)).count() <= MOST_OPERATORS
}

fn may_be_operator(Piece { token, word }: &Piece<'_>) -> bool {
    use Token::{Comma, LParen, Number, Placeholder, RParen, SingleQuotedString};
    !matches!(token, Comma | LParen | RParen | Number(..) | Placeholder(_) | SingleQuotedString(_))
        && !matches!(&**word, "null" | "default" | "true" | "false")
}

/// `words` start at `token`.
fn doubt(token: &Token, next: Option<&Token>, words: &[&str], dialect: Dialect) -> Option<Reason> {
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
        // `x IN a` reads the table `a`, and the parser takes it for a column.
        ["in", ..] if dialect == Dialect::Sqlite && next != Some(&Token::LParen) => {
            Reason::Unparsed
        }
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

fn residue(words: &[&str], statement: &[Piece<'_>], dialect: Dialect) -> Residue {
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
        ["do", ..] if is_postgres => Residue::State,
        ["set", "statement", ..] => Residue::Nothing,
        ["set", name, _, _] if name.starts_with('@') && !name.starts_with("@@") => Residue::Nothing,
        ["set" | "reset" | "use" | "discard" | "lock", ..] => Residue::State,
        _ if configures_session(statement) => Residue::State,
        _ => Residue::Nothing,
    }
}

/// Whether it has a `set_config` whose last argument is not `true`, and so outlasts the transaction.
fn configures_session(pieces: &[Piece<'_>]) -> bool {
    let mut calls = pieces.iter().enumerate().filter(|(_, piece)| piece.word == "set_config");
    calls.any(|(at, _)| {
        let mut depth = 0;
        let closes = |piece: &Piece<'_>| {
            depth += piece.nesting();
            depth == 0
        };
        pieces[at + 1..]
            .iter()
            .position(closes)
            .is_none_or(|length| pieces[at + length].word != "true")
    })
}

/// Whether the body of a routine or a trigger can change its connection's settings for good.
pub fn body_leaves_state(pieces: &[Piece<'_>], dialect: Dialect) -> bool {
    let words = words(pieces);
    let starts_statement = |at: usize| {
        let follows = |last: &Piece<'_>| {
            *last.token == Token::SemiColon
                || ["begin", "then", "else", "loop", "do", "repeat"].contains(&&*last.word)
        };
        pieces[..at].last().is_none_or(follows)
    };
    let leaves = |at: usize| match (&words[at..], dialect) {
        (["create", "temp" | "temporary", ..], _) => true,
        (["set", "local" | "constraints" | "transaction", ..], Dialect::Postgres) => false,
        (["set" | "reset", ..], Dialect::Postgres) => starts_statement(at),
        (
            [
                "set",
                "session" | "names" | "time_zone" | "lc_time_names" | "group_concat_max_len",
                ..,
            ],
            _,
        ) => starts_statement(at),
        (["set", name, ..], _) => name.starts_with("@@"),
        _ => false,
    };
    (0..words.len()).any(leaves) || configures_session(pieces)
}

/// The name of the temporary table or view that a statement makes.
fn temporary(words: &[&str], statement: &[Piece<'_>]) -> Option<String> {
    let is_temporary = |word: &&str| matches!(*word, "temp" | "temporary" | "pg_temp");
    let at = match words {
        ["create", ..] => {
            // `CREATE TABLE temp (…)` has the word as a name.
            let at = words.iter().take(7).position(is_temporary)?;
            let is_schema = statement.get(at + 1).is_some_and(|next| *next.token == Token::Period);
            let is_modifier =
                words[1..at].iter().all(|word| ["or", "replace", "global", "local"].contains(word));
            (is_schema || is_modifier).then_some(at)?
        }
        ["select" | "with", ..] => {
            let is_target = |three: &[&str]| {
                !matches!(three[0], "insert" | "merge")
                    && three[1] == "into"
                    && is_temporary(&three[2])
            };
            words.windows(3).position(is_target)? + 2
        }
        _ => return None,
    };
    let is_filler = |word| matches!(word, "table" | "view" | "virtual" | "if" | "not" | "exists");
    statement[at + 1..].iter().find_map(|piece| match piece.token {
        Token::Word(name) if !is_filler(&*piece.word) => Some(name.value.to_lowercase()),
        _ => None,
    })
}

/// What a statement that is not understood can change, besides what the routines that it names do.
pub fn reach(statement: &[Piece<'_>], dialect: Dialect) -> Reach {
    let words = words(statement);
    let writes = |at: usize| match (&words[at.saturating_sub(1)..], statement.get(at + 1)) {
        (["for" | "key", "update", ..] | ["commit", "delete", ..], _) => false,
        (_, Some(next)) if next.nesting() == 1 && words[at] != "update" => false,
        _ => ["insert", "update", "delete", "replace", "merge", "execute"].contains(&words[at]),
    };
    let by_its_words = if (0..words.len()).any(writes) { Reach::AnyRows } else { Reach::Nothing };
    let is_mysql = dialect == Dialect::MySql;
    match words[words.iter().take_while(|word| word.is_empty()).count()..] {
        ["set", "statement", ..] => match words.iter().position(|word| *word == "for") {
            Some(at) if words.get(at + 1) == Some(&"select") => by_its_words,
            _ => Reach::Schema,
        },
        ["show" | "savepoint" | "release" | "rollback" | "set" | "reset" | "use", ..] => {
            Reach::Nothing
        }
        ["lock" | "unlock" | "notify" | "listen" | "unlisten" | "discard", ..] => Reach::Nothing,
        ["vacuum" | "reindex" | "checkpoint" | "optimize" | "refresh", ..] => Reach::Nothing,
        ["drop", "temporary", ..] => Reach::Nothing,
        ["pragma", ..] if statement.iter().all(|piece| *piece.token != Token::Eq) => Reach::Nothing,
        ["select" | "with", ..] if !is_mysql && words.contains(&"into") => {
            by_its_words.max(Reach::AnyRows)
        }
        ["select" | "with" | "values" | "table" | "explain" | "describe" | "desc", ..] => {
            by_its_words
        }
        ["analyze", ..] | ["create", "temp" | "temporary", "table", ..] => by_its_words,
        ["do", ..] if is_mysql => by_its_words,
        ["insert" | "update" | "delete" | "replace" | "merge" | "truncate", ..] => Reach::AnyRows,
        ["call" | "load" | "copy" | "execute", ..] => Reach::AnyRows,
        _ => Reach::Schema,
    }
}
