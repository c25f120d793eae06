//! The texts of the keys that a person may mean by what they typed.

use std::collections::BTreeSet;

use seawall_remote::Key;

use super::key_text;
use super::part::Part;

/// Beyond this many, further parts are taken as they are written.
const MOST_TEXTS: usize = 16;
const MOST_BRACED: usize = 8;

/// `route_by` may be known only to the application's code, so each part is tried in braces too.
pub fn of(typed: &str, route_by: Option<&Part>) -> BTreeSet<Key> {
    let mut texts = vec![Key::default()];
    for (at, part) in typed.split(':').enumerate() {
        let label = part.find('=').map_or(0, |at| at + 1);
        let quoted = [part[..label].as_bytes(), &as_text(&part[label..])].concat();
        let mut forms = BTreeSet::from([part.as_bytes(), &quoted]);
        forms.retain(|form| !form.is_empty() && is_sendable(form));
        if texts.len() * forms.len() > MOST_TEXTS {
            forms.retain(|form| *form == part.as_bytes());
        }
        let colon: &[u8] = if at == 0 { b"" } else { b":" };
        let longer = |text: &Key| {
            Vec::from_iter(forms.iter().map(|form| Key::from(&[text, colon, form].concat()[..])))
        };
        texts = texts.iter().flat_map(longer).collect();
    }

    let parts = Some(typed.split(':').count()).filter(|parts| *parts > 1).unwrap_or(0);
    let positions = Vec::from_iter((0..parts.min(MOST_BRACED)).map(Part::Position));
    let mut all = BTreeSet::from([as_text(typed)]);
    for text in texts {
        if !text.contains(&b'{') {
            all.extend(positions.iter().chain(route_by).filter_map(|part| part.braced(&text, 0)));
        }
        all.insert(text);
    }
    all.extend(route_by.and_then(|part| part.braced(&as_text(typed), 0)));
    all
}

fn as_text(text: &str) -> Key {
    let mut key = Key::default();
    key_text::write(text, &mut key).expect("any text can be written");
    key
}

/// Whether it could be part of a key that Seawall has written.
pub fn is_sendable(text: &[u8]) -> bool {
    !text.iter().any(|byte| matches!(byte, 0..=b' ' | 0x7f))
}

#[cfg(test)]
mod tests {
    use serde::Serialize;

    use super::*;

    fn is_found(typed: &str, key: impl Serialize) -> bool {
        let mut text = Key::default();
        key_text::write(&key, &mut text).unwrap();
        of(typed, None).contains(&text)
    }

    #[test]
    fn a_key_is_found_by_what_a_person_would_type() {
        #[derive(Serialize)]
        struct Page {
            user: &'static str,
            lang: &'static str,
        }
        assert!(is_found("42", 42) && is_found("42", "42") && !is_found("42", 43));
        assert!(
            is_found("user:7", "user:7")
                && is_found("user:7", ("user", 7))
                && is_found("user:7", ("user", "7"))
        );
        assert!(
            is_found("New York:7", ("New York", 7))
                && is_found("", "")
                && is_found("a=b c", "a=b c")
        );
        assert!(is_found("user=7:lang=de at", Page { user: "7", lang: "de at" }));
        assert!(of("de:7", None).contains(&"de:{7}".into()));
    }

    #[test]
    fn any_text_is_found_as_itself_and_as_it_is_listed_and_has_few_readings() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = Vec::from_iter("a7 :=%'(){}[]!\n\u{e9}".chars());
        for _ in 0..2000 {
            let mut text = || {
                String::from_iter(
                    (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]),
                )
            };
            let key = (text(), 7, vec![text(), text()], (text(), text()));
            let mut listed = Key::default();
            key_text::write(&key, &mut listed).unwrap();

            assert!(
                is_found(&key.0, &key.0) && is_found(str::from_utf8(&listed).unwrap(), &key),
                "{key:?}"
            );
            let readings = of(&key.0, None);
            assert!(
                readings.len() <= 1 + MOST_TEXTS * (1 + MOST_BRACED)
                    && readings.iter().all(|text| is_sendable(text))
            );
        }
    }
}
