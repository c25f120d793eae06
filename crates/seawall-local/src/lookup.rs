//! Finding an owned key by a borrowed form of it.

use std::hash::Hash;
use std::sync::Arc;

/// A form of the key `K` that a cache can be asked for without building a `K`.
///
/// Every key finds itself. `&str` finds `String`, `Arc<str>` and `Box<str>`, and `&[u8]` finds
/// their counterparts. In a pair or triple, `&str` stands for `String` or `Arc<str>`:
/// `("de", 7)` finds `(String, u32)`.
///
/// An implementation must hash exactly as the key that it matches.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot look up a key of type `{K}`",
    note = "pass a reference to the key itself, or implement `Lookup<{K}>` for `{Self}`"
)]
pub trait Lookup<K>: Hash {
    /// Whether this is a form of `key`.
    fn is_key(&self, key: &K) -> bool;

    /// The owned key, built only when an entry is about to be stored.
    fn to_key(&self) -> K;

    /// Lends the owned key, which a key need not be built for.
    fn with_key<R>(&self, look: impl FnOnce(&K) -> R) -> R {
        look(&self.to_key())
    }
}

impl<K: Hash + Eq + Clone> Lookup<K> for K {
    #[inline]
    fn is_key(&self, key: &K) -> bool {
        self == key
    }

    fn to_key(&self) -> K {
        self.clone()
    }

    #[inline]
    fn with_key<R>(&self, look: impl FnOnce(&K) -> R) -> R {
        look(self)
    }
}

macro_rules! slices {
    ($($form:ty => $($key:ty),+;)+) => {$($(
        impl Lookup<$key> for $form {
            #[inline]
            fn is_key(&self, key: &$key) -> bool {
                same_bytes(self[..].as_ref(), key[..].as_ref())
            }

            fn to_key(&self) -> $key {
                self[..].into()
            }
        }
    )+)+};
}

slices! {
    str => String, Arc<str>, Box<str>;
    &str => String, Arc<str>, Box<str>;
    String => Arc<str>, Box<str>;
    [u8] => Vec<u8>, Arc<[u8]>, Box<[u8]>;
    &[u8] => Vec<u8>, Arc<[u8]>, Box<[u8]>;
}

/// Equality that spares keys of the usual lengths a call to `memcmp`: their two ends cover them.
#[inline]
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }

    a.len() == b.len()
        && match a.len() {
            8..16 => same_ends::<8>(a, b),
            16..=32 => same_ends::<16>(a, b),
            _ => a == b,
        }
}

/// Each line is a tuple's parts by position: `str` is borrowed text, a letter is any key.
macro_rules! tuples {
    ($(<$($any:ident),*> ($($at:tt $part:tt),+))+) => {$(
        tuples!(@impl String, <$($any),*> ($($at $part),+));
        tuples!(@impl Arc<str>, <$($any),*> ($($at $part),+));
    )+};
    (@impl $text:ty, <$($any:ident),*> ($($at:tt $part:tt),+)) => {
        impl<$($any: Hash + Eq + Clone),*> Lookup<($(tuples!(@as $text, $part)),+)>
            for ($(tuples!(@as &str, $part)),+)
        {
            #[inline]
            fn is_key(&self, key: &($(tuples!(@as $text, $part)),+)) -> bool {
                $(self.$at.is_key(&key.$at))&&+
            }

            fn to_key(&self) -> ($(tuples!(@as $text, $part)),+) {
                ($(self.$at.to_key()),+)
            }
        }
    };
    (@as $text:ty, str) => { $text };
    (@as $text:ty, $any:ident) => { $any };
}

tuples! {
    <B> (0 str, 1 B)
    <A> (0 A, 1 str)
    <> (0 str, 1 str)
    <B, C> (0 str, 1 B, 2 C)
    <A, C> (0 A, 1 str, 2 C)
    <A, B> (0 A, 1 B, 2 str)
    <C> (0 str, 1 str, 2 C)
    <B> (0 str, 1 B, 2 str)
    <A> (0 A, 1 str, 2 str)
    <> (0 str, 1 str, 2 str)
}

#[cfg(test)]
mod tests {
    use super::same_bytes;

    #[test]
    fn a_difference_in_any_byte_or_in_length_is_seen() {
        for len in 0..70 {
            let a = vec![b'x'; len];
            assert!(same_bytes(&a, &a.clone()));
            assert!(!same_bytes(&a, &vec![b'x'; len + 1]));
            for at in 0..len {
                let mut b = a.clone();
                b[at] = b'y';
                assert!(!same_bytes(&a, &b), "byte {at} of {len}");
            }
        }
    }
}
