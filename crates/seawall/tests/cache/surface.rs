//! The shapes that callers write, inside `tokio::spawn` so that every future must be `Send`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::world::*;

#[derive(Serialize, Deserialize)]
struct Article {
    title: String,
}

struct Archive(String);

impl Archive {
    async fn article(&self, id: impl ToString) -> anyhow::Result<Option<Article>> {
        Ok(Some(Article { title: self.0.clone() + &id.to_string() }))
    }

    async fn articles(&self, ids: Vec<String>) -> anyhow::Result<Vec<(String, Article)>> {
        Ok(ids.into_iter().map(|id| (id.clone(), Article { title: id })).collect())
    }
}

#[tokio::test]
async fn the_whole_surface_works_in_a_spawned_task_with_anyhow() -> anyhow::Result<()> {
    tokio::spawn(async {
        let (wall, db, id) = (Seawall::local(), Archive("No. ".into()), 42);
        let articles: Cache<u64, Article> =
            wall.cache("articles").ttl(Duration::from_secs(60)).capacity(100_000).build()?;

        let found: Option<Arc<Article>> = articles.get_or_load(&id, || db.article(id)).await?;
        assert_eq!(found.unwrap().title, "No. 42");
        articles.entry(&id).tags(|| vec![format!("news:{id}")]).or_load(|| db.article(id)).await?;
        assert!(articles.get(&id).await?.is_some());
        articles.set(&id, Article { title: "New".into() }).await?;
        assert_eq!(articles.peek(&id, |a| a.title.len()), Some(3));
        articles.invalidate(&id).await?;
        articles.clear().await?;
        wall.invalidate_tag("news:42").await?;
        Ok(wall.shutdown().await?)
    })
    .await?
}

#[tokio::test]
async fn borrowed_keys_work_in_a_spawned_task() -> anyhow::Result<()> {
    tokio::spawn(async {
        let (wall, db, slug) = (Seawall::local(), Archive(String::new()), String::from("storm"));
        let by_slug: Cache<String, Article> = wall.cache("slug").build()?;
        let by_arc: Cache<Arc<str>, Article> = wall.cache("arc").build()?;
        let by_page: Cache<(String, u32), Article> = wall.cache("page").build()?;

        by_slug.get_or_load(slug.as_str(), || db.article(&slug)).await?;
        by_arc.entry("storm").read(|| db.article(&slug)).await?;
        by_page.get_or_load(&(slug.as_str(), 2), || db.article(&slug)).await?;
        assert!(by_slug.get(&slug).await?.is_some() && by_arc.get("storm").await?.is_some());
        assert!(by_page.get(&(slug.clone(), 2)).await?.is_some());

        let slugs = [slug.as_str(), "flood"];
        let both = by_slug.entries(&slugs).tags(|slug| vec![slug.to_string()]);
        assert_eq!(both.or_load(|slugs| db.articles(slugs)).await?.len(), 2);
        Ok(())
    })
    .await?
}

#[tokio::test]
async fn a_local_cache_needs_no_serde_and_keeps_its_instance_alive() {
    struct Socket;
    let cache: Cache<u8, Socket> = Seawall::local().cache("sockets").local_only().build().unwrap();
    cache.set(&1, Socket).await.unwrap();
    assert!(cache.get(&1).await.unwrap().is_some());
}

#[test]
fn an_origins_error_is_printed_with_its_causes() {
    let error = Error::Origin(Arc::new(anyhow::anyhow!("refused").context("no article")));
    assert_eq!(anyhow::Error::from(error).to_string(), "the origin failed: no article: refused");
}

#[tokio::test]
async fn one_function_can_both_invalidate_and_read() -> Result<(), Error<Down>> {
    let cache: Cache<u8, u8> = Seawall::local().cache("rows").build().map_err(Error::widen)?;
    cache.invalidate(&1).await.map_err(Error::widen)?;
    let loader = async || Ok(Some(Loaded::shared(cache.get(&2).await.unwrap())));
    assert_eq!(cache.entry(&1).read(loader).await?.value, None);
    Ok(())
}
