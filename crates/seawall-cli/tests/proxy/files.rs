//! What `--test-conf` says of a file.

use std::process::Command;

use crate::support::*;

const POOL: &str =
    "alpha:\n  listen: 127.0.0.1:22121\n  redis: true\n  servers:\n   - 127.0.0.1:6379:1\n";
const TOML: &str = "[pool.a]\nurl = 'redis://a'\n[pool.b]\nservers = ['redis://b', 'redis://c']\n[proxy.p]\nlisten = 22121\n";

fn check(text: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let path =
        folder.path().join(if text.starts_with('[') { "seawall.toml" } else { "nutcracker.yml" });
    std::fs::write(&path, text).unwrap();
    let output = Command::new(SEAWALL).args(["proxy", "-t", "-c"]).arg(path).output().unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_file_is_taken_as_people_save_it() {
    let every_key = "  hash: FNV1a_64\n  hash_tag: \"::\"\n  distribution: random\n  timeout: 400\n  backlog: 1024\n  \
        client_connections: 0\n  redis_auth: 012345678901234567890123456789\n  redis_db: 1\n  tcpkeepalive: True\n  preconnect: false\n  \
        auto_eject_hosts: true\n  server_connections: 2\n  server_retry_timeout: 2000\n  server_failure_limit: 1\n";
    for text in [
        format!(
            "{POOL}   - /run/redis a.sock:1 one\n   - ::1:6379:2\n   - Cache_1.example:11211:1\n{every_key}"
        ),
        format!("\u{feff}# A title\n---\n{}", POOL.replace('\n', "  \r\n\r\n")),
        format!(
            "{TOML}pool = 'b'\n[remote]\nmirror = ['a', 'b']\nnamespace = 'x'\n[cache.rows]\nttl = '1s'"
        ),
        format!("{TOML}pool = 'a'\n[pool.secret]\nurl = 'redis://:${{NOT_SET}}@host'"),
    ] {
        assert_eq!(check(&text), Ok(()), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_place_and_no_password() {
    let remote = |keys: &str| format!("{TOML}[remote]\n{keys}");
    for (text, told) in [
        (String::new(), "no pool"),
        (format!("{POOL}  redis_auth:"), "a password is empty"),
        (
            remote(
                "mirror = ['x', 'y']\n[pool.x]\nurl = 'redis://localhost'\n[pool.y]\nurl = 'redis://127.0.0.1'",
            ),
            "both sides reach one server",
        ),
        (format!("{POOL}  timeot: 5"), "unknown field `timeot`"),
        (
            format!("{POOL}  timeout: 5s"),
            "pool \"alpha\": `timeout` takes a whole number of milliseconds",
        ),
        (format!("{POOL}  hash: fnv1a64"), "did you mean `fnv1a_64`"),
        (format!("{POOL}  redis: false"), "duplicate"),
        (format!("{POOL}{POOL}"), "duplicate"),
        (format!("{POOL}{}", POOL.replace("alpha", "beta")), "both listen on 127.0.0.1:22121"),
        (format!("{POOL}   - 127.0.0.1:6379:2"), "two servers have the name"),
        (format!("{POOL}   - 127.0.0.1:6380"), "server 2 of `servers` is not host:port:weight"),
        (format!("{POOL}   - hunter2@host:6380:1"), "server 2 of `servers`"),
        (format!("{POOL}   - 127.0.0.1:6380:0"), "weight of 0"),
        (format!("{POOL}   - memcached://me:hunter2@host"), "all be Redis, or all memcached"),
        (
            POOL.replace("\n   - 127.0.0.1:6379:1", " redis://:hunter2@host"),
            "expected a sequence at line 4",
        ),
        (POOL.replace("  redis: true", "  redis_auth: hunter2"), "needs `redis: true`"),
        (
            format!("{POOL}  tls_cert: nowhere.pem\n  tls_key: nowhere.pem"),
            "nowhere.pem cannot be read",
        ),
        (TOML.into(), "line 5: [proxy.p]: it needs a `pool`"),
        (
            remote("servers = ['redis://a']\nhsh = 'md5'"),
            "line 9: [remote] has no `hsh`; did you mean `hash`",
        ),
        (
            remote("servers = [\n'redis://a',\n'http://:hunter2@b']"),
            "line 10: a server cannot be used",
        ),
        (remote("url = 'redis://a'\nhash = 'md5'"), "`hash` needs `servers`"),
        (remote("url = 'redis://a'\nmirror = ['a', 'b']"), "takes one of"),
        (remote("mirror = ['a', 'a']"), "the same pool"),
        (remote("mirror = ['a', 'bb']"), "must name a section [pool.NAME]"),
        (remote("migrate_from = 'a'\nmigrate_to = 'b'"), "needs a `stage`"),
        (remote("mirror = ['a', 'c']\n[pool.c]\nmirror = ['a', 'b']"), "two sides itself"),
    ] {
        let error = check(&text).unwrap_err();
        assert!(error.contains(told) && !error.contains("hunter2"), "{text}\n{error}");
    }
}
