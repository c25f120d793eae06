//! The contract's connection, to one Redis node or to a proxy.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use redis::Value;
use tokio::time::Instant;

use super::batch::Batch;
use super::cluster::{self, Cluster};
use super::identity::{Identity, Mark, Report};
use super::link::Link;
use super::permissions;
use super::settings::Settings;
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Action, Reply, Request};
use crate::store::{Connection, Facts, Status};

/// The keys that one `SCAN` looks at, while the server serves nobody else.
const SCAN_STEP: usize = 1000;

const SETTINGS: [&str; 2] = ["save", "cluster-require-full-coverage"];

/// How requests reach their keys.
pub(super) enum Route {
    Standalone,
    Cluster(Arc<Cluster>),
    Proxy,
}

pub(super) struct Node {
    link: Link,
    route: Route,
    /// `None` through a proxy, where the script finds it out for each request.
    identity: Option<Identity>,
    /// The node's own, because a Cluster passes each message on to all its nodes.
    channel: String,
    refused: Mutex<Option<Instant>>,
}

type Replies = Vec<Result<Reply, Fault>>;

impl Node {
    pub async fn start(
        link: Link,
        route: Route,
        settings: &Settings,
        listens: bool,
    ) -> Result<Self, Fault> {
        if let Route::Proxy = route {
            link.ask(&redis::cmd("PING")).await?;
            return Ok(Self {
                link,
                route,
                identity: None,
                channel: String::new(),
                refused: Mutex::default(),
            });
        }
        if settings.db != 0 {
            select(&link, settings.db).await?;
        }
        let asked = Instant::now();
        let report = Report::read(&link, link.send(&Report::command()).await?)?;
        let channel = format!("seawall:{}", report.run_id);
        permissions::check(&link, &channel).await?;
        if listens {
            link.subscribe(&channel).await?;
        }
        let identity = Identity::new(report.run, asked, settings.warm_restart.is_some());
        Ok(Self { link, route, identity: Some(identity), channel, refused: Mutex::default() })
    }

    fn batch<'b>(&'b self, requests: &'b [Request], mark: &'b [u8]) -> Batch<'b> {
        let Self { link, route, channel, refused, .. } = self;
        Batch { link, route, requests, mark, channel, refused }
    }

    /// The node's mark, asked for if it was not confirmed lately. The outer error is the link's.
    async fn mark(&self, identity: &Identity) -> Result<Result<Mark, Fault>, Fault> {
        if let Some(mark) = identity.trusted() {
            return Ok(Ok(mark));
        }
        let asked = Instant::now();
        let answer = self.link.send(&Report::command()).await?;
        Ok(identity.learn(&self.link, answer, asked).map(|report| identity.mark(report.run)))
    }

    async fn send_direct(
        &self,
        identity: &Identity,
        requests: &[Request],
    ) -> Result<Replies, Fault> {
        let fail_all = |fault| Ok(vec![Err(fault); requests.len()]);
        let (before, answers) = match identity.trusted() {
            Some(mark) => (Ok(mark), self.batch(requests, &mark).run().await?),
            // Only a put needs the mark in advance. Others share the confirmation's round trip.
            None if !requests.iter().any(is_put) => {
                let batch = self.batch(requests, &[0; size_of::<Mark>()]);
                futures_util::future::try_join(self.mark(identity), batch.run()).await?
            }
            None => match self.mark(identity).await? {
                Ok(mark) => (Ok(mark), self.batch(requests, &mark).run().await?),
                Err(fault) => return fail_all(fault),
            },
        };
        // Looked at again, because this process may have been paused since.
        let (before, after) = match (before, self.mark(identity).await?) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(fault), _) | (_, Err(fault)) => return fail_all(fault),
        };
        let batch = self.batch(requests, &after);
        let replies = requests.iter().zip(answers).map(|(request, answer)| {
            if before != after && is_put(request) {
                let node = &self.link.address;
                return Err(Fault::unavailable(format!("{node} failed over during a write")));
            }
            batch.reply(request, answer)
        });
        Ok(replies.collect())
    }

    async fn scan(&self, pattern: &[u8], cursor: u64) -> Result<(u64, Vec<Key>), Fault> {
        if let Route::Proxy = self.route {
            return Err(Fault::refused(format!(
                "{} is a proxy, which cannot list keys: connect to each server behind it",
                self.link.address
            )));
        }
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_STEP);
        let (next, keys): (u64, Vec<Vec<u8>>) =
            redis::from_redis_value(self.link.ask(&scan).await?)
                .map_err(|_| self.link.surprise())?;
        Ok((next, keys.iter().map(|key| Key::from(&key[..])).collect()))
    }
}

impl Connection for Node {
    fn send<'a>(&'a self, requests: &'a [Request]) -> BoxFuture<'a, Result<Replies, Fault>> {
        match &self.identity {
            Some(identity) => Box::pin(self.send_direct(identity, requests)),
            None => Box::pin(async move {
                let batch = self.batch(requests, &[]);
                let answers = requests.iter().zip(batch.run().await?);
                Ok(answers.map(|(request, answer)| batch.reply(request, answer)).collect())
            }),
        }
    }

    fn probe(&self) -> BoxFuture<'_, Result<Status, Fault>> {
        Box::pin(async move {
            let Self { link, route, .. } = self;
            let Some(identity) = &self.identity else {
                return link.ask(&redis::cmd("PING")).await.map(|_| Status::default());
            };
            // Unlike INFO, PING fails on a node that is loading or cannot save.
            let mut commands = redis::pipe();
            commands.add_command(Report::command()).cmd("PING");
            if let Route::Cluster(_) = route {
                commands.cmd("CLUSTER").arg("INFO");
            }
            let asked = Instant::now();
            let mut answers = link.send_all(&commands).await?.into_iter();
            let Report { run, time, .. } =
                identity.learn(link, answers.next().unwrap_or_default(), asked)?;
            link.accept(answers.next().unwrap_or_default())?;
            answers.try_for_each(|info| cluster::check_state(link, info))?;
            Ok(Status { run, time })
        })
    }

    fn keys<'a>(&'a self, prefix: &'a [u8]) -> BoxStream<'a, Result<Vec<Key>, Fault>> {
        Box::pin(stream::try_unfold(Some(0), move |cursor| async move {
            let Some(cursor) = cursor else { return Ok(None) };
            let (next, keys) = self.scan(&pattern(prefix), cursor).await?;
            Ok(Some((keys, (next != 0).then_some(next))))
        }))
    }

    fn traffic(&self) -> u64 {
        self.link.meter.traffic()
    }

    fn remains<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<Vec<Option<Bytes>>, Fault>> {
        Box::pin(async move {
            let mut commands = redis::pipe();
            keys.iter().for_each(|key| _ = commands.cmd("GET").arg(&key[..]));
            let unmarked = |answer| match answer {
                Value::BulkString(value) => {
                    value.get(size_of::<Mark>()..).map(Bytes::copy_from_slice)
                }
                _ => None,
            };
            Ok(self.link.send_all(&commands).await?.into_iter().map(unmarked).collect())
        })
    }

    fn facts(&self) -> BoxFuture<'_, Result<Facts, Fault>> {
        Box::pin(async {
            let Self { link, route: Route::Standalone | Route::Cluster(_), .. } = self else {
                return Ok(Facts::Hidden);
            };
            let info = link.text(link.send(&redis::cmd("INFO")).await?)?;
            let fields = info.lines().filter_map(|line| line.split_once(':'));
            let mut fields =
                BTreeMap::from_iter(fields.map(|(name, value)| (name.into(), value.into())));
            if let Value::Int(keys) = link.send(&redis::cmd("DBSIZE")).await? {
                fields.insert("dbsize".into(), keys.to_string());
            }
            let save = link.send(redis::cmd("CONFIG").arg("GET").arg(&SETTINGS)).await?;
            fields.extend(
                redis::from_redis_value::<BTreeMap<String, String>>(save).unwrap_or_default(),
            );
            Ok(Facts::Redis(fields))
        })
    }
}

async fn select(link: &Link, db: u32) -> Result<(), Fault> {
    match link.send(redis::cmd("SELECT").arg(db)).await? {
        Value::ServerError(error)
            if error.details().is_some_and(|d| d.contains("range") || d.contains("cluster")) =>
        {
            Err(Fault::config(format!(
                "{} has no database of the number in the URL: give a lower one, or none",
                link.address
            )))
        }
        answer => link.accept(answer).map(drop),
    }
}

fn is_put(request: &Request) -> bool {
    matches!(request.action, Action::Put(_))
}

/// The glob for the keys that start with `prefix`.
fn pattern(prefix: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::with_capacity(prefix.len() + 1);
    for byte in prefix {
        if b"*?[]\\".contains(byte) {
            pattern.push(b'\\');
        }
        pattern.push(*byte);
    }
    pattern.push(b'*');
    pattern
}
