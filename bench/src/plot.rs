//! Draws the ratios in a page's tables, so that a plot never differs from its figures.

use std::path::Path;

use anyhow::{Context, Result};
use svg::Document;
use svg::node::element::{Circle, Line, Rectangle, Text};

const WIDTH: f64 = 960.0;
const LINE: f64 = 18.0;
/// Where a ratio of 1 is, and how far it is from there to one of 10.
const LEVEL: f64 = 700.0;
const DECADE: f64 = 115.0;
const MARKS: [f64; 6] = [0.01, 0.1, 1.0, 2.0, 10.0, 100.0];

/// A table's title has no ratios.
struct Row {
    label: String,
    ratios: Vec<f64>,
}

/// Writes a file beside `page`, with its name.
pub fn draw(page: &Path) -> Result<()> {
    let text = std::fs::read_to_string(page).with_context(|| page.display().to_string())?;
    let rows = rows(&text);
    let height = LINE * (rows.len() as f64 + 3.0);
    let x = |ratio: f64| (LEVEL + DECADE * ratio.clamp(0.01, 150.0).log10()).round();
    let text = |words: &str, x: f64, y: f64| Text::new(words).set("x", x).set("y", y + 4.0);
    let mut plot = Document::new()
        .set("viewBox", (0, 0, WIDTH, height))
        .set("style", "font: 12px sans-serif")
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text("Times as fast as the other, with a dot for each cell", 8.0, LINE));
    for mark in MARKS {
        let line = Line::new().set("x1", x(mark)).set("x2", x(mark)).set("y1", 1.5 * LINE);
        plot = plot
            .add(line.set("y2", height).set("stroke", if mark == 1.0 { "#555" } else { "#ddd" }))
            .add(text(&format!("{mark}×"), x(mark), LINE).set("text-anchor", "middle"));
    }
    for (at, Row { label, ratios }) in rows.iter().enumerate() {
        let y = LINE * (at as f64 + 2.5);
        plot = plot.add(match ratios[..] {
            [] => text(label, 8.0, y).set("font-weight", "bold"),
            _ => text(label, 20.0, y),
        });
        for &ratio in ratios {
            let dot = Circle::new().set("cx", x(ratio)).set("cy", y).set("r", 4);
            plot = plot.add(dot.set("fill", if ratio < 1.0 { "#d1620099" } else { "#1f6fd099" }));
        }
    }
    Ok(svg::save(page.with_extension("svg"), &plot)?)
}

/// Those of the tables that the benchmarks print, less their means.
fn rows(page: &str) -> Vec<Row> {
    let mut all = Vec::new();
    for section in page.split("\n### ").skip(1) {
        let (title, rest) = section.split_once('\n').unwrap_or_default();
        let has_means = rest.contains("| geometric mean |");
        let mut title = Some(Row { label: title.into(), ratios: Vec::new() });
        for line in rest.trim_start().lines().take_while(|line| line.starts_with('|')) {
            let mut cells = line.split('|').skip(1).map(str::trim);
            let label = cells.next().unwrap_or_default().replace(['*', '`'], "");
            let ratio = |cell: &str| cell.strip_suffix('×')?.rsplit(' ').next()?.parse().ok();
            let mut ratios = Vec::from_iter(cells.filter_map(ratio));
            ratios.truncate(ratios.len().saturating_sub(has_means.into()));
            if !ratios.is_empty() {
                all.extend(title.take().into_iter().chain([Row { label, ratios }]));
            }
        }
    }
    all
}
