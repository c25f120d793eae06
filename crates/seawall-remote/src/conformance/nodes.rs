//! The clauses on layouts, probes, notices and listings.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use super::subject::{Subject, put};
use super::{Verdict, require, same};
use crate::fault::Fault;
use crate::request::{Condition, Put, Request};
use crate::store::Listener;

pub(super) async fn layout_is_stable(subject: &Subject<'_>) -> Verdict {
    let (first, second) = (&subject.layout, subject.store.layout().await?);
    same((&second.nodes, second.channel), (&first.nodes, first.channel))?;
    same(first.nodes.iter().collect::<HashSet<_>>().len(), first.nodes.len())?;
    for key in (0..1000).map(|n| subject.key(n)) {
        require(subject.node_of(&key) < first.nodes.len(), "a key is placed on no node")?;
        same((second.place)(&key), subject.node_of(&key))?;
    }
    Ok(())
}

pub(super) async fn probe_gives_a_steady_run(subject: &Subject<'_>) -> Verdict {
    let rival = subject.rival().await?;
    for (ours, theirs) in subject.connections.iter().zip(&rival.connections) {
        let (earlier, later) = (ours.probe().await?, theirs.probe().await?);
        same(later.run, earlier.run)?;
        same(later.time.is_some(), earlier.time.is_some())?;
    }
    Ok(())
}

pub(super) async fn notices_of_applied_writes_arrive_in_order_before_a_probe_returns(
    subject: &Subject<'_>,
) -> Verdict {
    if !subject.layout.channel {
        return Ok(());
    }
    let mut listeners = Vec::new();
    for node in &subject.layout.nodes {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&heard);
        let listener: Listener = Arc::new(move |notice| log.lock().push(notice.to_vec()));
        listeners.push((subject.store.connect(node, Some(listener)).await?, heard, Vec::new()));
    }
    for round in 0..30_u8 {
        let key = subject.key(format_args!("notice:{round}"));
        let notice = |step: u8| vec![step, round, b'\r', b'\n', 0xff];
        let write = |only_if, notice: Option<Vec<u8>>| {
            Request::put(key.clone(), Put { only_if, notice: notice.map(Bytes::from), ..put("v") })
        };
        let writes = [
            Request::delete(key.clone(), Some(notice(0).into())),
            write(Condition::Missing, Some(notice(1))),
            write(Condition::Missing, Some(b"not applied".into())),
            write(Condition::StartsWith("x".into()), Some(b"not applied".into())),
            write(Condition::StartsWith("v".into()), Some(notice(2))),
            write(Condition::Always, None),
            write(Condition::Always, Some(Vec::new())),
            Request::delete(key.clone(), None),
        ];
        let node = subject.node_of(&key);
        let (listening, _, due) = &mut listeners[node];
        due.extend([notice(0), notice(1), notice(2), Vec::new()]);
        // A listener hears its own connection's writes too.
        let writer = if round % 2 == 0 { &subject.connections[node] } else { &*listening };
        for write in writes {
            writer.send(&[write]).await?.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        for (connection, heard, due) in &listeners {
            connection.probe().await?;
            same(&*heard.lock(), due)?;
        }
    }
    Ok(())
}

pub(super) async fn keys_with_a_prefix_are_listed_or_refused(subject: &Subject<'_>) -> Verdict {
    // As a glob, this would not match itself.
    let stem = "list:[é]\\%?*";
    let keys: Vec<_> = (0..2500).map(|n| subject.key(format_args!("{stem}{n}"))).collect();
    for keys in keys.chunks(250) {
        let writes: Vec<_> = keys.iter().map(|key| Request::put(key.clone(), put(""))).collect();
        subject.send(&writes).await?;
    }
    let prefix = subject.key(stem);
    for (node, name) in subject.layout.nodes.iter().enumerate() {
        let connection = subject.store.connect(name, None).await?;
        let listed: HashSet<_> = match connection.keys(&prefix).try_concat().await {
            Err(Fault::Refused(_)) => continue,
            listed => listed?.into_iter().collect(),
        };
        let mut held = keys.iter().filter(|key| subject.node_of(key) == node);
        same(held.find(|key| !listed.contains(key)), None)?;
    }
    Ok(())
}

pub(super) async fn traffic_grows_with_use(subject: &Subject<'_>) -> Verdict {
    let key = subject.key("traffic");
    let connection = &subject.connections[subject.node_of(&key)];
    let before = connection.traffic();
    subject.set(&key, "value").await?;
    require(connection.traffic() > before, "a write was not counted")
}
