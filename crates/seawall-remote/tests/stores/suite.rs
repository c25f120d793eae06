//! The conformance suite itself: it passes a sound store, and names what a flawed one breaks.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use seawall_remote::{
    Action, Connection, Fault, Key, Layout, Limits, Listener, Reply, Request, Status, Store,
    conformance,
};
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    IgnoresConditions,
    IgnoresTtls,
    SendsNoNotices,
}

#[derive(Clone)]
struct Toy(Arc<Mutex<State>>, Option<Flaw>);

#[derive(Default)]
struct State {
    values: HashMap<Key, (Bytes, Option<Instant>)>,
    listeners: Vec<Listener>,
    requests: u64,
}

impl Toy {
    fn apply(&self, Request { key, action, .. }: &Request) -> Reply {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let has = |flaw| self.1 == Some(flaw);
        state.requests += 1;
        let held = state.values.get(key).filter(|(_, end)| end.is_none_or(|end| end > now));
        let held = held.map(|(value, _)| value.clone());
        let notice = match action {
            Action::Put(put)
                if put.only_if.is_met_by(held.as_deref()) || has(Flaw::IgnoresConditions) =>
            {
                let end = put.ttl.filter(|_| !has(Flaw::IgnoresTtls)).map(|ttl| now + ttl);
                state.values.insert(key.clone(), (put.value.clone(), end));
                &put.notice
            }
            Action::Delete { notice } => {
                state.values.remove(key);
                notice
            }
            _ => return Reply::Found(held),
        };
        if let Some(notice) = notice.as_ref().filter(|_| !has(Flaw::SendsNoNotices)) {
            state.listeners.iter().for_each(|listener| listener(notice));
        }
        Reply::Done
    }
}

impl Store for Toy {
    fn limits(&self) -> Limits {
        Limits { longest_key: usize::MAX, rewind: None }
    }

    fn layout(&self) -> BoxFuture<'_, Result<Layout, Fault>> {
        Box::pin(async { Ok(Layout::single("toy", true)) })
    }

    fn connect<'a>(
        &'a self,
        _: &'a str,
        listener: Option<Listener>,
    ) -> BoxFuture<'a, Result<Arc<dyn Connection>, Fault>> {
        self.0.lock().listeners.extend(listener);
        Box::pin(async { Ok(Arc::new(self.clone()) as _) })
    }
}

impl Connection for Toy {
    fn send<'a>(
        &'a self,
        requests: &'a [Request],
    ) -> BoxFuture<'a, Result<Vec<Result<Reply, Fault>>, Fault>> {
        let mut order: Vec<_> = (0..requests.len()).collect();
        order.sort_by_key(|&at| requests[at].action != Action::Get);
        let mut replies = vec![Ok(Reply::Done); requests.len()];
        order.into_iter().for_each(|at| replies[at] = Ok(self.apply(&requests[at])));
        Box::pin(async { Ok(replies) })
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async { Ok(Status::default()) })
    }

    fn keys<'a>(&'a self, _: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        Box::pin(stream::iter([Ok(self.0.lock().values.keys().cloned().collect())]))
    }

    fn traffic(&self) -> u64 {
        self.0.lock().requests
    }
}

#[tokio::test(start_paused = true)]
async fn suite_passes_a_sound_store_on_a_paused_clock() {
    conformance::check(&Toy(Arc::default(), None)).await;
}

#[tokio::test(start_paused = true)]
async fn suite_names_the_clause_that_a_flaw_breaks() {
    for (flaw, clause) in [
        (Flaw::IgnoresConditions, "`conditional_put_is_done"),
        (Flaw::IgnoresTtls, "`value_goes_when_its_ttl_ends"),
        (Flaw::SendsNoNotices, "`notices_of_applied_writes"),
    ] {
        let check = async move { conformance::check(&Toy(Arc::default(), Some(flaw))).await };
        let panic = tokio::spawn(check).await.unwrap_err().into_panic();
        let message = panic.downcast::<String>().unwrap();
        assert!(message.contains(clause), "{message}");
    }
}
