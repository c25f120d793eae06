//! A write to a pool that keeps more than one copy of a key, or keeps track of them.

use std::rc::Rc;

use futures_util::future::{join, join_all};
use seawall_remote::Key;
use smallvec::SmallVec;

use super::{Call, Station};
use crate::link::{Answer, Sink};
use crate::pool::{Homes, Turn};
use crate::wire::Effect;

impl Station {
    /// To a key's only home, or to the server that stands in for it.
    pub(super) fn write_once(self: &Rc<Self>, call: Call<'_>, server: usize, sink: Sink) {
        let (station, homes) = (self.clone(), call.homes);
        let keys = SmallVec::<[Key; 1]>::from_iter(call.keys.iter().map(|key| (*key).into()));
        for key in &keys {
            self.pool.shared.stamps.begin(key);
            self.displaced_from(homes, key).inspect(|home| self.soil(*home, key, false));
        }
        let after = move |answer: Answer| {
            let pool = &station.pool;
            for key in &keys {
                // Its client is told, but the key may go on to change on a stand-in.
                if answer.is_err() && pool.settings.auto_eject_hosts && !pool.chief().is_random() {
                    station.soil(server, key, true);
                } else if station.displaced_from(homes, key).is_some() {
                    pool.node(server).ledger.host(key, homes.view);
                }
                pool.shared.stamps.end(key);
                station.wake_waiters(key);
            }
            sink.fill(answer);
        };
        self.forward(call.caller, server, call.message, Sink::then(after));
    }

    /// The server that a key belongs to, if `homes` are those of a stand-in.
    fn displaced_from(&self, homes: Homes, key: &[u8]) -> Option<usize> {
        let home = homes.is_provisional.then(|| *self.pool.chief().node(key));
        home.filter(|home| *home != homes.servers[0])
    }

    /// To both of a key's homes, or to one, after which the other drops the key.
    pub(super) async fn write_twice(
        self: &Rc<Self>,
        call: Call<'_>,
        mut homes: [usize; 2],
        shares: bool,
        turn: Turn,
    ) -> Answer {
        let Call { caller, keys, effect, message, .. } = call;
        let mut are_alike =
            effect == Effect::Overwrite || effect == Effect::Change && turn.is_in_step();
        // The home that has the keys decides. To the other, `INCR` would be the first.
        if shares && !are_alike {
            let [first, second] = homes.map(|home| self.count_held(call, home));
            let (first, second) = join(first, second).await;
            are_alike = first == second;
            homes.rotate_left(usize::from(second > first));
        }

        let (answer, are_alike) = if shares && are_alike && effect != Effect::Opaque {
            self.write_both(call, homes, &turn).await
        } else if shares {
            // The other keeps its copy until the write is known to have run.
            let answer = self.exchange(caller, homes[0], message).await;
            self.discard(caller, homes[usize::from(answer.is_ok() || !are_alike)], keys).await;
            (answer, false)
        } else {
            let steps = join(
                self.exchange(caller, homes[0], message),
                self.discard(caller, homes[1], keys),
            );
            turn.pass_on(false);
            (steps.await.0, false)
        };
        let copies =
            !are_alike && self.pool.pairing().is_some_and(|pairing| pairing.sole_side().is_none());
        let keys = keys.iter().map(|key| Key::from(*key));
        keys.clone().for_each(|key| self.pool.shared.turns.note_write(&key));
        drop(turn);
        for key in keys {
            self.wake_waiters(&key);
            if copies {
                self.mend(&key);
            }
        }
        answer
    }

    /// How many of a call's keys a server has. `None` if it does not say.
    fn count_held(
        &self,
        call: Call<'_>,
        server: usize,
    ) -> impl Future<Output = Option<usize>> + use<'_> {
        let exists = |key: &&[u8]| self.ask(call.caller, server, &self.pool.dialect.exists(key));
        let answers = join_all(Vec::from_iter(call.keys.iter().map(exists)));
        async {
            let answers = answers.await;
            answers
                .iter()
                .map(|answer| self.is_good(answer).then(|| usize::from(self.has_found(answer))))
                .sum()
        }
    }

    /// Also returns whether they are still alike.
    async fn write_both(&self, call: Call<'_>, homes: [usize; 2], turn: &Turn) -> (Answer, bool) {
        let is_overwrite = call.effect == Effect::Overwrite;
        // One of them may have evicted the key since it was asked, and the replies need not show it.
        let checked = Call { keys: if is_overwrite { &[] } else { call.keys }, ..call };
        let [first, second] = homes.map(|home| {
            join(self.count_held(checked, home), self.exchange(call.caller, home, call.message))
        });
        turn.pass_on(true);
        let ((had_first, first), (had_second, second)) = join(first, second).await;

        let [is_first_good, is_second_good] = [&first, &second].map(|answer| self.is_good(answer));
        let agree = if is_overwrite {
            is_first_good == is_second_good
        } else {
            first == second && had_first == had_second
        };
        let found = match (&first, &second) {
            (Err(_), Ok(_)) => Some(homes[0]),
            (_, Err(_)) => Some(homes[1]),
            _ if agree => None,
            _ => Some(
                homes[usize::from(!(had_second > had_first || is_overwrite && is_second_good))],
            ),
        };
        let Some(stray) = turn.stray(found) else {
            return (if self.has_found(&first) { first } else { second }, true);
        };
        self.discard(call.caller, stray, call.keys).await;
        (if stray == homes[0] { second } else { first }, false)
    }
}
