//! The binary log of MySQL and MariaDB.

mod checks;
mod files;
pub(super) mod gtid;
pub(super) mod image;
mod schema;
mod server;
mod statement;
mod table;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use futures_util::StreamExt;
use mysql_async::binlog::events::{Event, EventData, GtidEvent, TableMapEvent};
use mysql_async::{BinlogStream, Error};

use self::files::{Files, MARIADB_GTID_LIST};
use self::gtid::{Gtid, Gtids};
use self::schema::Schema;
use self::server::{Offset, Server, Visible, offset};
use self::table::Table;
use super::changes::Changes;
use super::driver::gather;
use super::error::{database, refuse};
use super::log::{Followed, LONG_PATIENCE, Log, Opened, Past, promptly, within};
use super::saved::{Position, Saved};
use super::setup::Setup;
use super::watch::Kinds;
use super::{Checked, FollowError, Problem};

/// The server cannot send the log from where it was asked to.
const CANNOT_SEND: u16 = 1236;
/// In a position's marks.
const FILE: &str = "file";
const MOST_TABLES: usize = 10_000;

/// The types of event.
mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const XID: u8 = 16;
    pub const TABLE_MAP: u8 = 19;
    pub const ROWS: [u8; 6] = [23, 24, 25, 30, 31, 32];
    pub const HEARTBEATS: [u8; 2] = [27, 41];
    pub const GTIDS: [u8; 2] = [33, 42];
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const MARIADB_GTID: u8 = 162;
    /// Partial JSON, and MariaDB's compressed ones. Each starts with its table's id.
    pub const UNREADABLE_ROWS: [u8; 7] = [39, 166, 167, 168, 169, 170, 171];
    /// Those that describe the log, or accompany an event that says what changed.
    pub const HARMLESS: [u8; 16] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 36, 37, 38, 40, 160, 161, 164];
}

pub struct Binlog {
    setup: Arc<Setup>,
    stream: BinlogStream,
    /// A second connection, for questions.
    server: Server,
    schema: Schema,
    lapses: Vec<Problem>,
    /// By id, each with the event that described it.
    tables: HashMap<u64, (Vec<u8>, Option<Table>)>,
    position: Gtids,
    /// The transaction that is being read.
    current: Option<Gtid>,
    files: Files,
    /// In MariaDB, a place within the last transaction.
    offset: Offset,
    committed: Option<SystemTime>,
    visible: Visible,
}

fn failure(error: Error) -> FollowError {
    match error {
        Error::Server(error) if error.code == CANNOT_SEND => FollowError::Lost(format!(
            "the server cannot send its log from there: {}",
            error.message
        )),
        error => database(error),
    }
}

fn table_id(event: &Event) -> u64 {
    image::unsigned(event.data().get(..6).unwrap_or(event.data()))
}

impl Binlog {
    /// A restart can undo a setting. Once it has run, invalidating broadly is better than stopping.
    async fn checked(setup: &Setup, is_first: bool) -> Followed<Server> {
        let mut server = Server::connect(setup).await?;
        let mut problems = checks::problems(&mut server, &setup.database).await?;
        if is_first {
            problems.extend(checks::lapses(&mut server).await?);
        }
        refuse(problems)?;
        Ok(server)
    }

    async fn start(
        setup: &Arc<Setup>,
        mut server: Server,
        (position, files): (Gtids, Files),
        is_first: bool,
    ) -> Followed<Self> {
        let reader = Server::connect(setup).await?;
        if reader.id != server.id {
            return Err(database(
                "two connections reached two servers; give the URL of the primary",
            ));
        }
        // What is before the position may not be visible yet.
        let offset = offset(&promptly(server.log_status()).await?)?;
        let (visible, lapses) = (server.visible().await?, checks::lapses(&mut server).await?);
        let schema = Schema::read(&mut server, setup, is_first).await?;
        let stream = reader.stream(&position).await?;
        let (setup, tables) = (setup.clone(), HashMap::default());
        let (current, committed) = (None, None);
        Ok(Self {
            setup,
            stream,
            server,
            schema,
            lapses,
            tables,
            position,
            current,
            files,
            offset,
            committed,
            visible,
        })
    }

    fn end_transaction(&mut self) {
        self.current.take().into_iter().for_each(|gtid| self.position.add(gtid));
    }

    fn begin_transaction(&mut self, event: &Event) -> Option<()> {
        self.end_transaction();
        let header = event.header();
        self.committed =
            Some(SystemTime::UNIX_EPOCH + Duration::from_secs(u64::from(header.timestamp()) + 1));
        self.current = Some(if header.event_type_raw() == kind::MARIADB_GTID {
            let (number, rest) = event.data().split_first_chunk()?;
            self.offset = self.offset.max((self.files.number?, header.log_pos().into()));
            let (number, domain) =
                (u64::from_le_bytes(*number), u32::from_le_bytes(*rest.first_chunk()?));
            Gtid::MariaDb { domain, server: header.server_id(), number }
        } else {
            let gtid = event.read_event::<GtidEvent>().ok()?;
            let tag = gtid.tag().map_or(String::new(), |tag| tag.to_string());
            Gtid::MySql { source: uuid::Uuid::from_bytes(gtid.sid()), tag, number: gtid.gno() }
        });
        Some(())
    }

    fn map_table(&mut self, event: &Event) -> Option<()> {
        let id = table_id(event);
        if self.tables.get(&id).is_none_or(|(known, _)| known != event.data()) {
            self.tables.remove(&id);
            let table = Table::new(
                &event.read_event::<TableMapEvent<'_>>().ok()?,
                &self.schema,
                &self.setup,
            );
            self.tables.insert(id, (event.data().into(), table));
        }
        Some(())
    }

    fn take_rows(&self, event: &Event, changes: &mut Changes) -> Option<()> {
        let Some(table) = &self.tables.get(&table_id(event))?.1 else { return Some(()) };
        match kind::ROWS.contains(&event.header().event_type_raw()).then(|| event.read_data()) {
            Some(Ok(Some(EventData::RowsEvent(rows)))) => {
                table.take(&rows, &self.setup.actions, changes)
            }
            _ => table.lose(changes, "the log has compressed or partial rows"),
        }
        Some(())
    }

    /// The catalog shows a change only once it is visible.
    async fn read_schema_again(&mut self) -> Followed<()> {
        let mut commits = self.commits();
        let wait = async {
            while self.unseen(&mut commits) > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
                self.look().await?;
            }
            Ok::<_, FollowError>(())
        };
        within(LONG_PATIENCE, wait).await?;
        self.schema = Schema::read(&mut self.server, &self.setup, false).await?;
        self.tables.clear();
        Ok(())
    }
}

impl Log for Binlog {
    type Position = Gtids;
    type Event = Event;
    type Commits = Visible;

    async fn open(
        setup: &Arc<Setup>,
        past: Past<Gtids>,
        changes: &mut Changes,
    ) -> Followed<Opened<Self>> {
        let mut server = Self::checked(setup, past.is_first).await?;
        let end = server.end().await?;
        let position = past.saved.and_then(|saved| match saved {
            _ if !end.covers(&saved.position) => {
                Err("the server lacks transactions that were followed".into())
            }
            // Readers may have seen commits that neither the follower nor the new server has.
            _ if saved.server != server.id => Err("the database has failed over".into()),
            mut saved => {
                let made = saved.marks.remove(FILE).filter(|_| saved.server == server.id);
                Ok((saved.position, Files::new(made)))
            }
        });
        let position = position.unwrap_or_else(|cause| {
            changes.whole(&setup.database, setup.all(), cause);
            (end, Files::new(None))
        });
        Self::start(setup, server, position, past.is_first).await.map(Opened::Reading)
    }

    async fn next(&mut self) -> Followed<Event> {
        self.stream.next().await.ok_or_else(|| database("it has closed the log"))?.map_err(failure)
    }

    async fn take(&mut self, event: Event, changes: &mut Changes) -> Followed<()> {
        let number = event.header().event_type_raw();
        let understood = match number {
            kind::TABLE_MAP => self.map_table(&event),
            _ if kind::ROWS.contains(&number) || kind::UNREADABLE_ROWS.contains(&number) => {
                self.take_rows(&event, changes)
            }
            _ if number == kind::XID || kind::HEARTBEATS.contains(&number) => {
                self.end_transaction();
                if self.tables.len() > MOST_TABLES {
                    self.tables.clear();
                }
                Some(())
            }
            _ if number == kind::MARIADB_GTID || kind::GTIDS.contains(&number) => {
                self.begin_transaction(&event)
            }
            kind::ANONYMOUS_GTID => {
                return Err(FollowError::Lost("a transaction has no GTID".into()));
            }
            kind::ROTATE => self.files.rotate(&event),
            kind::FORMAT => {
                self.end_transaction();
                self.files.begin(&event);
                Some(())
            }
            kind::PREVIOUS_GTIDS | MARIADB_GTID_LIST if self.files.fits(&event, &self.position) => {
                Some(())
            }
            kind::PREVIOUS_GTIDS | MARIADB_GTID_LIST => {
                return Err(FollowError::Lost(
                    "the log has been reset, and its GTIDs used again".into(),
                ));
            }
            kind::QUERY => match event.read_data() {
                Ok(Some(EventData::QueryEvent(query))) => {
                    if statement::take(
                        &query.query(),
                        &query.schema(),
                        &self.schema,
                        &self.setup,
                        changes,
                    ) {
                        self.read_schema_again().await?;
                    }
                    Some(())
                }
                _ => None,
            },
            _ => kind::HARMLESS.contains(&number).then_some(()),
        };
        if understood.is_none() {
            let cause = format!("the log has an event of type {number} that is not understood");
            changes.whole(&self.setup.database, self.setup.all(), cause);
            self.read_schema_again().await?;
        }
        Ok(())
    }

    fn place(&self) -> Saved<Gtids> {
        Saved {
            server: self.server.id.clone(),
            position: self.position.clone(),
            marks: self.files.made.iter().map(|made| (FILE.into(), made.clone())).collect(),
        }
    }

    fn committed(&self) -> Option<SystemTime> {
        self.committed
    }

    fn commits(&mut self) -> Visible {
        if self.server.is_mariadb {
            return Visible::Before(self.offset);
        }
        let mut all = self.position.clone();
        self.current.iter().for_each(|gtid| all.add(gtid.clone()));
        Visible::Executed(all)
    }

    async fn look(&mut self) -> Followed<()> {
        self.visible = self.server.visible().await?;
        Ok(())
    }

    fn unseen(&self, commits: &mut Visible) -> usize {
        usize::from(match (&self.visible, commits) {
            (Visible::Executed(visible), Visible::Executed(wanted)) => !visible.covers(wanted),
            (Visible::Before(visible), Visible::Before(wanted)) => visible < wanted,
            _ => true,
        })
    }

    async fn survey(&mut self, _: &mut Changes) -> Followed<Gtids> {
        // A restored dump marks its transactions as done, and the log never has them.
        if !self.position.covers(&self.server.purged().await?) {
            return Err(FollowError::Lost(
                "the server has transactions that are not in its log".into(),
            ));
        }
        if !self.lapses.is_empty() {
            self.lapses = checks::lapses(&mut self.server).await?;
        }
        self.server.end().await
    }

    fn kinds(&self) -> &Kinds {
        &self.schema.kinds
    }

    fn trouble(&self) -> Option<FollowError> {
        refuse(self.lapses.clone()).err()
    }

    async fn check(setup: &Setup) -> Followed<Checked> {
        let mut server = Server::connect(setup).await?;
        let mut problems = checks::problems(&mut server, &setup.database).await?;
        problems.extend(checks::lapses(&mut server).await?);
        if problems.is_empty() {
            Schema::read(&mut server, setup, true).await?;
        }
        let warnings = checks::short_memory(&mut server).await?.into_iter().collect();
        Ok(Checked { problems, warnings, slot: Vec::new() })
    }

    async fn warm(setup: &Arc<Setup>, since: &str) -> Followed<u64> {
        let since = since
            .parse()
            .map_err(|fault| FollowError::Config(format!("the position is wrong: {fault}")))?;
        let mut server = Self::checked(setup, true).await?;
        let end = server.end().await?;
        let (mut log, mut count) =
            (Self::start(setup, server, (since, Files::new(None)), true).await?, 0);
        while !log.position.covers(&end) {
            let silent = |_| database("its log is silent");
            let first = tokio::time::timeout(LONG_PATIENCE, log.next()).await.map_err(silent)??;
            count += setup.warm(&gather(&mut log, first).await?).await?;
        }
        Ok(count)
    }
}
