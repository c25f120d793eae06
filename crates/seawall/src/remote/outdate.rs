//! Marks an active cache's records to be replaced, without taking their values from the readers.
//!
//! Each is written back as stale, under a new token, which voids any lease on it. Wherever that
//! cannot be done the key is deleted, as it also is if the caller is cancelled.

use bytes::Bytes;
use seawall_remote::{Reply, Request};

use super::format::names::Address;
use super::format::record::Form;
use super::lease::Record;
use super::look::Sight;
use super::queue::Invalidation;
use super::seize::Notified;
use super::space::Space;
use crate::cache::{Key, Value};
use crate::error::Error;

const ATTEMPTS: usize = 4;

enum Next {
    Nothing,
    Write(Request),
    Delete,
}

impl<K: Key, V: Value> Notified<'_, K, V> {
    pub async fn outdate(self) -> Result<(), Error> {
        let Self { tier, addresses, ticket } = self;
        let (space, remote) = (&tier.space, &tier.space.remote);
        let mut applied = vec![false; addresses.len()];
        let get = |(at, address): (usize, &Address)| (at, Request::get(address.key.clone()));
        let (mut asked, mut requests): (Vec<_>, Vec<_>) =
            addresses.iter().enumerate().map(get).unzip();
        let announcing = remote.announce(&ticket.invalidations, &ticket.coverage);
        for attempt in 0..=ATTEMPTS {
            let replies =
                remote.router.send_to_all(std::mem::take(&mut requests), &ticket.coverage);
            for (at, reply) in std::mem::take(&mut asked).into_iter().zip(replies.await) {
                let next = match reply {
                    Ok(Reply::Done) => Next::Nothing,
                    Ok(Reply::Found(raw)) if attempt < ATTEMPTS => {
                        space.outdate(raw, &addresses[at], &ticket.invalidations[at])
                    }
                    _ => Next::Delete,
                };
                match next {
                    Next::Nothing => applied[at] = true,
                    Next::Write(request) => {
                        asked.push(at);
                        requests.push(request);
                    }
                    Next::Delete => {}
                }
            }
        }

        announcing.finish(&mut applied).await;
        let rest = ticket.invalidations.iter().zip(&applied).filter(|(_, applied)| !**applied);
        let rest: Vec<_> = rest.map(|(invalidation, _)| invalidation.clone()).collect();
        let deleted = remote.delete(&rest, &ticket.coverage).await;
        let unapplied = applied.iter_mut().filter(|applied| !**applied);
        unapplied.zip(deleted).for_each(|(applied, deleted)| *applied = deleted);
        if ticket.confirm(applied) { Ok(()) } else { Err(Error::Queued) }
    }
}

impl Space {
    fn outdate(&self, raw: Option<Bytes>, address: &Address, invalidation: &Invalidation) -> Next {
        let sight = Sight::new(raw, address);
        let Some(mut head) = sight.head.clone() else { return Next::Delete };
        let has_value = |form| !matches!(form, Form::Absent | Form::Withheld);
        let Some(body) = head.body.as_mut().filter(|body| has_value(body.form)) else {
            return Next::Delete;
        };
        // Whichever load replaces it has yet to begin.
        if body.ttl == 0 && head.lease.is_none() {
            return Next::Nothing;
        }
        (body.due, body.ttl, head.lease) = (0, 0, None);
        let (record, notice) =
            (Record { head, payload: sight.shared_payload() }, invalidation.notice.clone());
        Next::Write(self.write(
            &address.key,
            self.remote.token(),
            &record,
            sight.unchanged(),
            Some(notice),
        ))
    }
}
