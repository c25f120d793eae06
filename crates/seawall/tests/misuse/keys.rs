#![allow(unused)]

use std::sync::LazyLock;

use seawall::{Cache, cached};

static ROWS: LazyLock<Cache<u32, u32>> = LazyLock::new(|| seawall::Seawall::local().cache("rows").build().unwrap());

struct News {
    rows: Cache<u32, u32>,
    id: u32,
}

impl News {
    #[cached(cache = self.rows, key = id)]
    async fn argument_left_out(&self, id: u32, lang: &str) -> u32 { id }

    #[cached(cache = self.rows, key = self.id)]
    async fn field_of_the_same_name(&self, id: u32) -> u32 { id }

    #[cached(cache = ROWS)]
    async fn receiver_left_out(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, skip(language))]
    async fn no_such_argument(&self, id: u32, lang: &str) -> u32 { id }

    #[cached(cache = self.rows, key = "row:{id}", skip(id))]
    async fn template(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, batch = id in ids, skip(ids))]
    async fn ids_skipped(&self, ids: Vec<u32>) -> Vec<(u32, u32)> { vec![] }
}

#[cached(cache = news.rows)]
async fn cache_in_the_key(news: &News, id: u32) -> u32 { id }

fn main() {}
