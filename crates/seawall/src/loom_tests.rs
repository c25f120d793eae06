//! Flights under loom: the engine's real steps on the real local tier, in the order that `read/`
//! takes them, less the origin guard and the timers. `scripts/test` runs this.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use loom::future::block_on;
use loom::sync::atomic::{AtomicU32, Ordering::SeqCst};
use loom::thread;
use seawall_local::Clock;

use crate::engine::{Began, Landing, Round, Step};
use crate::gate::Outcome;
use crate::local::Accept;
use crate::tags::Tags;
use crate::{Cache, Loaded, Seawall};

#[derive(Clone)]
struct Rig {
    wall: Seawall,
    cache: Cache<u8, u32>,
    row: Arc<AtomicU32>,
    loads: Arc<AtomicU32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Plain,
    DeclaresTag,
    LearnsTag,
    /// Is cancelled at the first point where it would wait.
    Cancelled,
}

impl Rig {
    fn begin(&self, declared: Option<&[String]>) -> (Step<'_, u8, u32>, Option<u64>) {
        let mut round =
            Round { parent: None, has_permit: false, manner: Default::default(), load: None };
        let step = self.cache.0.begin::<_, Infallible>(&0, declared, &mut round).unwrap();
        (step, round.load.map(|load| load.stamp))
    }

    fn read(&self, reader: Reader) -> Option<u32> {
        let (engine, tags) = (&self.cache.0, ["tag".to_owned()]);
        let declared = (reader == Reader::DeclaresTag).then_some(&tags[..]);
        let accept = Accept::Settled { declares: declared.is_some() };
        if let Some(value) = engine.local.hit(&0, accept, |stored, _| stored.value.clone()) {
            return value.map(|value| *value);
        }
        let began = Began { sequence: engine.tags().sequence(), time: 0, is_background: false };
        let mut step = self.begin(declared);
        let answer = loop {
            match step {
                (Step::Done(answer), _) => break answer,
                _ if reader == Reader::Cancelled => return None,
                (Step::Lead(lead), Some(stamp)) => {
                    self.loads.fetch_add(1, SeqCst);
                    let mut loaded = Loaded::new(self.row.fetch_add(0, SeqCst));
                    loaded.tags.extend((reader == Reader::LearnsTag).then(|| tags[0].clone()));
                    break engine.land(lead, loaded, &Landing::at(stamp));
                }
                (Step::Wait(ref waiter), _) => {
                    block_on(poll_fn(|context| waiter.poll_open(context)));
                    if let Some(Outcome::Loaded(fill)) = waiter.outcome().as_deref()
                        && let Some(answer) = engine.share(fill, began, declared.is_some())
                    {
                        break answer;
                    }
                    step = self.begin(declared);
                }
                _ => unreachable!(),
            }
        };
        answer.value.map(|value| *value)
    }

    fn spawn(&self, work: impl FnOnce(Rig) + 'static) -> thread::JoinHandle<()> {
        let rig = self.clone();
        thread::spawn(move || work(rig))
    }
}

fn model(preemptions: usize, test: impl Fn(Rig) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 100_000);
    model.check(move || {
        let wall = Seawall::new(
            Some(Clock::custom(|| Duration::ZERO)),
            Arc::new(Tags::new()),
            None,
            Default::default(),
        );
        let cache = wall.cache("rows").build().unwrap();
        test(Rig { wall, cache, row: Arc::new(AtomicU32::new(1)), loads: Arc::default() });
    });
}

/// A read races a write. Whatever begins after the invalidation must see the write.
fn invalidation_wins(reader: Reader, invalidate: fn(&Rig)) {
    model(3, move |rig| {
        let early = rig.spawn(move |rig| assert!(rig.read(reader).is_some()));
        rig.row.swap(2, SeqCst);
        invalidate(&rig);
        assert_eq!(rig.read(reader), Some(2));
        early.join().unwrap();
        assert_eq!(rig.read(reader), Some(2));
    });
}

fn invalidate_tag(rig: &Rig) {
    rig.wall.tags().invalidate("tag");
}

#[test]
fn invalidate_beats_a_running_load() {
    invalidation_wins(Reader::Plain, |rig| rig.cache.0.invalidate(&0));
}

#[test]
fn set_beats_a_running_load() {
    invalidation_wins(Reader::Plain, |rig| rig.cache.set(&0, 2).now_or_never().unwrap().unwrap());
}

#[test]
fn clear_beats_a_running_load() {
    invalidation_wins(Reader::Plain, |rig| rig.cache.0.local.validity.clear());
}

#[test]
fn a_tag_beats_a_running_load_that_declared_it() {
    invalidation_wins(Reader::DeclaresTag, invalidate_tag);
}

#[test]
fn a_tag_beats_a_running_load_that_learns_it() {
    invalidation_wins(Reader::LearnsTag, invalidate_tag);
}

#[test]
fn a_sweep_does_not_vouch_for_an_entry_being_invalidated() {
    for invalidate in [invalidate_tag, |rig: &Rig| rig.cache.0.local.validity.clear()] {
        model(2, move |rig| {
            rig.read(Reader::DeclaresTag);
            rig.wall.tags().invalidate("another");
            let sweeper =
                rig.spawn(|rig| seawall_local::Sweep::sweep(&*rig.cache.0.local.reclaimer));
            invalidate(&rig);
            assert_eq!(rig.cache.peek(&0, |row| *row), None);
            sweeper.join().unwrap();
            assert_eq!(rig.cache.peek(&0, |row| *row), None);
        });
    }
}

#[test]
fn adopting_tags_does_not_revive_a_cleared_entry() {
    model(2, |rig| {
        rig.cache.set(&0, 7).now_or_never().unwrap().unwrap();
        rig.cache.0.local.validity.clear();
        let adopter = rig.spawn(|rig| assert_eq!(rig.read(Reader::DeclaresTag), Some(1)));
        assert_ne!(rig.cache.peek(&0, |row| *row), Some(7));
        adopter.join().unwrap();
    });
}

#[test]
fn three_callers_share_one_load() {
    model(2, |rig| {
        let others =
            [(); 2].map(|()| rig.spawn(|rig| assert_eq!(rig.read(Reader::Plain), Some(1))));
        assert_eq!(rig.read(Reader::Plain), Some(1));
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(rig.loads.load(SeqCst), 1);
    });
}

#[test]
fn a_cancelled_leader_or_heir_strands_no_waiter() {
    for third in [Reader::Plain, Reader::Cancelled] {
        model(2, move |rig| {
            let leader = rig.begin(None);
            let waiter = rig.spawn(|rig| assert_eq!(rig.read(Reader::Plain), Some(1)));
            let other = rig.spawn(move |rig| _ = rig.read(third));
            thread::yield_now();
            drop(leader);
            [waiter, other].into_iter().for_each(|thread| thread.join().unwrap());
            assert_eq!(rig.loads.load(SeqCst), 1);
        });
    }
}
