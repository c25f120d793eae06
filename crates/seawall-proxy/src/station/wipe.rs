//! Deletes what a server holds wrongly. Whoever does so has the key's turn, so that no newer value
//! is deleted in its place.

use futures_util::future::join_all;
use seawall_remote::{Fault, Key};

use super::{Call, Caller, Station};

impl Station {
    /// Marks a key to be deleted on a server before it is next used there.
    pub(super) fn soil(&self, server: usize, key: &[u8], anew: bool) {
        let ledger = &self.pool.node(server).ledger;
        ledger.soil(key, anew);
        ledger.want_sweep();
        if ledger.is_spoiled() {
            self.pool.eject(server);
        }
    }

    /// Sends a delete at once. The key is dirty on that server until this is awaited, and succeeds.
    pub(super) fn wipe(
        &self,
        caller: Caller,
        server: usize,
        key: &[u8],
    ) -> impl Future<Output = Result<(), Fault>> + use<'_> {
        let (ledger, dialect) = (&self.pool.node(server).ledger, self.pool.dialect);
        let (serial, key) = (ledger.soil(key, true), Key::from(key));
        let deleting = self.ask(caller, server, &dialect.delete(&key));
        async move {
            let reply = deleting.await.inspect_err(|_| ledger.want_sweep())?;
            if dialect.is_error(&reply) {
                ledger.want_sweep();
                let (server, reply) =
                    (&self.pool.servers[server].endpoint, String::from_utf8_lossy(&reply));
                return Err(Fault::unavailable(format!(
                    "{server} will not delete an old value: {}",
                    reply.trim_end()
                )));
            }
            serial.inspect(|serial| ledger.cleaned(&key, *serial));
            Ok(())
        }
    }

    /// Wipes those of a call's keys that are dirty on a server.
    pub(super) async fn clean(
        &self,
        Call { caller, homes, keys, .. }: Call<'_>,
        server: usize,
    ) -> Result<(), Fault> {
        let ledger = &self.pool.node(server).ledger;
        let dirty = keys.iter().filter(|key| !ledger.is_clean(key, homes.view));
        join_all(dirty.map(|key| self.wipe(caller, server, key))).await.into_iter().collect()
    }

    /// Wipes keys on a server now, or when that is back.
    pub(super) fn discard(
        &self,
        caller: Caller,
        server: usize,
        keys: &[&[u8]],
    ) -> impl Future + use<'_> {
        let (now, later) =
            if self.pool.node(server).is_out() { (&[][..], keys) } else { (keys, &[][..]) };
        later.iter().for_each(|key| self.soil(server, key, true));
        join_all(Vec::from_iter(now.iter().map(|key| self.wipe(caller, server, key))))
    }
}
