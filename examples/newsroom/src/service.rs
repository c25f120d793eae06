//! The news service. This is the file to copy, with `seawall.toml`.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{delete, get};
use axum::{Json, Router};
use seawall::{Cache, Seawall, cached, invalidates};

use crate::database::{Article, Database};
use crate::reply::{NOT_FOUND, Reply};

pub type Page = Vec<Arc<Article>>;

#[derive(Clone)]
pub struct News {
    db: Database,
    articles: Cache<i64, Article>,
    /// The ids on each section's front page.
    fronts: Cache<String, Vec<i64>>,
}

impl News {
    /// The file says where the entries are kept, and for how long.
    pub fn new(wall: &Seawall, db: Database) -> Result<Self, seawall::Error> {
        Ok(Self {
            db,
            articles: wall.cache("articles").build()?,
            fronts: wall.cache("fronts").build()?,
        })
    }

    #[cached(cache = self.articles, result_tags = tags)]
    pub async fn article(&self, id: i64) -> Reply<Option<Arc<Article>>> {
        Ok(self.db.article(id).await?.map(Arc::new))
    }

    /// The body gets only the ids that are not cached, and shares its entries with `article`.
    #[cached(cache = self.articles, batch = id in ids, result_tags = tags)]
    async fn articles(&self, ids: &[i64]) -> Reply<Vec<(i64, Arc<Article>)>> {
        let found = self.db.articles(ids.into()).await?;
        Ok(found.into_iter().map(|article| (article.id, Arc::new(article))).collect())
    }

    #[cached(cache = self.fronts)]
    async fn front(&self, section: &str) -> Reply<Option<Arc<Vec<i64>>>> {
        Ok(self.db.front(section).await?.map(Arc::new))
    }

    pub async fn front_page(&self, section: &str) -> Reply<Page> {
        let ids = self.front(section).await?.ok_or(NOT_FOUND)?;
        Ok(self.articles(&ids).await?.into_iter().map(|(_, article)| article).collect())
    }

    /// A read that is still loading the old title cannot store it.
    #[invalidates(cache = self.articles, key = id)]
    pub async fn retitle(&self, id: i64, title: &str) -> Reply<()> {
        self.db.retitle(id, title).await?.ok_or(NOT_FOUND)
    }

    /// One tag reaches all of an author's articles, without knowing which are cached.
    #[invalidates(cache = self.articles, tags = ["author:{author}"])]
    async fn take_down(&self, author: i64) -> Reply<()> {
        Ok(self.db.take_down(author).await?)
    }
}

/// The author is known only once the article is loaded.
fn tags(article: &Article) -> [String; 1] {
    [format!("author:{}", article.author)]
}

pub fn router(news: News) -> Router {
    Router::new()
        .route("/articles/{id}", get(article).put(edit))
        .route("/sections/{name}", get(front_page))
        .route("/authors/{id}/articles", delete(take_down))
        .with_state(news)
}

async fn article(State(news): State<News>, Path(id): Path<i64>) -> Reply<Json<Arc<Article>>> {
    news.article(id).await?.map(Json).ok_or(NOT_FOUND)
}

async fn front_page(State(news): State<News>, Path(name): Path<String>) -> Reply<Json<Page>> {
    news.front_page(&name).await.map(Json)
}

/// A client that hangs up cancels its handler, and the write could then commit after the
/// invalidation. So writes run in tasks of their own.
async fn edit(State(news): State<News>, Path(id): Path<i64>, title: String) -> Reply<()> {
    tokio::spawn(async move { news.retitle(id, &title).await }).await?
}

async fn take_down(State(news): State<News>, Path(author): Path<i64>) -> Reply<()> {
    tokio::spawn(async move { news.take_down(author).await }).await?
}
