//! Loads a stream of keys ahead of their reads.

use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::{Stream, StreamExt};

use super::Shared;
use super::backlog::Backlog;
use super::work::Chore;
use crate::cache::{Key, Value};
use crate::error::Error;

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    /// Returns how many keys the stream gave. It is read no further ahead than the loads need.
    pub(super) async fn warm(
        &self,
        keys: impl Stream<Item = Result<K, String>>,
    ) -> Result<u64, Error> {
        let pace = &self.engine.origin.pace;
        let size = self.batch_size.min(pace.largest_batch);
        let (backlog, ahead) = (Backlog::new(usize::MAX), 2 * size * pace.lane_count);
        let feed = async {
            let (mut batches, mut count) = (pin!(keys.chunks(size)), 0);
            let mut listed = Ok(());
            while listed.is_ok()
                && let Some(batch) = batches.next().await
            {
                let keys = batch
                    .into_iter()
                    .map_while(|key| key.map_err(|cause| listed = Err(cause)).ok());
                backlog.push(keys.inspect(|_| count += 1));
                backlog.down_to(ahead).await;
            }
            backlog.down_to(0).await;
            listed.map(|()| count).map_err(Error::Unlisted)
        };
        let count = match select(pin!(feed), pin!(self.work(&backlog, Chore::Warming))).await {
            Either::Left((count, _)) => count?,
            Either::Right(((), _)) => unreachable!("the work never ends"),
        };
        match backlog.counts().given_up {
            0 => Ok(count),
            keys => Err(Error::Unloaded(keys)),
        }
    }
}
