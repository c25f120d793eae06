#![allow(unused)]

use seawall::{Cache, cached};

#[cached(cache = rows, skip(rows))]
async fn wrong_key(rows: &Cache<u32, u32>, id: u32, lang: &str) -> u32 { id }

#[cached(cache = rows, skip(rows))]
async fn wrong_value(rows: &Cache<u32, u32>, id: u32) -> String { String::new() }

#[cached(cache = rows, skip(rows))]
async fn foreign_error(rows: &Cache<u32, u32>, id: u32) -> std::io::Result<u32> { Ok(id) }

#[cached(cache = rows, skip(rows), tags = ["row:{key}"])]
async fn unknown_in_a_tag(rows: &Cache<u32, u32>, id: u32) -> u32 { id }

fn main() {}
