//! `seawall bench`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn each_server_is_measured_and_left_as_it_was() {
    let (redis, memcached) = (Redis::builder().password("hunter2").start(), Memcached::start());
    redis.run(&["SET", "seawall:articles:1", "kept"]);
    let line =
        format!("bench {} {} --keys 500 --tasks 8 --duration 50ms", redis.url(), memcached.url());
    let results = Site::at("").json(&line);

    assert_eq!(results[0]["server"], format!("redis://{}", redis.address()));
    for steps in results.iter().map(|result| result["steps"].as_array().unwrap()) {
        assert!(
            steps.len() == 7 && steps.iter().all(|step| step["keys_per_second"].as_u64() > Some(0))
        );
    }
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*"]), ["seawall:articles:1"]);
    assert_eq!((results.len(), memcached.stat("curr_items")), (2, 0));
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn an_interrupted_run_removes_its_keys() {
    let (redis, site) = (Redis::start(), Site::at(""));
    let mut command = site.command(&format!("bench {} --duration 60s", redis.url()));
    let mut bench = Running(command.stderr(Stdio::null()).spawn().unwrap());
    wait_until("it is under way", || redis.query::<u64>(&["DBSIZE"]) > 2000);

    kill_process(Pid::from_child(&bench.0), Signal::INT).unwrap();
    assert_eq!(bench.0.wait().unwrap().code(), Some(1));
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*"]), [""; 0]);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn a_load_that_is_too_large_or_would_mislead_is_refused() {
    let (memcached, site) = (Memcached::start(), Site::at(""));
    let bench = |flags: &str| site.run(&format!("bench {} {flags}", memcached.url()));
    bench("--keys 1000000 --size 1MB").ended(2).saying("1 GiB");
    bench("--duration 1h").ended(2);
    bench("--keys 4 --tasks 1 --size 2MB").ended(1).saying("refused");
    memcached.kill();
    bench("--keys 100").ended(4);
}
