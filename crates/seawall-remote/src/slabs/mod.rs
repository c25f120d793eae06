//! How much of a memcached's memory its slab classes waste, and which would waste less.

mod model;

use std::collections::BTreeMap;

use self::model::Sizes;
pub use self::model::{Class, Growth, Usage};
use crate::checkup::in_time;
use crate::fault::Fault;
use crate::store::Facts;

/// What a server holds, and what other settings would make of that.
#[derive(Clone, Debug)]
pub struct Survey {
    /// How many items it listed.
    pub items: u64,
    /// Its settings.
    pub growth: Growth,
    /// Its classes, with the pages that they have now.
    pub now: Usage,
    /// The same items after a restart with the same settings, which frees pages that have emptied.
    pub restarted: Usage,
    /// `None` unless other settings would save at least a hundredth of the memory.
    pub better: Option<Advice>,
}

/// Settings that would waste less.
#[derive(Clone, Debug)]
pub struct Advice {
    /// What to start the server with.
    pub growth: Growth,
    /// How the items would then lie.
    pub usage: Usage,
    /// If the classes would run out early, the size above which any item takes the largest chunk.
    pub fits_up_to: Option<u32>,
}

/// Reads the size of each item of the memcached at `url`. `progress` is told how many it has read, and
/// about how many there are.
///
/// # Errors
/// [`Fault::Refused`] if that is no memcached, or one that will not list its items.
pub async fn survey(url: &str, mut progress: impl FnMut(u64, u64)) -> Result<Survey, Fault> {
    let store = crate::open(url)?;
    let node = in_time(store.layout()).await?.nodes.remove(0);
    let connection = in_time(store.connect(&node, None)).await?;
    let Facts::Memcached(fields) = in_time(connection.facts()).await? else {
        return Err(Fault::refused(format!(
            "{node} is Redis or a proxy: give the URL of one memcached"
        )));
    };
    let lacking = |name| Fault::refused(format!("{node} does not tell its {name}"));
    let number = |name| {
        fields.get(name).and_then(|text| text.parse::<f64>().ok()).ok_or_else(|| lacking(name))
    };
    let growth = Growth {
        hundredths: (number("growth_factor")? * 100.0).round() as u32,
        least: number("chunk_size")? as u32,
    };

    let (mut sizes, expected) =
        (Sizes::new(number("slab_chunk_max")? as u32), number("curr_items")?);
    let mut pages = connection.sizes();
    while let Some(page) = crate::router::next_page(&mut pages).await? {
        page.into_iter().for_each(|size| sizes.add(size));
        progress(sizes.items(), expected as u64);
    }

    let sizes = sizes.finish();
    let (restarted, pages) =
        (sizes.usage(&growth.chunks(sizes.largest_chunk)), pages_by_chunk(&fields));
    let mut chunks =
        Vec::from_iter(pages.keys().copied().filter(|chunk| *chunk < sizes.largest_chunk));
    chunks.push(sizes.largest_chunk);
    let mut now = sizes.usage(&chunks);
    for class in &mut now.classes {
        class.pages = class.pages.max(pages.get(&class.chunk).copied().unwrap_or(0));
    }
    let better = sizes
        .advise()
        .filter(|advice| advice.usage.memory() as f64 <= 0.99 * restarted.memory() as f64);
    Ok(Survey { items: sizes.items, growth, now, restarted, better })
}

/// From the lines `N:chunk_size` and `N:total_pages`.
fn pages_by_chunk(fields: &BTreeMap<String, String>) -> BTreeMap<u32, u64> {
    let class = |(name, chunk): (&String, &String)| {
        let pages = fields.get(&format!("{}:total_pages", name.strip_suffix(":chunk_size")?))?;
        Some((chunk.parse().ok().filter(|chunk| *chunk > 0)?, pages.parse().ok()?))
    };
    fields.iter().filter_map(class).collect()
}
