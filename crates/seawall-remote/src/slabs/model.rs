//! memcached's allocator, as far as its waste goes.
//!
//! Memory comes in pages of 1 MiB. Each page belongs to a class, and is cut into chunks of that
//! class's size. An item takes the smallest chunk that it fits, or a chain of them if it fits none.

use std::fmt;

use super::Advice;

const PAGE: u64 = 1 << 20;
/// Chunks' sizes are multiples of this.
const STEP: u32 = 8;
/// What each item and each link of a chain starts with.
const HEADER: u32 = 48;
/// With a key of a usual length.
const CHAIN_HEAD: u32 = 2 * HEADER + 40;
/// The last always has the largest chunk.
const MOST_CLASSES: usize = 63;

/// Items that are not there today must not be ruinous, so the classes go on to this many times the
/// largest that is.
const HEADROOM: u32 = 16;
/// Settings are judged on the items as they are and this many percent larger, or they would fit a
/// common size to the byte and lose all that when it changed.
const DRIFT: u32 = 3;
const LARGEST_LEAST: u32 = 32 << 10;

/// memcached's `-f` and `-n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// Each class's chunk against the one before, in hundredths.
    pub hundredths: u32,
    /// The room for a key and a value in the smallest.
    pub least: u32,
}

/// How some items lie in some classes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// From the smallest.
    pub classes: Vec<Class>,
}

/// One slab class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// The size of its chunks.
    pub chunk: u32,
    /// How many are in use.
    pub chunks: u64,
    /// What the items in them need.
    pub bytes: u64,
    /// How many pages it has.
    pub pages: u64,
}

/// How many pieces there are of each size. Its memory does not depend on their number.
pub(super) struct Sizes {
    largest_chunk: u32,
    items: u64,
    /// A count and the bytes, for each step of size.
    pieces: Vec<(u64, u64)>,
}

/// The same as running totals.
pub(super) struct Totals {
    pub largest_chunk: u32,
    pub items: u64,
    up_to: Vec<(u64, u64)>,
}

impl Growth {
    /// The classes that a server makes.
    pub(super) fn chunks(self, largest: u32) -> Vec<u32> {
        let factor = f64::from(self.hundredths) / 100.0;
        let (mut chunks, mut size) =
            (Vec::with_capacity(MOST_CLASSES), HEADER.saturating_add(self.least));
        while chunks.len() < MOST_CLASSES - 1 && f64::from(size) < f64::from(largest) / factor {
            size = size.next_multiple_of(STEP);
            chunks.push(size);
            size = (f64::from(size) * factor) as u32;
        }
        chunks.push(largest);
        chunks
    }
}

/// As memcached takes them.
impl fmt::Display for Growth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!(
            "-f {}.{:02} -n {}",
            self.hundredths / 100,
            self.hundredths % 100,
            self.least
        ))
    }
}

impl Class {
    /// The bytes of its pages.
    pub fn memory(&self) -> u64 {
        self.pages * PAGE
    }

    /// The bytes of its chunks that are in use.
    pub fn taken(&self) -> u64 {
        self.chunks * u64::from(self.chunk)
    }
}

impl Usage {
    /// The bytes of all pages.
    pub fn memory(&self) -> u64 {
        self.classes.iter().map(Class::memory).sum()
    }

    /// What the items need.
    pub fn bytes(&self) -> u64 {
        self.classes.iter().map(|class| class.bytes).sum()
    }

    /// The part of the pages that holds no item's bytes.
    pub fn waste(&self) -> f64 {
        self.unused_of(self.memory())
    }

    /// The same, of the chunks that are in use.
    pub fn chunk_waste(&self) -> f64 {
        self.unused_of(self.classes.iter().map(Class::taken).sum())
    }

    fn unused_of(&self, bytes: u64) -> f64 {
        bytes.saturating_sub(self.bytes()) as f64 / bytes.max(1) as f64
    }
}

impl Sizes {
    pub fn new(largest_chunk: u32) -> Self {
        let largest_chunk = largest_chunk.clamp(1024, PAGE as u32).next_multiple_of(STEP);
        Self { largest_chunk, items: 0, pieces: vec![(0, 0); (largest_chunk / STEP) as usize + 1] }
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    pub fn add(&mut self, size: u32) {
        self.items += 1;
        if size <= self.largest_chunk {
            return self.add_pieces(size, 1, size);
        }
        let (rest, link) = (size - (CHAIN_HEAD - HEADER), self.largest_chunk - HEADER);
        self.add_pieces(CHAIN_HEAD, 1, size - rest);
        self.add_pieces(self.largest_chunk, rest / link, link);
        self.add_pieces(rest % link + HEADER, u32::from(rest % link > 0), rest % link);
    }

    fn add_pieces(&mut self, size: u32, count: u32, bytes_each: u32) {
        let (pieces, bytes) = &mut self.pieces[size.div_ceil(STEP) as usize];
        *pieces += u64::from(count);
        *bytes += u64::from(count) * u64::from(bytes_each);
    }

    pub fn finish(self) -> Totals {
        let Self { largest_chunk, items, pieces: mut up_to } = self;
        for at in 1..up_to.len() {
            up_to[at] = (up_to[at - 1].0 + up_to[at].0, up_to[at - 1].1 + up_to[at].1);
        }
        Totals { largest_chunk, items, up_to }
    }
}

impl Totals {
    /// `chunks` rise, and end with the largest.
    pub fn usage(&self, chunks: &[u32]) -> Usage {
        Usage { classes: self.classes(chunks, 0).collect() }
    }

    /// With each piece `drift` percent larger.
    fn classes(&self, chunks: &[u32], drift: u32) -> impl Iterator<Item = Class> {
        let mut below = (0, 0);
        chunks.iter().map(move |&chunk| {
            let fits =
                if chunk == self.largest_chunk { chunk } else { chunk * 100 / (100 + drift) };
            let up_to = self.up_to[(fits / STEP) as usize];
            let (chunks, bytes) = (up_to.0 - below.0, up_to.1 - below.1);
            below = up_to;
            Class { chunk, chunks, bytes, pages: chunks.div_ceil(PAGE / u64::from(chunk)) }
        })
    }

    /// The size that this part of all pieces are within.
    fn quantile(&self, part: f64) -> u32 {
        let rank = (self.up_to[self.up_to.len() - 1].0 as f64 * part).ceil() as u64;
        self.up_to.partition_point(|(pieces, _)| *pieces < rank) as u32 * STEP
    }

    /// Tries every factor from 1.01 to 2, with every smallest chunk up to a little over the median.
    pub fn advise(&self) -> Option<Advice> {
        let reach = self.quantile(1.0).saturating_mul(HEADROOM);
        let most_least = (self.quantile(0.5) * (100 + DRIFT) / 100).clamp(HEADER, LARGEST_LEAST);
        let mut best = None;
        for hundredths in (101..=200).rev().filter(|_| self.items > 0) {
            for least in (STEP..=most_least).step_by(STEP as usize) {
                let growth = Growth { hundredths, least };
                let chunks = growth.chunks(self.largest_chunk);
                let Some(&[last_step, _]) = chunks.last_chunk() else { continue };
                let is_whole = last_step >= self.largest_chunk / 2 || chunks.len() < MOST_CLASSES;
                if is_whole || last_step >= reach {
                    let both = || self.classes(&chunks, 0).chain(self.classes(&chunks, DRIFT));
                    let cost = both().fold((0, 0), |(pages, taken), class| {
                        (pages + class.pages, taken + class.taken())
                    });
                    if best.is_none_or(|(lowest, _, _)| cost < lowest) {
                        best = Some((cost, growth, (!is_whole).then_some(last_step)));
                    }
                }
            }
        }
        let (_, growth, fits_up_to) = best?;
        Some(Advice { growth, usage: self.usage(&growth.chunks(self.largest_chunk)), fits_up_to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_is_lost_and_no_class_holds_more_than_its_pages() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (mut sizes, most) = (Sizes::new(512 << 10), 1 << random.u32(7..24));
            let all = Vec::from_iter((0..500).map(|_| random.u32(60..most)));
            all.iter().for_each(|size| sizes.add(*size));
            let growth = Growth { hundredths: random.u32(101..300), least: random.u32(1..2000) };
            let usage = sizes.finish().usage(&growth.chunks(512 << 10));

            assert_eq!(usage.bytes(), all.iter().map(|size| u64::from(*size)).sum::<u64>());
            assert!(
                usage
                    .classes
                    .iter()
                    .all(|class| class.bytes <= class.taken() && class.taken() <= class.memory())
            );
        }
    }

    #[test]
    fn advice_leaves_room_for_items_that_grow_and_for_far_larger_ones() {
        let mut sizes = Sizes::new(512 << 10);
        (0..1_000_000).for_each(|_| sizes.add(1200));
        let Advice { usage, fits_up_to, .. } = sizes.finish().advise().unwrap();

        for size in [1200, 1236] {
            let chunk = usage.classes.iter().find(|class| class.chunk >= size).unwrap().chunk;
            assert!(chunk < size * 105 / 100, "{size} takes {chunk}");
        }
        assert!(fits_up_to.is_none_or(|size| size >= 16 * 1200));
    }
}
