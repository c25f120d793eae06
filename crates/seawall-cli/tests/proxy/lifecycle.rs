//! Starting, reloading, draining, and the stats port.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use seawall_testbed::Port;
use serde_json::Value;

use crate::support::*;

both_kinds!(
    reloads_under_load_lose_and_reorder_nothing,
    a_drain_answers_every_request_that_has_come
);

fn increment(kind: Kind) -> &'static str {
    if kind == Kind::Redis { "INCR n\r\n" } else { "incr n 1\r\n" }
}

fn reloads_under_load_lose_and_reorder_nothing(kind: Kind) {
    let servers = kind.servers(2);
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let (mut client, mut count) = (kind.client(&proxy), 0);
    client.set("n", "0");
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            (1..20).for_each(|nth| {
                reload(&proxy, &kind.yaml(&servers, &format!("server_connections: {nth}")))
            });
            reload(&proxy, "pool: [");
        });
        client.send(increment(kind).repeat(100));
        while !reloading.is_finished() {
            client.send(increment(kind).repeat(50));
            for _ in 0..50 {
                count += 1;
                assert_eq!(client.reply().trim_matches([':', '\r', '\n']), count.to_string());
            }
        }
    });
    assert!(proxy.log().contains("nothing has changed"));

    // A request after a reload does not overtake one that is still on its way.
    let (mut client, value) = (kind.client(&proxy), "x".repeat(900_000));
    servers.iter().for_each(|server| server.freeze());
    client.send(kind.set(b"big", value.as_bytes()));
    sleep(100 * MS);
    reload(&proxy, &kind.yaml(&servers, ""));
    client.send(kind.get(b"big"));
    sleep(100 * MS);
    servers.iter().for_each(|server| server.thaw());
    assert!(client.is_stored() && client.value() == Some(value));
    kind.client(&proxy).set("k", "v");
    wait_until("the old connections are closed", || {
        stat(&proxy, "pool/s0/server_connections") + stat(&proxy, "pool/s1/server_connections") <= 2
    });
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_reload_opens_and_closes_listeners() {
    let (kind, servers) = (Kind::Redis, Kind::Redis.servers(1));
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let (mut client, path) = (kind.client(&proxy), proxy.folder().join("proxy.sock"));
    client.set("k", "v");
    reload(&proxy, &kind.yaml(&servers, "").replace("LISTEN", &format!("{} 0640", path.display())));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let (mut socket, mut replies) = (UnixStream::connect(&path).unwrap(), String::new());
    socket.write_all(b"GET k\r\nQUIT\r\n").unwrap();
    socket.read_to_string(&mut replies).unwrap();
    assert_eq!((&*replies, &*client.reply()), ("$1\r\nv\r\n+OK\r\n", ""));
    assert!(std::net::TcpStream::connect(proxy.address()).is_err());
}

fn a_drain_answers_every_request_that_has_come(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let (mut idle, mut halfway, mut busy) =
        (kind.client(&proxy), kind.client(&proxy), [(); 5].map(|()| kind.client(&proxy)));
    idle.set("n", "0");
    servers[0].freeze();
    busy.iter_mut().for_each(|client| client.send(increment(kind).repeat(2000)));
    halfway.send(&increment(kind)[..3]);
    std::thread::scope(|scope| {
        let ending = scope.spawn(|| proxy.terminate());
        assert_eq!(idle.reply(), "");
        servers[0].thaw();
        halfway.send(&increment(kind)[3..]);
        assert!(!halfway.reply().is_empty());
        assert!(busy.iter_mut().all(|client| (0..2000).all(|_| !client.reply().is_empty())));
        assert!(ending.join().unwrap());
    });
    assert_eq!(kind.client(&servers[0]).get("n").unwrap(), "10001");
    assert!(!proxy.folder().join("pid").exists());
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn the_stats_have_twemproxys_fields_and_counts() {
    let (kind, servers) = (Kind::Redis, Kind::Redis.servers(2));
    let text = kind.yaml(&servers, "").replace(" s1", "");
    let proxies = [
        proxy(&text, &[]),
        Proxy::start(&[Proxy::nutcracker(), "-i", "10"], "nutcracker.yml", &text),
    ];
    fn shape(value: &Value) -> Value {
        value.as_object().map_or(value.is_string().into(), |fields| {
            fields.iter().map(|(name, value)| (name, shape(value))).collect()
        })
    }
    let [ours, theirs] =
        proxies.each_ref().map(|proxy| shape(&serde_json::from_str(&proxy.stats()).unwrap()));
    assert_eq!(ours, theirs);

    proxies.iter().for_each(|proxy| kind.client(proxy).set_all(&keys(100), "v"));
    for field in
        ["requests", "request_bytes", "responses", "response_bytes", "out_queue", "out_queue_bytes"]
    {
        let path = format!("pool/s0/{field}");
        wait_until(&path, || stat(&proxies[0], &path) == stat(&proxies[1], &path));
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_daemon_takes_twemproxys_flags_and_says_if_it_cannot_start() {
    let (kind, servers, folder) =
        (Kind::Memcached, Kind::Memcached.servers(1), tempfile::tempdir().unwrap());
    let (port, stats) = (Port::free(), Port::free());
    let address = format!("127.0.0.1:{}", port.number);
    std::fs::write(
        folder.path().join("n.yml"),
        kind.yaml(&servers, "preconnect: true").replace("LISTEN", &address),
    )
    .unwrap();
    let flags =
        format!("proxy -d -v 6 -o log --conf-file=n.yml -s{} -i 1000 -p pid -m 512", stats.number);
    let run =
        || Command::new(SEAWALL).current_dir(&folder).args(flags.split(' ')).output().unwrap();
    assert!(run().status.success());
    let (is_served, second) = (Client::new(kind, &address).try_set("k", "v"), run());

    let pid = folder.path().join("pid");
    assert!(
        Command::new("kill")
            .arg(std::fs::read_to_string(&pid).unwrap())
            .status()
            .unwrap()
            .success()
    );
    wait_until("the daemon has ended", || !pid.exists());
    assert!(is_served && !second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use"));
}
