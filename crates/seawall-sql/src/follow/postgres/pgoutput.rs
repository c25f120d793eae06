//! The messages of `pgoutput`, protocol version 1, that describe tables and rows.

use bytes::Buf;

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub id: u32,
    pub schema: String,
    pub name: String,
    /// Each with whether it is part of the replica identity.
    pub columns: Vec<(String, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datum<'m> {
    Null,
    /// A large value that an update left alone.
    Unchanged,
    Text(&'m [u8]),
}

#[derive(Debug, Default, PartialEq)]
pub struct Rows<'m> {
    pub old: Option<Vec<Datum<'m>>>,
    /// Whether `old` has more than the replica identity, with null for the rest.
    pub is_whole: bool,
    pub new: Option<Vec<Datum<'m>>>,
}

#[derive(Debug, PartialEq)]
pub enum Message<'m> {
    Relation(Relation),
    /// An insert, an update or a delete, with its rows yet to be read.
    Change {
        relation: u32,
        is_update: bool,
        rows: &'m [u8],
    },
    Truncate(Vec<u32>),
    /// It says nothing of rows.
    Other,
}

fn name(data: &mut &[u8]) -> Option<String> {
    let text = data.split_off(..=data.iter().position(|byte| *byte == 0)?)?;
    Some(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
}

fn relation(mut data: &[u8]) -> Option<Relation> {
    let (id, schema, table) = (data.try_get_u32().ok()?, name(&mut data)?, name(&mut data)?);
    let (_identity, count) = (data.try_get_u8().ok()?, data.try_get_u16().ok()?);
    let column = |_| {
        let (flags, name) = (data.try_get_u8().ok()?, name(&mut data)?);
        let _type_and_modifier = data.split_off(..8)?;
        Some((name, flags & 1 == 1))
    };
    Some(Relation {
        id,
        schema,
        name: table,
        columns: (0..count).map(column).collect::<Option<_>>()?,
    })
}

/// `None` for what is unknown or cut short.
pub fn parse(message: &[u8]) -> Option<Message<'_>> {
    let (kind, mut data) = message.split_first()?;
    Some(match kind {
        b'I' | b'U' | b'D' => Message::Change {
            relation: data.try_get_u32().ok()?,
            is_update: *kind == b'U',
            rows: data,
        },
        b'R' => Message::Relation(relation(data)?),
        b'T' => {
            let (count, _options) = (data.try_get_u32().ok()?, data.try_get_u8().ok()?);
            Message::Truncate((0..count).map(|_| data.try_get_u32().ok()).collect::<Option<_>>()?)
        }
        b'O' | b'Y' => Message::Other,
        _ => return None,
    })
}

fn tuple<'m>(data: &mut &'m [u8]) -> Option<Vec<Datum<'m>>> {
    let count = data.try_get_u16().ok()?;
    let mut tuple = Vec::with_capacity(data.len().min(count.into()));
    for _ in 0..count {
        tuple.push(match data.try_get_u8().ok()? {
            b'n' => Datum::Null,
            b'u' => Datum::Unchanged,
            b't' => {
                let length = data.try_get_u32().ok()? as usize;
                Datum::Text(data.split_off(..length)?)
            }
            _ => return None,
        });
    }
    Some(tuple)
}

pub fn rows(mut data: &[u8]) -> Option<Rows<'_>> {
    let mut rows = Rows::default();
    while let Ok(kind) = data.try_get_u8() {
        let tuple = Some(tuple(&mut data)?);
        match kind {
            b'K' | b'O' => (rows.old, rows.is_whole) = (tuple, kind == b'O'),
            b'N' => rows.new = tuple,
            _ => return None,
        }
    }
    (rows.old.is_some() || rows.new.is_some()).then_some(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\x40\x01K\0\x02t\0\0\0\x017nN\0\x02t\0\0\0\x018u";
    const RELATION: &[u8] = b"R\0\0\x40\x01public\0a\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";

    #[test]
    fn an_update_of_a_key_has_both_rows() {
        let Some(Message::Change { relation: 0x4001, is_update: true, rows: data }) = parse(UPDATE)
        else {
            panic!("not an update");
        };
        let (old, new) =
            (vec![Datum::Text(b"7"), Datum::Null], vec![Datum::Text(b"8"), Datum::Unchanged]);
        assert_eq!(rows(data), Some(Rows { old: Some(old), is_whole: false, new: Some(new) }));
    }

    #[test]
    fn damaged_messages_are_refused_or_read_without_a_panic() {
        assert!(
            matches!(parse(RELATION), Some(Message::Relation(table)) if table.columns == [("id".into(), true)])
        );
        assert!((0..RELATION.len()).all(|length| parse(&RELATION[..length]).is_none()));
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let mut bytes =
                random.choice([UPDATE, RELATION, b"T\0\0\0\x01\0\0\0\x40\x01"]).unwrap().to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            if let Some(Message::Change { rows: data, .. }) = parse(&bytes) {
                rows(data);
            }
        }
    }
}
