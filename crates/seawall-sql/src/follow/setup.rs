//! A follower's settings, once they have been checked.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use seawall::Seawall;
use url::Url;

use super::attached::Attached;
use super::cell::RowKey;
use super::changes::Changes;
use super::log::Followed;
use super::rule::{Action, Target};
use super::watch::Kinds;
use super::{FollowError, Follower};

const LONGEST_LAG: Duration = Duration::from_secs(3600);

pub struct Setup {
    pub wall: Seawall,
    pub url: Url,
    pub database: String,
    pub slot: Option<String>,
    pub publication: Option<String>,
    pub replica_lag: Duration,
    pub actions: Vec<Action>,
    pub attached: HashMap<String, Arc<dyn Attached>>,
}

/// An error is the end of a sentence, and quotes nothing.
pub fn parse_url(url: &str) -> Result<(Url, String), String> {
    let example = "as in mysql://user@host:3306/database or postgres://user@host:5432/database";
    let escape = "a password needs %XX for any of @ / ? # %";
    let mut url =
        Url::parse(url.trim()).map_err(|cause| format!("is no URL ({cause}); {escape}"))?;
    if url.fragment().is_some()
        || url.path().contains('@')
        || url.query().is_some_and(|query| query.contains('@') && !query.contains('='))
    {
        return Err(format!("is ambiguous; {escape}"));
    }
    let _either_way = url.set_scheme(&url.scheme().to_lowercase());
    let database =
        percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy().into_owned();
    match url.scheme() {
        "mysql" | "mariadb" | "postgres" | "postgresql" if !database.is_empty() => {
            Ok((url, database))
        }
        _ => Err(format!("must name a kind of server and a database, {example}")),
    }
}

/// Of a slot or a publication, both of which go into commands as they are.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let fits =
        is_plain && name.len() < 64 && name.starts_with(|letter: char| !letter.is_ascii_digit());
    fits.then_some(()).ok_or("takes up to 63 of a-z, 0-9 and _, and no digit first".into())
}

impl Setup {
    pub fn new(follower: Follower) -> Followed<Self> {
        let Follower { wall, url, slot, publication, replica_lag, rules, attached } = follower;
        let wrong = FollowError::Config;
        let (url, database) = parse_url(&url).map_err(|fault| wrong(format!("the URL {fault}")))?;
        for name in slot.iter().chain(&publication) {
            check_name(name).map_err(|fault| wrong(format!("a slot or a publication {fault}")))?;
        }
        if replica_lag > LONGEST_LAG {
            return Err(wrong("`replica_lag` is at most an hour".into()));
        }
        let actions = rules.into_iter().map(|rule| rule.actions).collect::<Result<Vec<_>, _>>();
        let actions = actions.map_err(wrong)?.concat();
        for action in actions.iter().filter(|_| wall.remote_status().is_none()) {
            let fault = match &action.target {
                Target::Cache { name, .. } if !attached.contains_key(name) => {
                    format!("give the follower the cache {name:?} with `cache` or `loading_cache`")
                }
                Target::Plain(_) => "there is no server to `delete` from".into(),
                _ => continue,
            };
            return Err(wrong(format!("the instance has no remote tier, so {fault}")));
        }
        Ok(Self { wall, url, database, slot, publication, replica_lag, actions, attached })
    }

    /// An option in the URL, under any of its spellings.
    pub fn option(&self, names: &[&str]) -> Option<String> {
        let mut options = self.url.query_pairs();
        options.find(|(name, _)| names.contains(&&**name)).map(|(_, value)| value.into())
    }

    /// Every action.
    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.actions.len()
    }

    /// The end of a sentence that names the tables of `actions`.
    pub fn concerning(&self, actions: &[usize]) -> String {
        let tables =
            BTreeSet::from_iter(actions.iter().map(|action| &*self.actions[*action].table));
        match Vec::from_iter(tables).join(", ") {
            none if none.is_empty() => ", which concerns cached queries and no rule".into(),
            tables => format!(", which concerns cached queries and the rules for {tables}"),
        }
    }

    /// Refuses rules that do not fit at the first start. Afterwards it only says so.
    pub fn check(&self, kinds: &Kinds, is_first: bool) -> Followed<()> {
        for (action, kinds) in self.actions.iter().zip(kinds) {
            let Err(fault) = kinds else { continue };
            let fault = format!("the rule for {:?} does not fit: {fault}", action.table);
            if is_first {
                return Err(FollowError::Config(fault));
            }
            tracing::warn!(
                "{fault}; until it does, each of its changes that is logged invalidates broadly"
            );
        }
        Ok(())
    }

    fn attached(&self, action: &Action) -> Option<&dyn Attached> {
        let Target::Cache { name, .. } = &action.target else { return None };
        self.attached.get(name).map(|cache| &**cache)
    }

    /// Whether the action's cache has a loader here.
    pub fn loads(&self, action: &Action) -> bool {
        self.attached(action).is_some_and(|cache| cache.warm(&[]).is_some())
    }

    pub fn keys<'c>(&'c self, action: usize, changes: &'c Changes) -> Vec<RowKey<'c>> {
        let Target::Cache { fields, .. } = &self.actions[action].target else { return Vec::new() };
        changes
            .keys
            .get(&action)
            .into_iter()
            .flatten()
            .map(|cells| RowKey { cells, fields })
            .collect()
    }

    /// Loads the keys among `changes`, and returns how many.
    pub async fn warm(&self, changes: &Changes) -> Followed<u64> {
        let mut count = 0;
        for action in changes.keys.keys() {
            let keys = self.keys(*action, changes);
            if let Some(warming) =
                self.attached(&self.actions[*action]).and_then(|cache| cache.warm(&keys))
            {
                count += warming.await.map_err(|cause| FollowError::Unloaded(cause.to_string()))?;
            }
        }
        Ok(count)
    }
}
