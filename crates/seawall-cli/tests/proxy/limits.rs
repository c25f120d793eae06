//! Slow clients and servers, and large requests.

use std::io::Write;

use crate::support::*;

both_kinds!(
    a_client_that_reads_nothing_holds_little_and_loses_nothing,
    a_stalled_server_holds_up_only_its_own_keys,
    a_late_reply_goes_to_no_other_client,
    a_long_pipeline_can_be_sent_whole_before_any_reply_is_read,
    clients_beyond_the_limit_are_told_so,
    a_retrieval_of_many_keys_keeps_their_order,
    requests_at_the_limits_pass_and_endless_ones_take_no_memory,
);

fn peak_mib(process: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1024
}

fn a_client_that_reads_nothing_holds_little_and_loses_nothing(kind: Kind) {
    let (servers, value) = (kind.servers(1), "x".repeat(100_000));
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let mut clients = [(); 3].map(|()| kind.client(&proxy));
    let [slow, others @ ..] = &mut clients;
    slow.set("big", &value);
    slow.send(kind.get(b"big").repeat(3000));
    for _ in 0..50 {
        assert!(others.iter_mut().all(|other| other.get("big").as_ref() == Some(&value)));
        sleep(10 * MS);
    }
    assert!(
        stat(&proxy, "pool/s0/requests") < 1000 && peak_mib(&proxy) < 100,
        "{} MiB",
        peak_mib(&proxy)
    );
    assert!((0..3000).all(|_| slow.reply().len() > value.len()));
}

/// A key of each server.
fn key_of_each(kind: Kind, proxy: &Proxy, servers: &[Server]) -> [String; 2] {
    kind.client(proxy).set_all(&keys(30), "v");
    [0, 1].map(|at| {
        keys(30).into_iter().find(|key| kind.client(&servers[at]).get(key).is_some()).unwrap()
    })
}

fn a_stalled_server_holds_up_only_its_own_keys(kind: Kind) {
    let servers = kind.servers(2);
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let [stuck, free] = key_of_each(kind, &proxy, &servers);
    let mut clients = [(); 3].map(|()| kind.client(&proxy));
    let [writer, others @ ..] = &mut clients;
    servers[0].freeze();
    writer.socket.set_write_timeout(Some(500 * MS)).unwrap();
    let set = kind.set(stuck.as_bytes(), &[b'x'; 100_000]);
    let sent = (0..3000).take_while(|_| writer.socket.write_all(&set).is_ok()).count();
    assert!(sent < 1000 && peak_mib(&proxy) < 100, "{sent}");
    assert!(others.iter_mut().all(|other| other.get(&free).as_deref() == Some("v")));
    assert!(stat(&proxy, "pool/s0/in_queue") + stat(&proxy, "pool/s0/out_queue") > 0);

    servers[0].thaw();
    assert!((0..sent).all(|_| writer.is_stored()));
}

fn a_late_reply_goes_to_no_other_client(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, "timeout: 1000"), &[]);
    let mut clients = [(); 4].map(|()| kind.client(&proxy));
    (0..4).for_each(|at| clients[at].set(&format!("k{at}"), &format!("v{at}")));
    servers[0].freeze();
    // One leaves, and one is timed out.
    kind.client(&proxy).send(kind.get(b"k0"));
    assert!(clients[1].get("k1").unwrap().contains("no reply came within 1s"));
    servers[0].thaw();
    for (at, client) in clients.iter_mut().enumerate() {
        wait_until("its own value comes", || {
            let value = client.get(&format!("k{at}")).unwrap();
            assert!(value == format!("v{at}") || value.contains("no reply came"), "{value}");
            value.starts_with('v')
        });
    }
    assert!(stat(&proxy, "pool/s0/server_timedout") > 0);
}

fn a_long_pipeline_can_be_sent_whole_before_any_reply_is_read(kind: Kind) {
    let (servers, key, value) = (kind.servers(2), "k".repeat(200), "x".repeat(300));
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let mut client = kind.client(&proxy);
    client.set(&key, &value);
    client.socket.set_write_timeout(Some(30_000 * MS)).unwrap();
    client.send(kind.get(key.as_bytes()).repeat(150_000));
    client.socket.shutdown(std::net::Shutdown::Write).unwrap();
    let received = std::io::copy(&mut client.socket, &mut std::io::sink()).unwrap();
    let mut direct = kind.client(&proxy);
    direct.send(kind.get(key.as_bytes()));
    assert_eq!(received, 150_000 * direct.reply().len() as u64);
}

fn clients_beyond_the_limit_are_told_so(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, "client_connections: 2"), &[]);
    wait_until("nobody is connected", || {
        stat(&proxy, "pool/client_eof") == 1 && stat(&proxy, "pool/client_connections") == 0
    });
    let mut clients = vec![kind.client(&proxy), kind.client(&proxy)];
    assert!(kind.client(&proxy).reply().contains("max number of clients"));
    clients.pop().unwrap().set("k", "v");
    wait_until("there is room again", || stat(&proxy, "pool/client_connections") == 1);
    kind.client(&proxy).set("k", "v");
}

fn a_retrieval_of_many_keys_keeps_their_order(kind: Kind) {
    let (alone, servers, keys) = (kind.server(), kind.servers(2), keys(40_000));
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let [due, got] = [&*alone, &*proxy].map(|to| {
        let mut client = kind.client(to);
        keys.iter().step_by(97).for_each(|key| client.set(key, key));
        client.ask(&format!(
            "{} {}",
            if kind == Kind::Redis { "MGET" } else { "get" },
            keys.join(" ")
        ))
    });
    assert!(due == got && due.contains("key:97"));
}

fn requests_at_the_limits_pass_and_endless_ones_take_no_memory(kind: Kind) {
    let servers = kind.servers(1);
    let (open, locked) = (kind.yaml(&servers, ""), kind.yaml(&servers, "username: u, password: p"));
    let (open, locked) = (proxy(&open, &[]), proxy(&locked, &[]));
    let send_a_gib = |proxy: &Proxy, start: &str| {
        let (mut client, more) = (kind.client(proxy), [b'a'; 1 << 16]);
        client.socket.set_write_timeout(Some(5000 * MS)).unwrap();
        client.send(start);
        let _cut_off_or_not = (0..1 << 14).try_for_each(|_| client.socket.write_all(&more));
    };
    let (large, too_large) = match kind {
        Kind::Redis => ("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\n", "*1\r\n$5000000000\r\n"),
        Kind::Memcached => ("set k 0 0 500000000\r\n", "set k 0 0 5000000000\r\n"),
    };
    for (proxy, start) in [(&open, ""), (&open, too_large), (&locked, large)] {
        send_a_gib(proxy, start);
        assert!(peak_mib(proxy) < 100, "{start:?}");
    }

    let (mut client, longest) =
        (kind.client(&open), if kind == Kind::Redis { 64 << 10 } else { 250 });
    client.set(&"k".repeat(longest), "v");
    assert_eq!(client.get(&"k".repeat(longest)).as_deref(), Some("v"));
    let (name, none) = if kind == Kind::Redis { ("EXISTS", ":0\r\n") } else { ("get", "END\r\n") };
    assert_eq!(client.ask(&format!("{name}{}", " k".repeat((1 << 20) - 1))), none);
    assert!(peak_mib(&open) < 400, "{} MiB", peak_mib(&open));
}
