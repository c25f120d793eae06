#![allow(unused)]

use seawall::{Cache, cache_put, cached, invalidates};

struct News {
    rows: Cache<u32, u32>,
}

impl News {
    #[cached]
    async fn no_cache(&self, id: u32) -> u32 { id }

    #[cached(cache = "rows")]
    async fn cache_by_name(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, tag = ["a"])]
    async fn misspelt(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, condition = id > 0)]
    async fn from_spring(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, ttl = 60)]
    async fn a_setting(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, key = id, key = id)]
    async fn twice(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, skip = id)]
    async fn skip_without_brackets(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, unless = id == 0)]
    async fn unless_without_closure(&self, id: u32) -> u32 { id }

    #[cached(cache = self.rows, batch = ids)]
    async fn batch_without_element(&self, ids: Vec<u32>) -> Vec<(u32, u32)> { vec![] }

    #[cache_put(cache = self.rows, key = |row| *row)]
    async fn key_from_result(&self) -> u32 { 0 }

    #[invalidates(cache = self.rows, all, skip(id))]
    async fn idle_skip(&self, id: u32) {}
}

fn main() {}
