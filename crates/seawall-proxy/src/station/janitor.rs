//! Deletes what a server holds wrongly, and takes it back into use once it answers again.

use std::rc::Weak;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_remote::Key;
use tokio::time::{Instant, sleep};

use super::{ITSELF, Station};

const ROUND: Duration = Duration::from_millis(50);
/// After a server has failed to do what it was asked.
const REST: Duration = Duration::from_millis(200);
/// A server that thaws first runs what it was sent before, and the deletes must come after that.
const SETTLING: Duration = Duration::from_millis(200);
/// Time for other proxies to delete what they know of.
const COURTESY: Duration = Duration::from_millis(500);
const WIPED_AT_ONCE: usize = 512;

pub async fn tend(station: Weak<Station>, server: usize) {
    let (mut answering_since, mut has_warned) = (None, false);
    loop {
        sleep(ROUND).await;
        let Some(station) = station.upgrade() else { return };
        let (pool, node) = (&station.pool, station.pool.node(server));
        let (name, address) = (&pool.settings.name, &pool.servers[server].endpoint);
        if node.ledger.is_spoiled() {
            pool.eject(server);
        }
        pool.refresh_view();
        if !node.is_out() {
            answering_since = None;
            if !station.sweep(server).await {
                sleep(REST).await;
            }
            continue;
        }

        if !station.is_answered(server, pool.dialect.ping()).await {
            answering_since = None;
            sleep(REST).await;
            continue;
        }
        let answering_for = answering_since.get_or_insert_with(Instant::now).elapsed();
        if answering_for < SETTLING {
            continue;
        } else if node.ledger.is_spoiled() && !station.make_empty(server).await {
            if !std::mem::replace(&mut has_warned, true) {
                let remedy = "empty it, or start the proxy with --allow-flush";
                tracing::error!(pool = name, %address, remedy, "a server missed too many writes to be used");
            }
            continue;
        }
        if !station.sweep(server).await {
            sleep(REST).await;
            continue;
        }
        let rest = if pool.pairing().is_some() {
            Duration::ZERO
        } else {
            pool.settings.server_retry_timeout
        };
        if answering_for >= COURTESY && node.restore(rest) {
            tracing::info!(pool = name, %address, "a server is back in use");
            has_warned = false;
            pool.refresh_view();
        }
    }
}

impl Station {
    async fn is_answered(&self, server: usize, command: Vec<u8>) -> bool {
        self.is_good(&self.ask(ITSELF, server, &command).await)
    }

    /// Returns whether a server that is out of use now holds nothing.
    async fn make_empty(&self, server: usize) -> bool {
        let dialect = self.pool.dialect;
        let is_empty = match self.pool.allows_flush {
            true => self.is_answered(server, dialect.flush()).await,
            false => self
                .ask(ITSELF, server, &dialect.count())
                .await
                .is_ok_and(|reply| dialect.is_empty(&reply)),
        };
        if is_empty {
            self.pool.node(server).ledger.forgive();
        }
        is_empty
    }

    /// Deletes each of a server's dirty keys, and returns false as soon as that fails.
    pub async fn sweep(&self, server: usize) -> bool {
        let ledger = &self.pool.node(server).ledger;
        let wipe = async |key: &Key| {
            let turn = self.turn(ITSELF, &[key], false);
            turn.come().await;
            ledger.is_clean(key, self.pool.view()) || self.wipe(ITSELF, server, key).await.is_ok()
        };
        for keys in ledger.sweep(self.pool.view()) {
            for keys in keys.chunks(WIPED_AT_ONCE) {
                if join_all(keys.iter().map(wipe)).await.contains(&false) {
                    return false;
                }
            }
        }
        true
    }
}
