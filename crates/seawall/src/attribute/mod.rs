//! What the attributes expand to. It is not for use by hand, and may change in any release.

mod batch;
mod invalidation;
mod outcome;
mod parts;
mod single;

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;

pub use self::invalidation::Invalidation;
pub use self::outcome::{Fallible, FromCache, Never, Outcome, Plain, Plainly, Returns, Shape};
pub use self::parts::Parts;
pub use self::single::Call;
use crate::answer::Loaded;
use crate::engine::Engine;
use crate::error::Error;
use crate::read::{Manner, Waits};

/// How long a function that cannot fail waits before it asks a refusing origin again.
const PAUSE: Duration = Duration::from_millis(50);

/// A function with an attribute.
pub struct Site<O> {
    /// Its path, with its type arguments.
    name: &'static str,
    traits: Traits,
    outcome: PhantomData<fn() -> O>,
}

/// What an attribute and its function's signature say.
#[derive(Clone, Copy)]
pub struct Traits {
    /// It has `shared`.
    pub is_shared: bool,
    /// It is synchronous.
    pub blocks: bool,
    /// It has tags of either kind, and so takes no entry that was stored with none.
    pub declares: bool,
    /// It has `result_tags`.
    pub learns: bool,
}

/// The `#[cached]` functions that a cache's entries belong to: one getter, and its batch form.
#[derive(Default)]
pub(crate) struct Owners {
    single: OnceLock<&'static str>,
    batch: OnceLock<&'static str>,
}

impl<O> Clone for Site<O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O> Copy for Site<O> {}

impl<O: Outcome> Site<O> {
    /// Makes it. The outcome is only there for its type.
    #[inline(always)]
    pub fn new(_: O, name: &'static str, traits: Traits) -> Self {
        Self { name, traits, outcome: PhantomData }
    }

    fn waits(self) -> Waits {
        if self.traits.blocks { Waits::Blocking } else { Waits::Yielding }
    }

    #[inline(always)]
    fn owns(self, owner: &OnceLock<&'static str>) -> bool {
        self.traits.is_shared
            || owner
                .get()
                .is_some_and(|owner| std::ptr::eq(*owner, self.name) || *owner == self.name)
    }

    /// How the function reads, if it may use the cache.
    fn manner<K, V, E>(
        self,
        engine: &Engine<K, V>,
        owner: &OnceLock<&'static str>,
    ) -> Result<Manner, Error<E>> {
        let path = |name: &str| name.replace("::{{closure}}", "");
        let refuse =
            |fault: String| Err(Error::Config(format!("cache {:?}: {fault}", engine.name)));
        if self.traits.blocks && engine.remote.is_some() {
            return refuse(format!(
                "{} is synchronous; build its cache `local_only`, or make it async",
                path(self.name)
            ));
        }
        if !self.traits.is_shared && *owner.get_or_init(|| self.name) != self.name {
            let (own, other) = (path(self.name), path(owner.get().unwrap_or(&"")));
            return refuse(format!(
                "{own} would share entries with {other}; give it a cache of its own, or add `shared` if that is meant"
            ));
        }
        Ok(Manner {
            learns: self.traits.learns,
            waits: self.waits(),
            is_untimed: !O::CAN_FAIL,
            ..Manner::default()
        })
    }

    /// Whether to try again after `error`. A function that cannot fail can only wait for its turn.
    fn outwait<E>(self, error: &Error<E>) -> impl Future<Output = bool> + use<O, E> {
        let passes = matches!(
            error,
            Error::Overloaded | Error::BreakerOpen | Error::TimedOut | Error::FailedElsewhere
        );
        async move {
            passes
                && !O::CAN_FAIL
                && self.waits().within(PAUSE, std::future::pending::<()>()).await.is_none()
        }
    }

    /// The result of a write that has succeeded. Without a `map_err`, the cache does not fail it.
    fn written<X>(
        self,
        success: O::Success,
        cached: Result<(), Error<X>>,
        map_err: Option<impl FnOnce(Error<O::Error>) -> O::Error>,
    ) -> O::Output {
        let cached: Result<(), Error> =
            cached.map_err(|error| error.with_origin(|_| unreachable!("the write succeeded")));
        match (cached, map_err) {
            (Err(error), Some(map_err)) => return O::join(Err(map_err(error.widen()))),
            (Ok(()) | Err(Error::Queued), _) => {}
            (Err(error), None) => {
                tracing::warn!(function = self.name, %error, "a write was not cached")
            }
        }
        O::join(Ok(success))
    }
}

/// An entry for what a function gave.
fn entry<V, T: Shape<V>, I: IntoIterator<Item: ToString>>(
    result: T,
    unless: impl FnOnce(&T) -> bool,
    result_tags: impl FnOnce(&V) -> I,
) -> Loaded<V> {
    let is_kept = !unless(&result);
    let value = result.into_value();
    let tags = value.as_deref().map(result_tags).map_or_else(Vec::new, names);
    Loaded { value, ttl: None, tags, is_kept }
}

/// Tags as the cache takes them.
pub fn names(tags: impl IntoIterator<Item: ToString>) -> Vec<String> {
    tags.into_iter().map(|tag| tag.to_string()).collect()
}

/// The body of a synchronous function, as a future.
pub async fn lazily<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Gives a block its type before its first `return`. It is never called.
pub fn typed<R>() -> R {
    unreachable!()
}

/// Runs the future of a synchronous function.
pub fn at_once<F: Future>(call: F) -> F::Output {
    call.now_or_never().expect("a blocking call never yields")
}
