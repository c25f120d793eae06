//! PostgreSQL's logical replication.

mod checks;
pub(super) mod pgoutput;
pub(super) mod position;
mod schema;
mod server;
mod slot;
mod table;
mod warm;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use pgwire_replication::{ReplicationClient, ReplicationEvent};

use self::pgoutput::Message;
use self::position::{Place, Snapshot};
use self::schema::{Digests, Schema};
use self::server::Server;
use self::slot::{Slot, Taking, failure};
use self::table::Table;
use super::changes::Changes;
use super::error::{database, refuse};
use super::log::{Followed, Log, Opened, Past};
use super::saved::Saved;
use super::setup::Setup;
use super::watch::Kinds;
use super::{Checked, FollowError, Problem};
use crate::catalog::id;

const PUBLICATION: &str = "seawall";
/// From 1970 to 2000, where the server's clock starts.
const EPOCH: Duration = Duration::from_secs(946_684_800);

/// The transactions whose commit may be in the log and waiting for a standby.
const WAITING: &str = "SELECT backend_xid::text FROM pg_stat_activity
WHERE backend_xid IS NOT NULL AND datname = current_database()
    AND current_setting('synchronous_standby_names') <> ''";

pub struct Wal {
    setup: Arc<Setup>,
    stream: ReplicationClient,
    /// A second connection, for questions.
    server: Server,
    schema: Schema,
    problems: Vec<Problem>,
    tables: HashMap<u32, Table>,
    place: Saved<Place>,
    /// The transaction that is being read, and those that have been since they were last asked for.
    current: Option<u32>,
    ended: Vec<u32>,
    committed: Option<SystemTime>,
    snapshot: Snapshot,
}

fn publication(setup: &Setup) -> &str {
    setup.publication.as_deref().unwrap_or(PUBLICATION)
}

impl Wal {
    /// Invalidates broadly if the schema is not as it was, and takes up the new one.
    async fn watch_schema(&mut self, changes: &mut Changes) -> Followed<()> {
        let Self { setup, server, schema, place, .. } = self;
        let before = schema.digests(server, setup).await?;
        if before == place.marks {
            return Ok(());
        }
        *schema = Schema::read(server, setup, false).await?;
        self.problems =
            checks::of_tables(server, setup, schema, publication(setup)).await?.report();
        let mut now = schema.digests(server, setup).await?;
        // If it has changed again meanwhile, the next survey finds that out.
        now.extend(before.into_iter().filter(|(table, _)| table.is_empty()));
        note_difference(setup, &std::mem::replace(&mut place.marks, now), &place.marks, changes);
        for table in self.tables.values_mut() {
            *table = Table::new(table.relation.clone(), schema, setup);
        }
        Ok(())
    }

    /// Returns `None` if it is not understood.
    fn take_rows(&self, message: Message<'_>, changes: &mut Changes) -> Option<()> {
        match message {
            Message::Change { relation, is_update, rows } => {
                self.tables.get(&relation)?.take(rows, is_update, &self.setup.actions, changes);
            }
            Message::Truncate(tables) => {
                for table in tables {
                    self.tables.get(&table)?.truncate(changes);
                }
            }
            Message::Relation(_) | Message::Other => {}
        }
        Some(())
    }
}

fn note_difference(setup: &Setup, old: &Digests, new: &Digests, changes: &mut Changes) {
    if old != new {
        let differs = |action: &usize| {
            old.get(&setup.actions[*action].table) != new.get(&setup.actions[*action].table)
        };
        let actions = Vec::from_iter(setup.all().filter(differs));
        let cause = format!("the schema has changed{}", setup.concerning(&actions));
        changes.whole(&setup.database, actions, cause);
    }
}

impl Log for Wal {
    type Position = Place;
    type Event = ReplicationEvent;
    type Commits = Vec<u32>;

    async fn open(
        setup: &Arc<Setup>,
        past: Past<Place>,
        changes: &mut Changes,
    ) -> Followed<Opened<Self>> {
        let mut server = Server::connect(setup).await?;
        let mut problems = checks::of_server(&mut server).await?;
        let slot = Slot::new(setup);
        if !past.is_first && problems.is_empty() && slot.is_busy(&mut server).await? {
            return Ok(Opened::Taken(Place { lsn: server.end().await?, xid: 0 }));
        }
        let schema = Schema::read(&mut server, setup, past.is_first).await?;
        let findings = checks::of_tables(&mut server, setup, &schema, publication(setup)).await?;
        // Once it has run, following the tables that it can is better than stopping.
        if past.is_first || !problems.is_empty() || !findings.has_publication {
            problems.extend(findings.problems.iter().cloned());
            refuse(problems)?;
        }
        let problems = findings.report();

        let (end, identity) = (server.end().await?, server.identity().await?);
        let saved = past.saved.and_then(|saved| {
            match saved.server == identity && saved.position.lsn <= end {
                true => Ok(saved),
                false => Err("the database has failed over, or been restored".into()),
            }
        });
        let from = saved.as_ref().map_or(end, |saved| saved.position.lsn);
        let Taking::Started(stream, kept) =
            slot.take(&mut server, setup, publication(setup), from, past.was_lost).await?
        else {
            return Ok(Opened::Taken(Place { lsn: end, xid: 0 }));
        };
        let saved = saved.and_then(|saved| match kept <= from {
            true => Ok(saved),
            false => Err("the slot was lost, or has moved past the saved position".into()),
        });

        let (digests, snapshot) =
            (schema.digests(&mut server, setup).await?, server.snapshot().await?);
        let (position, mut ended) =
            (Place { lsn: from.max(kept), xid: snapshot.unborn.wrapping_sub(1) }, Vec::new());
        let position = match saved {
            Ok(saved) => {
                note_difference(setup, &saved.marks, &digests, changes);
                saved.position
            }
            Err(cause) => {
                changes.whole(&setup.database, setup.all(), cause);
                let waiting = server.rows(WAITING, &[]).await?;
                ended.extend(waiting.iter().filter_map(|row| row[0].parse::<u32>().ok()));
                position
            }
        };
        // The schema may have changed while the slot was being made.
        let schema = Schema::read(&mut server, setup, false).await?;
        let place = Saved { server: identity, position, marks: digests };
        let (setup, tables, current, committed) = (setup.clone(), HashMap::default(), None, None);
        Ok(Opened::Reading(Self {
            setup,
            stream,
            server,
            schema,
            problems,
            tables,
            place,
            current,
            ended,
            committed,
            snapshot,
        }))
    }

    async fn next(&mut self) -> Followed<ReplicationEvent> {
        self.stream.recv().await.map_err(failure)?.ok_or_else(|| database("it has closed the log"))
    }

    async fn take(&mut self, event: ReplicationEvent, changes: &mut Changes) -> Followed<()> {
        let position = &mut self.place.position;
        match event {
            ReplicationEvent::XLogData { data, .. } => match pgoutput::parse(&data) {
                Some(Message::Relation(relation)) => {
                    if !self.schema.catalog.knows(&id(&relation.schema, &relation.name)) {
                        self.watch_schema(changes).await?;
                    }
                    self.tables
                        .insert(relation.id, Table::new(relation, &self.schema, &self.setup));
                }
                message => {
                    if message.and_then(|message| self.take_rows(message, changes)).is_none() {
                        let cause = "the log has a message that is not understood".into();
                        changes.whole(&self.setup.database, self.setup.all(), cause);
                    }
                }
            },
            ReplicationEvent::Begin { xid, commit_time_micros, .. } => {
                let since = Duration::from_micros(commit_time_micros.try_into().unwrap_or(0));
                (self.current, self.committed) =
                    (Some(xid), Some(SystemTime::UNIX_EPOCH + EPOCH + since));
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                let xid = self.current.take().inspect(|xid| self.ended.push(*xid));
                *position =
                    Place { lsn: end_lsn.max(position.lsn), xid: xid.unwrap_or(position.xid) };
            }
            ReplicationEvent::KeepAlive { wal_end, .. } if self.current.is_none() => {
                position.lsn = wal_end.max(position.lsn);
            }
            _ => {}
        }
        Ok(())
    }

    fn place(&self) -> Saved<Place> {
        self.place.clone()
    }

    fn committed(&self) -> Option<SystemTime> {
        self.committed
    }

    fn commits(&mut self) -> Vec<u32> {
        self.ended.drain(..).chain(self.current).collect()
    }

    async fn look(&mut self) -> Followed<()> {
        self.snapshot = self.server.snapshot().await?;
        Ok(())
    }

    fn unseen(&self, commits: &mut Vec<u32>) -> usize {
        commits.retain(|xid| !self.snapshot.shows(*xid));
        commits.len()
    }

    async fn survey(&mut self, changes: &mut Changes) -> Followed<Place> {
        let lsn = self.server.end().await?;
        // Ids compare only while they are near each other.
        self.look().await?;
        self.watch_schema(changes).await?;
        Ok(Place { lsn, xid: 0 })
    }

    fn confirm(&mut self, position: &Place) {
        self.stream.update_applied_lsn(position.lsn);
    }

    fn kinds(&self) -> &Kinds {
        &self.schema.kinds
    }

    fn trouble(&self) -> Option<FollowError> {
        self.setup
            .check(&self.schema.kinds, true)
            .and_then(|()| refuse(self.problems.clone()))
            .err()
    }

    async fn check(setup: &Setup) -> Followed<Checked> {
        let mut server = Server::connect(setup).await?;
        let mut problems = checks::of_server(&mut server).await?;
        let schema = Schema::read(&mut server, setup, true).await?;
        let findings = checks::of_tables(&mut server, setup, &schema, publication(setup)).await?;
        problems.extend(findings.problems);
        let slot = Slot::new(setup).check(&mut server).await?.into_iter().collect();
        Ok(Checked { problems, warnings: findings.warnings, slot })
    }

    async fn warm(setup: &Arc<Setup>, since: &str) -> Followed<u64> {
        warm::warm(setup, since).await
    }
}
