//! Lets an instance go on trusting one side of a pair while it owes invalidations to the other.
//!
//! Other instances may still reach both, and would carry the old values across. So it raises a
//! flag on every member of the side that it reaches, and whoever sees one uses that side alone.
//! Once every instance must have seen it, the fence *stands*: that side is then a plain store, on
//! which a delete is final.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::pair::{Pair, ask};
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};
use crate::route::{Pairing, Stage};
use crate::task::Task;

const POLL: Duration = Duration::from_millis(100);
/// How long a look that found no flag holds good, and so how long a new fence takes to stand.
const NOTICED: Duration = Duration::from_millis(500);
/// How long a renewal holds good. A flag may be evicted just after one, so this is less than a
/// copy waits, and less than a flag that has gone is still obeyed.
const RENEWED: Duration = Duration::from_millis(1500);
const OBEYED: Duration = Duration::from_secs(2);
/// How long a flag is renewed after it was last wanted, and how long it lasts after that.
const WANTED: Duration = Duration::from_secs(2);
const FLAG_LIFE: Duration = Duration::from_secs(3);
const NEITHER: usize = 2;

pub(super) struct Fence {
    flags: [Key; 2],
    /// The side whose flag is obeyed.
    flagged: AtomicUsize,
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

/// The flags that this instance keeps up. Instances share any that is up already.
struct Own {
    side: usize,
    /// One for each member.
    flags: Vec<Bytes>,
    /// New after every lapse.
    id: u64,
    stands_from: Instant,
    stands_until: Instant,
}

/// What the members that were asked hold now.
type Flags = Result<Vec<Option<Bytes>>, Fault>;

impl Fence {
    /// Only sides that `overlap` need their flags told apart. Others may be listed in either order.
    pub fn new(namespace: &Key, overlap: bool) -> Self {
        let names = if overlap { ["!fence:0", "!fence:1"] } else { ["!fence"; 2] };
        let flags = names.map(|name| [namespace, name.as_bytes()].concat()[..].into());
        Self { flags, flagged: NEITHER.into(), state: Mutex::default() }
    }

    /// The side to use alone, if a flag says so.
    #[inline]
    pub fn flagged(&self) -> Option<usize> {
        Some(self.flagged.load(SeqCst)).filter(|side| *side != NEITHER)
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
                join(self.tend_flags(), self.settle_arrears()).await;
            }
        })
    }

    async fn tend_flags(&self) {
        let (sent, raising) = (Instant::now(), self.flags_to_raise());
        let tend = async |side: usize| match &raising {
            Some((own, known)) if *own == side => self.raise(side, known).await,
            _ => self.look(side).await,
        };
        let found = <[_; 2]>::from(join(tend(0), tend(1)).await);

        let (state, now) = (&mut *self.fence.state.lock(), Instant::now());
        state.own.take_if(|own| own.stands_until <= now);
        if let Some((side, Ok(flags))) = raising.map(|(side, _)| (side, found[side].clone())) {
            state.own = flags.into_iter().collect::<Option<_>>().map(|flags| {
                let stands_until = sent + RENEWED;
                match state.own.take().filter(|own| own.side == side && own.flags == flags) {
                    Some(own) => Own { stands_until, ..own },
                    None => Own {
                        side,
                        flags,
                        id: fastrand::u64(..),
                        stands_from: now + NOTICED,
                        stands_until,
                    },
                }
            });
        }
        for (seen, flags) in state.seen.iter_mut().zip(&found) {
            if flags.iter().flatten().any(Option::is_some) {
                *seen = Some(now);
            }
        }
        let obeyed = state.seen.iter().position(|seen| seen.is_some_and(|at| now < at + OBEYED));
        let flagged = state.own.as_ref().map(|own| own.side).or(obeyed);
        state.open_until =
            (flagged.is_none() && found.iter().all(Result::is_ok)).then(|| sent + NOTICED);
        self.fence.flagged.store(flagged.unwrap_or(NEITHER), SeqCst);
    }

    /// The side whose flags this instance should raise or renew, and those that it has there.
    fn flags_to_raise(&self) -> Option<(usize, Vec<Bytes>)> {
        let state = self.fence.state.lock();
        state.wanted_until.filter(|until| Instant::now() < *until)?;
        let (side, known) = match (&state.own, [0, 1].map(|side| self.is_whole(side))) {
            (Some(own), whole) if whole[own.side] => (own.side, own.flags.clone()),
            (None, [first, second]) if first != second => (usize::from(second), Vec::new()),
            _ => return None,
        };
        // A pool that is still filling cannot serve alone.
        let can_serve = match self.pairing {
            Pairing::Migration(stage) => side == usize::from(stage == Stage::Finish),
            Pairing::Mirror(_) => true,
        };
        can_serve.then_some((side, known))
    }

    async fn raise(&self, side: usize, known: &[Bytes]) -> Flags {
        let mut writes = Vec::new();
        for (at, member) in self.sides[side].members().iter().enumerate() {
            let (value, only_if) = match known.get(at) {
                Some(flag) => (flag.clone(), Condition::StartsWith(flag.clone())),
                None => {
                    (Bytes::copy_from_slice(&fastrand::u128(..).to_le_bytes()), Condition::Missing)
                }
            };
            let put = Put { value: value.clone(), ttl: Some(FLAG_LIFE), only_if, notice: None };
            let write = ask(&member.node, Request::put(self.fence.flags[side].clone(), put));
            writes.push(async {
                Ok(if let Reply::Found(other) = write.await? { other } else { Some(value) })
            });
        }
        join_all(writes).await.into_iter().collect()
    }

    async fn look(&self, side: usize) -> Flags {
        let (key, members) = (&self.fence.flags[side], self.sides[side].members());
        let member = members.iter().find(|member| member.node.is_up(key)).unwrap_or(&members[0]);
        let reply = ask(&member.node, Request::get(key.clone())).await?;
        Ok(vec![if let Reply::Found(flag) = reply { flag } else { None }])
    }
}
