//! Lets an instance go on trusting one side of a pair while it owes invalidations to the other.
//!
//! Other instances may still reach both, and would carry the old values across. So it raises a
//! flag on the side that it reaches, and whoever sees a flag uses that side alone. Once every
//! instance must have seen it, the fence *stands*: that side is then a plain store, on which a
//! delete is final.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::pair::{Answer, Pair, ask};
use crate::client::Task;
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};

const POLL: Duration = Duration::from_millis(100);
/// How long a look at a flag, or its renewal, holds good.
const VALID: Duration = Duration::from_millis(500);
/// A flag that has gone may only have been evicted, which its holder has yet to learn.
const LINGER: Duration = Duration::from_secs(1);
/// How long a flag is renewed after it was last wanted, and how long it lasts after that.
const WANTED: Duration = Duration::from_secs(2);
const FLAG_LIFE: Duration = Duration::from_secs(2);

/// The sides that are read and filled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Serving {
    Both,
    /// This one, but for the keys whose node is down.
    Rather(usize),
    Only(usize),
}

const SERVINGS: [Serving; 5] =
    [Serving::Both, Serving::Rather(0), Serving::Rather(1), Serving::Only(0), Serving::Only(1)];

pub(super) struct Fence {
    flags: [Key; 2],
    /// Its place in [`SERVINGS`].
    serving: AtomicU8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    wanted_until: Option<Instant>,
    own: Option<Own>,
    /// For each side, when its flag was last up.
    seen: [Option<Instant>; 2],
    open_until: Option<Instant>,
}

/// A flag that this instance keeps up.
struct Own {
    side: usize,
    flag: Bytes,
    /// New after every lapse.
    id: u64,
    stands_from: Instant,
    stands_until: Instant,
}

impl Fence {
    pub fn new(namespace: &Key) -> Self {
        let flags =
            [b"!fence:0", b"!fence:1"].map(|name| [namespace, &name[..]].concat()[..].into());
        Self { flags, serving: 0.into(), state: Mutex::default() }
    }

    #[inline]
    pub fn serving(&self) -> Serving {
        SERVINGS[usize::from(self.serving.load(SeqCst))]
    }

    /// Has a fence raised if a side is down, and one that is up kept up.
    pub fn want(&self) {
        self.state.lock().wanted_until = Some(Instant::now() + WANTED);
    }

    /// The side and the id of this instance's fence, if it stands.
    pub fn own(&self) -> Option<(usize, u64)> {
        let stands = |own: &&Own| (own.stands_from..own.stands_until).contains(&Instant::now());
        self.state.lock().own.as_ref().filter(stands).map(|own| (own.side, own.id))
    }

    pub fn stands(&self, id: u64) -> bool {
        self.own().is_some_and(|(_, own)| own == id)
    }

    /// Whether no instance's fence can be standing.
    pub fn is_known_open(&self) -> bool {
        self.state.lock().open_until.is_some_and(|until| Instant::now() < until)
    }
}

impl Pair {
    /// Looks at the flags once, and then for as long as the task is kept.
    pub async fn watch_fences(self: Arc<Self>) -> Task {
        self.tend_flags().await;
        Task::spawn(async move {
            loop {
                sleep(POLL).await;
                self.tend_flags().await;
            }
        })
    }

    async fn tend_flags(&self) {
        let (sent, raising) = (Instant::now(), self.flag_to_raise());
        let tend = |side: usize| {
            let key = self.fence.flags[side].clone();
            let home = self.sides[side].node(&key);
            let request = match raising.clone().filter(|(own, _)| *own == side) {
                Some((_, put)) => Request::put(key, put),
                None => Request::get(key),
            };
            ask(home, request)
        };
        let answers = <[_; 2]>::from(join(tend(0), tend(1)).await);

        let (mut state, now) = (self.fence.state.lock(), Instant::now());
        state.own =
            raising.and_then(|(side, put)| state.raised(side, put.value, &answers[side], sent));
        for (seen, answer) in state.seen.iter_mut().zip(&answers) {
            if matches!(answer, Ok(Reply::Done | Reply::Found(Some(_)))) {
                *seen = Some(now);
            }
        }
        let flagged = state.seen.iter().position(|seen| seen.is_some_and(|at| now < at + LINGER));
        let serving = match (state.own.as_ref().map(|own| own.side).or(flagged), answers) {
            (Some(side), _) => Serving::Only(side),
            (None, [Ok(_), Err(_)]) => Serving::Rather(0),
            (None, [Err(_), Ok(_)]) => Serving::Rather(1),
            (None, [first, _]) => {
                state.open_until = first.is_ok().then(|| sent + VALID);
                Serving::Both
            }
        };
        state.open_until.take_if(|_| serving != Serving::Both);
        let place = SERVINGS.iter().position(|known| *known == serving).unwrap_or(0);
        self.fence.serving.store(place as u8, SeqCst);
    }

    /// The side whose flag this instance should raise or renew, and the write that does it.
    fn flag_to_raise(&self) -> Option<(usize, Put)> {
        let state = self.fence.state.lock();
        state.wanted_until.filter(|until| Instant::now() < *until)?;
        let (side, value, only_if) = match (&state.own, [0, 1].map(|side| self.is_whole(side))) {
            (Some(Own { side, flag, .. }), whole) if whole[*side] => {
                (*side, flag.clone(), Condition::StartsWith(flag.clone()))
            }
            (_, [first, second]) if first != second => {
                let flag = Bytes::copy_from_slice(&fastrand::u128(..).to_le_bytes());
                (usize::from(second), flag, Condition::Missing)
            }
            _ => return None,
        };
        let is_read = self.pairing.sole_side().is_none_or(|sole| sole == side);
        is_read.then_some((side, Put { value, ttl: Some(FLAG_LIFE), only_if, notice: None }))
    }
}

impl State {
    /// This instance's flag, given the answer to a write of `flag` that went out at `sent`.
    fn raised(&mut self, side: usize, flag: Bytes, answer: &Answer, sent: Instant) -> Option<Own> {
        let (now, stands_until) = (Instant::now(), sent + VALID);
        let flag = match answer {
            Ok(Reply::Done) => flag,
            // Instances share a flag.
            Ok(Reply::Found(other)) => other.clone()?,
            Err(_) => return None,
        };
        let is_unbroken =
            |own: &Own| own.side == side && own.flag == flag && now < own.stands_until;
        Some(match self.own.take().filter(is_unbroken) {
            Some(own) => Own { stands_until, ..own },
            None => {
                Own { side, flag, id: fastrand::u64(..), stands_from: now + VALID, stands_until }
            }
        })
    }
}
