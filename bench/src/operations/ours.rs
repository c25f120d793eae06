//! Each operation through Seawall. With a server there is no local tier, so that every call reaches it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, ensure};
use seawall::{LoadingCache, Seawall};

use super::{Operation, Page, Shape};
use crate::attributes::Failure;
use crate::contestants::TTL;

pub const ROOM: usize = 20_000;

pub struct Ours {
    wall: Seawall,
    pages: LoadingCache<String, Page, Failure>,
    shape: Shape,
    pub page: Page,
}

impl Ours {
    pub fn new(wall: &Seawall, nth: usize, shape: Shape) -> Result<Self> {
        let settings = wall.cache(format!("pages{nth}")).ttl(TTL);
        let settings = if wall.remote_status().is_some() {
            settings.remote_only()
        } else {
            settings.capacity(ROOM)
        };
        let pages = settings.build_with(async |_| Err::<Page, _>(Failure))?;
        Ok(Self { wall: wall.clone(), pages, shape, page: shape.page() })
    }

    #[seawall::cached(cache = self.pages)]
    async fn cached(&self, key: &str) -> Result<Option<Arc<Page>>, Failure> {
        let _ = key;
        Err(Failure)
    }

    pub async fn call(&self, operation: Operation, keys: &[String]) -> Result<()> {
        let Self { wall, pages, shape, page } = self;
        let (key, loads) = (&keys[0], operation == Operation::Miss);
        let load = async || loads.then(|| Some(page.clone())).ok_or(Failure);
        let load_all = async |keys: Vec<String>| {
            loads.then(|| keys.into_iter().map(|key| (key, page.clone()))).ok_or(Failure)
        };
        let is_right = match (operation, keys.len(), shape.tags) {
            (Operation::Hit | Operation::Miss, 1, 0) => pages.get_or_load(key, load).await.is_ok(),
            (Operation::Hit | Operation::Miss, 1, _) => {
                pages.entry(key).tags(|| shape.tags(key)).or_load(load).await.is_ok()
            }
            (Operation::Hit | Operation::Miss, _, 0) => {
                pages.entries(keys).or_load(load_all).await.is_ok()
            }
            (Operation::Hit | Operation::Miss, ..) => {
                pages.entries(keys).tags(|key| shape.tags(key)).or_load(load_all).await.is_ok()
            }
            (Operation::AttributeHit, ..) => self.cached(key).await.is_ok(),
            (Operation::LoadingHit, ..) => pages.load(key).await.is_ok(),
            (Operation::Lacking, ..) => pages.get(key).await?.is_none(),
            (Operation::Set, 1, 0) => pages.set(key, page.clone()).await.is_ok(),
            (Operation::Set, _, 0) => {
                pages.entries(keys).set(vec![page.clone(); keys.len()]).await.is_ok()
            }
            (Operation::Set, ..) => pages
                .entries(keys)
                .tags(|key| shape.tags(key))
                .set(vec![page.clone(); keys.len()])
                .await
                .is_ok(),
            (Operation::Update, ..) => {
                pages.update(key, async || Ok::<_, Infallible>(Some(page.clone()))).await.is_ok()
            }
            (Operation::Modify, ..) => {
                pages.modify(key, |old| old.unwrap_or(page).clone()).await.is_ok()
            }
            (Operation::Invalidate, 1, _) => pages.invalidate(key).await.is_ok(),
            (Operation::Invalidate, ..) => pages.entries(keys).invalidate().await.is_ok(),
            (Operation::InvalidateTag, ..) => wall.invalidate_tag(key).await.is_ok(),
        };
        ensure!(is_right, "a call failed, or a hit missed");
        Ok(())
    }

    /// A miss that does without the server would pass for a fast one.
    pub fn check(&self) -> Result<()> {
        let stats = self.pages.stats();
        ensure!(stats.remote_faults + stats.not_stored == 0, "a server did not do its part");
        Ok(())
    }
}
