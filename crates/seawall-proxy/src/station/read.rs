//! A read of a pool in which a server may be out, or a key may have two homes.

use std::rc::Rc;

use seawall_remote::Key;
use seawall_remote::route::Pairing;

use super::{Call, Sides, Station};
use crate::link::{Answer, Sink};

impl Station {
    /// Only a plain value `is_portable`. Any other reply, such as a cursor or a CAS number, may
    /// mean something only to the home that decides, so that one is asked first.
    pub(super) fn read(self: &Rc<Self>, call: Call<'_>, is_portable: bool, sink: Sink) {
        let (Sides { first: chief, second, shares }, Call { caller, homes, .. }) =
            (self.sides(call), call);
        let (Some(other), Some(pairing), true) = (second, self.pool.pairing(), shares) else {
            return self.forward(caller, chief, call.message, sink);
        };
        // While a write is under way, the other home may hold what is about to be dropped.
        let stamp = self.pool.lasting.stamps.take(call.keys[0]);
        let side = if is_portable && stamp.is_some() { pairing.side_to_read() } else { 0 };
        let [asked, spare] = if side == 0 { [chief, other] } else { [other, chief] };

        let (station, message) = (self.clone(), call.message.keep());
        let keys =
            smallvec::SmallVec::<[Key; 1]>::from_iter(call.keys.iter().map(|key| (*key).into()));
        let after_first = move |first: Answer| {
            let (pool, has_found) = (&station.pool, station.has_found(&first));
            if has_found
                && (side == 0 || stamp.is_some_and(|stamp| pool.lasting.stamps.holds(stamp)))
            {
                if pairing.audits(side) {
                    keys.iter().for_each(|key| station.audit(key, pairing));
                }
                return sink.fill(first);
            }
            // What the other home made of several keys could rest on one that it lacks.
            let is_final =
                side == 0 && first.is_ok() && (keys.len() > 1 || !station.is_good(&first));
            if is_final || !keys.iter().all(|key| pool.node(spare).ledger.is_clean(key, homes.view))
            {
                return sink.fill(first);
            }
            let later = station.clone();
            let after_second = move |second: Answer| {
                if later.has_found(&second) && !has_found {
                    keys.iter().for_each(|key| later.mend(key));
                }
                let counts_for_more = second.is_ok() && (side == 1 || later.has_found(&second));
                sink.fill(if counts_for_more || first.is_err() { second } else { first });
            };
            message
                .lend(|message| station.forward(caller, spare, message, Sink::then(after_second)));
        };
        self.forward(caller, asked, call.message, Sink::then(after_first));
    }

    /// In a migration every hit asks for this, so each key gets it once a second.
    fn audit(self: &Rc<Self>, key: &Key, pairing: Pairing) {
        let salted = !self.pool.lasting.stamps.hash(key);
        if matches!(pairing, Pairing::Mirror(_)) || !self.sightings.is_repeat(salted) {
            self.mend(key);
        }
    }

    pub(super) fn is_good(&self, answer: &Answer) -> bool {
        answer.as_ref().is_ok_and(|reply| !self.pool.dialect.is_error(reply))
    }

    pub(super) fn has_found(&self, answer: &Answer) -> bool {
        self.is_good(answer)
            && answer.as_ref().is_ok_and(|reply| !self.pool.dialect.is_blank(reply))
    }
}
