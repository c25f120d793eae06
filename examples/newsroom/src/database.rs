//! The origin: a SQLite file. It knows nothing of caching, and counts the reads that reach it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::types::Json;
use sqlx::{FromRow, Result, SqlitePool};

const CONNECTIONS: u32 = 8;

#[derive(Clone, FromRow, Serialize, Deserialize)]
pub struct Article {
    pub id: i64,
    pub author: i64,
    pub title: String,
    /// Its place by likes. Finding it scans the table, which is what makes a read worth caching.
    pub rank: i64,
}

#[derive(Clone)]
pub struct Database {
    pool: SqlitePool,
    reads: Arc<AtomicU64>,
}

impl Database {
    /// Creates and fills a database.
    pub async fn seed(file: &Path) -> Result<()> {
        let db = Self::open(file).await?;
        sqlx::raw_sql(include_str!("seed.sql")).execute(&db.pool).await?;
        db.close().await;
        Ok(())
    }

    pub async fn open(file: &Path) -> Result<Self> {
        let file = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Normal);
        let pool = SqlitePoolOptions::new().max_connections(CONNECTIONS);
        Ok(Self { pool: pool.connect_with(file).await?, reads: Arc::default() })
    }

    pub async fn article(&self, id: i64) -> Result<Option<Article>> {
        Ok(self.articles(vec![id]).await?.pop())
    }

    pub async fn articles(&self, ids: Vec<i64>) -> Result<Vec<Article>> {
        let query = "
            SELECT id, author, title,
                   (SELECT count(*) + 1 FROM articles WHERE likes > a.likes) AS rank
            FROM articles a WHERE published AND id IN (SELECT value FROM json_each(?))
            ORDER BY id DESC";
        sqlx::query_as(query).bind(Json(ids)).fetch_all(self.reader()).await
    }

    /// The ids of a section's ten latest articles, or `None` if there is no such section.
    pub async fn front(&self, section: &str) -> Result<Option<Vec<i64>>> {
        let query = "SELECT id FROM articles WHERE section = ? ORDER BY id DESC LIMIT 10";
        let ids: Vec<i64> =
            sqlx::query_scalar(query).bind(section).fetch_all(self.reader()).await?;
        Ok((!ids.is_empty()).then_some(ids))
    }

    /// The next ten thousand ids.
    pub async fn ids_after(&self, last: Option<i64>) -> Result<Vec<i64>> {
        let query = "SELECT id FROM articles WHERE id > ? ORDER BY id LIMIT 10000";
        sqlx::query_scalar(query).bind(last.unwrap_or(i64::MIN)).fetch_all(self.reader()).await
    }

    /// Returns `None` if there is no such article.
    pub async fn retitle(&self, id: i64, title: &str) -> Result<Option<()>> {
        let query = sqlx::query("UPDATE articles SET title = ? WHERE id = ?").bind(title).bind(id);
        Ok((query.execute(&self.pool).await?.rows_affected() > 0).then_some(()))
    }

    pub async fn take_down(&self, author: i64) -> Result<()> {
        let query = sqlx::query("UPDATE articles SET published = FALSE WHERE author = ?");
        query.bind(author).execute(&self.pool).await.map(drop)
    }

    pub fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    fn reader(&self) -> &SqlitePool {
        self.reads.fetch_add(1, Relaxed);
        &self.pool
    }
}
