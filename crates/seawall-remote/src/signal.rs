//! A value that tasks wait on.

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Unlike Tokio's `watch`, it wakes them in a fixed order, so that a seeded simulation repeats.
#[derive(Default)]
pub(crate) struct Signal<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Signal<T> {
    pub fn get<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `pick` gives something.
    pub async fn wait<R>(&self, pick: impl Fn(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(picked) = self.get(&pick) {
                return picked;
            }
            changed.await;
        }
    }
}
