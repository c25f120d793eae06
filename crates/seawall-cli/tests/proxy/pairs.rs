//! Mirrors and migrations, for plain clients.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

both_kinds!(
    a_mirror_outlives_either_side_with_no_error,
    a_side_that_returns_has_nothing_old,
    racing_writers_leave_the_sides_alike,
    a_fifth_server_fills_with_no_miss_at_any_step,
    a_copy_never_brings_back_a_deleted_key,
    a_busy_counter_loses_no_step_to_a_migration_or_to_the_loss_of_a_side,
    a_change_builds_on_whichever_side_has_the_key,
);

const MIRROR: &str = "mirror = ['a', 'b']\nread = 'random'";

fn a_mirror_outlives_either_side_with_no_error(kind: Kind) {
    for lost in [0, 1] {
        let (servers, keys) = (kind.servers(2), keys(200));
        let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]), &[]);
        let mut client = kind.client(&proxy);
        client.set_all(&keys, "v");
        client.set("count", "0");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sleep(100 * MS);
                servers[lost].kill();
            });
            let (began, mut count) = (Instant::now(), 0);
            while began.elapsed() < 400 * MS {
                assert_eq!(client.count(&keys, "v"), 200);
                client.set_all(&keys[..20], "v");
                count += 1;
                let reply =
                    client.ask(if kind == Kind::Redis { "INCR count" } else { "incr count 1" });
                assert_eq!(reply.trim_matches([':', '\r', '\n']), count.to_string());
            }
        });

        servers[lost].restart();
        let mut direct = kind.client(&servers[lost]);
        wait_until("the side has filled", || {
            assert_eq!(client.count(&keys, "v"), 200);
            direct.count(&keys, "v") == 200
        });
    }
}

fn a_side_that_returns_has_nothing_old(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(100));
    let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]).replace("'5s'", "'1s'"), &[]);
    let mut client = kind.client(&proxy);
    client.set_all(&keys, "old");
    servers[0].freeze();
    client.set_all(&keys[..50], "new");
    keys[50..].iter().for_each(|key| _ = client.delete(key));
    servers[0].thaw();
    wait_until("the side is back", || {
        assert_eq!((client.count(&keys, "new"), client.count(&keys, "old")), (50, 0));
        proxy.log().contains("back in use")
    });
    assert_eq!(kind.client(&servers[0]).count(&keys, "old"), 0);
}

fn racing_writers_leave_the_sides_alike(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(3000));
    let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]), &[]);
    let (mut one, mut other) = (kind.client(&proxy), kind.client(&proxy));
    for keys in keys.chunks(10) {
        for (client, value) in [(&mut one, b"1"), (&mut other, b"2")] {
            client
                .send(Vec::from_iter(keys.iter().flat_map(|key| kind.set(key.as_bytes(), value))));
        }
        assert!(keys.iter().all(|_| one.is_stored() && other.is_stored()));
    }
    let mut sides = [kind.client(&servers[0]), kind.client(&servers[1])];
    wait_until("the sides are alike", || {
        keys.iter().all(|key| sides[0].get(key) == sides[1].get(key))
    });
}

fn a_fifth_server_fills_with_no_miss_at_any_step(kind: Kind) {
    let (servers, keys) = (kind.servers(5), keys(2000));
    let step = |pairing: &str| paired(pairing, &servers[..4], &servers);
    let alone = |pool: &str| step("namespace = 'unused'") + "pool = '" + pool + "'";
    let proxy = proxy(&alone("a"), &[]);
    let (mut client, mut fifth) = (kind.client(&proxy), kind.client(&servers[4]));
    for key in &keys {
        let stored = client.ask(&if kind == Kind::Redis {
            format!("SET {key} v EX 100")
        } else {
            format!("set {key} 7 100 1\r\nv")
        });
        assert!(matches!(&*stored, "+OK\r\n" | "STORED\r\n"));
    }
    let direct = self::proxy(&alone("b"), &[]);
    let moved = 2000 - kind.client(&direct).count(&keys, "v");
    assert!((250..550).contains(&moved), "{moved}");

    for text in [
        step(&migration("prepare")),
        step(&migration("fill")),
        step(&migration("finish")),
        alone("b"),
    ] {
        reload(&proxy, &text);
        wait_until("the moved keys are copied", || {
            assert_eq!(client.count(&keys, "v"), 2000);
            !text.contains("'fill'") || fifth.count(&keys, "v") == moved
        });
        sleep(300 * MS);
    }
    let key = keys.iter().find(|key| fifth.get(key).is_some()).unwrap();
    let life = |server: &Server| {
        let reply = kind.client(server).ask(&if kind == Kind::Redis {
            format!("PEXPIRETIME {key}")
        } else {
            format!("mg {key} f t")
        });
        reply
            .trim_start_matches(':')
            .trim_start_matches("HD f7 t")
            .trim()
            .parse::<i64>()
            .unwrap_or(-2)
    };
    assert!((1..=servers[..4].iter().map(life).max().unwrap()).contains(&life(&servers[4])));
}

fn a_copy_never_brings_back_a_deleted_key(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(600));
    kind.client(&servers[0]).set_all(&keys, "old");
    let proxy = proxy(&paired(&migration("fill"), &servers[..1], &servers[1..]), &[]);
    let (mut reader, mut writer) = (kind.client(&proxy), kind.client(&proxy));
    // Each delete comes at another point of its key's copy.
    for keys in keys.chunks(200) {
        assert_eq!(reader.count(keys, "old"), 200);
        for key in keys {
            writer.delete(key);
            assert_eq!(reader.get(key), None);
            sleep(MS / 2);
        }
    }
    sleep(400 * MS);
    assert_eq!(reader.count(&keys, "old"), 0);
    wait_until("no copy is left", || kind.client(&servers[1]).count(&keys, "old") == 0);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_change_to_a_key_that_one_side_lacks_leaves_no_part_of_it_there() {
    let (kind, servers) = (Kind::Redis, Kind::Redis.servers(2));
    let (mut old, mut new) = (kind.client(&servers[0]), kind.client(&servers[1]));
    old.ask("HSET hash a 1");
    old.ask("SET count 100");
    let proxy = proxy(&paired(&migration("fill"), &servers[..1], &servers[1..]), &[]);
    let mut client = kind.client(&proxy);
    client.send(b"HSET hash b 2\r\nINCR count\r\nGET count\r\nHLEN hash\r\n");
    assert_eq!([(); 4].map(|()| client.reply()), [":1\r\n", ":101\r\n", "$3\r\n101\r\n", ":2\r\n"]);
    wait_until("both are copied whole", || {
        new.ask("HLEN hash") == ":2\r\n" && new.get("count").as_deref() == Some("101")
    });
}

fn increment(kind: Kind, client: &mut Client) -> String {
    let reply = client.ask(if kind == Kind::Redis { "INCR n" } else { "incr n 1" });
    reply.trim_matches([':', '\r', '\n']).into()
}

fn a_busy_counter_loses_no_step_to_a_migration_or_to_the_loss_of_a_side(kind: Kind) {
    for ends_by_kill in [false, true] {
        let servers = kind.servers(2);
        kind.client(&servers[0]).set("n", "0");
        let step = |stage| paired(&migration(stage), &servers[..1], &servers[1..]);
        let (proxy, is_done) = (proxy(&step("fill"), &[]), AtomicBool::new(false));
        let count = || {
            let mut client = kind.client(&proxy);
            let steps =
                std::iter::repeat_with(|| increment(kind, &mut client).parse::<usize>().unwrap());
            Vec::from_iter(steps.take(1_000_000).take_while(|_| !is_done.load(SeqCst)))
        };
        let mut steps = std::thread::scope(|scope| {
            let clients = [(); 4].map(|()| scope.spawn(count));
            wait_until("it is copied", || kind.client(&servers[1]).get("n").is_some());
            sleep(200 * MS);
            if ends_by_kill {
                servers[0].kill()
            } else {
                reload(&proxy, &step("finish"))
            }
            sleep(200 * MS);
            is_done.store(true, SeqCst);
            clients.map(|client| client.join().unwrap()).concat()
        });
        let taken = steps.len();
        steps.sort_unstable();
        steps.dedup();
        // Each client drops its last step.
        assert_eq!(
            (steps.len(), kind.client(&proxy).get("n")),
            (taken, Some((taken + 4).to_string()))
        );
    }
}

fn a_change_builds_on_whichever_side_has_the_key(kind: Kind) {
    for holder in [0, 1] {
        let servers = kind.servers(2);
        ["n", "other"].iter().for_each(|key| kind.client(&servers[holder]).set(key, "100"));
        let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]), &[]);
        let mut client = kind.client(&proxy);
        assert_eq!(increment(kind, &mut client), "101");
        let opaque = if kind == Kind::Redis {
            "EVAL return(redis.call('INCR',KEYS[1])) 1 other"
        } else {
            "mg other N9 v"
        };
        assert!(client.ask(opaque).contains("10"));

        // A command that only one side can run goes to the side that is alive.
        wait_until("both are copied", || {
            servers.iter().all(|server| kind.client(server).get("other").is_some())
        });
        servers[0].kill();
        assert!(client.ask(opaque).contains("10"));
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn what_only_one_side_can_run_is_on_both_when_it_is_answered() {
    let (kind, servers) = (Kind::Redis, Kind::Redis.servers(2));
    let mut sides = [kind.client(&servers[0]), kind.client(&servers[1])];
    sides[0].ask("RPUSH to a");
    sides[1].ask("RPUSH from b c");
    sides[1].set("empty", "");
    let proxy =
        proxy(&paired("mirror = ['a', 'b']", &servers[..1], &servers[1..]), &["--allow-flush"]);
    let mut client = kind.client(&proxy);
    assert_eq!(client.ask("GET empty"), "$0\r\n\r\n");
    assert_eq!(client.ask("RPOPLPUSH from to"), "$1\r\nc\r\n");
    assert!(
        sides.iter_mut().all(|side| side.ask("LLEN from") + &side.ask("LLEN to") == ":1\r\n:2\r\n")
    );

    // A side that refuses a change drops out of it, and nothing that follows overtakes it.
    sides[0].ask("CONFIG SET maxmemory 1");
    client.send("RPUSH to d\r\nLLEN to\r\nSET k v\r\nFLUSHDB\r\nGET k\r\n");
    assert_eq!([(); 5].map(|()| client.reply()).concat(), ":3\r\n:3\r\n+OK\r\n+OK\r\n$-1\r\n");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_client_wins_the_right_to_fill_a_stale_item() {
    let servers = Kind::Memcached.servers(2);
    let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]), &[]);
    let mut client = Kind::Memcached.client(&proxy);
    client.set("k", "old");
    client.ask("md k I");
    sleep(200 * MS);
    assert_eq!(client.ask("mg k v"), "VA 3 X W\r\nold\r\n");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_copy_that_is_refused_loses_no_key_and_gives_no_wrong_result() {
    let refusing =
        || Server::from(Redis::builder().args(["--rename-command", "RESTORE", ""]).start());
    let servers = [refusing(), refusing()];
    let proxy = proxy(&paired(MIRROR, &servers[..1], &servers[1..]), &[]);
    Kind::Redis.client(&servers[0]).ask("SADD a 1");
    Kind::Redis.client(&servers[1]).ask("SADD b 2");

    let mut client = Kind::Redis.client(&proxy);
    assert!(client.ask("SUNIONSTORE c a b").contains("refused a copy"));
    assert_eq!(
        ["SCARD a", "SCARD b", "TTL b"].map(|words| client.ask(words)),
        [":1\r\n", ":1\r\n", ":-1\r\n"]
    );
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_side_that_is_busy_with_a_script_is_passed_by() {
    let servers = [
        Redis::builder().args(["--busy-reply-threshold", "10"]).start().into(),
        Kind::Redis.server(),
    ];
    let proxy = proxy(&paired("mirror = ['a', 'b']", &servers[..1], &servers[1..]), &[]);
    let (mut client, mut direct) = (Kind::Redis.client(&proxy), Kind::Redis.client(&servers[0]));
    client.set("k", "v");
    direct.send(command(&[b"EVAL", b"while true do end", b"0"]));
    wait_until("it is busy", || Kind::Redis.client(&servers[0]).ask("PING").starts_with("-BUSY"));
    assert_eq!(client.get("k").unwrap(), "v");
    client.set("k", "w");
}
