//! `seawall.toml`.

use std::path::Path;

use futures_util::FutureExt;
use seawall::LoadingCache;

use crate::world::*;

fn with_file<T>(text: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("seawall.toml");
    std::fs::write(&path, text).unwrap();
    read(&path)
}

fn wall(text: &str) -> Seawall {
    with_file(text, |path| Seawall::builder().tokio_clock().file(path).unwrap().local())
}

/// The error, from its line on.
fn fault(error: Error) -> String {
    error.to_string().split_once("seawall.toml, ").expect("a place").1.into()
}

fn refusal(text: &str) -> String {
    let open = |path: &Path| Seawall::from_file(path).now_or_never().expect("it does not connect");
    fault(with_file(text, open).unwrap_err())
}

/// How many seconds a value lasts.
async fn life(cache: Settings) -> u64 {
    let (cache, began) = (cache.jitter(0.0).build().unwrap(), Instant::now());
    cache.set(&1, 1).await.unwrap();
    while cache.peek(&1, |_| ()).is_some() && began.elapsed() < 1000 * SECOND {
        sleep(SECOND).await;
    }
    began.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_section_wins_and_any_section_wins_over_the_code() {
    let wall = wall(
        r#"
        cache.news-top.ttl = "5s"
        cache."news-*".ttl = "20s"
        cache."n*".ttl = "1m 30s"
        cache.other.capacity = 5
        "#,
    );
    for (name, seconds) in [("news-top", 5), ("news-old", 20), ("notes", 90), ("other", 100)] {
        assert_eq!(life(wall.cache(name).ttl(TTL)).await, seconds, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_as_people_save_and_type_it_reads_like_a_clean_one() {
    let forms = [
        "\u{feff}[cache.rows]\r\n\r\nttl = \"7s\"\r\n",
        "[Cache.rows]\nTTL = '7 Seconds'\nAbsent-TTL = '1s'\ntiers = 'Local'",
        "cache = { rows = { ttl = ' 7000ms ', capacity = '1_000', jitter = '0%' } }",
        "[cache.rows]\nttl = '${SEAWALL_NOT_SET:-7}s'",
    ];
    for text in forms {
        assert_eq!(life(wall(text).cache("rows")).await, 7, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn origins_take_the_files_limits_whether_or_not_the_code_builds_them() {
    for is_built in [false, true] {
        let wall = wall("[origin.db]\nmax_loads = 2\n[cache.'*']\norigin = 'db'");
        if is_built {
            wall.origin("db").max_loads(50).build().unwrap();
        }
        let world = World::on(&wall, "rows", |cache| cache);
        let _reads = world.start_reads(0..10).await;
        assert_eq!(world.db.queries(), 2);
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line_and_a_remedy() {
    let cases = [
        ("[cache.a]\n\ntll = '1s'", "line 3: [cache.a] has no `tll`; did you mean `ttl`?"),
        (
            "[cache.a]\nstale_if_err = '1s'",
            "line 2: [cache.a] has no `stale_if_err`; did you mean `stale_if_error`?",
        ),
        ("[caches.a]", "line 1: the file has no `caches`; did you mean `cache`?"),
        (
            "url = 'x'",
            "line 1: the file has no `url`; the choices are `remote`, `pool`, `origin`, `cache`",
        ),
        (
            "[cache]\nttl = '1s'",
            "line 2: `ttl` belongs under [cache.NAME], or [cache.\"*\"] for all",
        ),
        (
            "[cache.news.top]",
            "line 1: [cache.news] has no `top`; put a name that has a dot in quotes",
        ),
        ("[[cache]]", "line 1: `cache` is a section; write [cache.NAME]"),
        ("[cache.a]\nttl = '1s'\nTTL = '2s'", "line 3: [cache.a] has `ttl` twice; remove one"),
        ("[cache.a]\nttl = 0", "line 2: `ttl` takes a time with its unit"),
        ("[cache.a]\nmax_bytes = 100.000", "line 2: `max_bytes` takes a size"),
        ("[cache.a]\nactive = false\nrefresh_every = '1m'", "line 2: `active` does not apply"),
        ("[remote]\nnamespace = '$STAGE'", "line 2: `namespace` has a `$NAME`; write `${NAME}`"),
        ("[remote]\nnamespace = '${A:-${B}}'", "line 2: `namespace` has a `${` that is not"),
        ("[cache.a]\nttl = 60", "line 2: `ttl` takes a time with its unit"),
        ("[cache.a]\nttl = '5M'", "line 2: `ttl` has the unit `M`, which is ambiguous"),
        ("[cache.a]\nttl = 5s", "line 2: this is not TOML"),
        ("[cache.a]\ncapacity = -1", "line 2: `capacity` takes a whole number"),
        ("[cache.a]\ntiers = 'locl'", "line 2: `tiers` has no such value; did you mean `local`?"),
        ("[cache.a]\njitter = 2", "line 2: cache \"a\": `jitter` is a fraction"),
        (
            "[cache.a]\nttl = '1s'\nactive = true",
            "line 2: `ttl` does not apply, since the cache is active",
        ),
        (
            "[cache.'*']\nhot_keys = 'f'",
            "line 2: `hot_keys` does not apply, since each cache needs a file",
        ),
        (
            "[origin.db]\n[cache.a]\norigin = 'bd'",
            "line 3: `origin` must name a section [origin.NAME]; did you mean `db`?",
        ),
        (
            "[origin.db]\nmax_wait = '1s'\nmax_loads = 0",
            "line 3: origin \"db\": a `max_loads` of zero",
        ),
        ("[origin.db]\nbreak_after = 5", "line 2: `break_after` takes two numbers"),
        (
            "[remote]\nurl = '${SEAWALL_NOT_SET}'",
            "line 2: `url` needs the environment variable SEAWALL_NOT_SET",
        ),
        (
            "[remote]\nurl = '127.0.0.1'",
            "line 2: `url` cannot be used: the URL has no known scheme",
        ),
        ("[remote]\ndeadline = '0s'", "line 2: `deadline` must be over zero"),
        ("[pool.a]\nurl = 'redis://127.0.0.1'", "line 1: a pool needs a [remote] beside it"),
    ];
    for (text, expected) in cases {
        let refusal = refusal(text);
        assert!(refusal.starts_with(expected), "{text}\n{refusal}");
    }
}

#[test]
fn no_error_or_debug_text_shows_a_password() {
    let lines = [
        "url = redis://:hunter2@h",
        "url = 'redis://:hunter2@h:x'",
        "url = 'redis://:${hunter2@h'",
        "uri = 'hunter2'",
        "deadline = 'hunter2'",
    ];
    for line in lines {
        assert!(!refusal(&format!("[remote]\n{line}")).contains("hunter2"), "{line}");
    }
    let builder = with_file("remote.url = 'redis://:hunter2@127.0.0.1'", |path| {
        Seawall::builder().file(path)
    });
    assert!(!format!("{builder:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_file_with_no_server_is_embedded_and_one_that_cannot_be_read_says_why() {
    let open = |text: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Seawall::from_file(file)
    };
    assert!(open(b"").await.unwrap().remote_status().is_none());
    let deep = format!("a = {}", "[".repeat(100_000));
    let cases: [(&[u8], _); 4] = [
        (b"[remote]", "needs a `url`"),
        (b"\xff\xfe[\0", "UTF-8"),
        (&[b' '; 2 << 20], "over 1 MiB"),
        (deep.as_bytes(), "not TOML"),
    ];
    for (text, cause) in cases {
        assert!(open(text).await.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert!(
        Seawall::from_file("missing.toml")
            .await
            .unwrap_err()
            .to_string()
            .starts_with("missing.toml cannot be read")
    );
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_does_not_fit_is_skipped_in_a_pattern_and_refused_by_name() {
    let settings = "ttl = '5s'\ncapacity = 9\nmax_bytes = '1_000'\nfilter = '1m'";
    let loose = wall(&format!("[cache.'*']\n{settings}"));
    assert_eq!(life(loose.cache("plain")).await, 5);
    assert_eq!(life(loose.cache("published").active()).await, 1000);

    let build = |text: &str| -> Result<LoadingCache<u32, u32, Down>, _> {
        wall(&format!("[cache.rows]\n{text}"))
            .cache("rows")
            .local_only()
            .build_with(async |key: u32| Ok::<_, Down>(Some(key)))
    };
    let cases = [
        ("max_bytes = 5", "no weigher"),
        ("filter = '1m'", "no `origin_keys`"),
        ("tiers = 'both'", "`local_only`"),
    ];
    for (text, cause) in cases {
        let fault = fault(build(text).unwrap_err());
        assert!(fault.starts_with("line 2") && fault.ends_with(cause), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_file_can_make_a_cache_active_and_move_its_hot_keys() {
    assert_eq!(life(wall("cache.rows.active = true").cache("rows").ttl(SECOND)).await, 1000);

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("seawall.toml"), "cache.rows.hot_keys = 'rows.keys'")
        .unwrap();
    std::fs::write(folder.path().join("rows.keys"), "7").unwrap();
    let wall = Seawall::builder().file(folder.path().join("seawall.toml")).unwrap().local();
    let rows: LoadingCache<u32, u32, Down> = wall
        .cache("rows")
        .hot_keys("elsewhere")
        .build_with(async |key: u32| Ok::<_, Down>(Some(key)))
        .unwrap();
    wall.ready().await;
    assert_eq!(rows.peek(&7, |row| *row), Some(7));
}

#[test]
fn no_mangling_of_a_file_panics() {
    let clean = "[remote]\nurl = 'redis://:${A:-b}@h'\n[origin.db]\nbreak_after = [1, 2]\n[cache.'é*']\nttl = '5m'\njitter = 0.1\nmax_bytes = '1 MB'";
    let (letters, mut random) = (Vec::from_iter(clean.chars()), fastrand::Rng::with_seed(1));
    let mut accepted = 0;
    for _ in 0..2000 {
        let mut text = letters.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text.splice(
                at..at + random.usize(..2),
                random.choose_multiple(letters.iter().copied(), at % 3),
            );
        }
        accepted += usize::from(with_file(String::from_iter(text), |path| {
            Seawall::builder().file(path).is_ok()
        }));
    }
    assert!((1..1000).contains(&accepted), "{accepted}");
}

#[tokio::test(start_paused = true)]
async fn a_test_can_use_the_real_file_with_no_server_and_no_secrets() {
    let text = "remote.url = '${SEAWALL_NOT_SET}'\npool.big.url = '${SEAWALL_NOT_SET}'\ncache.rows = { tiers = 'remote', pool = 'big', ttl = '3s' }";
    assert_eq!(life(wall(text).cache("rows")).await, 3);

    let store = seawall::testing::MemoryStore::new();
    let builder = with_file(text, |path| Seawall::builder().tokio_clock().file(path)).unwrap();
    let wall = builder.connect_to(std::sync::Arc::new(store.clone())).await.unwrap();
    wall.cache::<u32, u32>("rows").build().unwrap().set(&1, 1).await.unwrap();
    assert!(store.contents().contains_key("seawall:rows:1"));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_is_not_lost_to_a_broader_section_that_makes_caches_active() {
    let text = "cache.'*'.refresh_every = '1m'\ncache.'page-*'.ttl = '30s'";
    let refused = fault(wall(text).cache::<u32, u32>("page-top").build().unwrap_err());
    assert!(
        refused.starts_with("line 2") && refused.ends_with("add `active = false`"),
        "{refused}"
    );
    assert_eq!(
        life(wall(&format!("{text}\ncache.'page-*'.active = false")).cache("page-top")).await,
        30
    );
}
