//! What is done to the servers. Each script also makes sure that its fault took place.

use std::fs::{self, File};
use std::thread::{self, sleep};

use clap::ValueEnum;
use seawall_testbed::{Cluster, Memcached, Process, Redis, Sentinel, wait_until};

use super::ordeal::{self, Ordeal};
use crate::chosen;
use crate::clock::ms;
use crate::report::{Finding, Report, Trial};
use crate::rig::{Backend, Case};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Fault {
    Frozen,
    Killed,
    Rdb,
    Aof,
    Flushed,
    Full,
    PrimaryKilled,
    Switched,
    Resharded,
    Evicting,
    Extstore,
}

type Script = fn(Case) -> Finding;

const SCRIPTS: [(Fault, Backend, &str, Script); 19] = [
    (Fault::Frozen, Backend::Redis, "Frozen", |case| on_redis(case, |o, r| freeze(o, r))),
    (Fault::Frozen, Backend::Memcached, "Frozen", |case| on_memcached(case, freeze)),
    (Fault::Killed, Backend::Redis, "Killed, back empty", |case| on_redis(case, |o, r| kill(o, r))),
    (Fault::Killed, Backend::Memcached, "Killed, back empty", |case| on_memcached(case, kill)),
    (Fault::Killed, Backend::Ring, "One node killed", |case| on_one_of_three(case, kill)),
    (Fault::Killed, Backend::Mirror, "One node killed", |case| on_one_of_three(case, kill)),
    (Fault::Frozen, Backend::Mirror, "One node frozen", |case| on_one_of_three(case, freeze)),
    (Fault::Frozen, Backend::Migration, "The new node frozen", |case| {
        on_one_of_three(case, freeze)
    }),
    (Fault::Rdb, Backend::Redis, "Restarted from an old RDB", |case| on_redis(case, rdb)),
    (Fault::Aof, Backend::Redis, "Restarted from an AOF less its tail", aof),
    (Fault::Flushed, Backend::Redis, "Flushed", |case| on_redis(case, flush)),
    (Fault::Full, Backend::Redis, "Full", |case| on_redis(case, fill)),
    (Fault::PrimaryKilled, Backend::Sentinel, "Primary killed, replica behind", sentinel_kill),
    (Fault::PrimaryKilled, Backend::Cluster, "Primary killed, replica behind", cluster_kill),
    (Fault::Switched, Backend::Sentinel, "Failed over by command", sentinel_switch),
    (Fault::Switched, Backend::Cluster, "Failed over by command", cluster_switch),
    (Fault::Resharded, Backend::Cluster, "Resharded onto a new node", reshard),
    (Fault::Evicting, Backend::Memcached, "Evicting", evict),
    (Fault::Extstore, Backend::Memcached, "Spilling to disk", spill),
];

pub fn compare(report: &mut Report) {
    let options = report.options;
    let mut trials = Vec::new();
    for (fault, backend, name, script) in SCRIPTS {
        let cases = Case::on(backend).filter(|_| chosen(&options.faults, fault));
        trials.extend(cases.map(|case| Trial {
            label: format!("{name}: {case}"),
            case,
            // The peers share the machine with each other, or the drill would take twice as long.
            alone: !case.is_peer() && !options.quick,
            run: Box::new(move || script(case)),
        }));
    }
    report.table("Faults under traffic", trials, if options.quick { 2 } else { 3 });
}

fn on_redis(case: Case, script: fn(&mut Ordeal, &Redis)) -> Finding {
    let redis = Redis::start();
    ordeal::run(case, &redis.url(), |ordeal| script(ordeal, &redis))
}

fn on_memcached(case: Case, script: fn(&mut Ordeal, &Process)) -> Finding {
    let memcached = Memcached::start();
    ordeal::run(case, &memcached.url(), |ordeal| script(ordeal, &memcached))
}

fn on_one_of_three(case: Case, script: fn(&mut Ordeal, &Process)) -> Finding {
    let run = |urls, last: &Process| {
        ordeal::run(case, &case.backend.file(&urls), |ordeal| script(ordeal, last))
    };
    if case.backend == Backend::Migration {
        let servers = [(); 3].map(|()| Memcached::start());
        return run(servers.each_ref().map(Memcached::url), &servers[2]);
    }
    let servers = [(); 3].map(|()| Redis::start());
    run(servers.each_ref().map(Redis::url), &servers[2])
}

fn freeze(ordeal: &mut Ordeal, server: &Process) {
    ordeal.invalidate();
    server.freeze();
    ordeal.endure();
    server.thaw();
}

fn kill(ordeal: &mut Ordeal, server: &Process) {
    ordeal.invalidate();
    server.kill();
    ordeal.endure();
    server.restart();
}

/// Back at once, so that the outage is easy to overlook.
fn rdb(ordeal: &mut Ordeal, redis: &Redis) {
    redis.run(&["BGSAVE"]);
    wait_until("the snapshot is written", || redis.folder().join("dump.rdb").exists());
    ordeal.invalidate();
    redis.restart();
    assert_ne!(redis.info("rdb_last_load_keys_loaded").unwrap(), "0", "no keys came back");
    ordeal.endure();
}

/// A killed process loses nothing that it has written, so the tail is cut as a power cut would.
fn aof(case: Case) -> Finding {
    let redis = Redis::builder().args(["--appendonly", "yes", "--appendfsync", "no"]).start();
    ordeal::run(case, &redis.url(), |ordeal| {
        let log = redis.folder().join("appendonlydir/appendonly.aof.1.incr.aof");
        let length = fs::metadata(&log).expect("no AOF").len();
        assert!(length > 0, "no keys would come back");
        ordeal.invalidate();
        redis.kill();
        let cut = File::options().write(true).open(&log).and_then(|log| log.set_len(length));
        cut.expect("cannot cut the AOF");
        ordeal.endure();
        redis.restart();
    })
}

fn flush(ordeal: &mut Ordeal, redis: &Redis) {
    ordeal.invalidate();
    redis.run(&["FLUSHALL"]);
    redis.run(&["SCRIPT", "FLUSH"]);
    ordeal.endure();
}

fn fill(ordeal: &mut Ordeal, redis: &Redis) {
    ordeal.invalidate();
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]);
    assert!(redis.try_query::<()>(&["SET", "spare", "room"]).is_err(), "the server is not full");
    ordeal.endure();
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
}

/// Invalidates keys on a primary whose replica will never hear of it, and kills the primary.
fn kill_ahead_of_replica(ordeal: &mut Ordeal, primary: &Redis, replica: &Redis) {
    replica.catch_up_with(primary);
    primary.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    ordeal.invalidate();
    assert!(!replica.follows(primary), "the replica is not behind");
    primary.kill();
    ordeal.endure();
}

fn sentinel_kill(case: Case) -> Finding {
    let group = Sentinel::start();
    ordeal::run(case, &group.url(), |ordeal| {
        let (primary, heir) = (group.primary(), group.replica());
        kill_ahead_of_replica(ordeal, primary, heir);
        group.wait_for_primary(heir);
    })
}

fn cluster_kill(case: Case) -> Finding {
    let cluster = Cluster::with_replicas();
    ordeal::run(case, &cluster.url(), |ordeal| {
        let primary = cluster.owner(0);
        let heir = cluster.replica_of(primary);
        kill_ahead_of_replica(ordeal, primary, heir);
        cluster.wait_for_primary(heir);
    })
}

/// For servers that change while they serve.
fn endure_during(ordeal: &mut Ordeal, change: impl FnOnce() + Send) {
    ordeal.invalidate();
    thread::scope(|scope| {
        scope.spawn(change);
        ordeal.endure();
    });
}

fn sentinel_switch(case: Case) -> Finding {
    let group = Sentinel::start();
    ordeal::run(case, &group.url(), |ordeal| endure_during(ordeal, || group.fail_over()))
}

fn cluster_switch(case: Case) -> Finding {
    let cluster = Cluster::with_replicas();
    ordeal::run(case, &cluster.url(), |ordeal| {
        endure_during(ordeal, || _ = cluster.fail_over(cluster.owner(0)));
    })
}

fn reshard(case: Case) -> Finding {
    let mut cluster = Cluster::start();
    ordeal::run(case, &cluster.url(), |ordeal| {
        cluster.add_primary();
        let newcomer = &cluster.nodes()[3];
        endure_during(ordeal, || cluster.migrate(0..4096, newcomer));
        assert!(newcomer.query::<u64>(&["DBSIZE"]) > 0, "no keys moved");
    })
}

fn evict(case: Case) -> Finding {
    // Room for 2,000 items, all in one size class, so that any item can push out any other.
    let memcached = Memcached::builder().args(["-m", "2", "-n", "1000"]).start();
    let crowd = || {
        for batch in 0..100 {
            let set = |nth| format!("set crowd:{batch}:{nth} 0 0 1\r\nx");
            memcached.command(Vec::from_iter((0..100).map(set)).join("\r\n"));
            sleep(ms(20));
        }
    };
    ordeal::run(case, &memcached.url(), |ordeal| {
        endure_during(ordeal, crowd);
        assert!(memcached.stat("evictions") > 0, "nothing was evicted");
    })
}

fn spill(case: Case) -> Finding {
    let memcached = Memcached::builder().extstore().start();
    ordeal::run(case, &memcached.url(), |ordeal| {
        wait_until("entries are read from extstore", || memcached.stat("get_extstore") > 0);
        ordeal.invalidate();
        ordeal.endure();
    })
}
