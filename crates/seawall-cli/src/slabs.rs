//! `seawall slabs`.

use std::fmt::Write;

use anyhow::Result;
use seawall_remote::slabs::{self, Class, Growth, Survey, Usage};
use serde_json::{Value, json};

use crate::output::{Output, bytes, counted, progress};

const BAR_WIDTH: u64 = 40;

#[derive(clap::Args)]
#[command(after_help = "\
It reads the size of every item, and changes nothing on the server. The advice is for the items that
are there, so run it when the cache is warm.

Example:
  seawall slabs memcached://127.0.0.1:11211")]
pub struct Args {
    /// One memcached, not a proxy
    url: String,
}

pub async fn run(Args { url }: Args, output: Output) -> Result<()> {
    let bar = progress("{wide_bar} {human_pos} of {human_len} items, {eta} left");
    let show = |read, expected: u64| {
        bar.set_length(expected.max(read));
        bar.set_position(read);
    };
    let survey = slabs::survey(&url, show).await?;
    drop(bar);
    Ok(output.print(to_json(&survey), || to_text(&survey))?)
}

fn in_use(usage: &Usage) -> impl Iterator<Item = &Class> {
    usage.classes.iter().filter(|class| class.pages > 0)
}

fn to_json(Survey { items, growth, now, restarted, better }: &Survey) -> Value {
    let layout = |growth: &Growth, usage: &Usage| {
        let class = |Class { chunk, chunks, bytes, pages }: &Class| json!({ "chunk_size": chunk, "used_chunks": chunks, "item_bytes": bytes, "pages": pages });
        json!({
            "growth_factor": f64::from(growth.hundredths) / 100.0,
            "min_chunk": growth.least,
            "memory_bytes": usage.memory(),
            "waste": usage.waste(),
            "chunk_waste": usage.chunk_waste(),
            "classes": Vec::from_iter(in_use(usage).map(class)),
        })
    };
    json!({
        "items": items,
        "item_bytes": now.bytes(),
        "now": layout(growth, now),
        "restarted": layout(growth, restarted),
        "recommended": better.as_ref().map(|better| layout(&better.growth, &better.usage)),
        "recommended_up_to_bytes": better.as_ref().and_then(|better| better.fits_up_to),
    })
}

fn to_text(Survey { items, growth, now, restarted, better }: &Survey) -> String {
    if *items == 0 {
        return "The server holds no items. Run this again when the cache is warm.".into();
    }
    let mut text = format!("{} need {}.\n\n", counted(*items, "item", "items"), bytes(now.bytes()));
    _ = writeln!(
        text,
        "{:>8} {:>10} {:>10} {:>7}  # items  - lost in their chunks  . free",
        "chunk", "in use", "memory", "waste"
    );
    let most = in_use(now).map(Class::memory).max().unwrap_or(1);
    for class in in_use(now) {
        let width = |bytes: u64| ((bytes * BAR_WIDTH + most / 2) / most) as usize;
        let [used, taken, all] = [class.bytes, class.taken(), class.memory()].map(width);
        let bar = [
            "#".repeat(used),
            "-".repeat(taken - used),
            ".".repeat(all.max(1).saturating_sub(taken)),
        ]
        .concat();
        let waste = 100.0 - 100.0 * class.bytes as f64 / class.memory() as f64;
        _ = writeln!(
            text,
            "{:>8} {:>10} {:>10} {waste:>6.1}%  {bar}",
            class.chunk,
            class.chunks,
            bytes(class.memory())
        );
    }

    _ = writeln!(text, "\n{:32} {:>10} {:>7} {:>16}", "", "memory", "waste", "within chunks");
    let recommended = better.as_ref().map(|better| ("recommended", &better.growth, &better.usage));
    let again = (restarted.memory() < now.memory()).then_some(("restarted", growth, restarted));
    for (name, growth, usage) in
        [Some(("now", growth, now)), again, recommended].into_iter().flatten()
    {
        let (waste, within) = (100.0 * usage.waste(), 100.0 * usage.chunk_waste());
        _ = writeln!(
            text,
            "{name:12} {growth:19} {:>10} {waste:>6.1}% {within:>15.1}%",
            bytes(usage.memory())
        );
    }
    let Some(better) = better else {
        return text + "\nKeep the settings: no others would save a hundredth of the memory.";
    };
    let saved = bytes(now.memory().saturating_sub(better.usage.memory()));
    _ = write!(
        text,
        "\nStart memcached with {} to hold these items in {saved} less. A restart empties it.",
        better.growth
    );
    if let Some(size) = better.fits_up_to {
        _ = write!(
            text,
            "\nAn item of over {} would then take the largest chunk; none is near that now.",
            bytes(size.into())
        );
    }
    text
}
