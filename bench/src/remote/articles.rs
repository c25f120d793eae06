//! The values that every contestant stores and decodes.

use serde::{Deserialize, Serialize};

use crate::workload::zipf_ranks;

/// Letters about as often as English has them.
const LETTERS: &[u8] = b"eeeeeeeeeeeettttttttaaaaaaaaooooooooiiiiiiinnnnnnnsssssshhhhhhrrrrrr\
    ddddllllcccuuummwwffggyyppbvkjxqz";
const WORDS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Article {
    pub id: usize,
    title: String,
    body: String,
    views: u32,
}

/// Articles by number. They are made of words with Zipf's frequencies, so they compress like prose.
pub struct Articles {
    pub keys: Vec<String>,
    text: String,
    body_bytes: usize,
}

impl Articles {
    /// Each takes about `bytes` as MessagePack with the names of its fields.
    pub fn new(count: usize, bytes: usize) -> Self {
        const TITLE_AND_FRAMING: usize = 50;
        let mut random = fastrand::Rng::with_seed(5);
        let word = |rank: usize| {
            let length = 1 + (rank + 2).ilog2() as usize / 2 + random.usize(..2);
            String::from_iter((0..length).map(|_| LETTERS[random.usize(..LETTERS.len())] as char))
        };
        let words = Vec::from_iter((0..WORDS).map(word));
        let ranks = zipf_ranks(WORDS, bytes + count + TITLE_AND_FRAMING);
        let text = Vec::from_iter(ranks.into_iter().map(|rank| &*words[rank as usize])).join(" ");
        let keys = (0..count).map(|id| format!("article:{id}")).collect();
        Self { keys, text, body_bytes: bytes.saturating_sub(TITLE_AND_FRAMING) }
    }

    pub fn get(&self, id: usize) -> Article {
        let text = |bytes| self.text[id..id + bytes].to_owned();
        Article { id, title: text(20), body: text(self.body_bytes), views: id as u32 * 7 }
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, Article)> {
        self.keys.iter().enumerate().map(|(id, key)| (key, self.get(id)))
    }
}
