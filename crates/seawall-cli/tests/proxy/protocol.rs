//! What the proxy answers itself, and what it refuses.

use std::process::Command;

use crate::support::*;

both_kinds!(a_flush_needs_the_flag, malformed_input_gets_an_error_and_harms_no_other_client);

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn handshakes_are_answered_and_an_unknown_command_leaves_the_connection_open() {
    let servers = Kind::Redis.servers(2);
    let proxy = proxy(&Kind::Redis.yaml(&servers, "redis_db: 3"), &[]);
    let mut client = Kind::Redis.client(&proxy);
    for (words, start) in [
        ("HELLO", "*14"),
        ("HELLO 4", "-NOPROTO"),
        ("GET k", "$-1"),
        ("HELLO 3 SETNAME me", "%7"),
        ("GET k", "_"),
        ("CLIENT GETNAME", "$2\r\nme"),
        ("CLIENT SETNAME you", "+OK"),
        ("CLIENT SETINFO LIB-NAME x", "+OK"),
        ("CLIENT KILL x", "-ERR unknown subcommand 'KILL'"),
        ("INFO", "$"),
        ("SELECT 0", "+OK"),
        ("SELECT 1", "-ERR"),
        ("BLPOP k 0", "-ERR unknown command 'BLPOP'"),
        ("SUBSCRIBE k", "-ERR unknown command"),
        ("NO\r\n+OK", "-ERR unknown command 'NO\\r\\n+OK'"),
        ("EVAL return 0", "-ERR a script needs a key"),
        ("MSET a 1 b 2 c 3 d 4 e 5 f 6 g 7 h 8", "+OK"),
        ("DBSIZE", ":8"),
        ("SUNION a b c d e f g h", "-ERR the keys are on different servers"),
        ("MULTI", "+OK"),
        ("DEL a b c d e f g h", "+QUEUED"),
        ("EXEC", "-EXECABORT nothing was run"),
        ("MULTI", "+OK"),
        ("DEL a", "+QUEUED"),
        ("KEYS *", "-ERR unknown command"),
        ("EXEC", "-EXECABORT"),
        ("EXISTS a b c d e f g h", ":8"),
        ("SCRIPT LOAD return(1)", "$40"),
        ("SCRIPT EXISTS 930269f31393d0be681588b6ab08dccee7d6bb67 none", "*2\r\n:1\r\n:0"),
    ] {
        let reply = client.ask(words);
        assert!(reply.starts_with(start), "{words}: {reply}");
    }
    let mut direct = Kind::Redis.client(&servers[0]);
    assert_eq!([direct.ask("DBSIZE"), direct.ask("SELECT 3")], [":0\r\n", "+OK\r\n"]);
    assert_ne!(direct.ask("DBSIZE"), ":0\r\n");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn every_command_that_twemproxy_lists_as_forwarded_is_known() {
    let servers = Kind::Redis.servers(1);
    let proxy = proxy(&Kind::Redis.yaml(&servers, ""), &[]);
    let program = std::fs::read(which_nutcracker()).unwrap();
    let names = program
        .split(|byte| *byte == 0)
        .filter_map(|text| str::from_utf8(text.strip_prefix(b"REQ_REDIS_")?).ok());
    let names = Vec::from_iter(names);
    assert!(names.len() > 120, "{names:?}");
    for name in names {
        let reply = Kind::Redis.client(&proxy).ask(&format!("{name} 1 1 1"));
        assert!(!reply.is_empty() && !reply.contains("through a proxy"), "{name}: {reply}");
    }
}

fn which_nutcracker() -> String {
    let found =
        Command::new("sh").args(["-c", "command -v \"$0\"", Proxy::nutcracker()]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().trim().into()
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn memccapable_passes_all_its_tests() {
    let servers = Kind::Memcached.servers(3);
    let proxy = proxy(&Kind::Memcached.yaml(&servers, ""), &["--allow-flush"]);
    let mut run = Command::new("memccapable");
    let output = run
        .args(["-a", "-t", "10", "-h", "127.0.0.1", "-p", &proxy.port().to_string()])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert_eq!((text.matches("[pass]").count(), output.status.success()), (27, true), "{text}");
}

fn a_flush_needs_the_flag(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(50));
    let commands: &[_] =
        if kind == Kind::Redis { &["FLUSHDB", "FLUSHALL ASYNC"] } else { &["flush_all"] };
    for flush in commands {
        for (flags, left) in [(&["--hot-keys"][..], 50), (&["--hot-keys", "--allow-flush"], 0)] {
            let proxy = proxy(&kind.yaml(&servers, ""), flags);
            let mut client = kind.client(&proxy);
            client.set_all(&keys, "v");
            (0..3).for_each(|_| assert_eq!(client.count(&keys, "v"), 50));
            assert_eq!(client.ask(flush).contains("--allow-flush"), left > 0);
            assert_eq!(client.count(&keys, "v"), left);
        }
    }
}

fn malformed_input_gets_an_error_and_harms_no_other_client(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let mut bystanders = [kind.client(&proxy), kind.client(&proxy)];
    bystanders[0].set("k", "v");
    let (long, many) = ("a".repeat(70_000), " O1".repeat(30));
    let inputs = match kind {
        Kind::Redis => vec![
            "*2\r\n$3\r\nGET\r\n$01\r\nk\r\n".into(),
            "*2\r\n$3\r\nGET\r\n$1\r\nkk\r\n".into(),
            "*2\r\n$3\r\nGET\r\n*1\r\n$1\r\nk\r\n".into(),
            "*1\r\n$-1\r\n".into(),
            "*99999999999\r\n".into(),
            "*1048577\r\n".into(),
            "*1\r\n$536870913\r\n".into(),
            "GET \"k\r\n".into(),
            format!("*4\r\n$6\r\nEXPIRE\r\n$1\r\nk\r\n$1\r\n1\r\n$70000\r\n{long}\r\n"),
            format!("*2\r\n$3\r\nGET\r\n$70000\r\n{long}\r\n"),
            long.clone(),
        ],
        Kind::Memcached => vec![
            "set k 0 0 1\r\nxxx\r\n".into(),
            "set k 0 0 -1\r\n".into(),
            "mg aWQKNDI= b N30 k\r\n".into(),
            "set k 0 0 536870913\r\n".into(),
            "set k x 0 10\r\ndelete k\r\n\r\n".into(),
            format!("set {} 0 0 10\r\ndelete k\r\n\r\n", &long[..251]),
            format!("ms k 10{many}\r\ndelete k\r\n\r\n"),
            format!("get k {}\r\n", &long[..251]),
            "set k\0 0 0 1\r\nx\r\n".into(),
            long.clone(),
        ],
    };
    for input in inputs {
        let mut client = kind.client(&proxy);
        client.send(&input);
        let reply = client.reply();
        assert!(
            reply.starts_with("-ERR") || reply.starts_with("CLIENT_ERROR"),
            "{input:.40}: {reply}"
        );
        assert!(
            bystanders.iter_mut().all(|other| other.get("k").as_deref() == Some("v")),
            "{input:.40}"
        );
    }
    assert_eq!(stat(&proxy, "pool/s0/server_err") + stat(&proxy, "pool/s0/server_eof"), 0);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn the_library_works_through_it() {
    for (kind, scheme) in [(Kind::Redis, "redis"), (Kind::Memcached, "memcached")] {
        let servers = kind.servers(2);
        let proxy = proxy(&kind.yaml(&servers, ""), &[]);
        let wall = seawall::Seawall::builder().deadline(5000 * MS);
        let wall = wall.connect(&format!("{scheme}://{}", proxy.address())).await.unwrap();
        let rows = wall.cache::<u32, u32>("rows").remote_only().build().unwrap();
        let keys = Vec::from_iter(0..50);
        rows.entries(&keys).set(0..50).await.unwrap();
        rows.invalidate(&7).await.unwrap();
        assert_eq!(rows.entries(&keys).get().await.unwrap().iter().flatten().count(), 49);
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn sort_reads_only_keys_of_its_own_server_and_subcommands_find_theirs() {
    let servers = Kind::Redis.servers(3);
    let proxy = proxy(&Kind::Redis.yaml(&servers, "hash_tag: \"{}\""), &[]);
    let mut client = Kind::Redis.client(&proxy);
    client.ask("RPUSH {l}ids 1");
    client.set("{l}name:1", "Ann");
    assert!(client.ask("SORT {l}ids GET {l}name:*").contains("Ann"));
    assert!(client.ask("SORT_RO {l}ids BY name:*").contains("hash tag"));
    for stream in keys(10) {
        assert_eq!(client.ask(&format!("XGROUP CREATE {stream} readers $ MKSTREAM")), "+OK\r\n");
        assert_eq!(client.ask(&format!("TYPE {stream}")), "+stream\r\n");
    }
}
