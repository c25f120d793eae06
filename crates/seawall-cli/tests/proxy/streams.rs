//! Seeded streams of commands get the same bytes back as from one server.

use std::io::Read;

use fastrand::Rng;

use crate::support::*;

both_kinds!(random_streams_get_the_replies_of_one_server);

/// `K` is any key, `T` one of those that share a tag, `V` a value and `N` a number.
const REDIS: &str = "GET K|GET K|GET K|get K|SET K V|SET K V|SET K N|SET K V NX|SET K V XX GET|SET K V EX 900|\
    SETEX K 900 V|SETNX K V|GETSET K V|GETDEL K|APPEND K V|STRLEN K|INCR K|DECRBY K N|GETRANGE K 0 N|\
    MGET K|MGET K K K K K|MSET K V K N K V|DEL K|DEL K K K|UNLINK K K|EXISTS K|EXISTS K K K K|TOUCH K K|\
    TYPE K|PERSIST K|EXPIRE K 900|PEXPIRE K 0|HSET K N V|HGET K N|HGETALL K|HMGET K N N|HINCRBY K N N|\
    HDEL K N|LPUSH K V N|RPOP K|LRANGE K 0 -1|SADD K N N|SMEMBERS K|SISMEMBER K N|ZADD K N V|\
    ZRANGE K 0 -1 WITHSCORES|ZINCRBY K 1.5 V|ZPOPMIN K|SETBIT K N 1|BITCOUNT K|SORT K|SADD T N N|\
    SUNION T T|SINTERSTORE T T T|ZUNIONSTORE T 2 T T|ZUNION 2 T T|RENAME T T|COPY T T|MSETNX T V T V|\
    SORT T STORE T|RPOPLPUSH T T|EVAL return{KEYS,{redis.call('TYPE',KEYS[1]),{1,{2}}}} 1 K|\
    MULTI;INCR T;PING;GET T;EXEC|MULTI;SET T V;DISCARD|MULTI;EXEC|EXEC|PING|PING V|ECHO V|SELECT 0|\
    GET|GET K K|SET K|MSET K V K|MGET|DEL|ZUNION x T|HSET K N";

/// `=` sends a value's length, and the value on the next line. A counter `C` keeps its number of
/// digits, since a server pads a shorter one only if nothing else is using it just then.
const MEMCACHED: &str = "get K|get K|get K|get K K K K K|set K N 0 =|set K N 900 =|set K 0 0 = noreply|\
    set K 0 -1 =|add K N 0 =|replace K N 0 =|append K 0 0 =|prepend K 0 0 = noreply|cas K 0 0 = 999999999|\
    delete K|delete K noreply|delete K 0|add C 0 0 4\r\n5000|get C|delete C|incr C N|decr C N noreply|incr K x|incr K noreply|touch K 900|\
    touch K x|gat 900 K K K|gat x K|mg K v f|mg K s k Oab|mg K v q|mg K T900 v|mg K z|ms K = T900 F7|\
    ms K = q|ms K = ME k|ms K = MA|md K|md K q|ma C v|ma C N900 J5000 v|ma C q|mn|ms a2V5IDE= = b|\
    mg a2V5IDE= b v k|md a2V5IDE= b|get|get  K  K |nonsense||set K 0 0|verbosity 0|verbosity noreply";

fn value(random: &mut Rng) -> Vec<u8> {
    match random.u8(..100) {
        0 => vec![b'x'; 40_000],
        1..10 => b"a\r\nEND\r\n+OK\r\n".into(),
        10..15 => Vec::new(),
        15..50 => random.u8(..).to_string().into(),
        _ => (0..random.usize(1..12)).map(|_| random.u8(..)).collect(),
    }
}

fn stream(kind: Kind, seed: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (Rng::with_seed(seed), Vec::new());
    let forms = Vec::from_iter(if kind == Kind::Redis { REDIS } else { MEMCACHED }.split('|'));
    for nth in 0..3000 {
        if kind == Kind::Redis && nth == 1500 {
            bytes.extend(b"CLIENT SETNAME inline\r\n\r\n*0\r\n");
        }
        for form in forms[random.usize(..forms.len())].split(';') {
            let data = value(&mut random);
            let words = Vec::from_iter(form.split(' ').map(|word| match word {
                "K" => format!("{seed}:{}", random.u8(..24)).into_bytes(),
                "T" => format!("{{{seed}}}:{}", random.u8(..4)).into_bytes(),
                "C" => format!("{seed}:count:{}", random.u8(..4)).into_bytes(),
                "V" => value(&mut random),
                "N" => random.u8(..9).to_string().into_bytes(),
                "=" => data.len().to_string().into_bytes(),
                word => word.into(),
            }));
            match kind {
                Kind::Redis => {
                    bytes.extend(command(&Vec::from_iter(words.iter().map(Vec::as_slice))))
                }
                Kind::Memcached => bytes.extend([&words.join(&b' ')[..], b"\r\n"].concat()),
            }
            if form.split(' ').any(|word| word == "=") {
                bytes.extend([&data[..], b"\r\n"].concat());
            }
        }
    }
    bytes.extend(if kind == Kind::Redis { b"QUIT\r\n" } else { b"quit\r\n" });
    bytes
}

/// Sends it in pieces of any size, in RESP3 for an odd seed, and returns all that comes back.
fn replies(kind: Kind, to: &Process, seed: u64) -> String {
    let (mut client, mut random, stream) =
        (kind.client(to), Rng::with_seed(seed), stream(kind, seed));
    if kind == Kind::Redis && seed % 2 == 1 {
        assert!(client.ask("HELLO 3").starts_with("%7"));
    } else if kind == Kind::Memcached {
        client.ask("md a2V5IDE= b");
    }
    let (mut socket, mut all) = (client.socket.try_clone().unwrap(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| socket.read_to_end(&mut all).unwrap());
        let mut rest = &stream[..];
        while !rest.is_empty() {
            let longest = 1 << random.u8(1..13);
            let piece;
            (piece, rest) = rest.split_at(random.usize(1..longest).min(rest.len()));
            client.send(piece);
        }
    });
    all.escape_ascii().to_string()
}

fn random_streams_get_the_replies_of_one_server(kind: Kind) {
    let (alone, servers) = (kind.server(), kind.servers(3));
    let files = [
        kind.yaml(&servers, "hash_tag: '{}'"),
        kind.yaml(&servers, "hash_tag: '{}', hot_keys: true, stampede_wait: 5, auto_eject_hosts: true, server_connections: 3"),
        paired("mirror = ['a', 'b']\nread = 'random'", &servers[..1], &servers[1..]),
        paired(&migration("fill"), &servers[..2], &servers) + "hot_keys = true",
        paired(&migration("finish"), &servers[..2], &servers),
    ];
    for (file, first) in files.iter().zip((0..).step_by(4)) {
        let proxy = proxy(file, &[]);
        for seed in first..first + 4 {
            let (due, got) = (replies(kind, &alone, seed), replies(kind, &proxy, seed));
            let same = due.bytes().zip(got.bytes()).take_while(|(due, got)| due == got).count();
            let [due_part, got_part] =
                [&due, &got].map(|all| &all[same.saturating_sub(100)..all.len().min(same + 100)]);
            assert!(due == got, "seed {seed}:\n{due_part}\n{got_part}\n{file}");
            assert!(due.len() > 10_000);
        }
    }
}
