//! One worker polls a value that it holds, while another invalidates it.

use std::thread::sleep;
use std::time::Duration;

use crate::clock::{ms, now};
use crate::crew::Crew;
use crate::report::{Finding, Report, Target, in_parallel, millis};
use crate::rig::Case;
use crate::subjects::COHERENCE_BOUND;
use crate::wire::{Change, Key, Order, Outcome, Watched};

const P99_WITH_A_CHANNEL: Duration = ms(5);
/// How long a watcher goes on.
const PATIENCE: Duration = ms(3000);

#[derive(Clone, Copy)]
struct Pace {
    /// Between the watcher's reads.
    pause: Duration,
    /// The invalidation comes at a random time up to this long after the watch begins.
    spread: Duration,
}

/// Times from the invalidation's return to the start of a read.
#[derive(Debug)]
struct Lag {
    last_old: Duration,
    /// `None` if the watcher gave up.
    first_new: Option<Duration>,
    /// False if the value was gone too early or the invalidation was not `Ok`: nothing was shown.
    telling: bool,
}

pub fn compare(report: &mut Report) {
    let quick = report.options.quick;
    let title = "How long another instance serves an invalidated value, in ms";
    report.compare(title, Case::with_cuts(), if quick { 2 } else { 1 }, |case| {
        // Prompt trials run one by one and are polled finely. Those that take the bound overlap.
        let (lanes, each, pause) = match (case.listens(), quick) {
            (true, false) => (1, 1000, Duration::from_micros(100)),
            (true, true) => (1, 40, ms(1)),
            (false, false) if !case.is_peer() => (100, 2, ms(5)),
            (false, _) => (24, 1, ms(5)),
        };
        // Workers that poll do so in cycles, and invalidations should fall on every phase. A cut
        // is hardest on those that come straight after it.
        let spread = if case.listens() || case.cut.is_some() { Duration::ZERO } else { ms(500) };
        let pace = Pace { pause, spread };
        let rig = case.start();
        let (crew, keys) = (&rig.crew, lanes * each);
        crew.read(0..keys);
        rig.cut();
        let lane = |lane| {
            let keys = lane * each..(lane + 1) * each;
            Vec::from_iter(keys.map(|key| trial(crew, key, Change::suiting(key), pace)))
        };
        let mut lags = Vec::from_iter(in_parallel(0..lanes, lane).into_iter().flatten());
        // Last and alone, since it reaches every key.
        lags.push(trial(crew, keys, Change::Clear, pace));
        judge(case, &lags)
    });
}

fn trial(crew: &Crew, key: Key, change: Change, Pace { pause, spread }: Pace) -> Lag {
    let (writer, watcher) = (crew.worker(key / 4), crew.worker(key / 4 + 1 + key / 16 % 3));
    watcher.read([key]).wait();
    let watch = watcher.order(Order::Watch { key, pause, patience: PATIENCE });
    // Gives the watch time to begin. A trial in which it had not is not `telling`.
    watcher.settled();
    sleep(spread.mul_f64(fastrand::f64()));
    let written = writer.write(key, change).wait();
    let Watched { last_old, first_new } = watch.wait();
    let applied = written.outcome == Outcome::Applied;
    let ok = if applied { written.ended } else { now() };
    Lag {
        last_old: last_old.unwrap_or_default().saturating_sub(ok),
        first_new: first_new.map(|moment| moment.saturating_sub(ok)),
        telling: applied && last_old.is_some(),
    }
}

fn judge(case: Case, lags: &[Lag]) -> Finding {
    let telling = lags.iter().filter(|lag| lag.telling);
    let mut times = Vec::from_iter(telling.map(|lag| lag.first_new.unwrap_or(Duration::MAX)));
    times.sort();
    let percentile = |percent: usize| {
        times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    };
    let text = |percent| match percentile(percent) {
        Some(Duration::MAX) => "over 2000".into(),
        time => time.map_or("none".into(), millis),
    };
    let prompt = !case.listens() || percentile(99).is_some_and(|p99| p99 <= P99_WITH_A_CHANNEL);
    let late = lags.iter().filter(|lag| lag.last_old > COHERENCE_BOUND);
    Finding::default()
        .check("invalidations", times.len(), Target::Count, times.len() * 10 >= lags.len() * 9)
        .show("p50", text(50))
        .check("p99", text(99), Target::Time, prompt)
        .show("worst", text(100))
        .none("served past the bound", late)
}
