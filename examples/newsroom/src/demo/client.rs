//! An HTTP client that times its reads and counts the wrong answers.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;

use newsroom::database::Article;

pub struct Client {
    http: reqwest::Client,
    urls: Vec<String>,
    turn: AtomicUsize,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    latencies: Vec<Duration>,
    pub wrong: usize,
}

impl Client {
    pub fn new(urls: &[String]) -> Result<Self> {
        let http =
            reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60)).build()?;
        Ok(Self { http, urls: urls.into(), turn: 0.into(), seen: Mutex::default() })
    }

    /// The processes take requests in turn.
    fn url(&self) -> &str {
        &self.urls[self.turn.fetch_add(1, Relaxed) % self.urls.len()]
    }

    /// Waits out the coherence bound, if there are other processes to follow a write.
    pub async fn let_all_follow(&self) {
        if self.urls.len() > 1 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// The reads that have reached the database.
    pub async fn queries(&self) -> Result<u64> {
        let mut queries = 0;
        for url in &self.urls {
            queries += self.http.get(format!("{url}/queries")).send().await?.json::<u64>().await?;
        }
        Ok(queries)
    }

    /// Reads an article. `right` judges its title, which is `None` after a 404.
    pub async fn article(&self, id: i64, right: impl FnOnce(Option<&str>) -> bool) -> Result<()> {
        let title = |found: Option<Article>| right(found.as_ref().map(|found| &*found.title));
        self.read(&format!("articles/{id}"), title).await
    }

    pub async fn front_page(
        &self,
        section: &str,
        right: impl FnOnce(&[Article]) -> bool,
    ) -> Result<()> {
        let page = |found: Option<Vec<Article>>| found.is_some_and(|page| right(&page));
        self.read(&format!("sections/{section}"), page).await
    }

    pub async fn edit(&self, id: i64, title: &str) -> Result<()> {
        let request = self.http.put(format!("{}/articles/{id}", self.url())).body(title.to_owned());
        request.send().await?.error_for_status()?;
        Ok(())
    }

    pub async fn take_down(&self, author: i64) -> Result<()> {
        let request = self.http.delete(format!("{}/authors/{author}/articles", self.url()));
        request.send().await?.error_for_status()?;
        Ok(())
    }

    async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        right: impl FnOnce(Option<T>) -> bool,
    ) -> Result<()> {
        let began = Instant::now();
        let response = self.http.get(format!("{}/{path}", self.url())).send().await?;
        let found = match response.status() {
            StatusCode::NOT_FOUND => None,
            _ => Some(response.error_for_status()?.json().await?),
        };
        let mut seen = self.seen.lock().unwrap();
        seen.latencies.push(began.elapsed());
        seen.wrong += usize::from(!right(found));
        Ok(())
    }

    pub fn finish(self) -> Seen {
        let mut seen = self.seen.into_inner().unwrap();
        seen.latencies.sort();
        seen
    }
}

impl Seen {
    pub fn requests(&self) -> usize {
        self.latencies.len()
    }

    pub fn millis_at_percentile(&self, percentile: usize) -> f64 {
        self.latencies[self.requests() * percentile / 100].as_secs_f64() * 1000.0
    }
}
