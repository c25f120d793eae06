//! The requests that have no key. Each that goes to several servers takes a sink for each.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Caller, Station};
use crate::link::Sink;
use crate::wire::Message;

impl Station {
    /// Those of `servers` that are in use, or all if none is.
    fn in_use(&self, servers: impl Iterator<Item = usize>) -> BTreeSet<usize> {
        let (out, up): (BTreeSet<_>, BTreeSet<_>) =
            servers.partition(|server| self.pool.node(*server).is_out());
        if up.is_empty() { out } else { up }
    }

    fn all_in_use(&self) -> BTreeSet<usize> {
        self.in_use(0..self.pool.servers.len())
    }

    pub fn send_anywhere(&self, caller: Caller, message: Message<'_>, sink: Sink) {
        let servers = self.all_in_use().into_iter();
        let server = servers.min_by_key(|server| self.pool.node(*server).failures());
        self.forward(caller, server.unwrap_or(0), message, sink);
    }

    pub fn send_everywhere(&self, caller: Caller, message: Message<'_>, sink: impl Fn() -> Sink) {
        self.all_in_use()
            .into_iter()
            .for_each(|server| self.forward(caller, server, message, sink()));
    }

    /// To one side alone, so that no key counts twice.
    pub fn count_keys(&self, caller: Caller, message: Message<'_>, sink: impl Fn() -> Sink) {
        let servers = self.in_use(self.pool.chief().members().iter().map(|member| member.node));
        servers.into_iter().for_each(|server| self.forward(caller, server, message, sink()));
    }

    /// A server that misses it is emptied before it is used again.
    pub fn flush(
        self: &Rc<Self>,
        caller: Caller,
        message: Message<'_>,
        sink: impl Fn() -> Sink,
    ) -> Result<(), String> {
        if !self.pool.allows_flush {
            return Err(
                "this would empty the whole pool; start the proxy with --allow-flush to allow that"
                    .into(),
            );
        }
        self.pool.shared.stamps.note_flush();
        let in_use = self.all_in_use();
        for server in 0..self.pool.servers.len() {
            if !in_use.contains(&server) {
                self.pool.node(server).ledger.spoil();
                continue;
            }
            let (pool, sink) = (self.pool.clone(), sink());
            let after = move |answer: crate::link::Answer| {
                if answer.is_err() && pool.is_watched {
                    pool.node(server).ledger.spoil();
                    pool.eject(server);
                }
                pool.shared.stamps.note_flush();
                sink.fill(answer);
            };
            self.forward(caller, server, message, Sink::then(after));
        }
        Ok(())
    }
}
