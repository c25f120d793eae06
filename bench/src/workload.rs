//! Keys, values and the order in which they are asked for.

use std::borrow::Borrow;
use std::hash::Hash;
use std::hint::black_box;
use std::ops::Range;

use seawall::Lookup;
use serde::{Deserialize, Serialize};

use crate::attributes::Memoized;

const ZIPF: f64 = 0.99;
const TEXT_LEN: usize = 24;

/// Every contestant keeps this in an `Arc`, and every read looks inside.
#[derive(Serialize, Deserialize)]
pub struct Row([u64; 4]);

impl Row {
    pub fn new() -> Self {
        Self([1; 4])
    }

    #[inline]
    pub fn read(&self) -> u64 {
        self.0[0]
    }
}

/// Requests, with their keys laid out in order so that fetching a key costs next to nothing.
pub trait Requests: Memoized<Self::Form> + Sync + 'static {
    const NAME: &str;
    type Key: seawall::Key + Serialize + Borrow<Self::Form>;
    type Form: ?Sized + Sync + Hash + Eq + Lookup<Self::Key> + ToOwned<Owned = Self::Key>;

    fn new(ranks: &[u32]) -> Self;
    fn keys(&self, range: Range<usize>) -> impl Iterator<Item = &Self::Form>;
}

pub struct Numbers(Vec<u64>);

impl Requests for Numbers {
    const NAME: &str = "u64";
    type Key = u64;
    type Form = u64;

    fn new(ranks: &[u32]) -> Self {
        Self(ranks.iter().map(|&rank| rank.into()).collect())
    }

    fn keys(&self, range: Range<usize>) -> impl Iterator<Item = &u64> {
        self.0[range].iter()
    }
}

pub struct Texts(String);

impl Requests for Texts {
    const NAME: &str = "string";
    type Key = String;
    type Form = str;

    fn new(ranks: &[u32]) -> Self {
        Self(ranks.iter().map(|rank| format!("article:{rank:016}")).collect())
    }

    fn keys(&self, range: Range<usize>) -> impl Iterator<Item = &str> {
        // Real keys do not tell the compiler their length.
        let len = black_box(TEXT_LEN);
        range.map(move |at| &self.0[at * len..][..len])
    }
}

/// Each of `keys` ranks once, shuffled, so that popular entries are not neighbours in memory.
pub fn every_rank(keys: usize) -> Vec<u32> {
    let mut ranks: Vec<u32> = (0..keys as u32).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ranks);
    ranks
}

pub fn zipf_ranks(keys: usize, requests: usize) -> Vec<u32> {
    let mut total = 0.0;
    let add = |rank: usize| {
        total += (rank as f64).powf(-ZIPF);
        total
    };
    let below: Vec<f64> = (1..=keys).map(add).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let draw = |_| {
        let point = random.f64() * total;
        below.partition_point(|&sum| sum < point) as u32
    };
    (0..requests).map(draw).collect()
}
