//! Results as Markdown, for the drills and the benchmarks.

/// Prints a table whose first column is labels and whose others are figures.
pub fn print(title: &str, header: impl IntoIterator<Item = impl ToString>, rows: &[Vec<String>]) {
    let header: Vec<String> = header.into_iter().map(|cell| cell.to_string()).collect();
    println!("### {title}\n");
    println!("| {} |", header.join(" | "));
    println!("|---|{}", "--:|".repeat(header.len() - 1));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
    println!();
}

/// A label followed by its cells.
pub fn row(label: impl ToString, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    std::iter::once(label.to_string()).chain(cells).collect()
}
