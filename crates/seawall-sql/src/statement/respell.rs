//! Rewrites common syntax that the parser lacks into some that it has. Which tables and functions a
//! statement names stays the same, and the result is never sent to a database.

use sqlparser::tokenizer::Token;

use super::tokens::Piece;
use crate::dialect::Dialect;

/// For one statement.
pub fn respell(statement: &[Piece<'_>], dialect: Dialect, out: &mut Vec<Token>) {
    let words = Vec::from_iter(statement.iter().map(|piece| &*piece.word));
    let token = |at: usize| statement.get(at).map(|piece| piece.token);
    let (is_mysql, verb) = (dialect == Dialect::MySql, words.first().copied().unwrap_or_default());
    // Whether this is still MySQL's list of tables, before `SET` or `FROM`.
    let mut in_targets = is_mysql && matches!(verb, "update" | "delete");
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(current) = token(at) {
        in_targets &= depth > 0 || !matches!(words[at], "set" | "from");
        let is_call = token(at + 1) == Some(&Token::LParen);
        // Otherwise a word that looks like an operator is a column.
        let follows_operand = at > 0
            && words[at - 1] != "set"
            && !matches!(token(at - 1), Some(Token::Period | Token::Comma | Token::LParen));
        let is_infix = follows_operand && token(at + 1) != Some(&Token::Eq);
        let (taken, instead): (usize, &[&str]) = match (&words[at..], current) {
            (["for", "no", "key", "update", ..], _) => (4, &["FOR", "UPDATE"]),
            (["for", "key", "share", ..], _) => (3, &["FOR", "SHARE"]),
            (["lock", "in", "share", "mode", ..], _) => (4, &["FOR", "SHARE"]),
            (["between", "symmetric", ..], _) => (2, &["BETWEEN"]),
            (["variadic", ..], _) if dialect == Dialect::Postgres => (1, &[]),
            (["isnull" | "notnull", ..], _) if !is_mysql && is_infix => (1, &["IS", "NULL"]),
            (["glob", ..], _) if dialect == Dialect::Sqlite && is_infix && !is_call => {
                (1, &["LIKE"])
            }
            (["sounds", "like", ..], _) if is_mysql => (2, &["LIKE"]),
            (["mod", ..], _) if is_mysql && is_infix && !is_call => (1, &["DIV"]),
            (_, Token::ExclamationMark) if is_mysql => (1, &["NOT"]),
            (["charset", name, ..], _)
                if is_mysql
                    && !name.is_empty()
                    && is_infix
                    && token(at + 2) == Some(&Token::RParen) =>
            {
                (2, &[])
            }
            (["character", "set", _, ..], _) if is_mysql && depth > 0 => (3, &[]),
            (["ignore" | "low_priority", ..], _) if in_targets && at < 3 => (1, &[]),
            (_, Token::Comma) if in_targets && depth == 0 && verb == "update" => (1, &["JOIN"]),
            (_, Token::Period) if in_targets && token(at + 1) == Some(&Token::Mul) => (2, &[]),
            // An element that is set, and an index that may conflict, cannot name a table that is written.
            (_, Token::LBracket)
                if verb == "update"
                    && token(at + 2) == Some(&Token::RBracket)
                    && token(at + 3) == Some(&Token::Eq) =>
            {
                (3, &[])
            }
            (["on", "conflict", ..], _) if token(at + 2) == Some(&Token::LParen) => {
                let until_action = words[at..].iter().position(|word| *word == "do");
                (until_action.unwrap_or(2), &["ON", "CONFLICT"])
            }
            _ => (0, &[]),
        };
        out.extend(instead.iter().map(|keyword| Token::make_keyword(keyword)));
        if taken == 0 {
            depth = depth.saturating_add_signed(statement[at].nesting());
            out.push(current.clone());
        }
        at += taken.max(1);
    }
}
