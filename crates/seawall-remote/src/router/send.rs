//! Shares a call's requests out among their homes, and gathers the replies.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, join_all};
use smallvec::SmallVec;
use tracing::field::{Empty, display};
use tracing::{Level, Span, debug_span};

use super::coverage::{Coverage, Reach};
use super::pair::Pair;
use super::{Home, Route, Router};
use crate::client::{Pending, Replies};
use crate::fault::Fault;
use crate::request::{Action, Reply, Request};

/// A write's two halves must be close in time, so they do not queue behind a huge call's others.
const AT_ONCE: usize = 1024;

/// Requests on their way. They are sent whether or not this is awaited.
pub type Sending<'r> = Either<Pending<'r>, BoxFuture<'r, Replies>>;

type Requests = SmallVec<[Request; 2]>;

impl Router {
    /// Sends each request to its key's home. With two homes, one that answers is enough.
    #[inline]
    pub fn send(&self, requests: impl IntoIterator<Item = Request>) -> Sending<'_> {
        match &self.clients[..] {
            _ if is_traced() => self.send_traced(requests.into_iter().collect(), None),
            [(_, only)] => Either::Left(only.send(requests)),
            _ => self.scatter(requests.into_iter().collect(), None),
        }
    }

    /// The same, for the steps of an invalidation. A read then also drops any copy that differs
    /// from its reply, and `coverage` is told of each copy that a request has missed.
    pub fn send_to_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
        coverage: &Coverage,
    ) -> Sending<'_> {
        match coverage.least {
            None => self.send(requests),
            Some(_) if is_traced() => {
                self.send_traced(requests.into_iter().collect(), Some(coverage))
            }
            Some(_) => self.scatter(requests.into_iter().collect(), Some(coverage)),
        }
    }

    /// A new one, with no requests yet.
    pub fn coverage(&self) -> Coverage {
        let has_pairs = self.routes.iter().any(|(_, route)| matches!(route, Route::Pair(_)));
        Coverage { least: has_pairs.then(Arc::default), after: Reach::None }
    }

    #[cold]
    fn send_traced(&self, requests: Requests, coverage: Option<&Coverage>) -> Sending<'_> {
        let operation = match requests.first().map(|request| &request.action) {
            None => return self.scatter(requests, coverage),
            Some(Action::Get) => "get",
            Some(Action::Put(_)) => "put",
            Some(Action::Delete { .. }) => "delete",
        };
        let span =
            debug_span!("seawall.remote", operation, requests = requests.len(), error = Empty);
        let sending = self.scatter(requests, coverage);
        // Nothing runs within it, so it is never entered. It ends when the replies are taken.
        Either::Right(Box::pin(sending.inspect(move |replies| {
            if let Some(Err(fault)) = replies.iter().find(|reply| reply.is_err()) {
                span.record("error", display(fault));
            }
        })))
    }

    fn scatter(&self, requests: Requests, coverage: Option<&Coverage>) -> Sending<'_> {
        let homes = SmallVec::<[_; 2]>::from_iter(requests.iter().map(|one| self.home(&one.key)));
        if let Some(Home::One(first)) = homes.first()
            && homes.iter().all(|home| matches!(home, Home::One(one) if std::ptr::eq(*one, *first)))
        {
            return Either::Left(first.send(requests));
        }

        let mut replies = Replies::from_elem(Ok(Reply::Done), requests.len());
        let only_reads = coverage.is_none() && requests.iter().all(|one| one.action == Action::Get);
        let (mut plain, mut reads, mut driven) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (request, home)) in requests.into_iter().zip(homes).enumerate() {
            match home {
                Home::One(client) => plain.push((at, client.send([request]))),
                Home::Two(pair, homes) if only_reads => {
                    reads.push((at, pair.read(request.key, homes)));
                }
                Home::Two(pair, _) => driven.push((at, pair.clone(), request)),
            }
        }
        let runtime = driven.first().map(|(_, pair, _)| pair.runtime.clone());
        let places = Vec::from_iter(driven.iter().map(|(at, ..)| *at));
        let driving = runtime.map(|runtime| runtime.spawn(drive(driven, coverage.cloned())));

        Either::Right(Box::pin(async move {
            let mut second_tries = Vec::new();
            for (at, read) in reads {
                match read.first_reply().await {
                    Ok(reply) => replies[at] = reply,
                    Err(second_try) => second_tries.push((at, second_try)),
                }
            }
            for (at, second_try) in second_tries {
                replies[at] = second_try.reply().await;
            }
            for (at, pending) in plain {
                replies[at] = pending.await.remove(0);
            }
            if let Some(driving) = driving {
                let stopped = Err(Fault::unavailable("the runtime has stopped"));
                places.into_iter().for_each(|at| replies[at] = stopped.clone());
                driving.await.into_iter().flatten().for_each(|(at, reply)| replies[at] = reply);
            }
            replies
        }))
    }
}

/// A call gets a span only within another. Alone, it would be a trace that belongs to no request.
#[inline]
fn is_traced() -> bool {
    tracing::span_enabled!(Level::DEBUG) && !Span::current().is_none()
}

/// Takes each request through its steps. The reads go first, so as not to see the writes.
async fn drive(
    requests: Vec<(usize, Arc<Pair>, Request)>,
    coverage: Option<Coverage>,
) -> Vec<(usize, Result<Reply, Fault>)> {
    let (reads, writes): (Vec<_>, Vec<_>) =
        requests.into_iter().partition(|(.., request)| request.action == Action::Get);
    let mut replies = Vec::with_capacity(reads.len() + writes.len());
    for some in reads.chunks(AT_ONCE).chain(writes.chunks(AT_ONCE)) {
        let mut steps = Vec::with_capacity(some.len());
        for (_, pair, request) in some {
            steps.push(pair.apply(request, coverage.as_ref()));
        }
        replies.extend(some.iter().map(|(at, ..)| *at).zip(join_all(steps).await));
    }
    replies
}
