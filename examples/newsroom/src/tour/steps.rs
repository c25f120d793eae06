//! The service at each step. The second is `service.rs` itself.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use seawall::{Batched, Cache, Loaded, LoadingCache, Seawall, cached, invalidates};

use newsroom::database::{Article, Database};
use newsroom::reply::{NOT_FOUND, Reply};
use newsroom::service::{News, Page};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Step {
    NoCache,
    Attributes,
    Batches,
    Loading,
    RefreshQueue,
    Filter,
    WarmUp,
    File,
}

pub enum Desk {
    NoCache(Database),
    Attributes(First),
    Batches(News),
    Loading(Loading),
}

pub struct First {
    db: Database,
    articles: Cache<i64, Article>,
}

impl First {
    #[cached(cache = self.articles)]
    async fn article(&self, id: i64) -> Reply<Option<Arc<Article>>> {
        Ok(self.db.article(id).await?.map(Arc::new))
    }

    #[invalidates(cache = self.articles, key = id)]
    async fn retitle(&self, id: i64, title: &str) -> Reply<()> {
        self.db.retitle(id, title).await?.ok_or(NOT_FOUND)
    }
}

pub struct Loading {
    step: Step,
    db: Database,
    articles: LoadingCache<i64, Article, newsroom::reply::Failure>,
    fronts: Cache<String, Vec<i64>>,
}

impl Loading {
    fn new(
        step: Step,
        wall: &Seawall,
        db: Database,
        hot_keys: &Path,
    ) -> Result<Self, seawall::Error> {
        let (rows, ids, mut articles) = (db.clone(), db.clone(), wall.cache("articles"));
        if step >= Step::Filter {
            articles = articles
                .origin_keys(async move |last| ids.ids_after(last).await)
                .filter(Duration::from_secs(600));
        }
        if step >= Step::WarmUp {
            articles = articles.hot_keys(hot_keys);
        }
        let tagged = |article: Article| {
            let tag = format!("author:{}", article.author);
            (article.id, Loaded::new(article).tag(tag))
        };
        let loader =
            async move |ids| rows.articles(ids).await.map(|found| found.into_iter().map(tagged));
        let articles = articles.build_with(Batched(loader))?;
        Ok(Self { step, db, articles, fronts: wall.cache("fronts").build()? })
    }

    #[cached(cache = self.fronts)]
    async fn front(&self, section: &str) -> Reply<Option<Arc<Vec<i64>>>> {
        Ok(self.db.front(section).await?.map(Arc::new))
    }

    async fn retitle(&self, id: i64, title: &str) -> Reply<()> {
        self.db.retitle(id, title).await?.ok_or(NOT_FOUND)?;
        let told = match self.step {
            Step::Loading => self.articles.invalidate(&id).await,
            _ => self.articles.refresh(&id).await,
        };
        Ok(told.map_err(seawall::Error::widen)?)
    }
}

impl Desk {
    pub fn new(
        step: Step,
        wall: &Seawall,
        db: Database,
        hot_keys: &Path,
    ) -> Result<Self, seawall::Error> {
        Ok(match step {
            Step::NoCache => Self::NoCache(db),
            Step::Attributes => {
                Self::Attributes(First { db, articles: wall.cache("articles").build()? })
            }
            Step::Batches => Self::Batches(News::new(wall, db)?),
            _ => Self::Loading(Loading::new(step, wall, db, hot_keys)?),
        })
    }

    pub async fn article(&self, id: i64) -> Reply<Option<Arc<Article>>> {
        match self {
            Self::NoCache(db) => Ok(db.article(id).await?.map(Arc::new)),
            Self::Attributes(first) => first.article(id).await,
            Self::Batches(news) => news.article(id).await,
            Self::Loading(loading) => Ok(loading.articles.load(&id).await?),
        }
    }

    pub async fn front_page(&self, section: &str) -> Reply<Page> {
        match self {
            Self::NoCache(db) | Self::Attributes(First { db, .. }) => {
                let ids = db.front(section).await?.ok_or(NOT_FOUND)?;
                Ok(db.articles(ids).await?.into_iter().map(Arc::new).collect())
            }
            Self::Batches(news) => news.front_page(section).await,
            Self::Loading(loading) => {
                let ids = loading.front(section).await?.ok_or(NOT_FOUND)?;
                Ok(loading.articles.load_all(&ids).await?.into_iter().flatten().collect())
            }
        }
    }

    pub async fn retitle(&self, id: i64, title: &str) -> Reply<()> {
        match self {
            Self::NoCache(db) => db.retitle(id, title).await?.ok_or(NOT_FOUND),
            Self::Attributes(first) => first.retitle(id, title).await,
            Self::Batches(news) => news.retitle(id, title).await,
            Self::Loading(loading) => loading.retitle(id, title).await,
        }
    }
}
