//! Seawall, with no setting changed.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use seawall::Error;

use super::{Cache, Row};
use crate::wire::{Change, Key, Outcome, tag};
use crate::worker::Loader;

pub struct Seawall {
    wall: seawall::Seawall,
    rows: seawall::Cache<Key, Row>,
}

/// An empty URL is no server, and one that starts with a section is the text of a file.
pub async fn instance(url: &str) -> Result<seawall::Seawall, Error> {
    if url.is_empty() {
        Ok(seawall::Seawall::local())
    } else if url.starts_with('[') {
        let file = tempfile::NamedTempFile::new()
            .and_then(|file| std::fs::write(&file, url).map(|()| file));
        seawall::Seawall::from_file(file.map_err(|cause| Error::Config(cause.to_string()))?).await
    } else {
        seawall::Seawall::connect(url).await
    }
}

impl Seawall {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let wall = instance(url).await?;
        Ok(Self { rows: wall.cache("rows").build()?, wall })
    }
}

impl Cache for Seawall {
    async fn read(&self, key: Key, loader: Loader) -> anyhow::Result<Option<Row>> {
        let load = async || Ok::<_, Infallible>(loader.load(key).await);
        let row = match tag(key) {
            Some(tag) => self.rows.entry(&key).tags(|| vec![tag]).or_load(load).await?,
            None => self.rows.get_or_load(&key, load).await?,
        };
        Ok(row.map(Arc::unwrap_or_clone))
    }

    async fn get(&self, key: Key) -> Option<Row> {
        self.rows.get(&key).await.ok()?.map(Arc::unwrap_or_clone)
    }

    async fn write(&self, row: Row, change: Change) -> anyhow::Result<Outcome> {
        let key = row.key;
        let result = match (change, tag(key)) {
            (Change::Invalidate, _) => self.rows.invalidate(&key).await,
            (Change::Set, Some(tag)) => self.rows.entry(&key).tags(|| vec![tag]).set(row).await,
            (Change::Set, None) => self.rows.set(&key, row).await,
            (Change::InvalidateTag, tag) => self.wall.invalidate_tag(&tag.context("no tag")?).await,
            (Change::Clear, _) => self.rows.clear().await,
        };
        match result {
            // A refused value is still an invalidation everywhere.
            Ok(()) | Err(Error::NotStored(_)) => Ok(Outcome::Applied),
            Err(Error::Queued) => Ok(Outcome::Queued),
            Err(error) => Err(error.into()),
        }
    }

    fn settled(&self) -> bool {
        self.wall.remote_status().is_none_or(|status| {
            status.queued == 0 && status.nodes.iter().all(|node| node.fault.is_none())
        })
    }
}
