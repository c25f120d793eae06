//! Hot keys, and the wait for the first miss's value.

use crate::support::*;

both_kinds!(
    a_hot_key_is_answered_from_memory_and_within_its_bound,
    a_write_through_the_proxy_is_seen_at_once_by_every_worker,
    hot_keys_are_off_unless_asked_for,
    one_miss_passes_and_the_others_get_its_value,
    a_value_that_never_comes_is_waited_for_briefly,
);

fn a_hot_key_is_answered_from_memory_and_within_its_bound(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, "hot_keys: true, coherence_bound: 500"), &[]);
    let (mut client, mut direct) = (kind.client(&proxy), kind.client(&servers[0]));
    client.set("k", "old");
    (0..1000).for_each(|_| assert_eq!(client.get("k").unwrap(), "old"));
    assert!(stat(&proxy, "pool/s0/requests") < 100);

    direct.set("k", "new");
    let written = Instant::now();
    loop {
        let asked = written.elapsed();
        if client.get("k").unwrap() == "new" {
            break;
        }
        assert!(asked < 500 * MS);
    }
}

fn a_write_through_the_proxy_is_seen_at_once_by_every_worker(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, "server_connections: 4"), &["--hot-keys"]);
    let mut clients = [(); 4].map(|()| kind.client(&proxy));
    let [writer, reader, racers @ ..] = &mut clients;
    for round in 0..1000 {
        // Reads that are under way during the write must not keep what they found.
        racers.iter_mut().for_each(|racer| racer.send(kind.get(b"k").repeat(3)));
        writer.set("k", &round.to_string());
        racers.iter_mut().for_each(|racer| (0..3).for_each(|_| _ = racer.value()));
        (0..2).for_each(|_| assert_eq!(reader.get("k"), Some(round.to_string())));
    }
    writer.delete("k");
    assert_eq!(reader.get("k"), None);
}

fn hot_keys_are_off_unless_asked_for(kind: Kind) {
    let servers = kind.servers(1);
    for (more, flags) in [("", &[][..]), ("hot_keys: false", &["--hot-keys"])] {
        let proxy = proxy(&kind.yaml(&servers, more), flags);
        let mut client = kind.client(&proxy);
        client.set("k", "v");
        (0..99).for_each(|_| _ = client.get("k"));
        wait_until("each request is counted", || stat(&proxy, "pool/s0/responses") == 100);
    }
}

fn one_miss_passes_and_the_others_get_its_value(kind: Kind) {
    let servers = kind.servers(2);
    let proxy = proxy(&kind.yaml(&servers, "stampede_wait: 20000"), &[]);
    let (mut first, mut others) = (kind.client(&proxy), [(); 20].map(|()| kind.client(&proxy)));
    assert_eq!([first.get("k"), first.get("k")], [None, None]);
    others.iter_mut().for_each(|other| other.send(kind.get(b"k")));
    sleep(100 * MS);
    let began = Instant::now();
    first.set("k", "v");
    assert!(others.iter_mut().all(|other| other.value().as_deref() == Some("v")));
    assert!(began.elapsed() < 10_000 * MS);
}

fn a_value_that_never_comes_is_waited_for_briefly(kind: Kind) {
    let servers = kind.servers(1);
    let proxy = proxy(&kind.yaml(&servers, "stampede_wait: 200"), &[]);
    let (mut first, mut second, began) = (kind.client(&proxy), kind.client(&proxy), Instant::now());
    assert_eq!(first.get("k"), None);
    // Its own write, though sent at once, must not be what its read finds.
    second.send([kind.get(b"k"), kind.set(b"k", b"v")].concat());
    assert_eq!(second.value(), None);
    assert!(began.elapsed() >= 200 * MS && second.is_stored());
}
