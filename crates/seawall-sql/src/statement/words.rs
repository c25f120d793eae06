//! The words in SQL of any kind, with no grammar. What a text names is among its words, so they
//! bound what a trigger, a routine or a logged statement can touch.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::Token;

use super::tokens::{Piece, pieces, tokenize};
use crate::dialect::Dialect;

/// All are in lower case.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Words {
    bare: BTreeSet<String>,
    /// Those that a dot follows.
    pub qualifiers: BTreeSet<String>,
}

fn is_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_letter(letter)).filter(|word| !word.is_empty())
}

impl Words {
    /// Without those of comments and strings. SQLite takes a string for a name where one is due.
    pub fn among(pieces: &[Piece<'_>], dialect: Dialect) -> Self {
        let mut text = String::new();
        for (at, Piece { token, .. }) in pieces.iter().enumerate() {
            let is_string =
                matches!(token, Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_));
            if **token != Token::Period && (at == 0 || *pieces[at - 1].token != Token::Period) {
                text.push(' ');
            }
            if !is_string || dialect == Dialect::Sqlite {
                text += &token.to_string();
            }
        }
        Self::of(&text)
    }

    /// The same, for text that may not even split into tokens.
    pub fn of_code(text: &str, dialect: Dialect) -> Self {
        tokenize(text, dialect)
            .map_or_else(|| Self::of(text), |tokens| Self::among(&pieces(&tokens), dialect))
    }

    /// With those of comments and strings.
    pub fn of(text: &str) -> Self {
        let (text, mut words) = (text.to_lowercase(), Self::default());
        for word in split(&text) {
            let end = word.as_ptr().addr() - text.as_ptr().addr() + word.len();
            let after = text[end..].strip_prefix(['`', '"']).unwrap_or(&text[end..]);
            let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
            let starts_name =
                |rest: &str| rest.strip_prefix(['`', '"']).unwrap_or(rest).starts_with(is_letter);
            let is_qualifier = after.strip_prefix('.').is_some_and(starts_name) && !is_number;
            let set = if is_qualifier { &mut words.qualifiers } else { &mut words.bare };
            if !set.contains(word) {
                set.insert(word.into());
            }
        }
        words
    }

    /// Whether the text may name `name`, which is in lower case and may need quotes.
    pub fn has(&self, name: &str) -> bool {
        split(name).all(|word| self.bare.contains(word) || self.qualifiers.contains(word))
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    /// The qualifiers that are no aliases, since an alias is declared somewhere.
    pub fn undeclared_qualifiers(&self) -> impl Iterator<Item = &String> {
        self.qualifiers.difference(&self.bare)
    }
}

/// The words of a statement in order, in lower case, less any comments. MySQL runs what is in a
/// comment that starts with `!`, so that counts.
pub fn leading(mut text: &str) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        loop {
            let past = |end: &str| text.split_once(end).map_or("", |(_, rest)| rest);
            text = match text.as_bytes() {
                [] => return None,
                [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => {
                    past("!").trim_start_matches(|letter: char| letter.is_ascii_digit())
                }
                [b'/', b'*', ..] => text[2..].split_once("*/").map_or("", |(_, rest)| rest),
                [b'-', b'-', ..] | [b'#', ..] => past("\n"),
                _ if text.starts_with(is_letter) => break,
                _ => &text[1..],
            };
        }
        let word;
        (word, text) = text.split_at(text.find(|letter| !is_letter(letter)).unwrap_or(text.len()));
        Some(word.to_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_however_it_is_quoted() {
        let words = Words::of("UPDATE `Audit`.\"Order Lines\" o SET o.n = 1.5; -- größe");
        assert!(words.has("order lines") && words.has("größe") && !words.has("orders"));
        assert_eq!(Vec::from_iter(words.undeclared_qualifiers()), ["audit"]);
    }

    #[test]
    fn leading_words_pass_over_comments_but_not_those_that_run() {
        let text = "/* a */ -- b\n# c\n (/*!40000 ALTER*/ /*M!100100 Table */ é /* open";
        assert_eq!(Vec::from_iter(leading(text)), ["alter", "table", "é"]);
    }
}
