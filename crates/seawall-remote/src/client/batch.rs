//! Requests from many callers that go to a node together, and the place where they wait.

use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::fault::Fault;
use crate::request::{Action, Reply, Request};

/// Small enough that the server answers one batch while the client builds the next.
const MOST_REQUESTS: usize = 128;

/// Dropping it unanswered fails its requests.
pub(super) struct Batch {
    pub requests: Vec<Request>,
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
            readers: Vec::with_capacity(room),
            gets: HashTable::with_capacity(room),
            hasher: RandomState::default(),
            outcome: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.requests.len() >= MOST_REQUESTS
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
            self.answer(Err(Fault::unavailable("the node is no longer in use")));
        }
    }
}

impl Slot {
    pub fn failed(fault: Fault) -> Self {
        let outcome = Outcome { replies: Some(Err(fault)), ..Outcome::default() };
        Self { outcome: Arc::new(Mutex::new(outcome)), at: 0 }
    }

    /// Await it once.
    #[inline]
    pub fn reply(&self) -> impl Future<Output = Result<Reply, Fault>> {
        poll_fn(|context| {
            let Outcome { waiting, replies, readers, .. } = &mut *self.outcome.lock();
            match replies {
                None => {
                    if !waiting.last().is_some_and(|waker| waker.will_wake(context.waker())) {
                        waiting.push(context.waker().clone());
                    }
                    Poll::Pending
                }
                Some(Err(fault)) => Poll::Ready(Err(fault.clone())),
                Some(Ok(replies)) => {
                    readers[self.at] -= 1;
                    Poll::Ready(match readers[self.at] {
                        0 => std::mem::replace(&mut replies[self.at], Ok(Reply::Done)),
                        _ => replies[self.at].clone(),
                    })
                }
            }
        })
    }

    /// The request, if its reply was [`Fault::Moved`].
    pub fn request(&self) -> Option<Request> {
        self.outcome.lock().requests.get(self.at).cloned()
    }
}
