//! Instances that live through every round.

use std::collections::HashMap;
use std::thread::sleep;

use seawall_testbed::{Memcached, Process, Redis};

use super::{Round, afflict};
use crate::clock::ms;
use crate::crew::Crew;
use crate::history::failed_reads;
use crate::rig::Backend;
use crate::subjects::{BULKHEAD, COHERENCE_BOUND, Subject};
use crate::traffic::{self, HOT};
use crate::vitals::Vitals;
use crate::wire::{Order, Outcome, Written};

/// The servers save every second, so a restart brings old values back.
pub fn on_a_mirror(more: &mut dyn FnMut(Round) -> bool) {
    let servers = [(); 3].map(|()| Redis::builder().args(["--save", "1", "1"]).start());
    let file = Backend::Mirror.file(&servers.each_ref().map(Redis::url));
    run(&file, &servers.each_ref().map(|server| &**server), more);
}

pub fn on_memcached(more: &mut dyn FnMut(Round) -> bool) {
    let servers = [(); 3].map(|()| Memcached::start());
    let file = Backend::Ring.file(&servers.each_ref().map(Memcached::url));
    run(&file, &servers.each_ref().map(|server| &**server), more);
}

fn run(file: &str, servers: &[&Process], more: &mut dyn FnMut(Round) -> bool) {
    // Each key's last write binds all later rounds.
    let (crew, mut latest) = (Crew::start(Subject::Seawall, file), HashMap::new());
    loop {
        let (mut history, ()) = traffic::during(&crew, || {
            sleep(ms(1000));
            afflict(servers);
            sleep(ms(2000));
        });
        let settled = crew.settle();
        history.settled.push(settled);
        sleep(COHERENCE_BOUND);
        history.reads.extend(crew.read(HOT));

        let applied = |write: &Written| Written {
            outcome: Outcome::Applied,
            ended: settled,
            ..write.clone()
        };
        let earlier = Vec::from_iter(latest.values().cloned());
        latest.extend(history.writes.iter().map(|write| (write.key, applied(write))));
        history.writes.extend(earlier);

        let mut wrong = Vec::from_iter(history.old_reads().iter().map(|old| format!("{old:?}")));
        wrong.extend(failed_reads(&history.reads).map(|read| format!("{read:?}")));
        wrong.extend(history.failed_writes().map(|write| format!("{write:?}")));
        wrong.extend((crew.origin.peak() > BULKHEAD).then(|| "the origin was flooded".into()));
        let vitals =
            Vitals::sum(crew.workers.iter().map(|worker| worker.order(Order::Vitals).wait()));
        if !more(Round { answers: history.reads.len() as u64, wrong, vitals }) {
            return;
        }
    }
}
