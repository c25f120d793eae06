//! What all commands have in common.

use crate::support::*;

#[test]
fn every_command_has_help_with_an_example_and_is_completed() {
    let site = Site::at("");
    let help = site.run("--help").ended(0).saying("Exit codes").out;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    assert_eq!(names.len(), 11, "{help}");

    let scripts =
        ["bash", "zsh", "fish"].map(|shell| site.run(&format!("completions {shell}")).ended(0).out);
    feed(&["bash", "-n"], &scripts[0]).ended(0);
    for name in names {
        site.run(&format!("{name} --help")).ended(0).saying("Example").saying("--json");
        assert!(scripts.iter().all(|script| script.contains(name)));
    }
}

#[test]
fn a_server_that_is_down_is_told_apart_from_a_miss_and_no_password_is_shown() {
    let port = Port::free();
    let url = format!("redis://:hunter2@127.0.0.1:{}", port.number);
    let site = Site::at(&url);
    for line in [
        "get articles 1",
        "keys",
        "invalidate articles 1",
        "purge --tag a",
        &format!("bench {url}"),
    ] {
        let ran = site.run(&format!("{line} --json")).ended(4);
        let told: Value = serde_json::from_str(&ran.err).expect(&ran.err);
        assert!(told["error"].is_string() && ran.out.is_empty() && !ran.err.contains("hunter2"));
    }
    for misplaced in ["doctor", "keys", "keys -c"] {
        assert!(!site.run(&format!("{misplaced} {url}")).ended(2).err.contains("hunter2"));
    }
}

#[test]
fn a_command_with_no_servers_says_how_to_name_them() {
    let site = Site::new("cache.articles.ttl = '1m'", ());
    site.run("get articles 1").ended(1).saying("has no [remote]");
    site.run("doctor").ended(2).saying("nothing to check");
    std::fs::remove_file(site.folder.path().join("seawall.toml")).unwrap();
    site.run("keys").ended(2).saying("--config FILE or --url URL");
}
