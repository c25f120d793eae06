//! What `fuzz/` does to the stored formats.

use super::format::journal::{Journal, Mark};
use super::format::names::Names;
use super::format::notice::Notice;
use super::format::part::Part;
use super::format::record::{self, Token};
use super::format::{key_text, payload, readings};
use crate::codec::{Codec, Json, MessagePack};

/// Any bytes under any kind of key. What is read can be written again, and reads the same.
pub fn stored(bytes: &[u8]) {
    if let Some(((head, at), token)) = record::parse(bytes).zip(Token::of(bytes)) {
        let written = record::write(token, &head, &bytes[at..]);
        assert_eq!(record::parse(&written).map(|(again, _)| again).as_ref(), Some(&head));
        if let Some(Ok(plain)) = head.body.map(|body| payload::unpack(body.form, &bytes[at..])) {
            assert!(plain.len() <= payload::LARGEST);
            let codecs: [&dyn Codec<serde_json::Value>; 2] = [&MessagePack, &Json];
            codecs.iter().for_each(|codec| _ = codec.decode(&plain));
        }
    }
    if let Some(notice) = Notice::parse(bytes) {
        assert_eq!(Notice::parse(&notice.to_bytes()), Some(notice));
    }
    if let Some(mut journal) = Journal::parse(bytes) {
        journal.add(&[Mark::of(bytes)]);
        assert!(Journal::parse(&journal.to_bytes()).is_some());
    }
    let names = Names::new("s", 250);
    for key in [&b"s:c:1"[..], b"s:!tag:t", b"s:c:!journal:0", b"s:!follow:f", bytes] {
        super::life::left(&names, key, bytes, 1 << 40);
    }
}

/// Any text as a key. It is found as it is typed, and as it is listed.
pub fn key(text: &str) {
    let mut written = seawall_remote::Key::default();
    key_text::write(text, &mut written).expect("any text can be written");
    for typed in [text, &readings::shown(&written)] {
        assert!(readings::of(typed, Some(&Part::new("id"))).contains(&written));
    }
}
