//! Text with columns in braces, such as `author:{author_id}`.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::cell::Cell;

/// The text before each column, and after the last.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<String>);

impl Template {
    /// Also returns its columns. An error is the end of a sentence.
    pub fn parse(text: &str) -> Result<(Self, Vec<String>), &'static str> {
        let unpaired = "has a brace that is not `{column}`; write `{{` or `}}` for a brace itself";
        let (mut texts, mut columns, mut rest) = (vec![String::new()], Vec::new(), text);
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            match letter {
                '{' | '}' if rest.starts_with(letter) => rest = &rest[1..],
                '{' => {
                    let column;
                    (column, rest) = rest.split_once('}').ok_or(unpaired)?;
                    if column.trim().is_empty() || column.contains('{') {
                        return Err(unpaired);
                    }
                    columns.push(column.trim().into());
                    texts.push(String::new());
                    continue;
                }
                '}' => return Err(unpaired),
                _ => {}
            }
            texts[columns.len()].push(letter);
        }
        if text.is_empty() { Err("is empty") } else { Ok((Self(texts), columns)) }
    }

    pub fn prefix(&self) -> &str {
        &self.0[0]
    }

    /// `None` if a column is null.
    pub fn fill(&self, cells: &[Cell]) -> Option<String> {
        let mut text = String::with_capacity(self.0[0].len() + 20);
        text += &self.0[0];
        for (cell, after) in cells.iter().zip(&self.0[1..]) {
            (*cell != Cell::Null).then(|| write!(text, "{cell}{after}"))?.ok()?;
        }
        Some(text)
    }

    /// Whether some row could give `text`. `integers` says which columns hold only those.
    pub fn could_give(&self, text: &str, integers: &[bool]) -> bool {
        let mut rests = BTreeSet::from_iter(text.strip_prefix(self.prefix()));
        for (after, is_integer) in self.0[1..].iter().zip(integers) {
            let fits = |value: &str| !is_integer || value.parse::<i128>().is_ok();
            let splits =
                |rest| (0..=str::len(rest)).filter_map(move |at| rest.split_at_checked(at));
            let splits = rests.into_iter().flat_map(splits).filter(|(value, _)| fits(value));
            rests = splits.filter_map(|(_, rest)| rest.strip_prefix(after)).collect();
        }
        rests.contains("")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubled_braces_are_text_and_values_are_not_read_again() {
        let (template, columns) = Template::parse("a:{{{ id }}}:{lang}").unwrap();
        assert_eq!(columns, ["id", "lang"]);
        let filled = template.fill(&[Cell::from(-7), Cell::Text("{id}".into())]);
        assert_eq!(filled.unwrap(), "a:{-7}:{id}");
        assert_eq!(template.fill(&[Cell::from(7), Cell::Null]), None);
        for wrong in ["", "a{", "a}", "{}", "{a{b}"] {
            assert!(Template::parse(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_sweep_spares_keys_that_no_row_could_give() {
        let (template, _) = Template::parse("article:{id}").unwrap();
        assert!(template.could_give("article:42", &[true]));
        assert!(!template.could_give("article:42:views", &[true]));
        assert!(!template.could_give("articles:42", &[false]));
    }

    #[test]
    fn whatever_a_template_gives_it_could_give() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut text = || {
            String::from_iter(
                (0..random.usize(..5)).map(|_| random.choice([':', 'é', '1']).unwrap()),
            )
        };
        for number in -500..500 {
            let source = format!("k{}{{a}}{}{{b}}{}", text(), text(), text());
            let (template, _) = Template::parse(&source).unwrap();
            let key = template.fill(&[Cell::Text(text().into()), number.into()]).unwrap();
            assert!(template.could_give(&key, &[false, true]), "{source} {key}");
        }
    }
}
