//! Copies a key to the side of a mirror or a migration that lacks it.
//!
//! A copy has the key's turn, so no write through this proxy comes between its steps. Plain clients
//! carry no lease against a write through another proxy, so it is checked a little later instead.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

use foldhash::quality::FixedState;
use futures_util::future::try_join;
use seawall_remote::{Fault, Key};
use tokio::time::{Instant, sleep};

use super::{ITSELF, Station};
use crate::wire::dialect::{Content, Exported};

/// How many values a worker reads whole at a time.
pub const COPIERS: usize = 8;
/// So that a key which is written again and again is not copied each time.
const SETTLING: Duration = Duration::from_millis(20);
/// How long another proxy's write may take to reach its second side.
const SKEW: Duration = Duration::from_millis(100);
/// Further keys are mended when they are next read.
const MOST_AT_ONCE: usize = 16_384;

/// What was copied, and where.
struct Copied {
    source: usize,
    target: usize,
    likeness: u64,
}

/// The same for a value on any server. Of a dump, only the length is.
fn likeness(Exported { content, .. }: &Exported) -> u64 {
    match content {
        Content::Dump(dump) => dump.len() as u64,
        content => FixedState::default().hash_one(content),
    }
}

impl Station {
    pub(super) fn mend(self: &Rc<Self>, key: &Key) {
        let mut mending = self.mending.borrow_mut();
        if mending.len() < MOST_AT_ONCE
            && self.fit_homes(key).is_some()
            && mending.insert(key.clone())
        {
            let (station, key) = (self.clone(), key.clone());
            tokio::task::spawn_local(async move {
                sleep(SETTLING).await;
                Box::pin(station.copy_if_needed(&key)).await;
            });
        }
    }

    /// A key's homes, if both are up and clean.
    pub(super) fn fit_homes(&self, key: &[u8]) -> Option<[usize; 2]> {
        let homes = self.pool.homes(key);
        let is_fit = |home: &usize| {
            !self.pool.node(*home).is_out()
                && self.pool.node(*home).ledger.is_clean(key, homes.view)
        };
        Some(homes.servers).filter(|servers| servers.iter().all(is_fit))
    }

    /// The home that has the key and the one that lacks it, if that is how it is.
    async fn direction(&self, key: &[u8]) -> Option<[usize; 2]> {
        let (homes, dialect) = (self.fit_homes(key)?, self.pool.dialect);
        let [first, second] = homes.map(|home| self.ask(ITSELF, home, &dialect.exists(key)));
        let (first, second) = try_join(first, second).await.ok()?;
        match [first, second].map(|reply| dialect.is_blank(&reply)) {
            [false, true] => Some(homes),
            [true, false] => Some([homes[1], homes[0]]),
            _ => None,
        }
    }

    async fn export(&self, server: usize, key: &[u8]) -> Option<Exported> {
        let ask = |command: Vec<u8>| {
            let answer = self.ask(ITSELF, server, &command);
            async { answer.await.ok() }
        };
        self.pool.dialect.export(key, ask).await
    }

    async fn copy_if_needed(self: &Rc<Self>, key: &Key) -> Option<()> {
        let is_needed = self.direction(key).await.is_some() || self.pool.shared.turns.has_line(key);
        let permit = if is_needed { self.copiers.acquire().await.ok() } else { None };
        // A write from here on has the key mended again.
        self.mending.borrow_mut().remove(key);
        let (_permit, turn) = (permit?, self.turn(ITSELF, &[key], false));
        turn.come().await;

        let [source, target] = self.direction(key).await?;
        self.copy(key, source, target).await.ok()
    }

    /// For whoever has the key's turn. It fails only if the target refuses the copy, as a Redis does the
    /// dumps of a later version.
    pub(super) async fn copy(
        self: &Rc<Self>,
        key: &Key,
        source: usize,
        target: usize,
    ) -> Result<(), Fault> {
        let (stamps, dialect) = (&self.pool.shared.stamps, self.pool.dialect);
        let (asked, flushes) = (Instant::now(), stamps.flushes());
        let Some(original) = self.export(source, key).await else { return Ok(()) };
        let import = dialect.import(key, &original, asked.elapsed());
        let Some(import) = import.filter(|_| stamps.flushes() == flushes) else { return Ok(()) };
        match self.ask(ITSELF, target, &import).await {
            Err(_) => self.soil(target, key, true),
            Ok(reply) if dialect.is_error(&reply) && !reply.starts_with(b"-BUSYKEY") => {
                return Err(self.refusal(target, &reply));
            }
            Ok(_) if self.pool.shared.turns.watch(key) => {
                let (station, key) = (self.clone(), key.clone());
                let copied = Copied { source, target, likeness: likeness(&original) };
                tokio::task::spawn_local(async move {
                    sleep(SKEW).await;
                    Box::pin(station.check(&key, copied)).await;
                });
            }
            Ok(_) => {}
        }
        Ok(())
    }

    fn refusal(&self, target: usize, reply: &[u8]) -> Fault {
        let (server, cause) = (&self.pool.servers[target].endpoint, String::from_utf8_lossy(reply));
        let fault =
            Fault::refused(format!("{server} refused a copy of a key: {}", cause.trim_end()));
        if !self.has_been_refused.replace(true) {
            tracing::warn!(pool = self.pool.settings.name, %fault, "some keys stay on one side");
        }
        fault
    }

    /// Drops a copy that is as it was made, if its source has changed.
    async fn check(&self, key: &Key, Copied { source, target, likeness: original }: Copied) {
        let _permit = self.copiers.acquire().await;
        let turn = self.turn(ITSELF, &[key], false);
        turn.come().await;
        let is_unchanged = async |server| {
            self.export(server, key).await.is_some_and(|now| likeness(&now) == original)
        };
        if self.pool.shared.turns.unwatch(key)
            && !is_unchanged(source).await
            && !self.pool.node(source).is_out()
            && is_unchanged(target).await
        {
            self.discard(ITSELF, target, &[key]).await;
        }
    }
}
