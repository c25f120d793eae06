//! One process of the newsroom: its own service, or the same routes over another cache.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{self, State};
use axum::routing::get;
use axum::{Json, Router};
use newsroom::database::{Article, Database};
use newsroom::reply::{NOT_FOUND, Reply, internal};
use newsroom::service::{self, News};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::subjects::{Amalgam, ByHand, Peer, Subject, instance};
use crate::wire;

/// As `seed.sql` has them.
pub const ARTICLES: usize = 20_000;
const AUTHORS: i64 = 100;

#[derive(Serialize, Deserialize)]
pub struct Orders {
    /// `None` serves one article for every id, with no cache, and so costs what HTTP alone does.
    pub subject: Option<Subject>,
    pub database: Box<Path>,
    pub redis: String,
}

/// Prints its address, and serves until its input ends.
pub fn serve(orders: &str) -> Result<()> {
    let Orders { subject, database, redis } = serde_json::from_str(orders)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async {
        let db = Database::open(&database).await?;
        let routes = match subject {
            None => bare(db.clone()).await?,
            Some(Subject::Seawall) => {
                let file = format!("[remote]\nurl = '{redis}'\n{}", newsroom::SETTINGS);
                service::router(News::new(&instance(&file).await?, db.clone())?)
            }
            Some(Subject::ByHand) => rival(ByHand::connect(&redis).await?, db.clone()),
            Some(other) => {
                rival(Amalgam::connect(&redis, other != Subject::Amalgam).await?, db.clone())
            }
        };
        let routes = routes.route("/queries", get(async move || db.reads().to_string()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        wire::send(io::stdout(), &listener.local_addr()?)?;
        tokio::spawn(axum::serve(listener, routes).into_future());
        anyhow::Ok(())
    })?;
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

async fn bare(db: Database) -> Result<Router> {
    let article = db.article(1).await?.map(Arc::new);
    let read = async move |_: extract::Path<i64>| Json(article);
    let edit = async move |extract::Path(id): extract::Path<i64>, title: String| -> Reply<()> {
        db.retitle(id, &title).await?.ok_or(NOT_FOUND)
    };
    Ok(Router::new().route("/articles/{id}", get(read).put(edit)))
}

type Rival<P> = State<Arc<(P, Database)>>;

fn rival<P: Peer<Arc<Article>>>(cache: P, db: Database) -> Router {
    Router::new()
        .route("/articles/{id}", get(article::<P>).put(edit::<P>))
        .with_state(Arc::new((cache, db)))
}

/// It is spared what the newsroom's own service does, which is to learn the author from the row.
async fn article<P: Peer<Arc<Article>>>(
    State(rival): Rival<P>,
    extract::Path(id): extract::Path<i64>,
) -> Reply<Json<Arc<Article>>> {
    let (tag, loader) = (|| Some(format!("author:{}", id % AUTHORS)), rival.clone());
    let load = async move { loader.1.article(id).await.expect("the database is up").map(Arc::new) };
    rival.0.read_through(id as u64, tag, load).await.map_err(internal)?.map(Json).ok_or(NOT_FOUND)
}

async fn edit<P: Peer<Arc<Article>>>(
    State(rival): Rival<P>,
    extract::Path(id): extract::Path<i64>,
    title: String,
) -> Reply<()> {
    rival.1.retitle(id, &title).await?;
    rival.0.remove(id as u64).await.map_err(internal)
}
