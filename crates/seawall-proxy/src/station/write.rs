//! A write to a pool that keeps more than one copy of a key, or keeps track of them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use seawall_remote::{Fault, Key};
use smallvec::SmallVec;

use super::{Call, Caller, Sides, Station};
use crate::link::{Answer, Sink};
use crate::pool::Homes;
use crate::wire::{Effect, Message};

/// Each of its requests holds it, and it is settled when the last has been answered.
struct Write {
    station: Rc<Station>,
    caller: Caller,
    homes: Homes,
    keys: SmallVec<[Key; 1]>,
    effect: Effect,
    sides: Sides,
    /// Each home's, if it was sent the command.
    answers: RefCell<[Option<Answer>; 2]>,
    /// Whether each home had the key beforehand, if that was asked.
    had: [Cell<bool>; 2],
    sink: Option<Sink>,
}

impl Station {
    pub(super) fn write(self: &Rc<Self>, call: Call<'_>, sink: Sink) {
        let (Call { caller, homes, keys, effect, message }, pool) = (call, &self.pool);
        for key in keys {
            pool.lasting.stamps.begin(key, self.worker * self.lanes + self.lane(caller));
            if let Some(home) = self.displaced_from(homes, key) {
                self.soil(home, key, false);
            }
        }
        let sides = self.sides(call);
        let (answers, had) = Default::default();
        let (station, sink, own) =
            (self.clone(), Some(sink), keys.iter().map(|key| (*key).into()).collect());
        let write =
            Rc::new(Write { station, caller, homes, keys: own, effect, sides, answers, had, sink });

        let both = sides.second.filter(|_| sides.shares && effect != Effect::Opaque);
        for (side, server) in [sides.first].into_iter().chain(both).enumerate() {
            if both.is_some() && effect == Effect::Change {
                let (exists, write) = (pool.dialect.exists(keys[0]), write.clone());
                let note = move |answer| write.had[side].set(write.station.has_found(&answer));
                self.forward(caller, server, Message::Commands(&[&exists], 1), Sink::then(note));
            }
            let write = write.clone();
            let note = move |answer| write.answers.borrow_mut()[side] = Some(answer);
            self.forward(caller, server, message, Sink::then(note));
        }
        if let (Some(second), None) = (sides.second, both) {
            keys.iter().for_each(|key| self.discard(caller, second, key, write.clone()));
        }
    }

    /// The server that a key belongs to, if `homes` are those of a stand-in.
    fn displaced_from(&self, homes: Homes, key: &[u8]) -> Option<usize> {
        let home = homes.is_provisional.then(|| *self.pool.chief().node(key));
        home.filter(|home| *home != homes.servers[0])
    }

    /// Deletes a key on a server now, or when that is back.
    fn discard(&self, caller: Caller, server: usize, key: &[u8], after: impl Sized + 'static) {
        match self.pool.node(server).is_out() {
            true => self.soil(server, key, false),
            false => self.wipe(caller, server, key, after),
        }
    }
}

impl Write {
    /// The answer for the client, and the home that is now out of step, if one is.
    fn judge(&self, first: Answer, second: Option<Answer>) -> (Answer, Option<usize>) {
        let (station, Sides { first: chief, second: other, .. }) = (&self.station, self.sides);
        let Some(second) = second else {
            // Its client has been told, but the key may go on to change on a stand-in.
            let may_move =
                station.pool.settings.auto_eject_hosts && !station.pool.chief().is_random();
            let doubted = (first.is_err() && may_move).then_some(chief);
            return (first, doubted);
        };
        let is_overwrite = self.effect == Effect::Overwrite;
        let [is_first_good, is_second_good] =
            [&first, &second].map(|answer| station.is_good(answer));
        if second.is_ok() && first.is_err() || is_overwrite && is_second_good && !is_first_good {
            return (second, Some(chief));
        }
        let agree = match is_overwrite {
            true => second.is_ok() && is_first_good == is_second_good,
            false => second.is_ok() && first == second && self.had[0] == self.had[1],
        };
        // Writes of two lanes may have reached the homes in different orders.
        let is_contested =
            self.keys.iter().any(|key| station.pool.lasting.stamps.is_contested(key));
        let found_more = is_overwrite && station.has_found(&second) && !station.has_found(&first);
        (if found_more { second } else { first }, other.filter(|_| !agree || is_contested))
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        let (station, pool) = (&self.station, &self.station.pool);
        let [first, second] = self.answers.take();
        let was_alone = second.is_none();
        let (answer, stray) = match first {
            Some(first) => self.judge(first, second),
            None => (Err(Fault::unavailable("the proxy is stopping")), None),
        };
        let pairing = pool.pairing().filter(|_| self.sides.second.is_some() && answer.is_ok());
        let copies = pairing.is_some_and(|pairing| pairing.sole_side().is_none());
        for key in &self.keys {
            if let Some(stray) = stray {
                station.soil(stray, key, true);
                station.discard(self.caller, stray, key, ());
            }
            if station.displaced_from(self.homes, key).is_some() {
                pool.node(self.sides.first).ledger.host(key, self.homes.view);
            }
            pool.lasting.stamps.end(key);
            if pool.settings.stampede_wait.is_some() {
                pool.lasting.claims.end(key);
            }
            if copies && (was_alone || stray.is_some()) {
                station.mend(key);
            }
        }
        self.sink.take().into_iter().for_each(|sink| sink.fill(answer.clone()));
    }
}
