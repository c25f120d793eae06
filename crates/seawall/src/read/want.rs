//! A key that a read wants, and where the read stands with it.

use crate::answer::Answer;
use crate::engine::Step;
use crate::flights::Lead;
use crate::remote::Missed;

pub(crate) struct Want<'a, Q: ?Sized, K, V> {
    pub key: &'a Q,
    pub declared: Option<Vec<String>>,
    pub step: Step<'a, K, V>,
    pub missed: Missed,
    /// Whether the read's error is this key's. Others may just not have had their turn.
    pub has_failed: bool,
}

impl<'a, Q: ?Sized, K, V> Want<'a, Q, K, V> {
    pub fn new(key: &'a Q, declared: Option<Vec<String>>) -> Self {
        Self { key, declared, step: Step::Begin, missed: Missed::Unknown, has_failed: false }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.step, Step::Done(_))
    }

    pub fn is_led(&self) -> bool {
        matches!(self.step, Step::Lead(_))
    }

    /// Call it on a want that is led.
    #[inline]
    pub fn take_lead(&mut self) -> Lead<'a, K, V> {
        match std::mem::replace(&mut self.step, Step::Begin) {
            Step::Lead(lead) => lead,
            _ => unreachable!("only a led key is landed"),
        }
    }

    /// `None` if the read failed, or was a `get` that missed.
    #[inline]
    pub fn answer(self) -> Option<Answer<V>> {
        if let Step::Done(answer) = self.step { Some(answer) } else { None }
    }

    /// Call it after a read has succeeded.
    #[inline]
    pub fn into_answer(self) -> Answer<V> {
        self.answer().expect("a read answers every key")
    }
}
