//! The dashboard, in a real browser.

use std::convert::Infallible;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use seawall_testbed::{Brand, Database};

use crate::support::*;

const HOSTILE: &str = "<img/src=x/onerror=document.title=1>";

/// The page's elements once it has drawn itself. Its script must have raised no error.
fn rendered(url: &str) -> String {
    let (profile, mut chromium) = (tempfile::tempdir().unwrap(), Command::new("chromium"));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.args(["--enable-logging=stderr", "--virtual-time-budget=1500", "--dump-dom", url]);
    let ran = Ran::from(chromium.output().expect("scripts/test installs Chromium")).ended(0);
    assert!(!ran.err.contains("CONSOLE"), "{}", ran.err);
    ran.out.split_once("<style>").expect(&ran.out).0.into()
}

#[track_caller]
fn shows(page: &str, all: &[&str]) {
    all.iter().for_each(|words| assert!(page.contains(words), "no {words:?} in:\n{page}"));
}

fn wait_for_data(address: &str, words: &str) {
    wait_until("the dashboard is up", || TcpStream::connect(address).is_ok());
    wait_until(words, || http(address, "GET /?after=0", address).1.contains(words));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers; scripts/test runs it"]
async fn an_application_shows_charts_hot_keys_as_text_its_ring_and_an_outage() {
    let nodes = [Redis::start(), Redis::start()];
    let site = Site::new(
        &format!("[remote]\nservers = {:?}\ndeadline = '1s'", nodes.each_ref().map(Redis::url)),
        (),
    );
    let wall = site.wall().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/admin/cache", listener.local_addr().unwrap());
    let app = axum::Router::new().nest("/admin/cache", wall.monitor().router());
    tokio::spawn(axum::serve(listener, app).into_future());
    let address = serve(&wall).await;

    let cache: Cache<String, u64> = wall.cache(HOSTILE).local_only().build().unwrap();
    tokio::spawn(async move {
        for nth in 0..60_000 {
            for key in [HOSTILE.into(), format!("cold {nth}")] {
                cache.get_or_load(&key, async || Ok::<_, Infallible>(Some(nth))).await.unwrap();
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    wait_for_data(&address, "\"key\":");

    let page = rendered(&url);
    shows(&page, &["Healthy", "Who answers reads", "<polygon", "2 of 2 up", &nodes[1].address()]);
    shows(&page, &["<code>&lt;img/src", "<td>&lt;img/src=x/onerror", "/admin/cache/metrics"]);
    assert!(!page.contains("<img"));

    nodes[1].kill();
    wait_for_data(&address, "\"up\":false");
    shows(&rendered(&url), &["problem", "1 of 2 up"]);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn the_proxy_and_the_follower_serve_it() {
    let (redis, database, ports) =
        (Redis::start(), Database::start(Brand::Postgres), [Port::free(), Port::free()]);
    let [first, second] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
    let file = format!("remote.url = '{}'\nfollow.url = '{}'\n", redis.url(), database.url());

    let listening = format!("{file}[proxy.web]\nlisten = 'LISTEN'");
    let proxy =
        Proxy::start(&[SEAWALL, "proxy", "--dashboard", &first], "seawall.toml", &listening);
    let mut client = redis::Client::open(format!("redis://{}", proxy.address())).unwrap();
    wait_for_data(&first, "ServerRequests");
    (0..300).for_each(|_| redis::cmd("GET").arg("front-page").exec(&mut client).unwrap());
    wait_for_data(&first, "front-page");
    shows(&rendered(&format!("http://{first}/")), &["Healthy", "<code>front-page", "Pool web"]);

    let site = Site::new(&file, ());
    let mut follow = site.command(&format!("follow --dashboard {second}"));
    let _follower = Running(follow.stderr(Stdio::null()).spawn().unwrap());
    wait_for_data(&second, "\"FollowerUp\":1");
    assert_eq!(Scrape::of(&second).sum("follower_up", "news"), 1);
    shows(&rendered(&format!("http://{second}/")), &["Follower lag", "Changes followed"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_only_reads_needs_nothing_else_and_is_closed_to_other_sites() {
    let address = serve(&Seawall::local()).await;
    let (status, page) = http(&address, "GET /", "localhost:80");
    let without_namespace = page.replace("http://www.w3.org/2000/svg", "");
    assert!(status == 200 && !without_namespace.contains("://") && !page.contains("src="));
    assert_eq!(http(&address, "POST /", &address).0, 405);
    assert_eq!(http(&address, "GET /?after=0", "rebound.example").0, 421);
}
