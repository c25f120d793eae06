//! Sends a node's batches, each under the deadline.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::batch::Batch;
use super::node::{Link, Node};
use super::silence;
use crate::fault::Fault;
use crate::request::{Action, Condition, Reply, Request};
use crate::store::Connection;

/// The most requests that a node is left to answer. The rest wait here, where their deadline has
/// not begun, so that one huge call does not look like a stalled node.
const WINDOW: usize = 2048;
/// A delete brings a notice to every instance, and counts as this many reads. A write must not
/// be held back so, as its lease is running out.
const DELETE: usize = 4;
const WINDOW_BYTES: usize = 4 << 20;
const MOST_YIELDS: usize = 4;
/// Moving data is not failing: this many bytes put the deadline off by a millisecond.
const BYTES_PER_MILLI: u64 = 50_000;
/// A timer this late means that this process stalled, and may have the reply waiting unread.
const STALL: Duration = Duration::from_millis(10);

/// Closes the node's queue when dropped, so that no request waits for a task that is gone.
pub(super) struct Dispatcher(pub Arc<Node>);

impl Dispatcher {
    pub async fn run(self, deadline: Duration) {
        let node = &*self.0;
        let mut flying = FuturesUnordered::new();
        let mut landed = VecDeque::<(Batch, Answers)>::new();
        let (mut unanswered, mut deletes, mut yields) = (0, 0, 0);
        poll_fn(|context| {
            let mut queue = node.queue.lock();
            // With several threads this task runs as soon as one request is in, so it lets the
            // callers that are ready to run go first. It never waits for anything else.
            let is_thin = |batch: &Batch| batch.requests.len() < queue.busiest / 4;
            let gathers = yields < MOST_YIELDS && queue.batches.front().is_some_and(is_thin);
            yields = if gathers { yields + 1 } else { 0 };
            if gathers {
                let _wakes_later = pin!(yield_now()).poll(context);
            }
            while !gathers
                && unanswered < queue.fitting(WINDOW_BYTES)
                && unanswered + (DELETE - 1) * deletes < WINDOW
                && let Some(batch) = queue.batches.pop_front()
            {
                queue.usual = batch.requests.len();
                unanswered += queue.usual;
                deletes += batch.deletes;
                queue.busiest = unanswered.max(queue.busiest * 15 / 16);
                flying.push(deliver(node, batch, deadline));
            }
            queue.dispatcher = Some(context.waker().clone());
            let is_held_back = !gathers && !queue.batches.is_empty();
            drop(queue);
            while let Poll::Ready(Some((batch, replies))) = flying.poll_next_unpin(context) {
                let is_silent = replies.is_none();
                let silent = || Err(silence(&node.name, deadline));
                landed.push_back((batch, replies.unwrap_or_else(silent)));
                // The later batches would each wait out a deadline of their own, in vain.
                if is_silent {
                    node.set(Link::Down(silence(&node.name, deadline)));
                    flying.clear();
                    let left = landed.iter().map(|(batch, _)| batch.requests.len()).sum();
                    node.traffic.count_unanswered(std::mem::replace(&mut unanswered, left) - left);
                    deletes = landed.iter().map(|(batch, _)| batch.deletes).sum();
                }
            }
            // One batch's callers at a time, so that their next requests keep the server busy while
            // the others take their replies. All at once, the two sides would only take turns.
            if let Some((mut batch, replies)) = landed.pop_front() {
                unanswered -= batch.requests.len();
                deletes -= batch.deletes;
                if let Ok(replies) = &replies {
                    node.queue.lock().reply_bytes =
                        replies.iter().map(bytes).sum::<usize>() / batch.requests.len();
                }
                batch.answer(replies);
                if is_held_back || !landed.is_empty() {
                    context.waker().wake_by_ref();
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        let unsent = std::mem::take(&mut queue.batches);
        drop(queue);
        drop(unsent);
        self.0
            .link
            .change(|link| *link = Link::Down(Fault::unavailable("the node is no longer in use")));
    }
}

type Answers = Result<Vec<Result<Reply, Fault>>, Fault>;

/// `None` if the node did not answer in time.
async fn deliver(node: &Node, batch: Batch, deadline: Duration) -> (Batch, Option<Answers>) {
    let began = Instant::now();
    let due = began + deadline;
    let mut replies = exchange(node, &batch.requests, due).await;
    // The usual cause is a connection that the server closed while it was idle.
    if matches!(replies, Some(Err(_))) && batch.requests.iter().all(can_repeat) {
        replies = exchange(node, &batch.requests, due).await;
    }
    match &replies {
        Some(Ok(replies)) => node.traffic.count(&batch, replies, began.elapsed()),
        _ => node.traffic.count_unanswered(batch.requests.len()),
    }
    (batch, replies)
}

fn bytes(reply: &Result<Reply, Fault>) -> usize {
    if let Ok(Reply::Found(Some(value))) = reply { value.len() } else { 0 }
}

/// A conditional write that had been applied would report that it was not.
fn can_repeat(request: &Request) -> bool {
    !matches!(&request.action, Action::Put(put) if put.only_if != Condition::Always)
}

async fn exchange(node: &Node, requests: &[Request], due: Instant) -> Option<Answers> {
    let connection = match timeout_at(due, node.connection()).await.ok()? {
        Ok(connection) => connection,
        Err(fault) => return Some(Err(fault)),
    };
    let replies = in_time(&*connection, due, pin!(connection.send(requests))).await?;
    Some(replies.inspect_err(|_| node.replace(&connection)))
}

/// Waits for `answer` until `due`, or for longer where the delay is not the node's.
pub(super) async fn in_time<F: Future>(
    connection: &dyn Connection,
    due: Instant,
    mut answer: Pin<&mut F>,
) -> Option<F::Output> {
    let (traffic, mut until, mut excused) = (connection.traffic(), due, false);
    loop {
        if let Ok(answer) = timeout_at(until, &mut answer).await {
            return Some(answer);
        }
        let moved = connection.traffic().saturating_sub(traffic);
        let (now, earned) = (Instant::now(), due + Duration::from_millis(moved / BYTES_PER_MILLI));
        if earned > now {
            until = earned;
        } else if !excused && now > until + STALL {
            (until, excused) = (now + STALL, true);
        } else {
            return None;
        }
    }
}
