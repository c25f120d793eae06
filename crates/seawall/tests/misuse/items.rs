#![allow(unused)]

use std::pin::Pin;

use seawall::{Cache, cached, invalidates};

#[cached(cache = rows)]
struct NotAFunction;

#[cached(cache = rows, skip(rows))]
async fn returns_nothing(rows: &Cache<u32, u32>, id: u32) {}

#[cached(cache = rows, skip(rows))]
async fn opaque(rows: &Cache<u32, u32>, id: u32) -> impl Copy { id }

#[invalidates(cache = rows, all)]
fn not_yet_done(rows: &Cache<u32, u32>) -> Pin<Box<dyn Future<Output = ()>>> { Box::pin(async {}) }

#[invalidates(cache = rows, all)]
fn not_async(rows: &Cache<u32, u32>) { async {}.await }

fn main() {}
