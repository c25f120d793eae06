//! `seawall get` and `seawall keys`.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use seawall::codec::{Json, Raw};

use crate::support::*;

on_every_layout!(an_entry_is_shown_as_the_library_would_treat_it, each_key_is_listed_once);

async fn an_entry_is_shown_as_the_library_would_treat_it(site: Site) {
    let wall = site.wall().await;
    let cache = articles(&wall);
    load(&cache, [1, 2]).await;
    cache.get_or_load(&3, async || Ok::<_, Infallible>(None::<Article>)).await.unwrap();
    wall.invalidate_tag("author:0").await.unwrap();

    let [fresh, invalidated, absent] = &site.json("get articles 1 2 3")[..] else { panic!() };
    assert_eq!(fresh["value"], json!({ "title": "Article 1", "id": 1 }));
    assert_eq!((&fresh["state"], &fresh["tags"]), (&json!("fresh"), &json!(["author:1"])));
    assert!((3000.0..=3600.0).contains(&fresh["ttl_seconds"].as_f64().unwrap()), "{fresh}");
    assert!((0.0..60.0).contains(&fresh["age_seconds"].as_f64().unwrap()), "{fresh}");
    assert_eq!(invalidated["state"], "invalidated");
    assert_eq!((&absent["absent"], &absent["value"]), (&json!(true), &Value::Null));

    site.run("get articles 1").ended(0).saying("author:1").saying("\"title\": \"Article 1\"");
    site.run("get articles 1 4").ended(3).saying("Article 1").saying("no entry for 4");
    site.run("get article 1").ended(3).saying("check the name");
    cache.clear().await.unwrap();
    assert_eq!(site.json("get articles 1")[0]["state"], "invalidated");
}

async fn each_key_is_listed_once(site: Site) {
    let wall = site.wall().await;
    load(&articles(&wall), 0..3000).await;
    let other: Cache<u64, u64> = wall.cache("articles-by-day").build().unwrap();
    other.set(&1, 1).await.unwrap();

    let listed = site.run("keys articles").ended(0).out;
    let mut listed = Vec::from_iter(listed.lines().map(|key| key.parse::<u64>().unwrap()));
    listed.sort_unstable();
    assert_eq!(listed, Vec::from_iter(0..3000));

    let counts = [("articles", 3000), ("articles-by-day", 1)];
    assert_eq!(
        site.json("keys"),
        counts.map(|(cache, keys)| json!({ "cache": cache, "keys": keys }))
    );
    assert_eq!(site.json("keys articles --prefix 29").len(), 111);
    let some = site.json("keys articles --long --limit 70");
    assert!(some.len() == 70 && some.iter().all(|entry| entry["state"] == "fresh"));
    site.run("keys article").ended(3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn any_key_can_be_given_as_it_is_listed_or_as_it_is() {
    for site in [Site::redis(), Site::memcached()] {
        let long = format!("a{}", "é".repeat(200));
        let texts = [
            "New York",
            "42",
            "-7",
            "a:b",
            "50%",
            "*",
            "Zürich",
            "\x1b[2J",
            "a\u{202e}b",
            "",
            &long,
        ];
        let cache: Cache<String, usize> = site.wall().await.cache("places").build().unwrap();
        for (at, text) in texts.into_iter().enumerate() {
            cache.set(text, at).await.unwrap();
        }

        let value = |key: &str| {
            let ran = Ran::from(site.command("get --json places --").arg(key).output().unwrap());
            let [found] = &ran.ended(0).objects()[..] else { panic!("several for {key}") };
            found["value"].as_u64().unwrap() as usize
        };
        assert_eq!(Vec::from_iter(texts.map(value)), Vec::from_iter(0..texts.len()));
        let listed = site.run("keys places").ended(0).out;
        assert!(!listed.contains('\x1b'));
        assert_eq!(BTreeSet::from_iter(listed.lines().map(value)).len(), texts.len(), "{listed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn values_of_each_codec_are_decoded_and_cannot_drive_the_terminal() {
    let site = Site::twemproxy();
    let (wall, page) = (site.wall().await, "<p>\x1b]0;owned\x07</p>".repeat(5000));
    let pages: Cache<(String, u8), Vec<u8>> = wall.cache("pages").codec(Raw).build().unwrap();
    pages.set(&("de".to_owned(), 7), page.clone().into_bytes()).await.unwrap();
    let lists: Cache<u8, Vec<Option<u8>>> = wall.cache("lists").codec(Json).build().unwrap();
    lists.set(&1, vec![Some(1), None]).await.unwrap();

    assert_eq!(site.run("get pages de:7 --raw").ended(0).out, page);
    assert!(!site.run("get pages de:7").ended(0).out.contains(['\x1b', '\x07']));
    assert_eq!(site.json("get lists 1")[0]["value"], json!([1, null]));
    site.run("keys lists").ended(1).saying("cannot be listed");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn a_listing_that_nobody_reads_does_not_hold_memcached_up() {
    let server = Memcached::start();
    let site = Site::at(&server.url());
    for thousand in 0..150 {
        let set = |at| format!("set seawall:big:{thousand}{at:03} 0 0 1 noreply\r\nx\r\n");
        server.command(String::from_iter((0..1000).map(set)) + "version");
    }
    let mut listing = Running(site.command("keys big").stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(listing.0.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();

    // A server has one crawler, so this would wait for the first listing if that still held it.
    site.run("keys big --limit 1").ended(0);
    drop(lines);
    assert!(listing.0.wait().unwrap().success(), "a reader may leave early");
}
