//! What serde makes of a row's type, and whether another instance would get the same row back.

use std::any::{TypeId, type_name};
use std::collections::{HashMap, HashSet};

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde::{Serialize, forward_to_deserialize_any};
use serde_json::Value;
use sqlx::{Column, Row, ValueRef};

use super::backend::Backend;
use crate::dialect::Dialect;

#[derive(Clone, Copy)]
pub struct RowType {
    pub id: TypeId,
    /// Its name and fields. Two releases that differ in these share no rows.
    pub describe: fn() -> String,
}

impl RowType {
    pub fn of<T: DeserializeOwned + 'static>() -> Self {
        Self {
            id: TypeId::of::<T>(),
            describe: || [&[type_name::<T>()], fields::<T>()].concat().join(","),
        }
    }
}

/// Those that are read back, if it is a plain struct.
fn fields<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut fields: &[&str] = &[];
    let _always_fails = T::deserialize(Fields(&mut fields));
    fields
}

struct Fields<'f>(&'f mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Fields<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom(""))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// `rename_all` makes no difference to this.
fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The fields of `row` that serde both writes and reads, with those of any struct that stands for
/// several `columns`. `None` if it has no named fields.
fn carried<T: Serialize + DeserializeOwned>(
    row: &T,
    columns: &HashSet<String>,
) -> Option<HashMap<String, Value>> {
    let written = serde_json::to_value(row).unwrap_or(Value::Object(Default::default()));
    let again = T::deserialize(&written).ok().and_then(|row| serde_json::to_value(row).ok());
    let Value::Object(mut all) = written else { return None };
    let (mut found, read) = (HashMap::new(), fields::<T>());
    all.retain(|name, value| {
        (read.is_empty() || read.contains(&&**name))
            && again.as_ref().is_some_and(|again| again[name] == *value)
    });
    let mut unseen = Vec::from_iter(all);
    while let Some((name, value)) = unseen.pop() {
        let name = plain(&name);
        if let (Value::Object(inner), false) = (&value, columns.contains(&name)) {
            unseen.extend(inner.clone());
        }
        found.insert(name, value);
    }
    Some(found)
}

/// Whether a field could be what its column holds, and not a mask for it. SQLite's text may be a time in
/// any form, and its rows are never shared.
fn could_be<DB: Backend>(field: &Value, text: Option<&str>) -> bool {
    match (field, text.filter(|_| DB::DIALECT != Dialect::Sqlite)) {
        (Value::String(field), Some(text)) => {
            field == text || !plain(text).is_empty() && plain(field) == plain(text)
        }
        (field, _) => !field.is_null(),
    }
}

/// Fails if a column may have gone into a field that serde skips or masks, as is usual for a password's hash.
/// A skipped field cannot be seen, so every column with a value needs one of its name that can.
pub fn check_carried<DB: Backend, T: Serialize + DeserializeOwned>(
    raw: &[DB::Row],
    typed: &[T],
) -> Result<(), String> {
    let mut unchecked = Vec::from_iter(raw.first().map_or(&[][..], Row::columns));
    let all = unchecked.iter().map(|column| plain(column.name())).collect();
    for (raw, typed) in raw.iter().zip(typed) {
        let has_value = |column: &mut &DB::Column| {
            DB::value(raw, column.ordinal()).is_ok_and(|value| !value.is_null())
        };
        let columns = Vec::from_iter(unchecked.extract_if(.., has_value));
        if columns.is_empty() {
            continue;
        }
        let Some(fields) = carried(typed, &all) else { break };
        let is_carried = |column: &DB::Column| {
            let text = DB::text_at(raw, column.ordinal());
            fields.get(&plain(column.name())).is_some_and(|field| could_be::<DB>(field, text))
        };
        if let Some(column) = columns.iter().find(|column| !is_carried(column)) {
            let (column, row) = (column.name(), type_name::<T>());
            return Err(format!(
                "serde does not carry `{column}` unchanged in {row}, so each instance keeps its own rows"
            ));
        }
    }
    Ok(())
}
