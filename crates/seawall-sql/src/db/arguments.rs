//! A query's arguments for its key. Each is taken as the driver encodes it, so two keys are equal
//! only if the database could not tell the queries apart.

use std::any::type_name;
use std::hash::{Hash, Hasher};

use serde::{Serialize, Serializer};
use smallvec::SmallVec;
use sqlx::{Encode, TypeInfo};

use super::backend::Backend;
use crate::dialect::Dialect;
use crate::reason::Reason;
use crate::statement::means_now;

const LONGEST: usize = 64 << 10;

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Arguments {
    all: SmallVec<[Argument; 1]>,
    bytes: usize,
}

#[derive(Clone, PartialEq, Serialize)]
struct Argument(&'static str, Option<String>, Option<Encoded>);

#[derive(Clone, PartialEq, Hash)]
struct Encoded(Vec<u8>);

impl Arguments {
    #[inline]
    pub fn push<'t, DB: Backend, A: Encode<'t, DB> + sqlx::Type<DB>>(
        &mut self,
        value: &A,
    ) -> Result<(), Reason> {
        // sqlx's `bind_iter` can be encoded only once.
        if type_name::<A>().contains("PgBindIter") {
            return Err(Reason::Unencodable);
        }
        let encoded = DB::encode(value).map_err(|_| Reason::Unencodable)?;
        let bytes = encoded.as_deref().unwrap_or_default();
        self.bytes += 1 + bytes.len();
        if self.bytes > LONGEST {
            return Err(Reason::Unencodable);
        }
        if DB::DIALECT != Dialect::MySql && DB::text(bytes).is_some_and(means_now) {
            return Err(Reason::Volatile);
        }
        // A value can have another SQL type than its Rust type's.
        let own_type = value.produces().filter(|own| own.name() != A::type_info().name());
        self.all.push(Argument(
            type_name::<A>(),
            own_type.map(|own| own.name().into()),
            encoded.map(Encoded),
        ));
        Ok(())
    }

    pub fn weight(&self) -> usize {
        self.bytes + self.all.len() * size_of::<Argument>()
    }
}

impl Hash for Argument {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.2.hash(state);
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.all)
    }
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) if !text.contains(char::is_control) => serializer.serialize_str(text),
            _ => serializer.serialize_bytes(&self.0),
        }
    }
}
