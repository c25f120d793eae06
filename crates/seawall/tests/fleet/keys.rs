//! Promise 7: distinct keys never meet.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::fleet::*;

everywhere!(awkward_keys_and_tags_stay_apart);

async fn awkward_keys_and_tags_stay_apart(fleet: Fleet) {
    let long = |length: usize, last: &str| "é".repeat(length) + last;
    let mut texts = Vec::from(
        [
            "",
            " ",
            "a:b",
            "a",
            "b:c",
            "c",
            "%3A",
            "{x}",
            "\r\nflush_all\r\n",
            "\0",
            "*",
            "!clear:0",
            "'1",
            "1",
        ]
        .map(String::from),
    );
    texts.extend([long(110, "a"), long(110, "b"), long(20_000, "a"), long(20_000, "b")]);
    let keys: Vec<_> =
        texts.iter().flat_map(|a| texts.iter().map(|b| (a.clone(), b.clone()))).collect();
    let (a, b) = (fleet.wall().await, fleet.wall().await);
    let writer: Cache<(String, String), usize> = a.cache("odd name: {1}").build().unwrap();
    let reader: Cache<(String, String), usize> =
        b.cache("odd name: {1}").remote_only().build().unwrap();
    let left = async || {
        Vec::from_iter(
            reader.entries(&keys).get().await.unwrap().into_iter().flatten().map(|at| *at),
        )
    };

    writer.entries(&keys).tags(|key| vec![key.0.clone()]).set(0..keys.len()).await.unwrap();
    assert_eq!(left().await, Vec::from_iter(0..keys.len()));
    for (at, tag) in texts.iter().enumerate().skip(texts.len() - 6).rev() {
        b.invalidate_tag(tag).await.unwrap();
        assert_eq!(left().await.len(), at * texts.len());
    }
    b.cache::<(String, String), usize>("odd name").build().unwrap().clear().await.unwrap();
    reader.invalidate(&("", long(20_000, "b").as_str())).await.unwrap();
    assert_eq!(left().await.len(), (texts.len() - 6) * texts.len() - 1);
    bound_passes().await;
    assert_eq!(writer.peek(&("", long(20_000, "b").as_str()), |_| ()), None);
}

/// With no tag to tell its cases apart, only the encoding can.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
enum Any {
    Number(i8),
    Truth(bool),
    Text(String),
    Unit(()),
    Maybe(Option<Option<Box<Named>>>),
    List(Vec<Any>),
    Pair(Box<(Any, Any)>),
    Fields { a: Box<Any> },
    OtherFields { b: Box<Any> },
    Map { map: BTreeMap<Any, Any> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
enum Named {
    A,
    B(Any),
    C(Any, Any),
}

fn any(random: &mut fastrand::Rng, depth: u8) -> Any {
    let kind = random.u8(..if depth == 0 { 4 } else { 14 });
    let pieces = ["1", "-", ":", "a", "=", "true", "~", "(", ")", "[", "]", "'", "%", "^A", "map"];
    let (count, mut inner) = (random.usize(..3), random.fork());
    let mut next = || any(&mut inner, depth - 1);
    match kind {
        0 => Any::Number(random.i8(-1..=1)),
        1 => Any::Truth(random.bool()),
        2 => Any::Text((0..count).map(|_| random.choice(pieces).unwrap()).collect()),
        3 => Any::Unit(()),
        4 => Any::Maybe([None, Some(None), Some(Some(Named::A.into()))][count].clone()),
        5 => Any::Maybe(Some(Some(Named::B(next()).into()))),
        6 => Any::Maybe(Some(Some(Named::C(next(), next()).into()))),
        7 | 8 => Any::List((0..count).map(|_| next()).collect()),
        9 | 10 => Any::Pair((next(), next()).into()),
        11 => Any::Fields { a: next().into() },
        12 => Any::OtherFields { b: next().into() },
        _ => Any::Map { map: (0..count).map(|_| (next(), next())).collect() },
    }
}

#[tokio::test(start_paused = true)]
async fn random_keys_of_every_shape_encode_apart() {
    let mut random = fastrand::Rng::with_seed(5);
    let keys: HashSet<_> = (0..30_000).map(|turn| any(&mut random, (turn % 4) as u8)).collect();
    let (fleet, keys) = (Fleet::channel(), Vec::from_iter(keys));
    let cache: Cache<Any, usize> = fleet.wall().await.cache("any").remote_only().build().unwrap();
    cache.entries(&keys).set(0..keys.len()).await.unwrap();
    for (at, found) in cache.entries(&keys).get().await.unwrap().into_iter().enumerate() {
        assert_eq!(keys[*found.unwrap()], keys[at]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_its_value_whatever_its_rust_type() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    struct ArticleId(i64);

    let fleet = Fleet::channel();
    fleet.join().await.cache.set(&42, 7).await.unwrap();
    let other: Cache<ArticleId, u64> = fleet.wall().await.cache("rows").build().unwrap();
    assert_eq!(other.get(&ArticleId(42)).await, Ok(Some(Arc::new(7))));
}

#[tokio::test(start_paused = true)]
async fn a_record_under_a_hashed_key_answers_only_for_its_whole_key() {
    let fleet = Fleet::channel();
    let cache: Cache<String, u32> =
        fleet.wall().await.cache("texts").remote_only().build().unwrap();
    let (first, second) = ("a".repeat(300), "a".repeat(301));
    cache.set(&first, 1).await.unwrap();
    cache.set(&second, 2).await.unwrap();
    let hashed: Vec<_> =
        fleet.memory().contents().into_iter().filter(|(key, _)| key.contains("!sha256:")).collect();
    fleet.plant(&hashed[0].0, &hashed[1].1).await;
    fleet.plant(&hashed[1].0, &hashed[0].1).await;
    assert_eq!((cache.get(&first).await, cache.get(&second).await), (Ok(None), Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_encoded_is_an_error_that_says_so() {
    use std::os::unix::ffi::OsStrExt;

    let cache: Cache<std::path::PathBuf, u32> =
        Fleet::channel().wall().await.cache("files").build().unwrap();
    let path = std::path::PathBuf::from(std::ffi::OsStr::from_bytes(b"\xff"));
    assert!(matches!(cache.get(&path).await, Err(Error::Invalid(why)) if why.contains("UTF-8")));
}
