//! The clauses on reading and writing.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::subject::{MISSING, Subject, found, put};
use super::{Verdict, require, same};
use crate::fault::Fault;
use crate::key::Key;
use crate::request::{Condition, Put, Reply, Request};

/// The most that the client puts in a batch.
const BATCH: usize = 256;

fn starts_with(start: &'static [u8]) -> Condition {
    Condition::StartsWith(Bytes::from_static(start))
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

pub(super) async fn any_bytes_come_back_unchanged(subject: &Subject<'_>) -> Verdict {
    let mut key = subject.key("bytes:é%*\"");
    key.push(b"\xff");
    same(subject.get(&key).await?, MISSING)?;
    for value in [&b"plain"[..], b"", b"\0", b"a\r\nEND\r\n", b"\r\n$-1\r\n", &noise(100_000)] {
        subject.set(&key, value).await?;
        same(subject.get(&key).await?, found(value))?;
    }
    Ok(())
}

pub(super) async fn longest_key_is_kept_whole(subject: &Subject<'_>) -> Verdict {
    let longest = subject.store.limits().longest_key;
    require(longest >= 250, "the longest key is under 250 bytes")?;
    let keys = [b'a', b'b'].map(|last| {
        let mut key = subject.key("long:");
        key.push(&vec![b'k'; longest.min(1 << 16) - key.len() - 1]);
        key.push(&[last]);
        key
    });
    subject.set(&keys[0], "a").await?;
    same(subject.send(&keys.map(Request::get)).await?, vec![found("a"), MISSING])
}

pub(super) async fn delete_is_done_with_or_without_a_value(subject: &Subject<'_>) -> Verdict {
    let key = subject.key("delete");
    subject.set(&key, "value").await?;
    for _ in 0..2 {
        same(subject.ask(Request::delete(key.clone(), None)).await?, Reply::Done)?;
        same(subject.get(&key).await?, MISSING)?;
    }
    Ok(())
}

pub(super) async fn conditional_put_is_done_or_gives_what_was_in_the_way(
    subject: &Subject<'_>,
) -> Verdict {
    let held = [None, Some(&b""[..]), Some(b"a"), Some(b"a\0b"), Some(b"a\0c"), Some(b"a\0b-rest")];
    let conditions =
        [Condition::Always, Condition::Missing, starts_with(b""), starts_with(b"a\0b")];
    for (row, held) in held.into_iter().enumerate() {
        for (column, only_if) in conditions.iter().enumerate() {
            let key = subject.key(format_args!("condition:{row}:{column}"));
            if let Some(held) = held {
                subject.set(&key, held).await?;
            }
            let write = Put { only_if: only_if.clone(), ..put("new") };
            let reply = subject.ask(Request::put(key.clone(), write)).await?;
            let old = held.map_or(MISSING, found);
            let due = if only_if.is_met_by(held) {
                [Reply::Done, found("new")]
            } else {
                [old.clone(), old]
            };
            same((only_if, held, [reply, subject.get(&key).await?]), (only_if, held, due))?;
        }
    }
    Ok(())
}

pub(super) async fn one_of_racing_conditional_puts_wins(subject: &Subject<'_>) -> Verdict {
    let rivals = try_join_all((0..4).map(|_| subject.rival())).await?;
    for round in 0..20 {
        let key = subject.key(format_args!("race:{round}"));
        for (only_if, stem) in [(Condition::Missing, "lease"), (starts_with(b"lease"), "fill")] {
            let entry = |n: usize| {
                let write = Put { only_if: only_if.clone(), ..put(format!("{stem}{n}")) };
                Request::put(key.clone(), write)
            };
            // Two in each batch, so that the race is run both within and between connections.
            let batches: Vec<_> =
                (0..rivals.len()).map(|n| [2 * n, 2 * n + 1].map(entry)).collect();
            let racing = rivals.iter().zip(&batches).map(|(rival, batch)| rival.send(batch));
            let replies = try_join_all(racing).await?.concat();
            let winner =
                replies.iter().position(|reply| *reply == Reply::Done).ok_or("none won")?;
            let value = found(format!("{stem}{winner}"));
            let mut due = vec![value.clone(); replies.len()];
            due[winner] = Reply::Done;
            same(replies, due)?;
            same(subject.get(&key).await?, value)?;
        }
    }
    Ok(())
}

pub(super) async fn batch_is_answered_in_order(subject: &Subject<'_>) -> Verdict {
    let key = |n: usize| subject.key(format_args!("batch:{n:0200}"));
    let value = |n: usize| if n.is_multiple_of(3) { MISSING } else { found(n.to_string()) };
    let present = (0..BATCH).filter(|&n| value(n) != MISSING);
    let writes: Vec<_> = present.map(|n| Request::put(key(n), put(n.to_string()))).collect();
    same(subject.send(&writes).await?, vec![Reply::Done; writes.len()])?;

    let asked = || (0..BATCH - 3).chain([1, 0, 1]);
    let reads: Vec<_> = asked().map(|n| Request::get(key(n))).collect();
    same(subject.send(&reads).await?, asked().map(value).collect())?;

    let mixed = |n| {
        let only_if = |only_if| Request::put(key(n), Put { only_if, ..put("new") });
        match (n % 4, value(n) == MISSING) {
            (0, _) => (Request::get(key(n)), value(n)),
            (1, _) => (Request::delete(key(n), None), Reply::Done),
            (2, true) => (only_if(Condition::Missing), Reply::Done),
            (2, false) => (only_if(Condition::Missing), value(n)),
            (_, true) => (only_if(starts_with(b"")), MISSING),
            (_, false) => (only_if(starts_with(b"")), Reply::Done),
        }
    };
    let (requests, due): (Vec<_>, Vec<_>) = (0..BATCH).map(mixed).unzip();
    same(subject.send(&requests).await?, due)
}

pub(super) async fn reads_do_not_see_their_batchs_writes(subject: &Subject<'_>) -> Verdict {
    let key = subject.key("unseen");
    let read = || Request::get(key.clone());
    let batch = [Request::put(key.clone(), put("new")), read()];
    same(subject.send(&batch).await?, vec![Reply::Done, MISSING])?;
    let batch = [read(), Request::delete(key.clone(), None), read()];
    same(subject.send(&batch).await?, vec![found("new"), Reply::Done, found("new")])
}

pub(super) async fn large_value_is_stored_or_refused(subject: &Subject<'_>) -> Verdict {
    let (key, value) = (subject.key("large"), noise(3 << 20));
    let connection = &subject.connections[subject.node_of(&key)];
    match connection.send(&[Request::put(key.clone(), put(&value))]).await?.pop() {
        Some(Ok(Reply::Done)) => require(subject.get(&key).await? == found(value), "it changed")?,
        Some(Err(Fault::Refused(_))) => same(subject.get(&key).await?, MISSING)?,
        other => return Err(format!("got {other:?}").into()),
    }
    same(subject.ask(Request::delete(key, None)).await?, Reply::Done)
}

pub(super) async fn value_goes_when_its_ttl_ends_and_not_before(subject: &Subject<'_>) -> Verdict {
    let write =
        |key: &Key, ttl, only_if| Request::put(key.clone(), Put { ttl, only_if, ..put("v") });
    let brief = [Duration::ZERO, Duration::from_micros(1), Duration::from_millis(200)];
    let conditions = [Condition::Always, Condition::Missing, starts_with(b"old")];
    let mut going = Vec::new();
    for (n, (ttl, only_if)) in brief.into_iter().zip(conditions).enumerate() {
        let key = subject.key(format_args!("brief:{n}"));
        if only_if != Condition::Missing {
            subject.set(&key, "old").await?;
        }
        same(subject.ask(write(&key, Some(ttl), only_if)).await?, Reply::Done)?;
        going.push(Request::get(key));
    }
    let mut staying = Vec::new();
    let long = [None, Some(60), Some(31 * 24 * 3600), Some(100 * 365 * 24 * 3600)];
    for (n, seconds) in long.into_iter().enumerate() {
        let key = subject.key(format_args!("lasting:{n}"));
        // The TTL of the value that is replaced must go with it.
        for ttl in [Some(brief[2]), seconds.map(Duration::from_secs)] {
            same(subject.ask(write(&key, ttl, Condition::Always)).await?, Reply::Done)?;
        }
        staying.push(key);
    }

    let began = Instant::now();
    sleep(Duration::from_millis(1300)).await;
    while subject.send(&going).await? != [MISSING; 3] {
        require(began.elapsed() < Duration::from_secs(3), "a value outlived its TTL")?;
        sleep(Duration::from_millis(100)).await;
    }
    for key in staying {
        same((&key, subject.get(&key).await?), (&key, found("v")))?;
        subject.ask(Request::delete(key, None)).await?;
    }
    Ok(())
}

pub(super) async fn callers_get_their_own_replies_while_others_give_up(
    subject: &Subject<'_>,
) -> Verdict {
    let caller = |n: usize| async move {
        let (key, value) = (subject.key(format_args!("caller:{n}")), noise(1 + n * 997));
        subject.set(&key, &value).await?;
        let connection = &subject.connections[subject.node_of(&key)];
        let spare = Put { only_if: Condition::Missing, ..put(&value) };
        let abandoned = [Request::get(key.clone()), Request::put(key.clone(), spare)];
        for polls in 0..4 {
            let mut call = connection.send(&abandoned);
            for _ in 0..polls {
                if (&mut call).now_or_never().is_some() {
                    break;
                }
                yield_now().await;
            }
            drop(call);
            require(subject.get(&key).await? == found(&value), "a caller got a wrong reply")?;
        }
        Verdict::Ok(())
    };
    try_join_all((0..64).map(caller)).await.map(drop)
}
