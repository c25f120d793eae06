//! Which of the log's files is being read, and whether the first goes on from the saved position.
//!
//! A log that is reset uses its GTIDs again, and the server would then start somewhere among other
//! transactions without complaint. So the position records when its file was made. Reading must go on
//! in that file, or in one that begins with all of the position behind it.

use bytes::Buf;
use mysql_async::binlog::events::{Event, PreviousGtidsEvent, RotateEvent};
use uuid::Uuid;

use super::gtid::{Gtid, Gtids};
use super::server::file_number;
use crate::follow::saved::Position;

pub const MARIADB_GTID_LIST: u8 = 163;

#[derive(Default)]
pub struct Files {
    pub number: Option<u64>,
    /// When the file was made, as far as the position can vouch.
    pub made: Option<String>,
    /// The same for the file that is being read, until that is seen to fit.
    unproved: Option<String>,
    is_proved: bool,
}

impl Files {
    /// `made` is from a position that was saved on the same server.
    pub fn new(made: Option<String>) -> Self {
        Self { is_proved: made.is_none(), made, ..Self::default() }
    }

    pub fn rotate(&mut self, event: &Event) -> Option<()> {
        let rotate = event.read_event::<RotateEvent<'_>>().ok()?;
        let name = rotate.name_raw();
        // The first comes before the format is known, so it may still end in its checksum.
        let unchecked = name.get(..name.len().wrapping_sub(4)).filter(|_| self.number.is_none());
        let is_plausible = |name: &&[u8]| {
            name.last_chunk::<6>().is_some_and(|end| end.iter().all(u8::is_ascii_digit))
        };
        self.number =
            unchecked.filter(is_plausible).and_then(file_number).or_else(|| file_number(name));
        Some(())
    }

    /// Takes the event that starts a file.
    pub fn begin(&mut self, event: &Event) {
        let made = Some(format!("{}/{}", self.number.unwrap_or(0), event.header().timestamp()));
        self.is_proved |= made == self.made;
        *if self.is_proved { &mut self.made } else { &mut self.unproved } = made;
    }

    /// Takes the event that lists all that is before a file. Returns whether the file fits.
    pub fn fits(&mut self, event: &Event, position: &Gtids) -> bool {
        if !self.is_proved && earlier(event).is_some_and(|earlier| earlier.covers(position)) {
            (self.is_proved, self.made) = (true, self.unproved.take());
        }
        self.is_proved
    }
}

fn earlier(event: &Event) -> Option<Gtids> {
    let (mut all, mut data) = (Gtids::default(), event.data());
    if event.header().event_type_raw() == MARIADB_GTID_LIST {
        // The count shares its four bytes with flags, and each domain's latest comes last.
        for _ in 0..data.try_get_u32_le().ok()? & 0x0fff_ffff {
            let (domain, server) = (data.try_get_u32_le().ok()?, data.try_get_u32_le().ok()?);
            all.add(Gtid::MariaDb { domain, server, number: data.try_get_u64_le().ok()? });
        }
        return Some(all);
    }
    for sid in event.read_event::<PreviousGtidsEvent<'_>>().ok()?.sids() {
        let tag = sid.tag().map_or(String::new(), ToString::to_string);
        for interval in sid.intervals() {
            all.add_range(
                (Uuid::from_bytes(sid.uuid()), tag.clone()),
                interval.start()..interval.end(),
            );
        }
    }
    Some(all)
}
