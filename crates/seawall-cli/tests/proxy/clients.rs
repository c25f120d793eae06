//! Real client libraries, with their default settings. `scripts/test` installs them.

use std::path::Path;
use std::process::Command;

use redis::Commands;

use crate::support::*;

/// Runs one of `clients/` with the proxy's port and password.
fn run(program: &str, script: &str) {
    let (servers, folder) =
        (Kind::Redis.servers(3), Path::new(env!("CARGO_TARGET_TMPDIR")).join("clients"));
    for (password, keys) in
        [("", "hash_tag: '{}'"), ("secret", "hash_tag: '{}', redis_auth: secret")]
    {
        let proxy = proxy(&Kind::Redis.yaml(&servers, keys), &["--allow-flush"]);
        let mut command = Command::new(program);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proxy/clients").join(script));
        command
            .env("PYTHONPATH", folder.join("python"))
            .env("NODE_PATH", folder.join("node_modules"));
        let output = command.args([&proxy.port().to_string(), password]).output().unwrap();
        let [said, complained] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert_eq!((said.trim(), complained.trim(), output.status.success()), ("done", "", true));
    }
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn redis_py() {
    run("python3", "redis_py.py");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn node_redis_and_ioredis() {
    run("node", "node.cjs");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn php_redis() {
    run("php", "redis.php");
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn redis_rs() {
    let servers = Kind::Redis.servers(3);
    let proxy = proxy(&Kind::Redis.yaml(&servers, ""), &[]);
    for options in ["", "?protocol=resp3"] {
        let client = redis::Client::open(format!("redis://{}/{options}", proxy.address())).unwrap();
        let mut connection = client.get_connection().unwrap();
        let () = connection.mset(&[("a", 1), ("b", 2), ("c", 3)]).unwrap();
        assert_eq!(connection.mget(&["a", "none", "c"]), Ok(vec![Some(1), None, Some(3)]));
        assert_eq!(redis::pipe().atomic().incr("b", 5).get("b").query(&mut connection), Ok((7, 7)));
    }
}
