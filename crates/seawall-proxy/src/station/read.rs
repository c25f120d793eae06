//! A read of a key that may have two homes.

use std::rc::Rc;

use seawall_remote::Key;
use seawall_remote::route::Pairing;
use smallvec::SmallVec;

use super::{Call, Sides, Station};
use crate::link::{Answer, Sink};

/// How surely a reply shows that its key exists.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    Nothing,
    /// Such as a zero, or an empty list.
    Blank,
    Found,
}

impl Station {
    /// Anything but a plain value, such as a cursor or a CAS number, may mean something only to the
    /// home that decides, so that one is asked first.
    pub(super) fn read(self: &Rc<Self>, call: Call<'_>, sides: Sides, is_value: bool, sink: Sink) {
        let Call { caller, homes, .. } = call;
        let (Some(second), Some(pairing), true) = (sides.second, self.pool.pairing(), sides.shares)
        else {
            return self.forward(caller, sides.first, call.message, sink);
        };
        let side = if is_value { pairing.side_to_read() } else { 0 };
        let [asked, spare] = if side == 0 { [sides.first, second] } else { [second, sides.first] };

        let (station, message) = (self.clone(), call.message.keep());
        let keys = SmallVec::<[Key; 1]>::from_iter(call.keys.iter().map(|key| (*key).into()));
        let after_first = move |first: Answer| {
            if pairing.audits(side) {
                keys.iter().for_each(|key| station.audit(key, pairing));
            }
            let weight = station.weight(&first, is_value);
            if weight == Weight::Found {
                return sink.fill(first);
            }
            // What the other home made of several keys could rest on one that it lacks.
            let is_final = first.is_ok() && (keys.len() > 1 || !station.is_good(&first));
            if is_final
                || !keys.iter().all(|key| station.pool.node(spare).ledger.is_clean(key, homes.view))
            {
                return sink.fill(first);
            }
            let later = station.clone();
            let after_second = move |second: Answer| {
                let says_more = later.weight(&second, is_value) > weight;
                if says_more {
                    keys.iter().for_each(|key| later.mend(key));
                }
                let is_refused = side == 1 && second.is_ok() && !later.is_good(&second);
                sink.fill(if says_more || is_refused || first.is_err() { second } else { first });
            };
            station.forward(
                caller,
                spare,
                message.with(&[message.bytes()]),
                Sink::then(after_second),
            );
        };
        self.forward(caller, asked, call.message, Sink::then(after_first));
    }

    fn weight(&self, answer: &Answer, is_value: bool) -> Weight {
        match answer
            .as_ref()
            .ok()
            .filter(|reply| self.is_good(answer) && !self.pool.dialect.is_miss(reply))
        {
            None => Weight::Nothing,
            // What `TTL` and its like give for a missing key.
            Some(reply) if **reply == *b":-2\r\n" => Weight::Nothing,
            Some(reply) if !is_value && self.pool.dialect.is_blank(reply) => Weight::Blank,
            Some(_) => Weight::Found,
        }
    }

    /// In a migration every read asks for this, so each key gets it once a second.
    fn audit(self: &Rc<Self>, key: &Key, pairing: Pairing) {
        let salted = !self.pool.shared.stamps.hash(key);
        if matches!(pairing, Pairing::Mirror(_)) || !self.sightings.is_repeat(salted) {
            self.mend(key);
        }
    }
}
