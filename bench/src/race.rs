//! Timing. The contestants take turns, so that a noisy moment falls on them all.

use std::ops::Range;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use crate::contestants::Player;

pub const ROUNDS: usize = 15;
/// Requests that one thread makes in one turn.
pub const TURN: usize = 250_000;

#[derive(Clone, Copy)]
pub struct Figure {
    /// Nanoseconds per request on each thread, in the median round.
    pub nanos: f64,
    pub hit_ratio: f64,
}

/// Plays `ROUNDS * threads * TURN` requests from `first` on through every player.
pub fn race<R: Sync>(
    players: &[Player<R>],
    requests: &R,
    first: usize,
    threads: usize,
) -> Vec<Figure> {
    let mut results = vec![(Vec::new(), 0); players.len()];
    let (mut order, mut random) = (Vec::from_iter(0..players.len()), fastrand::Rng::with_seed(3));
    for round in 0..ROUNDS {
        let start = first + round * threads * TURN;
        // In a new order each round, so that none always follows the same one's mess.
        random.shuffle(&mut order);
        for &at in &order {
            let (nanos, loaded) = turn(&players[at], requests, start..start + threads * TURN);
            let (times, loads) = &mut results[at];
            times.push(nanos);
            *loads += loaded;
        }
    }
    let figure = |(mut times, loads): (Vec<f64>, u64)| {
        times.sort_by(f64::total_cmp);
        let hit_ratio = 1.0 - loads as f64 / (ROUNDS * threads * TURN) as f64;
        Figure { nanos: times[ROUNDS / 2], hit_ratio }
    };
    results.into_iter().map(figure).collect()
}

/// Returns the slowest thread's time per request, and the loads of all.
fn turn<R: Sync>(player: &Player<R>, requests: &R, range: Range<usize>) -> (f64, u64) {
    let gun = Barrier::new(range.len() / TURN);
    let run = |start: usize| {
        player(requests, start..start);
        gun.wait();
        let began = Instant::now();
        let loads = player(requests, start..start + TURN);
        (began.elapsed().as_nanos() as f64 / TURN as f64, loads)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            range.step_by(TURN).map(|start| scope.spawn(move || run(start))).collect();
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results.fold((0.0, 0), |(slowest, all), (nanos, loads)| (nanos.max(slowest), all + loads))
    })
}
