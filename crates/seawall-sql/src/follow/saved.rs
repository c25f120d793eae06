//! A follower's position as it is kept in the remote tier. It is a stored format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::setup::Setup;

/// A place in one kind of log.
pub trait Position: Clone + PartialEq + Display + FromStr + Send + Sync + 'static {
    /// Whether all that is before `other` is before this too.
    fn covers(&self, other: &Self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved<P> {
    /// Tells a failover from a restart.
    pub server: String,
    pub position: P,
    /// What shows a change that the log does not. In MySQL, which file the position is in. In
    /// PostgreSQL, a digest of each rule's table, and under the empty name one of the whole database.
    pub marks: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    saved: Saved<String>,
}

impl<P: Position> Saved<P> {
    pub fn is_past(&self, other: &Self) -> bool {
        self.server == other.server && !other.position.covers(&self.position)
    }

    pub fn to_text(&self) -> String {
        let Self { server, position, marks } = self.clone();
        let saved = Saved { server, position: position.to_string(), marks };
        serde_json::to_string(&Stored { format: 1, saved }).expect("it is all text")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let Stored { format: 1, saved } = serde_json::from_str(text).ok()? else { return None };
        let Saved { server, position, marks } = saved;
        Some(Self { server, position: position.parse().ok()?, marks })
    }
}

/// What a position is kept under. With other rules nothing has been applied, so they get another.
pub fn name(Setup { url, database, actions, slot, .. }: &Setup) -> String {
    let mut signatures =
        Vec::from_iter(actions.iter().map(|action| action.signature().to_string()));
    signatures.sort_unstable();
    signatures.dedup();
    signatures.extend(slot.clone());
    let digest = Sha256::digest(signatures.join("\n"));
    let digest = digest.first_chunk().copied().map_or(0, u64::from_be_bytes);
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}/{database}:{digest:016x}", url.host_str().unwrap_or_default())
}
