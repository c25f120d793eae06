//! Puts a question to whichever of several servers will answer it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::time::timeout;

use super::link::Link;
use crate::dial::{Address, Dialer};
use crate::fault::Fault;
use crate::url::Credentials;

/// How long one silent server may hold up an answer.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Scout {
    /// To the server that last answered. It is out while in use, so that a call which is given up
    /// on does not leave the next one waiting for the same frozen server.
    link: Mutex<Option<Link>>,
    /// Whether the next question is for the others.
    is_moving_on: AtomicBool,
}

pub(super) struct Question<'q, T> {
    pub servers: &'q [Address],
    pub dialer: &'q Dialer,
    pub credentials: Option<&'q Credentials>,
    pub commands: &'q Pipeline,
    pub read: fn(&Link, Vec<Value>) -> Result<T, Fault>,
}

impl Scout {
    pub async fn ask<T: Send>(&self, question: Question<'_, T>) -> Result<T, Fault> {
        let mut asking = FuturesUnordered::<BoxFuture<'_, _>>::new();
        let mut kept = self.link.lock().take();
        let moves_on = self.is_moving_on.swap(false, Relaxed) && question.servers.len() > 1;
        let shunned = kept.take_if(|_| moves_on).map(|link| link.address);
        if let Some(link) = kept {
            asking.push(question.put_on(link).boxed());
            if let Ok(Some(Ok(answered))) = timeout(PATIENCE, asking.next()).await {
                return Ok(self.keep(answered));
            }
        }
        let servers = question.servers.iter().filter(|server| Some(*server) != shunned.as_ref());
        asking.extend(servers.map(|server| question.put_to(server).boxed()));
        Ok(self.keep(first_answer(asking).await?))
    }

    /// Says that the last answer was wrong.
    pub fn move_on(&self) {
        self.is_moving_on.store(true, Relaxed);
    }

    fn keep<T>(&self, (link, answer): (Link, T)) -> T {
        *self.link.lock() = Some(link);
        answer
    }
}

impl<T> Question<'_, T> {
    async fn put_to(&self, server: &Address) -> Result<(Link, T), Fault> {
        self.put_on(Link::open(self.dialer, server, self.credentials, None).await?).await
    }

    async fn put_on(&self, link: Link) -> Result<(Link, T), Fault> {
        let answer = (self.read)(&link, link.send_all(self.commands).await?)?;
        Ok((link, answer))
    }
}

/// The first success, or else the fault that a user can do most about.
pub(super) async fn first_answer<T>(
    mut asking: FuturesUnordered<impl Future<Output = Result<T, Fault>>>,
) -> Result<T, Fault> {
    let mut fault = Fault::unavailable("there is no server to ask");
    while let Some(answer) = asking.next().await {
        match answer {
            Ok(answer) => return Ok(answer),
            Err(wrong @ Fault::Config(_)) => {
                // Only that one server may be set up wrongly, so the others get a moment.
                let mut answers = asking.filter_map(|answer| std::future::ready(answer.ok()));
                return timeout(PATIENCE, answers.next()).await.ok().flatten().ok_or(wrong);
            }
            Err(other) => fault = other,
        }
    }
    Err(fault)
}
