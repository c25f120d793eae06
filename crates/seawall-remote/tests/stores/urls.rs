//! What `open` takes and refuses.

use std::time::Duration;

use seawall_remote::open;
use seawall_testbed::Certificates;

use crate::support::assert_config;

#[test]
fn every_form_opens_with_no_server_and_no_runtime() {
    for url in [
        "redis://host",
        " \tREDIS://Host:6380/\n",
        "valkey://user:pass@[::1]:6380/2/",
        "redis://:@host?db=2",
        "redis://a,b:7001,[::1],10.0.0.1:7003",
        "redis+unix:///run/redis.sock",
        "valkey+unix://:p%40ss@/run/redis.sock?db=1&warm_restart=5",
        "redis+sentinel://a,b:26380/main",
        "redis+sentinel://u:p@a/main/3?sentinel_username=s&sentinel_password=t",
        "memcached://host/",
        "memcached://user:pass@[::1]:11212",
        "memcached+unix:///run/memcached.sock",
    ] {
        assert_eq!(open(url).err(), None, "{url}");
    }
    let files = Certificates::generate();
    for start in ["rediss://a", "valkeys://a", "rediss+sentinel://a/main", "memcacheds://a"] {
        assert_eq!(open(&format!("{start}?ca={}", files.ca().display())).err(), None, "{start}");
    }
}

#[test]
fn limits_are_known_from_the_url() {
    let limits = |url| open(url).map(|store| store.limits()).map(|l| (l.longest_key, l.rewind));
    assert_eq!(limits("redis://a"), Ok((8000, None)));
    assert_eq!(limits("redis://a?warm_restart=90"), Ok((8000, Some(Duration::from_secs(90)))));
    assert_eq!(limits("memcached://a"), Ok((250, None)));
}

#[test]
fn bad_url_is_explained_and_not_quoted() {
    for (url, says) in [
        ("", "scheme"),
        ("hunter:xyzzy@host", "scheme"),
        ("hunter://xyzzy", "scheme"),
        ("redis://", "host is missing"),
        ("redis://:hunter@", "host is missing"),
        ("redis://a,,b", "host is missing"),
        ("redis://::1", "brackets"),
        ("redis://hunter:xyzzy", "port"),
        ("redis://host:0", "port"),
        ("redis://host:65536", "port"),
        ("redis://hunter@host", ":password@"),
        ("redis://:hunter@xyzzy@host", "percent-encode"),
        ("redis://:hunter@xyzzy/1@host", "percent-encode"),
        ("redis://hunter:12/xyzzy@host", "percent-encode"),
        ("redis://hunter:12?xyzzy@host", "percent-encode"),
        ("redis://hunter:12#xyzzy@host", "percent-encode"),
        ("redis+unix://:hunter@/xyzzy@/run/redis.sock", "percent-encode"),
        ("redis://:hunter%ff@host", "%25"),
        ("redis://host/hunter", "database"),
        ("redis://host/-1", "database"),
        ("redis://host/1?db=2", "database"),
        ("redis://host?hunter=xyzzy", "the options are"),
        ("redis://host?db=1&db=1", "twice"),
        ("redis://host?warm_restart=hunter", "seconds"),
        ("redis://host?warm_restart=0", "seconds"),
        ("redis://host?sentinel_password=hunter", "the options are"),
        ("redis://host?ca=hunter", "need TLS"),
        ("rediss://host?cert=hunter", "give both"),
        ("rediss://host?ca=hunter", "option ca"),
        ("redis+unix://hunter/redis.sock", "absolute path"),
        ("redis+unix://", "absolute path"),
        ("redis+sentinel://host", "which master"),
        ("redis+sentinel://host/main?sentinel_password=hunter&xyzzy", "%26"),
        ("redis+sentinel://host/main?sentinel_username=hunter", "give both"),
        ("memcached://a,b", "one server"),
        ("memcached://host/1", "no databases"),
        ("memcached://:hunter@host", "user name"),
        ("memcached://host?warm_restart=5", "the options are"),
    ] {
        assert_config(open(url).err(), says);
    }
}

#[test]
fn wrong_pem_file_is_named_by_its_option() {
    let (files, others) = (Certificates::generate(), Certificates::generate());
    let (ca, (cert, key), (_, other_key)) = (files.ca(), files.client(), others.client());
    for (paths, says) in [
        ([&key, &cert, &key], "option ca"),
        ([&ca, &key, &key], "option cert"),
        ([&ca, &cert, &cert], "option key"),
        ([&ca, &cert, &other_key], "option key"),
    ] {
        let [ca, cert, key] = paths.map(|path| path.display());
        assert_config(open(&format!("rediss://host?ca={ca}&cert={cert}&key={key}")).err(), says);
    }
}
