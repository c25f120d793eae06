//! The ways in which reads differ.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{Parker, Unparker};

use crate::freshness::Standing;

/// The default is a caller's read with its own loader.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// Whether the loader can add tags.
    pub learns: bool,
    pub takes: Takes,
    pub waits: Waits,
    /// Whether it loads only the keys that it leads, and leaves unanswered those that others do.
    pub skips_others: bool,
    /// Whether no caller asked for it, so that it counts no hits.
    pub is_background: bool,
    /// Whether it keeps to the origin's background rate. It may then leave keys unanswered.
    pub is_paced: bool,
    /// Whether the loader is spared the deadline, since it has no way to fail.
    pub is_untimed: bool,
    /// Whether its keys have failed so often that another failure says nothing of the origin.
    pub is_suspect: bool,
}

/// Which entries answer a read without a load.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Takes {
    /// Also those that are due, which it has refreshed in the background.
    Usable,
    #[default]
    Settled,
    /// None that is stale, even if a failed refresh has put the next one off.
    Fresh,
    /// None at all, likewise.
    Nothing,
}

impl Takes {
    pub fn can_be_put_off(self) -> bool {
        matches!(self, Self::Usable | Self::Settled)
    }

    #[inline]
    pub fn judge(self, standing: Standing, is_stale: impl FnOnce() -> bool) -> Standing {
        match (self, standing) {
            (Self::Fresh, Standing::Settled) if is_stale() => Standing::Due,
            (Self::Nothing, Standing::Settled) => Standing::Due,
            _ => standing,
        }
    }
}

/// How a read waits.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Waits {
    #[default]
    Yielding,
    /// It holds its thread, so its future is ready when first polled and needs no runtime.
    Blocking,
}

impl Waits {
    /// `None` if `event` takes longer than `patience`.
    pub async fn within<F: Future>(self, patience: Duration, event: F) -> Option<F::Output> {
        match self {
            Self::Yielding => tokio::time::timeout(patience, event).await.ok(),
            Self::Blocking => block_on(patience, event),
        }
    }
}

fn block_on<F: Future>(patience: Duration, event: F) -> Option<F::Output> {
    struct Unpark(Unparker);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (began, parker) = (Instant::now(), Parker::new());
    let waker = Waker::from(Arc::new(Unpark(parker.unparker().clone())));
    // A task that has spent its budget would be woken only once it yields, which this never does.
    let mut event = pin!(tokio::task::unconstrained(event));
    loop {
        if let Poll::Ready(outcome) = event.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(outcome);
        }
        parker.park_timeout(patience.checked_sub(began.elapsed())?);
    }
}
