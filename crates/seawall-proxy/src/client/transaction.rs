//! `MULTI` to `EXEC`. It is gathered here and sent as one piece, since the connection to its
//! server is shared.

use seawall_remote::Key;

use super::Desk;
use super::outbox::Join;
use super::redis::{OK, SCATTERED};
use crate::limits;
use crate::station::{Call, Caller};
use crate::wire::commands::Own;
use crate::wire::resp::Request;
use crate::wire::{Effect, Message};

#[derive(Default)]
pub struct Transaction {
    bytes: Vec<u8>,
    commands: u32,
    keys: Vec<Key>,
    writes: bool,
    is_doomed: bool,
}

impl Transaction {
    /// `MULTI`, `DISCARD` or `EXEC`.
    pub fn control(open: &mut Option<Self>, command: Own, caller: Caller, desk: &Desk<'_>) {
        desk.say(match (command, open.take_if(|_| command != Own::Multi)) {
            (Own::Multi, _) if open.is_some() => b"-ERR MULTI calls can not be nested\r\n",
            (Own::Multi, _) => {
                *open = Some(Self::default());
                OK
            }
            (Own::Exec, Some(transaction)) => return transaction.execute(caller, desk),
            (Own::Exec, None) => b"-ERR EXEC without MULTI\r\n",
            (_, Some(_)) => OK,
            (_, None) => b"-ERR DISCARD without MULTI\r\n",
        });
    }

    /// One of its commands was refused, so none will run.
    pub fn doom(&mut self) {
        *self = Self { is_doomed: true, ..Self::default() };
    }

    pub fn queue(
        &mut self,
        request: &Request<'_>,
        effect: Effect,
        keys: &[&[u8]],
        desk: &Desk<'_>,
    ) -> Result<(), String> {
        if self.bytes.len() + request.bytes().len() > limits::VALUE
            || self.keys.len() > limits::ARGUMENTS
        {
            return Err("a transaction is over 512 MiB, or has over 1,048,576 keys".into());
        }
        self.bytes.extend_from_slice(request.bytes());
        self.keys.extend(keys.iter().map(|key| Key::from(*key)));
        self.commands += 1;
        self.writes |= effect != Effect::Read;
        desk.say(b"+QUEUED\r\n");
        Ok(())
    }

    fn execute(self, caller: Caller, desk: &Desk<'_>) {
        let (station, keys) = (desk.station, Vec::from_iter(self.keys.iter().map(|key| &key[..])));
        let pieces = [b"*1\r\n$5\r\nMULTI\r\n", &self.bytes[..], b"*1\r\n$4\r\nEXEC\r\n"];
        let message = Message::Commands(&pieces, self.commands + 2);
        let effect = if self.writes { Effect::Opaque } else { Effect::Read };
        match station.pool.common_homes(&keys) {
            _ if self.is_doomed => {
                return desk
                    .say(b"-EXECABORT Transaction discarded because of previous errors.\r\n");
            }
            _ if keys.is_empty() => station.send_anywhere(caller, message, desk.outbox.part()),
            Some(homes) => station
                .send(Call { caller, homes, keys: &keys, effect, message }, desk.outbox.part()),
            None => {
                return desk
                    .say(format!("-EXECABORT nothing was run, since {SCATTERED}\r\n").as_bytes());
            }
        }
        desk.outbox.order(Join::PLAIN, self.bytes.len(), !self.writes);
    }
}
