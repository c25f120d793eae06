//! Takes a function's result apart, and puts it together again. This goes by its type and not by how
//! that is written, so aliases work.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::error::Error;

/// Whether and how a function can fail.
pub trait Outcome {
    /// What it returns.
    type Output;
    /// That, without any `Result`.
    type Success;
    /// Its error.
    type Error;
    /// False if that is [`Never`].
    const CAN_FAIL: bool;

    /// The output as a `Result`.
    fn split(output: Self::Output) -> Result<Self::Success, Self::Error>;

    /// The reverse.
    fn join(result: Result<Self::Success, Self::Error>) -> Self::Output;
}

/// Of a function that returns `Result<T, E>`.
pub struct Fallible<T, E>(PhantomData<fn() -> (T, E)>);

/// Of any other.
pub struct Plain<T>(PhantomData<fn() -> T>);

/// The error of a function that cannot fail.
#[derive(Debug, thiserror::Error)]
pub enum Never {}

impl<T, E> Outcome for Fallible<T, E> {
    type Output = Result<T, E>;
    type Success = T;
    type Error = E;
    const CAN_FAIL: bool = true;

    #[inline(always)]
    fn split(output: Result<T, E>) -> Result<T, E> {
        output
    }

    #[inline(always)]
    fn join(result: Result<T, E>) -> Result<T, E> {
        result
    }
}

impl<T> Outcome for Plain<T> {
    type Output = T;
    type Success = T;
    type Error = Never;
    const CAN_FAIL: bool = false;

    #[inline(always)]
    fn split(output: T) -> Result<T, Never> {
        Ok(output)
    }

    #[inline(always)]
    fn join(result: Result<T, Never>) -> T {
        let Ok(output) = result;
        output
    }
}

/// Finds the [`Outcome`] of a return type: an inherent method goes before a trait's.
pub struct Returns<R>(PhantomData<fn() -> R>);

impl<R> Returns<R> {
    /// The only value.
    pub const NEW: Self = Self(PhantomData);
}

impl<T, E> Returns<Result<T, E>> {
    /// For a `Result`.
    #[inline(always)]
    pub fn outcome(self) -> Fallible<T, E> {
        Fallible(PhantomData)
    }
}

/// See [`Returns`].
pub trait Plainly<R>: Sized {
    /// For any other type.
    #[inline(always)]
    fn outcome(self) -> Plain<R> {
        Plain(PhantomData)
    }
}

impl<R> Plainly<R> for Returns<R> {}

/// An error that can stand for the cache's own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold the cache's errors, such as `Overloaded`",
    label = "this function's error type",
    note = "implement `From<seawall::Error<{Self}>>` for it, or give the attribute `map_err = f`"
)]
pub trait FromCache: Sized {
    /// As `From`.
    fn from_cache(error: Error<Self>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error<E>>> FromCache for E {
    fn from_cache(error: Error<E>) -> E {
        error.into()
    }
}

/// Those that get here are mistakes in the program, such as a function that calls itself in a cycle.
impl From<Error<Never>> for Never {
    fn from(error: Error<Never>) -> Self {
        panic!("{error}")
    }
}

/// A way to return a cache's value.
#[diagnostic::on_unimplemented(
    message = "a cache of `{V}` cannot hold this function's `{Self}`",
    note = "return `{V}` or `Arc<{V}>`, perhaps in an `Option`, perhaps in a `Result`",
    note = "without the `Arc`, `{V}` must be `Clone`"
)]
pub trait Shape<V>: Sized {
    /// `None` is absent.
    fn into_value(self) -> Option<Arc<V>>;

    /// `None` if it has no way to say that the key is absent.
    fn from_value(value: Option<&Arc<V>>) -> Option<Self>;
}

macro_rules! shapes {
    ($([$($bound:tt)*] $shape:ty, $into:expr, $from:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl<V: $($bound)*> Shape<V> for $shape {
            fn into_value(self) -> Option<Arc<V>> {
                Some($into(self))
            }

            #[inline(always)]
            fn from_value(value: Option<&Arc<V>>) -> Option<Self> {
                value.map($from)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<V: $($bound)*> Shape<V> for Option<$shape> {
            fn into_value(self) -> Option<Arc<V>> {
                self.map($into)
            }

            #[inline(always)]
            fn from_value(value: Option<&Arc<V>>) -> Option<Self> {
                Some(value.map($from))
            }
        }
    )+};
}

shapes! {
    [Clone] V, Arc::new, |value| V::clone(value);
    [Sized] Arc<V>, std::convert::identity, Arc::clone;
}
