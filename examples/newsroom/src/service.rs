//! The news service. This is the file to copy.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::{delete, get};
use axum::{Json, Router};
use seawall::{Cache, Loaded, Seawall};

use crate::database::{Article, CONNECTIONS, Database};
use crate::reply::{NOT_FOUND, Reply};

type Page = Vec<Arc<Article>>;

#[derive(Clone)]
struct News {
    db: Database,
    wall: Seawall,
    articles: Cache<i64, Article>,
    /// The ids on each section's front page.
    fronts: Cache<String, Vec<i64>>,
}

/// The same whether `wall` is `Seawall::local()` or `Seawall::connect(url)`.
pub fn router(wall: Seawall, db: Database, ttl: Duration) -> Result<Router, seawall::Error> {
    wall.origin("db").max_loads(CONNECTIONS).build()?;
    let articles = wall.cache("articles").origin("db").ttl(ttl).capacity(10_000).build()?;
    let fronts = wall.cache("fronts").origin("db").ttl(ttl).build()?;
    Ok(Router::new()
        .route("/articles/{id}", get(article).put(edit))
        .route("/sections/{name}", get(front_page))
        .route("/authors/{id}/articles", delete(take_down))
        .with_state(News { db, wall, articles, fronts }))
}

async fn article(State(news): State<News>, Path(id): Path<i64>) -> Reply<Json<Arc<Article>>> {
    let load = async || news.db.article(id).await.map(|found| found.map(tagged));
    let article = news.articles.entry(&id).read(load).await?.value;
    article.map(Json).ok_or(NOT_FOUND)
}

/// Two queries when nothing is cached: the page's ids, and whichever articles are missing.
async fn front_page(State(news): State<News>, Path(name): Path<String>) -> Reply<Json<Page>> {
    let ids = news.fronts.get_or_load(&name, || news.db.front(&name)).await?.ok_or(NOT_FOUND)?;
    let load = async |missing| {
        let found = news.db.articles(missing).await?;
        Ok::<_, sqlx::Error>(found.into_iter().map(|article| (article.id, tagged(article))))
    };
    let answers = news.articles.entries(&ids).read(load).await?;
    Ok(Json(answers.into_iter().filter_map(|answer| answer.value).collect()))
}

/// Write, then invalidate. A read that is still loading the old title cannot store it.
async fn edit(State(news): State<News>, Path(id): Path<i64>, title: String) -> Reply<()> {
    // A client that hangs up cancels its handler, which must not part the two steps.
    let write = tokio::spawn(async move {
        news.db.retitle(id, &title).await?.ok_or(NOT_FOUND)?;
        Ok(news.articles.invalidate(&id).await?)
    });
    write.await?
}

/// One tag reaches all of an author's articles, without knowing which are cached.
async fn take_down(State(news): State<News>, Path(author): Path<i64>) -> Reply<()> {
    let write = tokio::spawn(async move {
        news.db.take_down(author).await?;
        Ok(news.wall.invalidate_tag(format!("author:{author}")).await?)
    });
    write.await?
}

/// The author is known only once the article is loaded, so the loader adds the tag.
fn tagged(article: Article) -> Loaded<Article> {
    let tag = format!("author:{}", article.author);
    Loaded::new(article).tag(tag)
}
