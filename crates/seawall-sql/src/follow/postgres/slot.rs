//! The replication slot, which makes the server keep its log until the follower has applied it.

use std::time::Duration;

use pgwire_replication::{Lsn, PgWireError, ReplicationClient};

use super::server::Server;
use crate::follow::error::database;
use crate::follow::log::{Followed, promptly};
use crate::follow::setup::Setup;
use crate::follow::{FollowError, Problem};

const STATE: &str = "SELECT active::text, coalesce(wal_status = 'lost', false)::text,
    coalesce(database = current_database() AND plugin = 'pgoutput', false)::text,
    coalesce(confirmed_flush_lsn, '0/0')::text
FROM pg_replication_slots WHERE slot_name = $1";

const BACKLOG: &str =
    "SELECT coalesce(pg_wal_lsn_diff($2::text::pg_lsn, confirmed_flush_lsn), 0)::text
    FROM pg_replication_slots WHERE slot_name = $1";
const IS_FULL: &str = "SELECT (count(*) >= current_setting('max_replication_slots')::int)::text FROM pg_replication_slots";
/// In bytes: four files of the log. A follower that keeps up confirms its place every second.
const MOST_BACKLOG: i64 = 64 << 20;

/// What making a slot would wait for long.
const BLOCKERS: &str = "SELECT 'process ' || pid FROM pg_stat_activity
WHERE backend_xid IS NOT NULL AND coalesce(xact_start < now() - interval '1 second', true)
UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts LIMIT 10";

/// How many messages are read ahead. One can be as large as a row.
const BUFFER: usize = 32;

pub struct Slot {
    name: String,
    /// Without a remote tier, what is cached ends with the process, and so can the slot.
    is_temporary: bool,
}

/// What became of an attempt to take the slot.
pub enum Taking {
    Busy,
    /// With the place from which it has the log.
    Started(ReplicationClient, Lsn),
}

pub fn failure(error: PgWireError) -> FollowError {
    let text = error.to_string();
    // A slot cannot get past a time without its publication, a missing file, or text that does not convert.
    let is_lost = ["42704", "58P01", "22021", "22P05"].iter().any(|code| has_code(&error, code));
    if is_lost { FollowError::Lost(text) } else { database(text) }
}

fn has_code(error: &PgWireError, code: &str) -> bool {
    error.is_server() && error.to_string().ends_with(&format!("(SQLSTATE {code})"))
}

impl Slot {
    pub fn new(setup: &Setup) -> Self {
        let Some(namespace) = setup.wall.admin().namespace() else {
            return Self {
                name: format!("seawall_{:016x}", fastrand::u64(..)),
                is_temporary: true,
            };
        };
        let plain = |letter: char| {
            if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' }
        };
        let prefix =
            if namespace.starts_with(|letter: char| letter.is_ascii_digit()) { "_" } else { "" };
        let usual = || {
            format!("{prefix}{namespace}_{}", setup.database).chars().map(plain).take(63).collect()
        };
        Self { name: setup.slot.clone().unwrap_or_else(usual), is_temporary: false }
    }

    pub async fn is_busy(&self, server: &mut Server) -> Followed<bool> {
        let state = server.row(STATE, &[&self.name]).await?;
        Ok(state.is_some_and(|[is_active, _, _, _]| is_active == "true"))
    }

    pub async fn check(&self, server: &mut Server) -> Followed<Option<Problem>> {
        let (name, end) = (&*self.name, server.end().await?.to_string());
        let backlog =
            server.row(BACKLOG, &[name, &end]).await?.and_then(|[bytes]| bytes.parse().ok());
        let (backlog, state): (i64, Option<[String; 4]>) =
            (backlog.unwrap_or(0), server.row(STATE, &[name]).await?);
        let megabytes = backlog.max(0) >> 20;
        let problem = match state.as_ref().map(|state| state.each_ref().map(String::as_str)) {
            None if server.value(IS_FULL).await? == "true" => Problem::new(
                "The server has no room for another replication slot.",
                [
                    "-- Drop one that is not in use, or raise max_replication_slots and restart the server.",
                ],
            ),
            Some([_, _, "false", _]) => Problem::new(
                format_args!("The slot {name} is another database's or program's."),
                ["-- Name another with `slot` under [follow]."],
            ),
            Some([_, "true", ..]) => Problem::new(
                format_args!("The slot {name} has lost its log, so changes have been missed."),
                ["-- Start the follower. It invalidates broadly, and makes the slot anew."],
            ),
            Some(["false", ..]) => Problem::new(
                format_args!(
                    "No follower reads the slot {name}, so changes are not invalidated, and the server keeps {megabytes} MiB of log for it."
                ),
                [
                    "-- Start the follower. If it is gone for good:".to_owned(),
                    format!("SELECT pg_drop_replication_slot('{name}');"),
                ],
            ),
            Some(_) if backlog > MOST_BACKLOG => Problem::new(
                format_args!("The slot {name} is {megabytes} MiB behind."),
                [
                    "-- See the follower's log for what holds it up: a cache node that is down, or a huge transaction.",
                ],
            ),
            _ => return Ok(None),
        };
        Ok(Some(problem))
    }

    /// Starts the log at `from`, or as soon after as it can. A slot that is missing or `is_lost` is made anew.
    pub async fn take(
        &self,
        server: &mut Server,
        setup: &Setup,
        publication: &str,
        from: Lsn,
        is_lost: bool,
    ) -> Followed<Taking> {
        let (name, state) = (&*self.name, server.row(STATE, &[&self.name]).await?);
        let exists =
            match state.as_ref().map(|state: &[String; 4]| state.each_ref().map(String::as_str)) {
                Some([_, _, "false", _]) => {
                    return Err(FollowError::Config(format!(
                        "the slot {name} is another database's or program's; set `slot`"
                    )));
                }
                Some(["true", ..]) => return Ok(Taking::Busy),
                Some([_, has_no_log, ..]) if is_lost || has_no_log == "true" => {
                    server
                        .rows("SELECT pg_drop_replication_slot($1::text::name)::text", &[name])
                        .await?;
                    false
                }
                state => state.is_some(),
            };
        let config = (server.replication(setup, name, publication).with_start_lsn(from))
            .with_ack_lsn(Lsn(0))
            .with_buffer_size(BUFFER)
            .with_status_interval(Duration::from_millis(500));
        let mut client = ReplicationClient::connect_gated(config).await.map_err(database)?;
        // Making a slot has no deadline, so this shows first that the connection works.
        promptly(client.identify_system()).await?;
        // Such a database takes any bytes, and the log would stop at the first that is not UTF-8.
        if server.value("SELECT getdatabaseencoding()::text").await? == "SQL_ASCII" {
            promptly(client.simple_query("SET client_encoding = 'SQL_ASCII'")).await?;
        }
        if !exists {
            match server.rows(BLOCKERS, &[]).await?.concat().join(", ") {
                none if none.is_empty() => tracing::info!(slot = name, "making the slot"),
                open => {
                    tracing::warn!(slot = name, "making the slot, which waits for {open} to end")
                }
            }
            let temporary = if self.is_temporary { "TEMPORARY" } else { "" };
            let create = format!(
                "CREATE_REPLICATION_SLOT \"{name}\" {temporary} LOGICAL pgoutput NOEXPORT_SNAPSHOT"
            );
            match client.simple_query(&create).await {
                Err(error) if has_code(&error, "42710") => {
                    return Ok(Taking::Busy);
                }
                made => drop(made.map_err(database)?),
            }
        }
        promptly(client.start()).await?;
        match promptly(async { Ok::<_, String>(client.wait_started().await) }).await? {
            Err(error) if has_code(&error, "55006") => {
                return Ok(Taking::Busy);
            }
            started => started.map_err(failure)?,
        }
        // Only now can no other follower move it.
        let confirmed =
            server.row(STATE, &[name]).await?.and_then(|[_, _, _, lsn]| Lsn::parse(&lsn).ok());
        let confirmed = confirmed.ok_or_else(|| database("the slot has gone"))?;
        Ok(Taking::Started(client, confirmed))
    }
}
