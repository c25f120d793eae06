//! Finds a `Some` around a null. MessagePack and JSON write it as they write `None`, so it would be
//! read back as another value.

use serde::ser::{self, Serialize};

use super::CodecError;

/// `has_nan` says whether the format can hold NaN and the infinities, which JSON writes as null.
pub(super) fn check<V: Serialize>(value: &V, has_nan: bool) -> Result<(), CodecError> {
    Ok(value.serialize(Nulls { has_nan }).map(drop)?)
}

/// Walks a value, and says whether it is written as null.
#[derive(Clone, Copy)]
struct Nulls {
    has_nan: bool,
}

type Verdict = Result<bool, serde::de::value::Error>;

macro_rules! never_null {
    ($($method:ident($($type:ty),*))+) => {$(
        fn $method(self, $(_: $type),*) -> Verdict {
            Ok(false)
        }
    )+};
}

macro_rules! compounds {
    ($($kind:ident by $method:ident($($type:ty),*) { $($part:ident($($name:ty)?))+ })+) => {
        impl ser::Serializer for Nulls {
            type Ok = bool;
            type Error = serde::de::value::Error;

            $(
                type $kind = Self;

                fn $method(self, $(_: $type),*) -> Result<Self, Self::Error> {
                    Ok(self)
                }
            )+

            never_null! {
                serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
                serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
                serialize_i128(i128) serialize_u128(u128)
                serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
                serialize_unit_variant(&str, u32, &str)
            }

            fn serialize_f32(self, number: f32) -> Verdict {
                self.serialize_f64(number.into())
            }

            fn serialize_f64(self, number: f64) -> Verdict {
                let lost = "it holds NaN or an infinity, which JSON cannot";
                if self.has_nan || number.is_finite() { Ok(false) } else { Err(ser::Error::custom(lost)) }
            }

            fn collect_str<T: ?Sized>(self, _: &T) -> Verdict {
                Ok(false)
            }

            fn serialize_none(self) -> Verdict {
                Ok(true)
            }

            fn serialize_unit(self) -> Verdict {
                Ok(true)
            }

            fn serialize_unit_struct(self, _: &str) -> Verdict {
                Ok(true)
            }

            fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Verdict {
                let lost = "it holds `Some` of a null, which would be read back as `None`; use an enum";
                if value.serialize(self)? { Err(ser::Error::custom(lost)) } else { Ok(false) }
            }

            fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Verdict {
                value.serialize(self)
            }

            fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, value: &T) -> Verdict
            where
                T: Serialize + ?Sized,
            {
                value.serialize(self).map(|_| false)
            }
        }

        $(impl ser::$kind for Nulls {
            type Ok = bool;
            type Error = serde::de::value::Error;

            $(fn $part<T>(&mut self, $(_: $name,)? value: &T) -> Result<(), Self::Error>
            where
                T: Serialize + ?Sized,
            {
                value.serialize(*self).map(drop)
            })+

            fn end(self) -> Verdict {
                Ok(false)
            }
        })+
    };
}

compounds! {
    SerializeSeq by serialize_seq(Option<usize>) { serialize_element() }
    SerializeTuple by serialize_tuple(usize) { serialize_element() }
    SerializeTupleStruct by serialize_tuple_struct(&str, usize) { serialize_field() }
    SerializeTupleVariant by serialize_tuple_variant(&str, u32, &str, usize) { serialize_field() }
    SerializeMap by serialize_map(Option<usize>) { serialize_key() serialize_value() }
    SerializeStruct by serialize_struct(&str, usize) { serialize_field(&str) }
    SerializeStructVariant by serialize_struct_variant(&str, u32, &str, usize) { serialize_field(&str) }
}
