//! Makes what several clients hear into one account.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::client::{Hearing, Observer};

pub(super) struct Chorus {
    observer: Arc<dyn Observer>,
    /// Held while the observer is told, so that it is told in order.
    hearings: Mutex<Vec<Hearing>>,
}

struct Voice(Arc<Chorus>, usize);

impl Chorus {
    /// An observer for each of so many clients.
    pub fn voices(observer: &Arc<dyn Observer>, count: usize) -> Vec<Arc<dyn Observer>> {
        let hearings = Mutex::new(vec![Hearing::Lost; count]);
        let chorus = Arc::new(Self { observer: observer.clone(), hearings });
        (0..count).map(|at| Arc::new(Voice(chorus.clone(), at)) as _).collect()
    }
}

impl Observer for Voice {
    fn notice(&self, notice: &[u8]) {
        self.0.observer.notice(notice);
    }

    fn gap(&self) {
        // With no channel overall, nothing rests on this client's notices.
        if !self.0.hearings.lock().contains(&Hearing::NoChannel) {
            self.0.observer.gap();
        }
    }

    fn hearing(&self, hearing: Hearing) {
        let mut hearings = self.0.hearings.lock();
        hearings[self.1] = hearing;
        let weakest = hearings.iter().copied().fold(hearing, |one, other| match (one, other) {
            (Hearing::NoChannel, _) | (_, Hearing::NoChannel) => Hearing::NoChannel,
            (Hearing::Until(one), Hearing::Until(other)) => Hearing::Until(one.min(other)),
            _ => Hearing::Lost,
        });
        self.0.observer.hearing(weakest);
    }

    fn restarted(&self) {
        self.0.observer.restarted();
    }
}
