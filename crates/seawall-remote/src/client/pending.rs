//! The wait for a call's replies.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::Shared;
use super::batch::{self, Slots};
use crate::fault::Fault;
use crate::request::{Reply, Request};

/// A result for each request, in order.
pub type Replies = SmallVec<[Result<Reply, Fault>; 2]>;

/// Requests on their way. They are sent whether or not this is awaited, and a node that fails
/// costs it at most one deadline.
#[must_use]
pub struct Pending<'c> {
    shared: &'c Shared,
    slots: Slots,
    /// How many of the slots are known to have their replies.
    answered: usize,
    redirecting: Option<BoxFuture<'c, Replies>>,
}

impl<'c> Pending<'c> {
    #[inline]
    pub(super) fn new(shared: &'c Shared, slots: Slots) -> Self {
        Self { shared, slots, answered: 0, redirecting: None }
    }
}

impl Future for Pending<'_> {
    type Output = Replies;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Replies> {
        let Self { shared, slots, answered, redirecting } = self.get_mut();
        if redirecting.is_none() {
            let replies = ready!(batch::poll_replies(slots, answered, context));
            if !replies.iter().any(|reply| matches!(reply, Err(Fault::Moved(_)))) {
                return Poll::Ready(replies);
            }
            *redirecting = Some(Box::pin(redirect(shared, std::mem::take(slots), replies)));
        }
        redirecting.as_mut().map_or(Poll::Pending, |replies| replies.as_mut().poll(context))
    }
}

/// Sends on, once, the requests that a node passed to another.
#[cold]
async fn redirect(shared: &Shared, slots: Slots, mut replies: Replies) -> Replies {
    let (mut positions, mut resent) = (Vec::new(), Slots::new());
    if let Ok(map) = &**shared.map.load() {
        for (at, (slot, reply)) in slots.iter().zip(&replies).enumerate() {
            if let Err(Fault::Moved(to)) = reply
                && let Some(node) = map.nodes.iter().find(|node| *node.name == **to)
                && let Some(request) = slot.request()
            {
                positions.push(at);
                resent.extend(node.enqueue([Request { redirected: true, ..request }]));
            }
        }
    }
    let mut answered = 0;
    let again =
        std::future::poll_fn(|context| batch::poll_replies(&resent, &mut answered, context));
    again.await.into_iter().zip(positions).for_each(|(reply, at)| replies[at] = reply);
    replies
}

impl fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("requests", &self.slots.len()).finish()
    }
}
