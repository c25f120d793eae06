//! Pages that are cached for a day, and change as soon as anyone changes the database.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use seawall::Seawall;
use seawall_sql::{Backend, Db, Follower};
use serde::{Deserialize, Serialize};
use sqlx::{Encode, FromRow, MySql, Pool, Postgres, Type};
use tokio::net::TcpListener;

use newsroom::reply::{NOT_FOUND, Reply, internal};

const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS newsroom (id INT PRIMARY KEY, title VARCHAR(200) NOT NULL)";
const SEED: &str = "INSERT INTO newsroom SELECT 1, 'Storm nears coast' FROM (SELECT 1) one
    WHERE NOT EXISTS (SELECT 1 FROM newsroom)";

#[derive(FromRow, Serialize, Deserialize)]
struct Article {
    id: i32,
    title: String,
}

pub async fn run(url: &str) -> Result<()> {
    match url.starts_with("postgres") {
        true => serve::<Postgres>(url, "SELECT id, title FROM newsroom WHERE id = $1").await,
        false => serve::<MySql>(url, "SELECT id, title FROM newsroom WHERE id = ?").await,
    }
}

async fn serve<DB: Backend>(url: &str, by_id: &'static str) -> Result<()>
where
    Article: for<'r> FromRow<'r, DB::Row>,
    i32: for<'q> Encode<'q, DB> + Type<DB>,
{
    let wall = Seawall::local();
    // Nothing in this service invalidates for other writers. The follower does, and needs no rule.
    let following = Follower::new(&wall, url).start().await?;
    let db = Db::builder(&wall, "news", Pool::<DB>::connect(url).await?);
    let db = db.ttl(Duration::from_secs(86_400)).build().await?;
    for sql in [CREATE, SEED] {
        db.query(sql).execute().await?;
    }
    db.settled().await;
    following.caught_up().await?;

    let article =
        async move |State(db): State<Db<DB>>, Path(id): Path<i32>| -> Reply<Json<Arc<Article>>> {
            db.query_as(by_id)
                .bind(id)
                .fetch_optional()
                .await
                .map_err(internal)?
                .map(Json)
                .ok_or(NOT_FOUND)
        };
    let queries = async |State(db): State<Db<DB>>| db.stats().loads.to_string();
    let routes =
        Router::new().route("/articles/{id}", get(article)).route("/queries", get(queries));
    let routes = routes.nest("/seawall", wall.monitor().router());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let site = format!("http://{}", listener.local_addr()?);
    println!("Serving on {site} until Ctrl-C. Try, and see that it takes one query however often:");
    println!("  curl {site}/articles/1 {site}/queries");
    println!("Then type this into the database's own client, and try again:");
    println!("  UPDATE newsroom SET title = 'The wall held' WHERE id = 1;");
    println!("Watch the cache and the follower at {site}/seawall");
    tokio::select! {
        served = axum::serve(listener, routes.with_state(db)).into_future() => Ok(served?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
