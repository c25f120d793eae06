//! What a query's rows are kept under. It is a stored format.

use std::any::{TypeId, type_name};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use seawall::KeyText;
use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde::{Serialize, Serializer, forward_to_deserialize_any};

use super::plans::Plan;

#[derive(Clone)]
pub struct QueryKey {
    /// One that can be cached.
    pub plan: Arc<Plan>,
    pub row: RowType,
    pub form: Form,
    /// Each argument's type and value, and then any tags.
    pub arguments: KeyText,
}

#[derive(Clone, Copy)]
pub struct RowType {
    id: TypeId,
    describe: fn() -> String,
}

/// What is taken from the statement's result.
#[derive(Clone, Copy, PartialEq)]
pub struct Form {
    pub first_row: bool,
    pub first_column: bool,
}

impl RowType {
    pub fn of<T: DeserializeOwned + 'static>() -> Self {
        Self { id: TypeId::of::<T>(), describe: describe::<T> }
    }
}

/// A type's name and fields. Two releases that differ in these share no rows.
fn describe<T: DeserializeOwned>() -> String {
    let mut fields: &[&str] = &[];
    let _always_fails = T::deserialize(Fields(&mut fields));
    [&[type_name::<T>()], fields].concat().join(",")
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

impl QueryKey {
    fn statement(&self) -> (Option<&str>, &str) {
        (self.plan.read.as_ref().ok().map(|read| &*read.scope), self.plan.sql.as_str())
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.plan.sql.as_str().len() + self.arguments.as_str().len()
    }
}

impl Hash for QueryKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.plan.hash);
        self.arguments.hash(state);
    }
}

impl PartialEq for QueryKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.row.id, self.form) == (other.row.id, other.form)
            && self.arguments == other.arguments
            && (Arc::ptr_eq(&self.plan, &other.plan) || self.statement() == other.statement())
    }
}

impl Eq for QueryKey {}

impl Serialize for QueryKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match (self.form.first_row, self.form.first_column) {
            (false, false) => "rows",
            (true, false) => "row",
            (false, true) => "values",
            (true, true) => "value",
        };
        let (scope, sql) = self.statement();
        (sql, self.arguments.as_str(), form, (self.row.describe)(), scope).serialize(serializer)
    }
}
