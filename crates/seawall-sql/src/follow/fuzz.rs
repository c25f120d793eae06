//! What `fuzz/` does to the logs' decoders.

use mysql_async::consts::ColumnType;

use super::cell::{Charset, Kind};
use super::mysql::gtid::Gtids;
use super::mysql::image::{self, Layout};
use super::postgres::pgoutput::{self, Message};
use super::postgres::position::{Place, Snapshot};
use super::saved::{Position, Saved};
use super::setup::parse_url;
use super::template::Template;

/// Any bytes as a message of PostgreSQL's, and as four columns' types and a row of MySQL's.
pub fn rows(bytes: &[u8]) {
    if let Some(Message::Change { rows, .. }) = pgoutput::parse(bytes) {
        pgoutput::rows(rows);
    }
    let Some((columns, mut row)) = bytes.split_at_checked(12) else { return };
    let layout = |column: &[u8]| Layout::of(ColumnType::try_from(column[0]).ok()?, &column[1..]);
    let (layouts, mut slots) = (Vec::from_iter(columns.chunks(3).filter_map(layout)), Vec::new());
    image::read(&mut row, &layouts, &vec![true; layouts.len()], &mut slots);
    let texts = [Kind::Text(Charset::Utf8), Kind::Text(Charset::Latin1), Kind::Enum(Charset::Utf8)];
    for kind in [Kind::Signed, Kind::Unsigned, Kind::Date, Kind::Uuid].into_iter().chain(texts) {
        slots.iter().for_each(|slot| _ = image::cell(*slot, kind, &[b"a".into()]));
    }
}

/// Any text as a position, a snapshot, a URL and a template.
pub fn setting(text: &str) {
    fn position<P: Position>(text: &str) {
        Saved::<P>::parse(text);
        if let Ok(position) = text.parse::<P>() {
            assert!(position.to_string().parse::<P>().is_ok_and(|again| again.covers(&position)));
        }
    }
    position::<Gtids>(text);
    position::<Place>(text);
    Snapshot::parse(text).map(|snapshot| snapshot.shows(7));
    _ = parse_url(text);
    if let Ok((template, columns)) = Template::parse(text) {
        template.could_give(text, &vec![text.len().is_multiple_of(2); columns.len()]);
    }
}
