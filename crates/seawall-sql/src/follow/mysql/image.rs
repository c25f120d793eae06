//! Finds columns in a row's image, and decodes the few that keys are made of. The others are only
//! stepped over, which is quick, and cannot fail on a value.

use mysql_async::consts::ColumnType;

use crate::follow::cell::{Cell, Charset, Kind};

/// How a column's values are laid out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Fixed(usize),
    /// After a length of so many bytes.
    Counted(usize),
}

/// A column of one image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot<'r> {
    LeftOut,
    Null,
    Bytes(&'r [u8]),
}

impl Layout {
    /// `None` for the old times, whose size MariaDB does not log, and for what is unknown.
    pub fn of(kind: ColumnType, meta: &[u8]) -> Option<Self> {
        use ColumnType::*;
        let byte = |at: usize| meta.get(at).copied().map(usize::from);
        let counted = |longest: usize| Self::Counted(if longest > 255 { 2 } else { 1 });
        let fraction = || Some(byte(0)?.div_ceil(2));
        Some(match kind {
            MYSQL_TYPE_NULL => Self::Fixed(0),
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Self::Fixed(1),
            MYSQL_TYPE_SHORT => Self::Fixed(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Fixed(3),
            MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => Self::Fixed(4),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => Self::Fixed(8),
            MYSQL_TYPE_TIME2 => Self::Fixed(3 + fraction()?),
            MYSQL_TYPE_TIMESTAMP2 => Self::Fixed(4 + fraction()?),
            MYSQL_TYPE_DATETIME2 => Self::Fixed(5 + fraction()?),
            MYSQL_TYPE_BIT => Self::Fixed(byte(1)? + byte(0)?.div_ceil(8)),
            MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Self::Fixed(byte(1)?),
            MYSQL_TYPE_NEWDECIMAL => {
                // Nine digits take four bytes, on each side of the point.
                let size = |digits: usize| digits / 9 * 4 + (digits % 9).div_ceil(2);
                Self::Fixed(size(byte(0)?.checked_sub(byte(1)?)?) + size(byte(1)?))
            }
            MYSQL_TYPE_VARCHAR => counted(byte(0)? | byte(1)? << 8),
            // The length's two high bits are in the type's byte, inverted.
            MYSQL_TYPE_STRING => counted(byte(1)? | (!byte(0)? & 0x30) << 4),
            MYSQL_TYPE_BLOB | MYSQL_TYPE_JSON | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_VECTOR => {
                Self::Counted(byte(0).filter(|size| (1..=4).contains(size))?)
            }
            _ => return None,
        })
    }
}

/// From its little-endian bytes.
pub fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Takes one image off `data` into `slots`. It has the columns that are `present`.
pub fn read<'r>(
    data: &mut &'r [u8],
    layouts: &[Layout],
    present: &[bool],
    slots: &mut Vec<Slot<'r>>,
) -> Option<()> {
    let count = present.iter().filter(|is_present| **is_present).count();
    let (nulls, mut nth) = (data.split_off(..count.div_ceil(8))?, 0);
    slots.clear();
    for (layout, is_present) in layouts.iter().zip(present) {
        let slot = match layout {
            _ if !is_present => Slot::LeftOut,
            _ if nulls[nth / 8] >> (nth % 8) & 1 == 1 => Slot::Null,
            Layout::Fixed(size) => Slot::Bytes(data.split_off(..*size)?),
            Layout::Counted(size) => {
                let length = unsigned(data.split_off(..*size)?) as usize;
                Slot::Bytes(data.split_off(..length)?)
            }
        };
        nth += usize::from(*is_present);
        slots.push(slot);
    }
    Some(())
}

fn text(bytes: &[u8], charset: Charset) -> Option<Cell> {
    Some(Cell::Text(match charset {
        Charset::Utf8 => str::from_utf8(bytes).ok()?.into(),
        // MySQL's latin1 is this.
        Charset::Latin1 => encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.into(),
    }))
}

/// The value that `SELECT` would give. `labels` are an enum's.
pub fn cell(slot: Slot<'_>, kind: Kind, labels: &[Vec<u8>]) -> Option<Cell> {
    let bytes = match slot {
        Slot::LeftOut => return None,
        Slot::Null => return Some(Cell::Null),
        Slot::Bytes(bytes) => bytes,
    };
    Some(match (kind, bytes.len()) {
        (Kind::Unsigned, 1..=8) => Cell::Natural(unsigned(bytes)),
        (Kind::Signed, size @ 1..=8) => {
            let spare = 64 - 8 * size;
            ((unsigned(bytes) << spare).cast_signed() >> spare).into()
        }
        (Kind::Text(charset), _) => text(bytes, charset)?,
        (Kind::Enum(charset), 1..=2) => match unsigned(bytes).checked_sub(1) {
            Some(nth) => text(labels.get(nth as usize)?, charset)?,
            None => Cell::Text("".into()),
        },
        (Kind::Date, 3) => {
            let date = unsigned(bytes);
            Cell::Text(format!("{:04}-{:02}-{:02}", date >> 9, date >> 5 & 15, date & 31).into())
        }
        (Kind::Uuid, ..=16) => {
            // Zeros at the end are left out.
            let mut whole = [0; 16];
            whole[..bytes.len()].copy_from_slice(bytes);
            Cell::Text(uuid::Uuid::from_bytes(whole).to_string().into())
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_read_or_refused_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(6);
        let kinds =
            [Kind::Signed, Kind::Unsigned, Kind::Date, Kind::Uuid, Kind::Enum(Charset::Latin1)];
        let mut read_some = 0;
        for _ in 0..20_000 {
            let bytes =
                Vec::from_iter((0..random.usize(..60)).map(|_| random.u8(..) >> random.u8(..8)));
            let kind = |_| {
                ColumnType::try_from(random.u8(..)).ok().and_then(|kind| Layout::of(kind, &bytes))
            };
            let layouts = Vec::from_iter((0..30).filter_map(kind));
            let (present, mut slots) =
                (Vec::from_iter(layouts.iter().map(|_| random.bool())), Vec::new());
            if read(&mut &bytes[..], &layouts, &present, &mut slots).is_some() {
                assert_eq!(slots.len(), layouts.len());
                read_some += slots
                    .iter()
                    .flat_map(|slot| kinds.map(|kind| cell(*slot, kind, &[])))
                    .flatten()
                    .count();
            }
        }
        assert!(read_some > 1000);
    }
}
