//! The contract of `grace.rs`, for loom, which cannot see inside `sdd`. A period ends at the
//! earliest moment that the contract allows.

use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Grace(Mutex<State>);

#[derive(Default)]
struct State {
    started: u64,
    /// For each pin, the last period that started before it.
    pins: Vec<u64>,
}

pub(super) struct Pin<'a>(&'a Grace, u64);

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        let pins = &mut self.0.0.lock().pins;
        pins.remove(pins.iter().position(|&since| since == self.1).unwrap());
    }
}

impl Grace {
    pub fn hurry(&self) {}

    pub fn pin(&self) -> Pin<'_> {
        let state = &mut *self.0.lock();
        state.pins.push(state.started);
        Pin(self, state.started)
    }

    pub fn start(&self) -> u64 {
        let mut state = self.0.lock();
        state.started += 1;
        state.started
    }

    pub fn is_over(&self, period: u64) -> bool {
        self.0.lock().pins.iter().all(|&since| since >= period)
    }
}
