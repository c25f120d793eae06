//! The texts of the keys that a person may mean by what they typed.

use std::borrow::Cow;
use std::collections::BTreeSet;

use percent_encoding::{CONTROLS, percent_decode, percent_encode};
use seawall_remote::{Key, is_sendable};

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
        let quoted = [&part.as_bytes()[..label], &as_text(&part[label..])].concat();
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

    let positions =
        Vec::from_iter((0..typed.split(':').count().min(MOST_BRACED)).map(Part::Position));
    let mut all = BTreeSet::from([as_text(typed)]);
    for text in texts {
        if !text.contains(&b'{') {
            all.extend(positions.iter().chain(route_by).filter_map(|part| part.braced(&text, 0)));
        }
        all.insert(text);
    }
    all.extend(positions[0].braced(&as_text(typed), 0));
    all.extend(Some(unshown(typed)).filter(|text| !text.is_empty() && is_sendable(text)));
    all
}

/// A key's text with `%XX` for what a terminal would obey, and for a character that hashing has cut.
/// No stored text has such an escape, so [`of`] can undo them.
pub fn shown(text: &[u8]) -> String {
    let (mut shown, escaped) =
        (String::with_capacity(text.len()), |bytes| percent_encode(bytes, CONTROLS));
    for chunk in text.utf8_chunks() {
        let is_obeyed = |letter| matches!(letter, '\u{80}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        for run in chunk.valid().split_inclusive(is_obeyed) {
            let plain = run.strip_suffix(is_obeyed).unwrap_or(run);
            shown.push_str(plain);
            shown.extend(escaped(&run.as_bytes()[plain.len()..]));
        }
        shown.extend(escaped(chunk.invalid()));
    }
    shown
}

fn unshown(typed: &str) -> Key {
    let (mut runs, mut text) = (typed.as_bytes().split(|byte| *byte == b'%'), Key::default());
    text.push(runs.next().unwrap_or_default());
    for run in runs {
        let escape = [b"%", run].concat();
        let decoded = Cow::from(percent_decode(&escape));
        text.push(if decoded[0].is_ascii() { &escape } else { &decoded });
    }
    text
}

/// With the braces of `route_by` or without them.
pub fn starts_with(text: &[u8], start: &str) -> bool {
    let unbraced = text.iter().copied().filter(|byte| !b"{}".contains(byte));
    text.starts_with(start.as_bytes()) || unbraced.take(start.len()).eq(start.bytes())
}

fn as_text(text: &str) -> Key {
    let mut key = Key::default();
    key_text::write(text, &mut key).expect("any text can be written");
    key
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
        assert!(
            of("de:7", None).contains(&"de:{7}".into()) && of("7", None).contains(&"{7}".into())
        );
        assert!(of(&shown(b"%3A\xc3!sha256:00"), None).contains(&b"%3A\xc3!sha256:00"[..].into()));
    }

    #[test]
    fn any_text_is_found_as_itself_and_as_it_is_listed_and_has_few_readings() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = Vec::from_iter("a7 :=%'(){}[]!\n\u{e9}\u{202c}".chars());
        for _ in 0..2000 {
            let mut text = || {
                String::from_iter(
                    (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]),
                )
            };
            let key = (text(), 7, vec![text(), text()], (text(), text()));
            let mut listed = Key::default();
            key_text::write(&key, &mut listed).unwrap();

            assert!(is_found(&key.0, &key.0) && is_found(&shown(&listed), &key), "{key:?}");
            let readings = of(&key.0, None);
            assert!(
                readings.len() <= 3 + MOST_TEXTS * (1 + MOST_BRACED)
                    && readings.iter().all(|text| is_sendable(text))
            );
        }
    }
}
