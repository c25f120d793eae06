//! Requests from many callers that go to a node together, and the place where they wait.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Replies;
use crate::fault::Fault;
use crate::request::{Action, Reply, Request};

/// Dropping it unanswered fails its requests.
pub(super) struct Batch {
    pub requests: Vec<Request>,
    pub puts: usize,
    pub deletes: usize,
    /// How many slots each request has.
    readers: Vec<u32>,
    /// The positions of the reads. All were asked for before any is sent, so a key needs just one.
    gets: HashTable<(u64, usize)>,
    hasher: RandomState,
    outcome: Option<Arc<Mutex<Outcome>>>,
}

#[derive(Default)]
struct Outcome {
    waiting: Vec<Waker>,
    replies: Option<Result<Vec<Result<Reply, Fault>>, Fault>>,
    readers: Vec<u32>,
    /// Kept only if one must be sent elsewhere.
    requests: Vec<Request>,
}

pub(super) type Slots = SmallVec<[Slot; 2]>;

/// Where one request's reply will be.
pub(super) struct Slot {
    outcome: Arc<Mutex<Outcome>>,
    at: usize,
}

impl Batch {
    /// `room` is how many requests to expect.
    pub fn new(room: usize) -> Self {
        Self {
            requests: Vec::with_capacity(room),
            puts: 0,
            deletes: 0,
            readers: Vec::with_capacity(room),
            gets: HashTable::with_capacity(room),
            hasher: RandomState::default(),
            outcome: None,
        }
    }

    #[inline]
    pub fn add(&mut self, request: Request) -> Slot {
        let mut at = self.requests.len();
        if matches!(request.action, Action::Get) && !request.redirected {
            let hash = self.hasher.hash_one(&request.key);
            let same = |&(_, at): &(u64, usize)| self.requests[at].key == request.key;
            match self.gets.entry(hash, same, |&(hash, _)| hash) {
                Entry::Occupied(earlier) => at = earlier.get().1,
                Entry::Vacant(place) => _ = place.insert((hash, at)),
            }
        }
        match self.readers.get_mut(at) {
            Some(readers) => *readers += 1,
            None => {
                self.puts += usize::from(matches!(request.action, Action::Put(_)));
                self.deletes += usize::from(matches!(request.action, Action::Delete { .. }));
                self.requests.push(request);
                self.readers.push(1);
            }
        }
        Slot { outcome: self.outcome.get_or_insert_default().clone(), at }
    }

    pub fn answer(&mut self, mut replies: Result<Vec<Result<Reply, Fault>>, Fault>) {
        let Some(outcome) = self.outcome.take() else { return };
        if replies.as_ref().is_ok_and(|replies| replies.len() != self.requests.len()) {
            replies = Err(Fault::unavailable("the store did not answer each request once"));
        }
        let mut outcome = outcome.lock();
        if replies.iter().flatten().any(|reply| matches!(reply, Err(Fault::Moved(_)))) {
            outcome.requests = std::mem::take(&mut self.requests);
        }
        (outcome.replies, outcome.readers) = (Some(replies), std::mem::take(&mut self.readers));
        let waiting = std::mem::take(&mut outcome.waiting);
        drop(outcome);
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.outcome.is_some() {
            self.answer(Err(Fault::unavailable("the node is down, or no longer in use")));
        }
    }
}

impl Slot {
    pub fn failed(fault: Fault) -> Self {
        let outcome = Outcome { replies: Some(Err(fault)), ..Outcome::default() };
        Self { outcome: Arc::new(Mutex::new(outcome)), at: 0 }
    }

    /// The request, if its reply was [`Fault::Moved`].
    pub fn request(&self) -> Option<Request> {
        self.outcome.lock().requests.get(self.at).cloned()
    }
}

impl Outcome {
    #[inline]
    fn take(&mut self, at: usize) -> Result<Reply, Fault> {
        let replies = self.replies.as_mut().expect("the batch has been answered");
        let reply = &mut replies.as_mut().map_err(|fault| fault.clone())?[at];
        self.readers[at] -= 1;
        if self.readers[at] == 0 {
            std::mem::replace(reply, Ok(Reply::Done))
        } else {
            reply.clone()
        }
    }
}

/// The slots' replies, once all have them. `answered` counts those that are known to.
#[inline]
pub(super) fn poll_replies(
    slots: &[Slot],
    answered: &mut usize,
    context: &mut Context<'_>,
) -> Poll<Replies> {
    let same_batch = |one: &Slot, next: &Slot| Arc::ptr_eq(&one.outcome, &next.outcome);
    for slots in slots[*answered..].chunk_by(same_batch) {
        let Outcome { waiting, replies, .. } = &mut *slots[0].outcome.lock();
        if replies.is_none() {
            if !waiting.last().is_some_and(|waker| waker.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            return Poll::Pending;
        }
        *answered += slots.len();
    }
    let mut replies = Replies::with_capacity(slots.len());
    for slots in slots.chunk_by(same_batch) {
        let mut outcome = slots[0].outcome.lock();
        slots.iter().for_each(|slot| replies.push(outcome.take(slot.at)));
    }
    Poll::Ready(replies)
}
