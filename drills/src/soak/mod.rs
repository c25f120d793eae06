//! The library, the proxy and the follower, side by side for a long time, under random faults.

mod library;
mod proxy;

use std::thread::sleep;
use std::time::Duration;

use seawall_testbed::{Brand, Process};

use crate::clock::{ms, now};
use crate::following;
use crate::report::{Finding, Report, Target, Trial};
use crate::rig::{Backend, Case};
use crate::subjects::Subject;
use crate::vitals::Vitals;

/// Traffic with one fault in it, and then time to settle.
pub struct Round {
    pub answers: u64,
    /// Each answer that broke a promise.
    pub wrong: Vec<String>,
    pub vitals: Vitals,
}

/// Gives its rounds to the closure, for as long as that asks for more.
type Script = fn(&mut dyn FnMut(Round) -> bool);

const SCRIPTS: [(&str, Backend, Script); 6] = [
    ("Four instances on a mirror of Redis", Backend::Mirror, library::on_a_mirror),
    ("Four instances on a ring of memcached", Backend::Memcached, library::on_memcached),
    ("A proxy on a mirror of Redis", Backend::Mirror, proxy::on_a_mirror),
    ("A proxy that ejects, with hot keys", Backend::Ring, proxy::ejecting),
    ("A follower of MariaDB, and two readers", Backend::Redis, |more| {
        following::soak(Brand::MariaDb, more)
    }),
    ("A follower of PostgreSQL, and two readers", Backend::Redis, |more| {
        following::soak(Brand::Postgres, more)
    }),
];

pub fn run(report: &mut Report) {
    let length = Duration::from_secs(60 * report.options.minutes);
    let trial = |(label, backend, script): (&str, _, Script)| Trial {
        label: label.into(),
        case: Case { subject: Subject::Seawall, backend, cut: None },
        alone: false,
        run: Box::new(move || soak(script, length)),
    };
    // A single round of each needs no company.
    let width = if length.is_zero() { 2 } else { SCRIPTS.len() };
    report.table("Soak", SCRIPTS.map(trial).into(), width);
}

fn soak(script: Script, length: Duration) -> Finding {
    let (end, mut answers, mut wrong, mut samples) = (now() + length, 0, Vec::new(), Vec::new());
    script(&mut |round| {
        answers += round.answers;
        wrong.extend(round.wrong);
        samples.push(round.vitals);
        now() < end
    });
    Finding::default()
        .show("faults", samples.len())
        .check("answers checked", answers, Target::Safety, answers > 0)
        .none("wrong", wrong)
        .level(&samples)
}

/// How long a fault lasts: from well under a deadline to well over the bound and a lease.
pub fn outage() -> Duration {
    ms(10).mul_f64(400_f64.powf(fastrand::f64()))
}

/// Freezes one of the servers, or kills it, and mends it.
pub fn afflict(servers: &[&Process]) {
    let server = servers[fastrand::usize(..servers.len())];
    if fastrand::bool() {
        server.freeze();
        sleep(outage());
        server.thaw();
    } else {
        server.kill();
        sleep(outage());
        server.restart();
    }
}
