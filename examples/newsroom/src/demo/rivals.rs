//! The same service without Seawall, to measure it against: with no cache, or with the cache-aside
//! that is usually written by hand. Do not copy this one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::routing::{delete, get};
use axum::{Json, Router};

use newsroom::database::{Article, Database};
use newsroom::reply::{NOT_FOUND, Reply};

#[derive(Clone)]
struct Rival {
    db: Database,
    /// `None` caches nothing.
    ttl: Option<Duration>,
    cached: Arc<Mutex<HashMap<i64, (Article, Instant)>>>,
}

pub fn router(db: Database, ttl: Option<Duration>) -> Router {
    Router::new()
        .route("/articles/{id}", get(article).put(edit))
        .route("/sections/{name}", get(front_page))
        .route("/authors/{id}/articles", delete(take_down))
        .with_state(Rival { db, ttl, cached: Arc::default() })
}

async fn article(State(rival): State<Rival>, Path(id): Path<i64>) -> Reply<Json<Article>> {
    let cached = rival.cached.lock().unwrap().get(&id).cloned();
    if let Some((article, _)) = cached.filter(|(_, expires)| Instant::now() < *expires) {
        return Ok(Json(article));
    }
    let article = rival.db.article(id).await?.ok_or(NOT_FOUND)?;
    if let Some(ttl) = rival.ttl {
        rival.cached.lock().unwrap().insert(id, (article.clone(), Instant::now() + ttl));
    }
    Ok(Json(article))
}

async fn front_page(
    State(rival): State<Rival>,
    Path(name): Path<String>,
) -> Reply<Json<Vec<Article>>> {
    let ids = rival.db.front(&name).await?.ok_or(NOT_FOUND)?;
    Ok(Json(rival.db.articles(ids).await?))
}

async fn edit(State(rival): State<Rival>, Path(id): Path<i64>, title: String) -> Reply<()> {
    rival.db.retitle(id, &title).await?;
    rival.cached.lock().unwrap().remove(&id);
    Ok(())
}

async fn take_down(State(rival): State<Rival>, Path(author): Path<i64>) -> Reply<()> {
    rival.db.take_down(author).await?;
    rival.cached.lock().unwrap().retain(|_, (article, _)| article.author != author);
    Ok(())
}
