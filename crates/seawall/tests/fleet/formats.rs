//! The stored formats, byte for byte. What a release has stored must open in every later one, so a
//! failure here calls for a migration, never for new expectations.

use std::collections::BTreeMap;

use seawall::codec::Json;
use serde::Serialize;

use crate::fleet::*;

async fn key_of<K: seawall::Key + Serialize>(key: K) -> String {
    let fleet = Fleet::channel();
    fleet.wall().await.cache::<K, u8>("c").build().unwrap().set(&key, 0).await.unwrap();
    fleet.memory().contents().into_keys().find(|key| !key.contains("!clear:")).unwrap()
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Page {
    user: u32,
    lang: &'static str,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
enum Feed {
    Top,
    Author(u32),
    Range(u32, u32),
    Search { text: &'static str },
}

/// A float or bytes, as `ordered-float` and `serde_bytes` would give them.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Scalar {
    Float(u64),
    Bytes(&'static [u8]),
}

impl Serialize for Scalar {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Float(bits) => to.serialize_f64(f64::from_bits(*bits)),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_are_these_bytes() {
    let float = |number: f64| Scalar::Float(number.to_bits());
    let cases = [
        (key_of(42_u8).await, "42"),
        (key_of(-7_i128).await, "-7"),
        (key_of(true).await, "true"),
        (key_of("Grüße/a@b.de-_").await, "Grüße/a@b.de-_"),
        (key_of(("42", "-1", "", "true", '7', "4x")).await, "'42:'-1:':'true:'7:4x"),
        (
            key_of(" \t\x7f!#%'()*:=[]^{}~").await,
            "%20%09%7F%21%23%25%27%28%29%2A%3A%3D%5B%5D%5E%7B%7D%7E",
        ),
        (key_of(("a:b", "c")).await, "a%3Ab:c"),
        (key_of((1, (2, 3), vec![4, 5], ())).await, "1:(2:3):[4:5]:()"),
        (key_of((1,)).await, "(1)"),
        (key_of((None::<u8>, Some(None::<u8>), Some(3))).await, "~:~~:3"),
        (key_of(Page { user: 7, lang: "de" }).await, "user=7:lang=de"),
        (key_of(BTreeMap::from([("a", 1), ("b", 2)])).await, "[a=1:b=2]"),
        (
            key_of((Feed::Top, Feed::Author(7), Feed::Range(1, 2))).await,
            "^Top:^Author(7):^Range(1:2)",
        ),
        (key_of(Feed::Search { text: "storm" }).await, "^Search(text=storm)"),
        (key_of((float(1.5), float(-0.0), Scalar::Bytes(b"\x00\xab"))).await, "*1.5e0:*0e0:#00AB"),
    ];
    for (key, text) in cases {
        assert_eq!(key, format!("seawall:c:{text}"));
    }
    let digest = "AFFD8BF9D009C3308A86AABBD958AC9AF7C2369E226B41C37AAED75750C6F3F0";
    assert_eq!(
        key_of("k".repeat(241)).await,
        format!("seawall:c:{}!sha256:{digest}", "k".repeat(150))
    );
    assert_eq!(key_of("k".repeat(240)).await.len(), 250);
}

const CLEAR: &[u8] = b"CLEAR-v1\xff\xff\xff\xff\xff\xff\xff\xff";
const TAG: &[u8] = b"\x0f\0\0\0\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff";
const EPOCH: &[u8] = b"\x01\0\0\0\x02\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff";

/// A record with the tag `news:42`, as written at the store's first moment for 100 s.
fn record(token: &[u8], shape: &[u8], form: &[u8], payload: &[u8]) -> Vec<u8> {
    let parts: [&[u8]; 14] = [
        b"\x01",
        &token[..16],
        b"\0\0\0",         // No lease, no failure, and the key is not hashed.
        b"\x01\0CLEAR-v1", // Lane 0.
        b"\x01\x07news:42\x0d\0\0\0\x01\0\0\0", // The tag's version, mixed with its epoch.
        b"\x01",           // The tags were declared.
        b"\x01",           // There is a body,
        &token[16..],      // with this id.
        shape,
        form,
        b"\x80\xa0\x94\xa5\x8d\x1d", // Loaded at 10^12 ms.
        b"\x80\xf1\x04",             // Due at 80 s.
        b"\xa0\x8d\x06\xa0\x8d\x06", // Fresh and kept for 100 s.
        payload,
    ];
    parts.concat()
}

#[tokio::test(start_paused = true)]
async fn entries_are_these_bytes_and_these_bytes_are_entries() {
    let waves = "wave ".repeat(1000);
    let lz4 = [b"\x8f\xda\x13\x88wave \x05\0", &[0xff; 19][..], b"\x7d\x60 wave "].concat();
    let cases: [(_, _, &[u8], &[u8], &[u8]); 4] = [
        (Some("storm"), false, b"\x03\xd6\xce\xce\xb9\x06", b"\x01", b"\xa5storm"),
        (Some("storm"), true, b"\x03\xc5\xca\x9c\xd8\x06", b"\x01", b"\"storm\""),
        (None, false, b"\x03\xd6\xce\xce\xb9\x06", b"\0", b""),
        (Some(&waves), false, b"\x03\xd6\xce\xce\xb9\x06", b"\x02\x8b\x27", &lz4),
    ];
    for (value, is_json, shape, form, payload) in cases {
        let fleet = Fleet::channel();
        for (key, version) in [("c:!clear:0", CLEAR), ("!tag:news:42", TAG), ("!epoch:3", EPOCH)] {
            fleet.plant(&format!("seawall:{key}"), version).await;
        }
        let cache = fleet
            .wall()
            .await
            .cache::<u32, String>("c")
            .ttl(TTL)
            .absent_ttl(TTL)
            .jitter(0.0)
            .version(3)
            .remote_only();
        let cache = if is_json { cache.codec(Json).build() } else { cache.build() }.unwrap();
        let entry = |key| cache.entry(key).tags(|| vec!["news:42".into()]);

        entry(&1).set(value.map(String::from)).await.unwrap();
        let written = fleet.memory().contents().remove("seawall:c:1").unwrap();
        let random = [&written[1..17], &written[49..57]].concat();
        let expected = record(&random, shape, form, payload);
        // Another compressor may find other matches, as long as this one's blocks still open.
        let compared = if form[0] == 2 { expected.len() - payload.len() } else { written.len() };
        assert_eq!(
            written[..compared].escape_ascii().to_string(),
            expected[..compared].escape_ascii().to_string()
        );

        fleet.plant("seawall:c:2", &record(&[7; 24], shape, form, payload)).await;
        let answer = entry(&2).read(|| async { Err::<String, _>(Down) }).await.unwrap();
        assert_eq!(answer.value.as_deref().map(String::as_str), value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_claims_a_huge_size_is_a_miss() {
    let fleet = Fleet::channel();
    for (key, version) in [("c:!clear:0", CLEAR), ("!tag:news:42", TAG), ("!epoch:3", EPOCH)] {
        fleet.plant(&format!("seawall:{key}"), version).await;
    }
    let cache: Cache<u32, String> = fleet.wall().await.cache("c").version(3).build().unwrap();
    let bomb = [b"\x1fa\x01\0", &[0xff; 300_000][..], b"\0\x50aaaaa"].concat();
    for claim in [&b"\x02\xff\xff\xff\xff\x0f"[..], b"\x02\x80\x80\x80\x24", b"\x02\x80\x08"] {
        fleet
            .plant("seawall:c:1", &record(&[7; 24], b"\x03\xd6\xce\xce\xb9\x06", claim, &bomb))
            .await;
        assert_eq!(cache.get(&1).await, Ok(None));
    }
    assert_eq!(cache.stats().undecodable, 3);
}

#[tokio::test(start_paused = true)]
async fn leases_guards_and_notices_are_these_bytes() {
    let fleet = Fleet::channel();
    fleet.plant("seawall:rows:!clear:0", CLEAR).await;
    let heard = Arc::new(std::sync::Mutex::new(Vec::new()));
    let log = heard.clone();
    let listener = Arc::new(move |notice: &[u8]| {
        log.lock().unwrap().push(String::from_utf8(notice[8..].into()).unwrap())
    });
    let _subscription = fleet.store.connect("memory-0", Some(listener)).await.unwrap();

    let a = fleet.join().await;
    let held = a.hold(Tagged::Learnt, 1).await;
    let contents = fleet.memory().contents();
    assert_eq!(
        &contents["seawall:rows:1"][17..],
        b"\x01\xd0\xaf\x94\xa5\x8d\x1d\0\0\x01\0CLEAR-v1\0\0\0"
    );
    a.wall.invalidate_tag("news:42").await.unwrap();
    let gone: Vec<_> =
        contents.into_keys().filter(|key| !fleet.memory().contents().contains_key(key)).collect();
    assert_eq!(gone, ["seawall:!guard:3"]);

    sleep(5 * MS).await;
    held.finish().await.unwrap();
    // The end of a briefer lease is not announced.
    a.read_with(Tagged::Not, 2).await.unwrap();
    a.cache.invalidate(&1).await.unwrap();
    a.cache.clear().await.unwrap();
    heard.lock().unwrap().dedup();
    assert_eq!(
        *heard.lock().unwrap(),
        ["tseawall:news:42", "rseawall:rows:1", "kseawall:rows:1", "cseawall:rows:"]
    );
}
