//! Whether an instance is still warming up.

use tokio::sync::watch;

/// Counts the warm-ups that are under way.
#[derive(Default)]
pub(crate) struct Readiness(watch::Sender<usize>);

/// The instance is not ready while this lives.
pub(crate) struct Unready(watch::Sender<usize>);

impl Readiness {
    pub fn hold(&self) -> Unready {
        self.0.send_modify(|holds| *holds += 1);
        Unready(self.0.clone())
    }

    pub fn is_ready(&self) -> bool {
        *self.0.borrow() == 0
    }

    pub async fn ready(&self) {
        let _the_sender_is_here = self.0.subscribe().wait_for(|holds| *holds == 0).await.is_ok();
    }
}

impl Drop for Unready {
    fn drop(&mut self) {
        self.0.send_modify(|holds| *holds -= 1);
    }
}
