//! memcached's quirks, and a server that breaks the protocol.

use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use seawall_remote::{Condition, Fault};
use seawall_testbed::{Memcached, Twemproxy};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn key_that_would_be_read_as_protocol_is_not_sent() {
    let memcached = Memcached::start();
    let connection = connect(&memcached.url()).await;
    assert_eq!(ask(&connection, set("a", "v")).await, DONE);
    for key in ["", "a b", "b\r\ndelete a", "a\0", "a\x7f", &"k".repeat(251)] {
        let mut replies = connection.send(&[get(key), delete(key), get("a")]).await.unwrap();
        assert_eq!(replies.pop(), Some(found("v")));
        replies.into_iter().for_each(|reply| assert_refused(reply, "250 bytes"));
    }
    assert_eq!(ask(&connection, get("a")).await, found("v"));
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn value_that_is_too_large_is_refused_under_every_condition() {
    let memcached = Memcached::start();
    let (connection, large) = (connect(&memcached.url()).await, "x".repeat(2 << 20));
    assert_eq!(ask(&connection, set("k", "old")).await, DONE);
    for only_if in [starts_with("old"), Condition::Always, Condition::Missing] {
        assert_refused(ask(&connection, put_if(only_if, "k", &large)).await, "-I");
    }
    assert_eq!(ask(&connection, get("k")).await, MISSING);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn full_server_refuses_puts_and_still_deletes() {
    let memcached = Memcached::builder().args(["-m", "2", "-M"]).start();
    let (connection, value) = (connect(&memcached.url()).await, "x".repeat(100_000));
    let writes: Vec<_> = (0..60).map(|n| set(&format!("k{n}"), &value)).collect();
    let mut replies = connection.send(&writes).await.unwrap();
    assert_refused(replies.pop().unwrap(), "is full");
    assert_eq!(connection.send(&[get("k0"), delete("k0")]).await.unwrap(), [found(&value), DONE]);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn disabled_features_are_named() {
    let memcached = Memcached::builder().args(["-C", "-X"]).start();
    let connection = connect(&memcached.url()).await;
    assert_eq!(ask(&connection, put_if(Condition::Missing, "k", "lease")).await, DONE);
    assert_refused(ask(&connection, put_if(starts_with("lease"), "k", "v")).await, "-C");
    assert_refused(connection.keys(b"").try_concat().await, "-X");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn values_spilled_to_disk_are_read_and_compared() {
    let memcached = Memcached::builder().extstore().start();
    let connection = connect(&memcached.url()).await;
    let value = |n| format!("lease{n:05000}");
    let each = |request: &dyn Fn(&str, usize) -> _| {
        (0..200).map(|n| request(&format!("k{n}"), n)).collect::<Vec<_>>()
    };
    connection.send(&each(&|key, n| set(key, &value(n)))).await.unwrap();
    eventually("values are on disk", || memcached.stat("extstore_objects_written") > 100).await;

    let due: Vec<_> = (0..200).map(|n| found(&value(n))).collect();
    assert!(connection.send(&each(&|key, _| get(key))).await.unwrap() == due);
    let fills = each(&|key, _| put_if(starts_with("lease"), key, "v"));
    assert_eq!(connection.send(&fills).await.unwrap(), [DONE; 200]);
    assert!(memcached.stat("get_extstore") > 100);
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn listings_at_the_same_time_wait_for_the_crawler() {
    let memcached = Memcached::start();
    let writes: Vec<_> = (0..5000).map(|n| set(&format!("k{n}"), "")).collect();
    connect(&memcached.url()).await.send(&writes).await.unwrap();
    let list = async |_| connect(&memcached.url()).await.keys(b"k4").try_concat().await;
    for listed in join_all((0..4).map(list)).await {
        assert_eq!(listed.unwrap().len(), 1111);
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn twemproxy_refuses_a_listing() {
    let memcached = Memcached::start();
    let proxy = Twemproxy::over_memcached([&memcached]);
    assert_refused(connect(&proxy.url()).await.keys(b"").try_concat().await, "directly");
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn dead_server_behind_twemproxy_costs_one_connection_and_then_only_its_keys() {
    let servers = [Memcached::start(), Memcached::start()];
    let proxy = Twemproxy::over_memcached(&servers);
    let store = seawall_remote::open(&proxy.url()).unwrap();
    let connect = async || store.connect(&proxy.address(), None).await.unwrap();
    let keys = || (0..50).map(|n| format!("key{n}"));
    let connection = connect().await;
    connection.send(&keys().map(|key| set(&key, "v")).collect::<Vec<_>>()).await.unwrap();
    servers[0].kill();

    let reads: Vec<_> = keys().map(|key| get(&key)).collect();
    let replies = match connection.send(&reads).await {
        Ok(replies) => replies,
        Err(_) => connect().await.send(&reads).await.unwrap(),
    };
    for (key, reply) in keys().zip(replies) {
        if servers[1].command(format!("get {key}")).starts_with("VALUE") {
            assert_eq!(reply, found("v"));
        } else {
            assert_unavailable(reply);
        }
    }
    connect().await.probe().await.unwrap();
}

/// Serves one connection, answering each line that arrives with the next of `answers`. The task
/// ends when the client hangs up, with the lines that it sent.
async fn scripted(answers: &'static [&str]) -> (String, tokio::task::JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("memcached://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async move {
        let (input, mut output) = listener.accept().await.unwrap().0.into_split();
        let (mut input, mut lines) = (BufReader::new(input).lines(), Vec::new());
        while let Ok(Some(line)) = input.next_line().await {
            _ = output.write_all(answers.get(lines.len()).unwrap_or(&"").as_bytes()).await;
            lines.push(line);
        }
        lines
    });
    (url, server)
}

#[tokio::test]
async fn surprise_breaks_the_connection_for_every_caller() {
    let (url, server) = scripted(&["END\r\n", "VALUE b 0 1\r\nB\r\nEND\r\n", "END\r\n"]).await;
    let connection = connect(&url).await;
    let (first, second) = join(connection.send(&[get("a")]), connection.send(&[get("b")])).await;
    assert!(matches!(&first, Err(Fault::Unavailable(cause)) if cause.contains("not asked for")));
    assert_eq!((&second, connection.probe().await.err()), (&first, first.clone().err()));
    assert_eq!(server.await.unwrap()[1..], ["get a", "get b"]);
}

#[tokio::test]
async fn answer_to_no_command_is_not_kept_for_the_next_caller() {
    let (url, _server) = scripted(&["END\r\nEND\r\n"]).await;
    assert_unavailable(connect(&url).await.send(&[get("a")]).await);
}

#[tokio::test]
async fn failed_read_of_many_keys_is_tried_again_key_by_key() {
    const FAILED: &str = "SERVER_ERROR timed out\r\n";
    let (url, server) = scripted(&["END\r\n", FAILED, FAILED, "VALUE b 0 1\r\nB\r\nEND\r\n"]).await;
    let replies = connect(&url).await.send(&[get("a"), get("b")]).await.unwrap();
    assert!(matches!(replies[0], Err(Fault::Unavailable(_))) && replies[1] == found("B"));
    assert_eq!(server.await.unwrap()[1..], ["get a b", "get a", "get b"]);
}

#[tokio::test]
async fn conditional_puts_of_a_batch_share_their_round_trips() {
    // Nothing is answered until both commands of a round have arrived.
    let items = "VALUE a 0 1 7\r\nx\r\nEND\r\nVALUE b 0 1 8\r\nx\r\nEND\r\n";
    let script = vec!["END\r\n", "", items, "", "", "", "STORED\r\nEXISTS\r\n", "END\r\n"];
    let (url, server) = scripted(script.leak()).await;
    let batch = ["a", "b"].map(|key| put_if(starts_with("x"), key, "v"));
    assert_eq!(connect(&url).await.send(&batch).await.unwrap(), [DONE, MISSING]);
    let sent = ["gets a", "gets b", "cas a 0 0 1 7", "v", "cas b 0 0 1 8", "v", "gets b"];
    assert_eq!(server.await.unwrap()[1..], sent);
}
