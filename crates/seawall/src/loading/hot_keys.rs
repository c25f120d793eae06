//! The file of a cache's hottest keys: a line that names the format, then a key a line, in JSON.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::Shared;
use crate::cache::{Key, Value};
use crate::error::Error;
use crate::readiness::Unready;

const HEADER: &str = "# seawall hot keys, format 1";
const MOST_KEYS: usize = 100_000;
const MOST_BYTES: usize = 64 << 20;

/// A key's serde, where the cache's type does not say that it has any.
pub(crate) struct KeyLines<K> {
    write: fn(&K) -> serde_json::Result<String>,
    read: fn(&str) -> serde_json::Result<K>,
}

impl<K: Serialize + DeserializeOwned> KeyLines<K> {
    pub fn new() -> Self {
        Self { write: |key| serde_json::to_string(key), read: |line| serde_json::from_str(line) }
    }
}

impl<K> KeyLines<K> {
    /// Replaces the file in one step, so that a crash leaves the old list or the new one.
    fn save(&self, path: &Path, keys: &[K]) -> io::Result<()> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        std::fs::create_dir_all(&folder)?;
        let mut file = BufWriter::new(NamedTempFile::new_in(folder)?);
        let mut room = MOST_BYTES - HEADER.len() - 1;
        writeln!(file, "{HEADER}")?;
        for key in keys {
            let line = (self.write)(key)?;
            let Some(left) = room.checked_sub(line.len() + 1) else { break };
            room = left;
            writeln!(file, "{line}")?;
        }
        let file = file.into_inner()?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    /// The keys, and the first fault, if some lines were not keys.
    fn open(&self, path: &Path) -> io::Result<(Vec<K>, Option<String>)> {
        let mut text = String::new();
        if File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_string(&mut text)? > MOST_BYTES {
            return Err(io::Error::other("it is over 64 MiB"));
        }
        let (mut keys, mut fault) = (Vec::new(), None);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match (self.read)(line) {
                Ok(key) => keys.push(key),
                Err(_) => {
                    _ = fault
                        .get_or_insert(format!("line {number} is not the JSON of this cache's key"))
                }
            }
        }
        Ok((keys, fault))
    }
}

impl<K: Key, V: Value, E: Send + Sync + 'static> Shared<K, V, E> {
    fn key_file(&self) -> Option<(&KeyLines<K>, &Path)> {
        self.key_lines.as_ref().zip(self.settings.hot_keys.as_deref())
    }

    /// Warms the saved keys. A list that cannot be read only makes for a colder start.
    pub(super) async fn restore(self: Arc<Self>, _unready: Unready) {
        let shared = self.clone();
        let open = move || {
            let Some((lines, path)) = shared.key_file() else { return Vec::new() };
            let (keys, fault) = lines.open(path).unwrap_or_else(|error| {
                (Vec::new(), (error.kind() != io::ErrorKind::NotFound).then(|| error.to_string()))
            });
            if let Some(fault) = fault {
                shared.report_listing(format!("{}: {fault}", path.display()));
            }
            keys
        };
        let keys = tokio::task::spawn_blocking(open).await.unwrap_or_default();
        let _kept_as_the_last_error = self.warm(stream::iter(keys).map(Ok)).await;
        self.may_save.store(true, Relaxed);
    }

    /// Does nothing until the saved list has been warmed, which would otherwise be cut short.
    pub(super) fn save_hot_keys(&self) -> Result<(), Error> {
        let Some((lines, path)) = self.key_file().filter(|_| self.may_save.load(Relaxed)) else {
            return Ok(());
        };
        let mut hottest = Vec::new();
        let cut = |keys: &mut Vec<(K, u8)>| {
            keys.sort_by_key(|(_, heat)| Reverse(*heat));
            keys.truncate(MOST_KEYS);
        };
        self.engine.local.values.for_each(|key, _, _, heat| {
            hottest.push((key.clone(), heat));
            if hottest.len() == 2 * MOST_KEYS {
                cut(&mut hottest);
            }
        });
        cut(&mut hottest);
        let keys: Vec<_> = hottest.into_iter().map(|(key, _)| key).collect();
        // After an outage or a long drain the old list is still the better guess.
        if keys.is_empty() {
            return Ok(());
        }
        lines
            .save(path, &keys)
            .map_err(|error| Error::NotSaved(format!("{}: {error}", path.display())))
    }
}
