//! Reads `seawall.toml`, which the library, the proxy and the follower share. Each takes its own sections.

mod pools;
mod table;
pub mod value;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use toml::de::DeTable;
pub use toml::de::DeValue as Value;

pub use self::pools::{Declared, Servers};
use self::table::Source;
pub use self::table::{Place, Table, plain, suggest, warn_of_slip};

const LARGEST: usize = 1 << 20;
const SECTIONS: [&str; 6] = ["remote", "pool", "origin", "cache", "proxy", "follow"];

/// What is wrong with a file, and where. It quotes no value, as one may be a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

/// A file of settings as text.
///
/// # Errors
/// If it cannot be read, is not UTF-8 or is over 1 MiB.
pub fn text(path: &Path) -> Result<String, Mistake> {
    let mut text = String::new();
    let file = std::fs::File::open(path);
    let cause = match file.and_then(|file| file.take(LARGEST as u64 + 1).read_to_string(&mut text))
    {
        Ok(..=LARGEST) => return Ok(text),
        Ok(_) => "it is over 1 MiB".into(),
        Err(cause) => cause.to_string(),
    };
    Err(Mistake(format!("{} cannot be read: {cause}", path.display())))
}

/// Parses a file, and has `take` read the sections that it knows.
///
/// # Errors
/// The first mistake, be it a section that no part of Seawall knows.
pub fn read<T>(
    path: &Path,
    take: impl FnOnce(&mut Table<'_>) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let source = Arc::new(Source { path: path.into(), text: text(path)? });
    let place = |offset| Place { source: source.clone(), offset };
    let document = DeTable::parse(&source.text).map_err(|fault| {
        place(fault.span().map_or(0, |span| span.start))
            .error(format_args!("this is not TOML: {}", fault.message()))
    })?;
    let whole = || Table::new("the file".into(), place(0), document.get_ref());
    let mut sections = whole()?;
    sections.skip(&SECTIONS);
    sections.finish()?;
    take(&mut whole()?)
}
