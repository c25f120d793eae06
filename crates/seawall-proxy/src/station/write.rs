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

    /// To both of a key's homes, or to one, after which the other drops the key or gets a copy.
    /// `shares` says that the second is up and clean.
    pub(super) async fn write_twice(
        self: &Rc<Self>,
        call: Call<'_>,
        homes: [usize; 2],
        shares: bool,
        turn: Turn,
    ) -> Answer {
        let Call { caller, keys, effect, message, .. } = call;
        let owned = SmallVec::<[Key; 1]>::from_iter(keys.iter().map(|key| (*key).into()));
        owned.iter().for_each(|key| self.pool.shared.turns.note_write(key));
        let (answer, are_alike) = if !shares {
            let steps = join(
                self.exchange(caller, homes[0], message),
                self.discard(caller, homes[1], keys),
            );
            turn.pass_on(false);
            (
                steps.await.0,
                self.pool.pairing().is_some_and(|pairing| pairing.sole_side().is_some()),
            )
        } else if effect == Effect::Overwrite || effect == Effect::Change && turn.is_in_step() {
            self.write_both(call, homes, &turn).await
        } else {
            let [first, second] = homes.map(|home| self.held(call, home));
            match <[_; 2]>::from(join(first, second).await) {
                [first, second] if first == second && effect == Effect::Change => {
                    self.write_both(call, homes, &turn).await
                }
                held => (Box::pin(self.write_and_copy(call, &owned, homes, held)).await, true),
            }
        };
        drop(turn);
        for key in &owned {
            self.wake_waiters(key);
            if !are_alike {
                self.mend(key);
            }
        }
        answer
    }

    /// Whether a server has each of a call's keys. `None` if it does not say.
    fn held(
        &self,
        call: Call<'_>,
        server: usize,
    ) -> impl Future<Output = Option<Vec<bool>>> + use<'_> {
        let exists = |key: &&[u8]| self.ask(call.caller, server, &self.pool.dialect.exists(key));
        let answers = join_all(Vec::from_iter(call.keys.iter().map(exists)));
        async {
            answers
                .await
                .iter()
                .map(|answer| self.is_good(answer).then(|| self.has_found(answer)))
                .collect()
        }
    }

    /// Runs it on the home that has most of its keys, once that has the rest too.
    async fn write_and_copy(
        self: &Rc<Self>,
        call: Call<'_>,
        keys: &[Key],
        mut homes: [usize; 2],
        mut held: [Option<Vec<bool>>; 2],
    ) -> Answer {
        let count = |held: &Option<Vec<bool>>| {
            Some(held.as_ref()?.iter().filter(|is_held| **is_held).count())
        };
        if count(&held[1]) > count(&held[0]) {
            homes.reverse();
            held.reverse();
        }
        let ([chosen, other], [here, there]) = (homes, &held);
        let places = keys.iter().zip(here.iter().flatten().zip(there.iter().flatten()));
        let lacking = places.filter(|(_, (here, there))| here < there);
        let copies = join_all(lacking.map(|(key, _)| self.copy(key, other, chosen))).await;
        copies.into_iter().collect::<Result<(), _>>()?;

        // The other keeps its copies until the write is known to have run.
        let answer = self.exchange(call.caller, chosen, call.message).await;
        let is_doubtful = answer.is_err() && there.is_some() && here == there;
        self.discard(call.caller, if is_doubtful { chosen } else { other }, call.keys).await;
        let copied = keys.iter().filter(|key| answer.is_ok() && self.fit_homes(key).is_some());
        join_all(copied.map(|key| self.copy(key, chosen, other))).await;
        answer
    }

    /// Also returns whether they are still alike.
    async fn write_both(&self, call: Call<'_>, homes: [usize; 2], turn: &Turn) -> (Answer, bool) {
        let is_overwrite = call.effect == Effect::Overwrite;
        // One of them may have evicted the key since it was asked, and the replies need not show it.
        let checked = Call { keys: if is_overwrite { &[] } else { call.keys }, ..call };
        let [first, second] = homes.map(|home| {
            join(self.held(checked, home), self.exchange(call.caller, home, call.message))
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
                homes[usize::from(!(had_second > had_first || !is_first_good && is_second_good))],
            ),
        };
        let Some(stray) = turn.stray(found) else {
            return (if self.has_found(&first) { first } else { second }, true);
        };
        self.discard(call.caller, stray, call.keys).await;
        (if stray == homes[0] { second } else { first }, false)
    }
}
