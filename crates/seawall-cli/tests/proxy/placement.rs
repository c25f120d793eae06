//! Keys go where twemproxy and php-memcached put them.

use std::process::Command;

use seawall_remote::route::Hash;

use crate::support::*;

both_kinds!(what_is_written_through_one_proxy_is_read_through_the_other);

/// Of every length modulo 12, with tags of each kind and bytes beyond ASCII.
fn awkward_keys(count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut key = |number: usize| {
        let junk = Vec::from_iter(
            (0..random.usize(..30)).map(|_| random.u8(b'!'..)).filter(|byte| *byte != 0x7f),
        );
        let (start, end) =
            [("user:", ""), ("{", "}"), ("{}", "{x}"), ("größe:{", ""), ("}{", "}{y}")][number % 5];
        [start.as_bytes(), &junk, end.as_bytes(), number.to_string().as_bytes()].concat()
    };
    (0..count).map(&mut key).collect()
}

fn what_is_written_through_one_proxy_is_read_through_the_other(kind: Kind) {
    let (servers, keys) = (kind.servers(4), awkward_keys(10_000));
    let socket = Redis::builder().unix().start();
    let mut lines = [":3 zulu", ":1", ":7 a", ":2"]
        .iter()
        .zip(&servers)
        .fold(String::new(), |lines, (end, server)| {
            lines + &format!("   - {}{end}\n", server.address())
        });
    if kind == Kind::Redis {
        lines += &format!("   - {}:2\n", socket.folder().join("redis.sock").display());
    }
    // Redis takes each hash with each distribution. For memcached, only the reading of keys differs.
    let hashes = Hash::ALL
        .map(|(name, _)| name)
        .into_iter()
        .filter(|name| kind == Kind::Redis || *name == "fnv1a_64");
    for (at, hash) in hashes.enumerate() {
        for (nth, distribution) in ["ketama", "modula"].into_iter().enumerate() {
            let tag = if (at + nth) % 2 == 0 { "  hash_tag: '{}'\n" } else { "" };
            let is_redis = kind == Kind::Redis;
            let text = format!(
                "p:\n  listen: LISTEN\n  redis: {is_redis}\n  hash: {hash}\n  distribution: {distribution}\n{tag}  servers:\n{lines}"
            );
            let mut proxies =
                [proxy(&text, &[]), Proxy::start(&[Proxy::nutcracker()], "nutcracker.yml", &text)];
            proxies.rotate_left(at / 2 % 2);
            let value = format!("{hash}-{distribution}");
            kind.client(&proxies[0]).set_all(&keys, &value);
            assert_eq!(kind.client(&proxies[1]).count(&keys, &value), keys.len(), "{value}");
        }
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_ring_finds_what_php_memcached_wrote() {
    let (kind, keys) =
        (Kind::Memcached, Vec::from_iter((0..10_000).map(|number| format!("user:{number}"))));
    let servers = kind.servers(4);
    let weighted = || servers.iter().zip([1, 5, 2, 2]);
    let added = String::from_iter(weighted().map(|(server, weight)| {
        format!("$m->addServer('127.0.0.1', {}, {weight});", server.port())
    }));
    let script = format!(
        "$m = new Memcached(); $m->setOption(Memcached::OPT_LIBKETAMA_COMPATIBLE, true); {added}
         for ($i = 0; $i < 10000; $i++) $m->set(\"user:$i\", 'php') or exit(1);"
    );
    assert!(Command::new("php").args(["-r", &script]).status().unwrap().success());

    let listed = String::from_iter(
        weighted()
            .map(|(server, weight)| format!("{{ url = '{}', weight = {weight} }},", server.url)),
    );
    let proxy = proxy(
        &format!("[remote]\nservers = [{listed}]\n[proxy.p]\nlisten = 'LISTEN'\ntimeout = '5s'"),
        &[],
    );
    assert_eq!(kind.client(&proxy).count(&keys, "php"), keys.len());
}
