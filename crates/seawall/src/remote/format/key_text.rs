//! A key's value as readable text. Values that differ never give the same text, and the width of
//! an integer or the name of a type never shows.

use std::fmt;

use seawall_remote::Key;
use serde::ser::{self, Serialize};

use crate::error::Error;

/// By byte. Braces would choose the node on Redis Cluster.
const IS_SPECIAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte < 0x80 {
        table[byte as usize] = matches!(byte, 0..=b' ' | 0x7f | b'!' | b'#' | b'%' | b'\''..=b'*' | b':' | b'=' | b'[' | b']' | b'^' | b'{' | b'}' | b'~');
        byte += 1;
    }
    table
};

/// Appends `key` to `out`.
#[inline]
pub fn write<K: Serialize + ?Sized>(key: &K, out: &mut Key) -> Result<(), Unfit> {
    key.serialize(Text { out, is_whole: true })
}

/// Appends `text`, with `%XX` for each byte that means something here or to a server, but `spared`.
#[inline]
pub fn escape(text: &str, spared: &[u8], out: &mut Key) {
    let is_special = |byte: &u8| IS_SPECIAL[usize::from(*byte)] && !spared.contains(byte);
    for run in text.as_bytes().split_inclusive(is_special) {
        match run.split_last() {
            Some((last, plain)) if is_special(last) => {
                out.push(plain);
                out.push(b"%");
                hex(&[*last], out);
            }
            _ => out.push(run),
        }
    }
}

pub fn hex(bytes: &[u8], out: &mut Key) {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    bytes.iter().for_each(|byte| out.push(&[digit(byte >> 4), digit(byte & 15)]));
}

/// The message of a key's own `Serialize`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(String);

impl Unfit {
    pub fn error<E>(self) -> Error<E> {
        Error::Invalid(format!("the key's `Serialize` failed: {self}"))
    }
}

impl ser::Error for Unfit {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

type Written = Result<(), Unfit>;

struct Text<'k> {
    out: &'k mut Key,
    /// The outermost tuple or struct goes without brackets.
    is_whole: bool,
}

/// The parts of a compound, with colons between.
struct Parts<'k> {
    out: &'k mut Key,
    is_first: bool,
    close: &'static [u8],
}

impl<'k> Text<'k> {
    #[inline]
    fn push(self, bytes: &[u8]) -> Written {
        self.out.push(bytes);
        Ok(())
    }

    fn open(self, open: &[u8], close: &'static [u8]) -> Result<Parts<'k>, Unfit> {
        self.out.push(open);
        Ok(Parts { out: self.out, is_first: true, close })
    }

    fn fields(self, is_bare: bool) -> Result<Parts<'k>, Unfit> {
        if self.is_whole && is_bare { self.open(b"", b"") } else { self.open(b"(", b")") }
    }

    fn variant(self, name: &str) -> Self {
        self.out.push(b"^");
        escape(name, b"", self.out);
        Self { is_whole: false, ..self }
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),+) => {$(
        #[inline]
        fn $method(self, number: $type) -> Written {
            self.push(itoa::Buffer::new().format(number).as_bytes())
        }
    )+};
}

impl<'k> ser::Serializer for Text<'k> {
    type Ok = ();
    type Error = Unfit;
    type SerializeSeq = Parts<'k>;
    type SerializeTuple = Parts<'k>;
    type SerializeTupleStruct = Parts<'k>;
    type SerializeTupleVariant = Parts<'k>;
    type SerializeMap = Parts<'k>;
    type SerializeStruct = Parts<'k>;
    type SerializeStructVariant = Parts<'k>;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    integers!(serialize_i128 i128, serialize_u128 u128);

    fn serialize_bool(self, truth: bool) -> Written {
        self.push(if truth { b"true" } else { b"false" })
    }

    fn serialize_f32(self, number: f32) -> Written {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Written {
        // Adding zero makes -0 into 0, which it equals.
        self.push(format!("*{:e}", number + 0.0).as_bytes())
    }

    fn serialize_char(self, letter: char) -> Written {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Written {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if digits.bytes().all(|byte| byte.is_ascii_digit()) || matches!(text, "true" | "false") {
            self.out.push(b"'");
        }
        escape(text, b"", self.out);
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.out.push(b"#");
        hex(bytes, self.out);
        Ok(())
    }

    fn serialize_none(self) -> Written {
        self.push(b"~")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        let start = self.out.len();
        value.serialize(Text { out: self.out, is_whole: self.is_whole })?;
        if self.out[start..].iter().all(|byte| *byte == b'~') { self.push(b"~") } else { Ok(()) }
    }

    fn serialize_unit(self) -> Written {
        self.push(b"()")
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Written {
        self.variant(name).push(b"")
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Written {
        (value,).serialize(self.variant(name))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'k>, Unfit> {
        self.open(b"[", b"]")
    }

    fn serialize_tuple(self, len: usize) -> Result<Parts<'k>, Unfit> {
        self.fields(len > 1)
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Parts<'k>, Unfit> {
        self.fields(len > 1)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Parts<'k>, Unfit> {
        self.variant(name).fields(false)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'k>, Unfit> {
        self.open(b"[", b"]")
    }

    fn serialize_struct(self, _: &str, len: usize) -> Result<Parts<'k>, Unfit> {
        self.fields(len > 0)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Parts<'k>, Unfit> {
        self.variant(name).fields(false)
    }
}

impl Parts<'_> {
    #[inline]
    fn write<T: Serialize + ?Sized>(&mut self, before: &[u8], value: &T) -> Written {
        if !std::mem::take(&mut self.is_first) {
            self.out.push(before);
        }
        value.serialize(Text { out: self.out, is_whole: false })
    }
}

macro_rules! compounds {
    ($($kind:ident { $($method:ident($($name:ident)?) $before:literal)+ })+) => {$(
        impl ser::$kind for Parts<'_> {
            type Ok = ();
            type Error = Unfit;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Written {
                $(self.write(b":", $name)?;)?
                self.write($before, value)
            })+

            fn end(self) -> Written {
                self.out.push(self.close);
                Ok(())
            }
        }
    )+};
}

compounds! {
    SerializeSeq { serialize_element() b":" }
    SerializeTuple { serialize_element() b":" }
    SerializeTupleStruct { serialize_field() b":" }
    SerializeTupleVariant { serialize_field() b":" }
    SerializeMap { serialize_key() b":" serialize_value() b"=" }
    SerializeStruct { serialize_field(name) b"=" }
    SerializeStructVariant { serialize_field(name) b"=" }
}
