//! What the readers and editors do. Every kind of caching gets the same requests.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::client::Client;
use newsroom::database::Article;

/// Requests in progress at once.
const READERS: usize = 32;
/// As `seed.sql` has them.
const ARTICLES: i64 = 20_000;
const AUTHORS: i64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    Popular,
    HotKeyExpiring,
    AbsentIds,
    EditRacingRead,
    Takedown,
}

impl Scenario {
    pub const ALL: [Self; 5] = [
        Self::Popular,
        Self::HotKeyExpiring,
        Self::AbsentIds,
        Self::EditRacingRead,
        Self::Takedown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Popular => "popular articles",
            Self::HotKeyExpiring => "a hot key expiring",
            Self::AbsentIds => "absent ids",
            Self::EditRacingRead => "an edit racing a read",
            Self::Takedown => "a takedown by tag",
        }
    }

    pub fn ttl(self) -> Duration {
        Duration::from_millis(if self == Self::HotKeyExpiring { 400 } else { 60_000 })
    }

    pub async fn play(self, client: &Client) -> Result<()> {
        match self {
            Self::Popular => popular(client).await,
            Self::HotKeyExpiring => hot_key(client).await,
            Self::AbsentIds => absent_ids(client).await,
            Self::EditRacingRead => edit_racing_read(client).await,
            Self::Takedown => takedown(client).await,
        }
    }
}

async fn together(
    requests: impl IntoIterator<Item = impl Future<Output = Result<()>>>,
) -> Result<()> {
    stream::iter(requests).buffer_unordered(READERS).try_collect().await
}

async fn unedited(client: &Client, id: i64) -> Result<()> {
    client.article(id, |title| title == Some(&format!("Article {id}"))).await
}

/// 3,000 reads of 300 articles, each read about in inverse proportion to its id.
async fn popular(client: &Client) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    together((0..3000).map(|_| unedited(client, 301_f64.powf(random.f64()) as i64))).await
}

/// Waves of readers ask for one article, twenty waves a second, across five of its TTLs.
async fn hot_key(client: &Client) -> Result<()> {
    let began = Instant::now();
    for wave in 0..40 {
        sleep_until(began + wave * Duration::from_millis(50)).await;
        together((0..READERS).map(|_| unedited(client, 1))).await?;
    }
    Ok(())
}

/// 3,000 reads of 100 ids that do not exist.
async fn absent_ids(client: &Client) -> Result<()> {
    let id = |read: i64| ARTICLES + 1 + read % 100;
    together((0..3000).map(|read| client.article(id(read), |title| title.is_none()))).await
}

/// An article is edited while it is first being read, and then read again.
async fn edit_racing_read(client: &Client) -> Result<()> {
    const EDITED: &str = "Corrected";
    for id in 1..=200 {
        tokio::try_join!(client.article(id, |title| title.is_some()), client.edit(id, EDITED))?;
    }
    client.let_all_follow().await;
    for id in (1..=200).flat_map(|id| [id; 4]) {
        client.article(id, |title| title == Some(EDITED)).await?;
    }
    Ok(())
}

/// Two authors' articles and a front page are read before and after one author is taken down.
async fn takedown(client: &Client) -> Result<()> {
    const BANNED: i64 = 0;
    let ids = || (ARTICLES / 2..=ARTICLES).filter(|id| id % AUTHORS <= 1);
    for taken_down in [false, true] {
        if taken_down {
            client.take_down(BANNED).await?;
            client.let_all_follow().await;
        }
        let shown = move |id| !taken_down || id % AUTHORS != BANNED;
        let page = move |page: &[Article]| page.iter().any(|a| a.author == BANNED) != taken_down;
        for _ in 0..3 {
            together(ids().map(|id| client.article(id, move |title| title.is_some() == shown(id))))
                .await?;
            client.front_page("sport", page).await?;
        }
    }
    Ok(())
}
