//! Deletes what a server holds wrongly, and takes it back into use once it answers again.

use std::rc::Weak;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{ITSELF, Station};

const ROUND: Duration = Duration::from_millis(50);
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
            station.sweep(server).await;
            continue;
        }

        if !station.is_answered(server, pool.dialect.ping()).await {
            answering_since = None;
            sleep(ROUND * 3).await;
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
        station.sweep(server).await;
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
        self.ask(server, command).await.is_some_and(|reply| !self.pool.dialect.is_error(&reply))
    }

    /// Returns whether a server that is out of use now holds nothing.
    async fn make_empty(&self, server: usize) -> bool {
        let dialect = self.pool.dialect;
        let is_empty = match self.pool.allows_flush {
            true => self.is_answered(server, dialect.flush()).await,
            false => self
                .ask(server, dialect.count())
                .await
                .is_some_and(|reply| dialect.is_empty(&reply)),
        };
        if is_empty {
            self.pool.node(server).ledger.forgive();
        }
        is_empty
    }

    /// Tries once to delete each of a server's dirty keys.
    pub async fn sweep(&self, server: usize) {
        let (node, view) = (self.pool.node(server), self.pool.view());
        for keys in node.ledger.sweep(view) {
            for keys in keys.chunks(WIPED_AT_ONCE) {
                if node.is_failing() {
                    return node.ledger.want_sweep();
                }
                let (under_way, mut done) = mpsc::channel::<()>(1);
                for key in keys.iter().filter(|key| !node.ledger.is_clean(key, view)) {
                    self.wipe(ITSELF, server, key, under_way.clone());
                }
                drop(under_way);
                done.recv().await;
            }
        }
    }
}
