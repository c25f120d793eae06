//! Passwords and TLS, on both sides.

use seawall_testbed::Certificates;

use crate::support::*;

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn redis_auth_guards_both_sides() {
    let (kind, password, servers) = (Kind::Redis, "007$X@/#%41", Kind::Redis.servers(2));
    kind.client(&servers[0]).ask(&format!("CONFIG SET requirepass {password}"));
    let proxy = proxy(&kind.yaml(&servers, &format!("redis_auth: {password}")), &[]);
    for login in ["AUTH ", "AUTH default ", "HELLO 3 AUTH default "] {
        let mut client = kind.client(&proxy);
        for refused in ["GET k", "PING", "INFO", "MULTI", "HELLO 3"] {
            assert!(client.ask(refused).starts_with("-NOAUTH"), "{refused}");
        }
        assert!(client.ask(&format!("{login}wrong")).starts_with("-WRONGPASS"));
        assert!(client.ask(&format!("AUTH other {password}")).starts_with("-WRONGPASS"));
        assert!(client.ask("GET k").starts_with("-NOAUTH"));
        assert!(!client.ask(&format!("{login}{password}")).starts_with('-'));
        client.set_all(&keys(20), "v");
    }
    let mut stranger = kind.client(&proxy);
    stranger.send("*2\r\n$4\r\nAUTH\r\n$100000\r\n");
    assert!(stranger.reply().contains("before AUTH"));
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_wrong_password_for_a_server_is_named_but_never_shown() {
    let (redis, memcached) = (
        Redis::builder().password("right").start(),
        Memcached::builder().user("me", "right").start(),
    );
    for (kind, url) in [(Kind::Redis, redis.url()), (Kind::Memcached, memcached.url())] {
        let proxy = proxy(
            &format!("p:\n  listen: LISTEN\n  servers: ['{}']", url.replace("right", "hunter2")),
            &["-v", "11"],
        );
        let told = kind.client(&proxy).get("k").unwrap() + &proxy.log() + &proxy.stats();
        assert!(
            told.matches("rejected the proxy's password").count() == 2 && !told.contains("hunter2"),
            "{told}"
        );
    }
}

#[tokio::test]
#[ignore = "needs real servers; scripts/test runs it"]
async fn tls_with_certificates_and_passwords_works_on_both_sides() {
    let redis = Redis::builder().mutual_tls().user("app", "back").start();
    let memcached = Memcached::builder().tls().user("app", "back").start();
    let (files, strange) = (Certificates::generate(), Certificates::generate());
    let ((cert, key), ca) = (files.server(), files.ca());
    for (scheme, server) in [("rediss", redis.url()), ("memcacheds", memcached.url())] {
        let front = format!(
            "username = 'me'\npassword = 'front'\ntls_cert = {cert:?}\ntls_key = {key:?}\ntls_client_ca = {ca:?}"
        );
        let proxy = proxy(
            &format!(
                "[remote]\nurl = '{server}'\n[proxy.p]\nlisten = 'LISTEN'\ntimeout = '5s'\n{front}"
            ),
            &[],
        );
        let connect = async |password, (cert, key): (std::path::PathBuf, std::path::PathBuf)| {
            let options =
                format!("ca={}&cert={}&key={}", ca.display(), cert.display(), key.display());
            let url = format!("{scheme}://me:{password}@localhost:{}?{options}", proxy.port());
            seawall::Seawall::builder().deadline(5000 * MS).connect(&url).await
        };
        assert!(connect("wrong", files.client()).await.is_err());
        assert!(connect("front", strange.client()).await.is_err());

        let wall = connect("front", files.client()).await.unwrap();
        let pages = wall.cache::<u32, Vec<u32>>("pages").remote_only().build().unwrap();
        let page = Vec::from_iter((0..100_000).map(|_| fastrand::u32(..)));
        pages.set(&1, page.clone()).await.unwrap();
        assert_eq!(pages.get(&1).await.unwrap().as_deref(), Some(&page));
    }
}
