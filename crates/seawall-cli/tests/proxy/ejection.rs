//! Servers that fail and return.

use crate::support::*;

both_kinds!(
    a_server_that_returns_serves_nothing_that_changed_while_it_was_out,
    a_server_that_missed_a_flush_is_emptied_before_it_is_used,
    requests_in_line_for_a_key_share_one_timeout,
    without_ejection_only_the_dead_servers_keys_fail,
);

const EJECTING: &str =
    "auto_eject_hosts: true, server_failure_limit: 1, server_retry_timeout: 100, timeout: 1000";

/// Freezes the first server until the proxy has given up on it, and returns its keys.
fn eject(kind: Kind, proxy: &Proxy, server: &Process, keys: &[String]) -> Vec<String> {
    let mut direct = kind.client(server);
    let own = Vec::from_iter(keys.iter().filter(|key| direct.get(key).is_some()).cloned());
    let (before, mut client) = (stat(proxy, "pool/server_ejects"), kind.client(proxy));
    server.freeze();
    client.get(&own[0]);
    assert_eq!(stat(proxy, "pool/server_ejects"), before + 1);
    own
}

fn restore(proxy: &Proxy, server: &Process) {
    let returns = || proxy.log().matches("back in use").count();
    let before = returns();
    server.thaw();
    wait_until("the server is back in use", || returns() > before);
}

fn a_server_that_returns_serves_nothing_that_changed_while_it_was_out(kind: Kind) {
    // With `modula`, the keys of the servers that are well move too.
    for distribution in ["ketama", "modula"] {
        let (servers, keys) = (kind.servers(3), keys(300));
        let text = kind.yaml(&servers, &format!("{EJECTING}, distribution: {distribution}"));
        let proxy = proxy(&text, &[]);
        let (mut client, mut other) = (kind.client(&proxy), kind.client(&proxy));
        let (changed, deleted, untouched) = (&keys[..100], &keys[100..200], &keys[200..]);
        client.set_all(&keys, "first");

        eject(kind, &proxy, &servers[0], &keys);
        client.set_all(changed, "second");
        deleted.iter().for_each(|key| _ = client.delete(key));
        assert_eq!(other.count(changed, "second"), 100);
        reload(&proxy, &text);
        assert_eq!(other.count(changed, "second"), 100);
        restore(&proxy, &servers[0]);
        assert_eq!(other.count(&keys[..200], "first"), 0);
        assert_eq!(other.count(untouched, "first"), 100);

        // Nor do the stand-ins, when it goes again.
        client.set_all(changed, "third");
        eject(kind, &proxy, &servers[0], &keys);
        assert_eq!(other.count(changed, "second"), 0);
    }
}

fn a_server_that_missed_a_flush_is_emptied_before_it_is_used(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(50));
    let proxy = proxy(&kind.yaml(&servers, EJECTING), &["--allow-flush"]);
    let mut client = kind.client(&proxy);
    client.set_all(&keys, "v");
    eject(kind, &proxy, &servers[0], &keys);
    assert!(client.ask(if kind == Kind::Redis { "FLUSHDB" } else { "flush_all" }).contains("OK"));
    restore(&proxy, &servers[0]);
    assert_eq!(client.count(&keys, "v"), 0);
}

fn without_ejection_only_the_dead_servers_keys_fail(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(100));
    let proxy = proxy(&kind.yaml(&servers, ""), &[]);
    let mut client = kind.client(&proxy);
    client.set_all(&keys, "v");
    let kept = kind.client(&servers[1]).count(&keys, "v");
    servers[0].kill();
    assert_eq!(client.count(&keys, "v"), kept);
    let all = client.ask(&format!(
        "{} {}",
        if kind == Kind::Redis { "MGET" } else { "get" },
        keys.join(" ")
    ));
    assert!(all.contains(&servers[0].address()) && all.lines().count() == 1, "{all}");
    assert!(stat(&proxy, "pool/forward_error") > 0);

    servers[0].restart();
    client.set_all(&keys, "again");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_server_stays_out_until_it_has_deleted_what_it_missed_whatever_the_file_calls_its_pool() {
    let (kind, servers, keys) = (Kind::Redis, Kind::Redis.servers(2), keys(40));
    let text = kind.yaml(&servers, EJECTING);
    let proxy = proxy(&text, &[]);
    let (mut client, mut direct) = (kind.client(&proxy), kind.client(&servers[0]));
    client.set_all(&keys, "old");
    direct.ask("CONFIG SET min-replicas-to-write 1");
    eject(kind, &proxy, &servers[0], &keys);
    client.set_all(&keys, "new");
    reload(&proxy, &text.replace("pool:", "renamed:"));
    servers[0].thaw();
    for _ in 0..15 {
        assert_eq!(client.count(&keys, "old"), 0);
        sleep(100 * MS);
    }
    direct.ask("CONFIG SET min-replicas-to-write 0");
    wait_until("the server is back in use", || proxy.log().contains("back in use"));
    assert_eq!(client.count(&keys, "old"), 0);
}

fn requests_in_line_for_a_key_share_one_timeout(kind: Kind) {
    let (servers, keys) = (kind.servers(2), keys(30));
    let proxy = proxy(
        &kind.yaml(&servers, "auto_eject_hosts: true, server_failure_limit: 999, timeout: 500"),
        &[],
    );
    let mut client = kind.client(&proxy);
    client.set_all(&keys, "v");
    let key = keys.iter().find(|key| kind.client(&servers[0]).get(key).is_some()).unwrap();
    servers[0].freeze();
    assert!(!client.try_set(key, "new"));
    assert_eq!(client.count(&[key; 100], "v"), 0);
    assert!(stat(&proxy, "pool/s0/server_timedout") < 20);
}
