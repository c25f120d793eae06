//! A column's value, in the form that an application's key has.

use std::fmt;

use serde::ser::{Serialize, SerializeStruct, SerializeTuple, Serializer};
use smallvec::SmallVec;

/// The types of column that keys can be made from. With any other, such as a float, a time or
/// bytes, applications differ in how they write one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Signed,
    Unsigned,
    Bool,
    Text(Charset),
    Enum(Charset),
    Date,
    Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charset {
    Utf8,
    Latin1,
}

impl Kind {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Signed | Self::Unsigned)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    Bool(bool),
    Negative(i64),
    Natural(u64),
    Text(Box<str>),
}

pub type Cells = SmallVec<[Cell; 1]>;

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        number.try_into().map_or(Self::Negative(number), Self::Natural)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(truth) => truth.fmt(f),
            Self::Negative(number) => number.fmt(f),
            Self::Natural(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(truth) => truth.serialize(serializer),
            Self::Negative(number) => number.serialize(serializer),
            Self::Natural(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
        }
    }
}

/// One value, a tuple of several or, with `fields`, a struct.
#[derive(Clone, Copy)]
pub struct RowKey<'k> {
    pub cells: &'k [Cell],
    pub fields: &'k [&'static str],
}

impl Serialize for RowKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.cells, self.fields) {
            ([], []) => serializer.serialize_unit(),
            ([only], []) => only.serialize(serializer),
            (cells, []) => {
                let mut tuple = serializer.serialize_tuple(cells.len())?;
                cells.iter().try_for_each(|cell| tuple.serialize_element(cell))?;
                tuple.end()
            }
            (cells, fields) => {
                let mut key = serializer.serialize_struct("Key", cells.len())?;
                fields
                    .iter()
                    .zip(cells)
                    .try_for_each(|(name, cell)| key.serialize_field(name, cell))?;
                key.end()
            }
        }
    }
}
