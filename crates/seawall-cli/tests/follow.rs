//! `seawall follow`, as an operator runs it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use seawall_testbed::{Brand, Database, Redis, wait_until};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn start(folder: &Path) -> Running {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command
        .args(["follow", "--config", "seawall.toml"])
        .current_dir(folder)
        .env("PASSWORD", "hunter2");
    Running(command.stderr(File::create(folder.join("log")).unwrap()).spawn().unwrap())
}

fn log(folder: &Path) -> String {
    fs::read_to_string(folder.join("log")).unwrap()
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn it_prints_what_to_run_then_follows_and_survives_being_killed() {
    for brand in [Brand::MariaDb, Brand::Postgres] {
        let (server, redis, folder) =
            (Database::start(brand), Redis::start(), tempfile::tempdir().unwrap());
        let (folder, password) =
            (folder.path(), if brand == Brand::Postgres { "PASSWORD" } else { "IDENTIFIED BY" });
        server.run(&format!(
            "CREATE TABLE articles (id INT PRIMARY KEY); CREATE USER seawall {password} 'hunter2'"
        ));
        let (remote, url) = (redis.url(), server.url_for("seawall:${PASSWORD}"));
        let rule = "[[follow.table]]\nname = 'articles'\ndelete = ['article:{id}']";
        fs::write(
            folder.join("seawall.toml"),
            format!("remote.url = '{remote}'\nfollow.url = '{url}'\n{rule}"),
        )
        .unwrap();

        assert!(!start(folder).0.wait().unwrap().success());
        let refusal = log(folder);
        server.run(refusal.split_once("followed:").expect(&refusal).1);
        let follower = start(folder);
        wait_until("it is up to date", || log(folder).contains("up to date"));
        assert!(
            log(folder).contains("invalidated broadly: there is no saved position"),
            "{}",
            log(folder)
        );

        drop(follower);
        redis.run(&["MSET", "article:1", "absent", "article:2", "absent"]);
        server.run("INSERT INTO articles VALUES (1)");
        let mut follower = start(folder);
        wait_until("the key goes", || !redis.query::<bool>(&["EXISTS", "article:1"]));
        kill_process(Pid::from_child(&follower.0), Signal::TERM).unwrap();
        assert!(follower.0.wait().unwrap().success());
        assert!(redis.query::<bool>(&["EXISTS", "article:2"]));
        assert!(!log(folder).contains("broadly") && !(refusal + &log(folder)).contains("hunter2"));
    }
}

#[test]
fn a_file_without_a_remote_tier_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("seawall.toml"), "follow.url = 'mysql://127.0.0.1:1/news'")
        .unwrap();
    assert!(!start(folder.path()).0.wait().unwrap().success());
    assert!(log(folder.path()).contains("needs a [remote]"));
}
