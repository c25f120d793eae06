//! Lists and reads entries without knowing their types.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use percent_encoding::percent_decode;
use seawall_remote::{Fault, Key, Request};

use super::format::readings;
use super::format::record::{self, Body, Head};
use super::versions::{Versions, server_ttl};
use super::{Remote, Untyped};
use crate::admin::{EntryState, Inspected, InspectedValue, KeyText};
use crate::codec::{self, Codec};

impl Remote {
    /// Shows `visit` the entries' keys with this prefix, each once, for as long as it returns true.
    async fn each_page(
        &self,
        prefix: &[u8],
        mut visit: impl AsyncFnMut(Vec<Key>) -> bool,
    ) -> Result<(), Fault> {
        let listing = self.router.listing().await;
        let mut pages = listing.pages(prefix);
        while let Some(mut page) = pages.try_next().await? {
            page.keys.retain(|key| self.names.is_entry(key));
            if !visit(listing.without_copies(page).await).await {
                break;
            }
        }
        Ok(())
    }

    async fn holds_any(&self, keys: &[Key]) -> Result<bool, Fault> {
        let replies = self.ask(Vec::from_iter(keys.iter().cloned().map(Request::get))).await;
        replies.into_iter().try_fold(false, |any, reply| Ok(any | reply?.into_found().is_some()))
    }

    pub async fn is_tag_in_use(&self, tag: &str) -> Result<bool, Fault> {
        self.holds_any(&[self.names.tag(tag)]).await
    }

    pub async fn count_keys(
        &self,
        mut progress: impl FnMut(usize),
    ) -> Result<BTreeMap<String, u64>, Fault> {
        let (namespace, mut counts) = (&self.names.namespace, BTreeMap::<Key, u64>::new());
        let count = async |keys: Vec<Key>| {
            for prefix in keys.iter().filter_map(|key| self.names.prefix_of(key)) {
                *counts.entry(prefix[namespace.len()..prefix.len() - 1].into()).or_default() += 1;
            }
            progress(keys.len());
            true
        };
        self.each_page(namespace, count).await?;
        let named = |(name, count): (Key, u64)| {
            (percent_decode(&name).decode_utf8_lossy().into_owned(), count)
        };
        Ok(counts.into_iter().map(named).collect())
    }
}

impl Untyped {
    fn text(&self, remote_key: Key) -> KeyText {
        KeyText { remote_key, prefix: self.space.prefix.len() }
    }

    pub async fn is_in_use(&self) -> Result<bool, Fault> {
        self.space.remote.holds_any(&self.space.lanes).await
    }

    pub fn readings(&self, typed: &str) -> Vec<KeyText> {
        let (prefix, names) = (&self.space.prefix, &self.space.remote.names);
        let whole = |text: Key| names.fit(Key::from(&[&prefix[..], &text].concat()[..])).key;
        let keys = readings::of(typed, self.route_by.as_ref()).into_iter().map(whole);
        keys.filter(|key| names.is_entry(key)).map(|key| self.text(key)).collect()
    }

    pub async fn list(
        &self,
        start: &str,
        mut visit: impl AsyncFnMut(Vec<KeyText>) -> bool,
    ) -> Result<(), Fault> {
        let prefix = &self.space.prefix;
        let show = async |keys: Vec<Key>| {
            let wanted =
                keys.into_iter().filter(|key| readings::starts_with(&key[prefix.len()..], start));
            visit(wanted.map(|key| self.text(key)).collect()).await
        };
        self.space.remote.each_page(prefix, show).await
    }

    /// The versions are read after the records, since only then can they condemn one.
    pub async fn inspect(&self, keys: &[KeyText]) -> Result<Vec<Option<Inspected>>, Fault> {
        let (space, remote) = (&self.space, &self.space.remote);
        let (mut records, mut versions) = (Vec::with_capacity(keys.len()), Versions::default());
        for reply in remote
            .ask(Vec::from_iter(keys.iter().map(|key| Request::get(key.remote_key.clone()))))
            .await
        {
            let parse = |raw: Bytes| record::parse(&raw).map(|(head, at)| (head, raw.slice(at..)));
            let record = reply?.into_found().map(parse);
            record.iter().flatten().for_each(|(head, _)| space.want_versions(head, &mut versions));
            records.push(record);
        }
        versions.fetch(remote, Vec::new()).await;

        let describe = |(key, record): (&KeyText, Option<Option<(Head, Bytes)>>)| {
            let Some(record) = record else { return Ok(None) };
            let now = remote.router.time(&key.remote_key);
            let state = match &record {
                None => EntryState::Unreadable,
                Some((head, _)) if !space.holds(head, &versions)? => EntryState::Invalidated,
                Some((head, _)) => state(head, now),
            };
            let (head, stored) = record.unwrap_or_default();
            let whole = head.whole_key.strip_prefix(&space.prefix[..]).map(readings::shown);
            Ok(Some(Inspected {
                key: whole.unwrap_or_else(|| key.to_string()),
                state,
                is_leased: head.lease.is_some_and(|until| until > now || head.body.is_none()),
                tags: head.tags.into_iter().map(|(tag, _)| tag).collect(),
                value: head.body.map(|body| value(body, stored, now)),
            }))
        };
        keys.iter().zip(records).map(describe).collect()
    }
}

fn state(head: &Head, now: u64) -> EntryState {
    match head.body.map(|body| (now.saturating_sub(body.loaded_at), body)) {
        None if head.lease.is_some() => EntryState::Loading,
        None => EntryState::Failed,
        Some((age, body)) if age >= body.kept => EntryState::Expired,
        Some((age, body)) if age >= body.ttl => EntryState::Stale,
        Some(_) => EntryState::Fresh,
    }
}

fn value(body: Body, stored: Bytes, now: u64) -> InspectedValue {
    let codecs: [&dyn Codec<String>; 3] = [&codec::MessagePack, &codec::Json, &codec::Raw];
    InspectedValue {
        age: Duration::from_millis(now.saturating_sub(body.loaded_at)),
        ttl: server_ttl(body.ttl),
        version: body.shape.version,
        codec: codecs
            .map(Codec::name)
            .into_iter()
            .find(|name| crc32fast::hash(name.as_bytes()) == body.shape.codec),
        form: body.form,
        stored,
    }
}
