//! The one way to read from the remote tier: nothing is believed under a key whose invalidation this
//! instance still owes.

use futures_util::FutureExt;
use futures_util::future::Either;
use seawall_remote::{Fault, Replies, Request};

use super::Remote;

impl Remote {
    /// Sends requests whose replies will be believed. One fails if this instance has an
    /// invalidation of its key that the node has not confirmed.
    #[inline]
    pub(super) fn ask<I: IntoIterator<Item = Request>>(
        &self,
        requests: I,
    ) -> impl Future<Output = Replies> + use<'_, I> {
        let rewinds = self.queue.rewinds();
        let replies = match self.queue.is_busy() {
            true => Either::Left(Box::pin(self.ask_warily(requests.into_iter().collect()))),
            false => Either::Right(self.router.send(requests)),
        };
        replies.map(move |mut replies| {
            // What is owed since the restart was not yet in doubt when these were sent.
            if self.queue.rewinds() != rewinds {
                replies.fill(Err(Fault::unavailable("a node restarted during the read")));
            }
            replies
        })
    }

    async fn ask_warily(&self, mut requests: Vec<Request>) -> Replies {
        let reaches = self.queue.reaches(&requests, self.deadline).await;
        let sent = Vec::from_iter(reaches.iter().map(|reach| self.router.shields(*reach)));
        let mut is_sent = sent.iter();
        requests.retain(|_| is_sent.next() == Some(&true));
        let mut replies = self.router.send(requests).await.into_iter();
        let doubt = Fault::unavailable("an invalidation of the key is queued");
        // A fence may have fallen while they were on their way.
        let reply = |(is_sent, reach): (bool, _)| {
            let reply = is_sent.then(|| replies.next()).flatten();
            reply.filter(|_| self.router.shields(reach)).unwrap_or_else(|| Err(doubt.clone()))
        };
        sent.into_iter().zip(reaches).map(reply).collect()
    }
}
