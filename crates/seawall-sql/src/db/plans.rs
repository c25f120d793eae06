//! Remembers what each statement reads and writes, so that it is parsed once.
//!
//! The catalog is itself a cached entry, with a tag that every change of schema invalidates.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Cache, Loaded, Seawall};
use seawall_local::Sweeper;
use sha2::{Digest, Sha256};
use sqlx::SqlStr;

use super::backend::{Backend, facts};
use super::{Db, Error};
use crate::catalog::facts::queries;
use crate::catalog::{Catalog, Effect};
use crate::reason::Reason;
use crate::statement::{Outline, shape};
use crate::tags;

const MOST_BYTES: usize = 32 << 20;
/// How long a change of schema can go unseen if no wrapper or follower tells of it.
const CATALOG_TTL: Duration = Duration::from_secs(60);
const LONGEST_OUTAGE: Duration = Duration::from_secs(86_400);

pub struct Plans {
    known: seawall_local::Cache<Box<str>, Arc<Plan>>,
    /// One entry, under `identity`.
    catalogs: Cache<String, Catalog>,
    identity: String,
    /// The names of the temporary tables that have been made on connections still in the pool.
    temporary: Mutex<BTreeSet<String>>,
    /// How many those are.
    temporaries: AtomicU64,
}

pub struct Plan {
    pub sql: SqlStr,
    pub outline: Arc<Outline>,
    /// Of what the rest was worked out from, or 0 if it has not been.
    edition: u64,
    pub read: Result<Arc<Read>, Reason>,
    pub effect: Arc<Effect>,
    /// Of the statement.
    pub hash: u64,
}

pub struct Read {
    /// Stands for the database's identity and for `tables`. With the latter in the key, rows that
    /// were tagged by an old catalog are not found under a new one.
    pub scope: String,
    pub tables: BTreeSet<String>,
}

impl Plan {
    /// For another statement of the same shape.
    fn with_text(&self, sql: &SqlStr) -> Self {
        let (outline, read, effect) =
            (self.outline.clone(), self.read.clone(), self.effect.clone());
        // A clone shares its text with further clones.
        Self { sql: sql.clone(), outline, edition: self.edition, read, effect, hash: hash(sql) }
    }
}

fn hash(sql: &SqlStr) -> u64 {
    foldhash::fast::FixedState::default().hash_one(sql)
}

fn digest(of: impl std::fmt::Debug) -> String {
    let digest = Sha256::digest(format!("{of:?}"));
    format!("{:032x}", digest.first_chunk().copied().map_or(0, u128::from_be_bytes))
}

impl Plans {
    pub fn new(wall: &Seawall, name: &str, identity: &[String]) -> Result<Self, seawall::Error> {
        let weight = |_: &_, plan: &Arc<Plan>| 1000 + 2 * plan.sql.as_str().len();
        let known = seawall_local::Cache::weighed(MOST_BYTES, weight).sweeper(Sweeper::manual());
        // Rows that are cached stay within reach while the database is not.
        let catalogs = wall.cache(format!("{name}.catalog")).stale_if_error(LONGEST_OUTAGE);
        Ok(Self {
            known: known.build(),
            catalogs: catalogs.origin(name).build()?,
            identity: digest(identity),
            temporary: Mutex::default(),
            temporaries: AtomicU64::new(0),
        })
    }

    pub fn note_temporary(&self, names: &[String]) {
        let mut temporary = self.temporary.lock();
        temporary.extend(names.iter().cloned());
        self.temporaries.store(temporary.len() as u64, Relaxed);
    }

    #[inline]
    fn edition(&self, catalog: &Catalog) -> u64 {
        catalog.edition.wrapping_add(2 * self.temporaries.load(Relaxed))
    }

    /// Whether `plan` was worked out from the catalog as it now stands.
    #[inline]
    pub fn is_current(&self, plan: &Plan) -> bool {
        self.catalogs.peek(&self.identity, |catalog| self.edition(catalog)) == Some(plan.edition)
    }

    /// Under its shape if it can be, and under its text if a hit depends on that.
    fn remember(&self, plan: Plan) -> Arc<Plan> {
        let plan = Arc::new(plan);
        let shape = shape(plan.sql.as_str()).filter(|_| plan.outline.fits_its_shape());
        match shape.is_none() || plan.read.is_ok() {
            true => self.known.insert(plan.sql.as_str().into(), plan.clone()),
            false => _ = self.known.remove(plan.sql.as_str()),
        }
        shape.into_iter().for_each(|shape| self.known.insert(shape.into(), plan.clone()));
        plan
    }
}

impl<DB: Backend> Db<DB> {
    /// The statement's last plan, which need not be current.
    #[inline]
    pub(super) fn plan(&self, sql: SqlStr) -> Arc<Plan> {
        let known = self.0.plans.known.get(sql.as_str()).filter(|plan| plan.sql == sql);
        known.unwrap_or_else(|| self.parse(&sql))
    }

    #[cold]
    fn parse(&self, sql: &SqlStr) -> Arc<Plan> {
        let plans = &self.0.plans;
        if let Some(like) = shape(sql.as_str()).and_then(|shape| plans.known.get(&*shape)) {
            let plan = like.with_text(sql);
            return if plan.read.is_ok() { plans.remember(plan) } else { Arc::new(plan) };
        }
        let outline = Arc::new(Outline::of(sql.as_str(), DB::DIALECT));
        let (read, effect, hash) = (Err(Reason::Unparsed), Arc::default(), hash(sql));
        plans.remember(Plan { sql: sql.clone(), outline, edition: 0, read, effect, hash })
    }

    pub(super) async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        let (plans, database) = (&self.0.plans, &self.0.database);
        let load = || async {
            let mut connection = self.0.pool.acquire().await?;
            let facts = facts::<DB>(&mut connection, queries(DB::DIALECT)).await?;
            Ok(Loaded::new(Catalog::new(DB::DIALECT, database, facts)).ttl(CATALOG_TTL))
        };
        let entry = plans.catalogs.entry(&plans.identity).tags(|| vec![tags::schema(database)]);
        entry.read(load).await?.value.ok_or(Error::Invalid("the catalog's entry is empty".into()))
    }

    /// A current plan for the same statement.
    pub(super) async fn replan(&self, old: &Arc<Plan>) -> Result<Arc<Plan>, Error> {
        let (catalog, plans) = (self.catalog().await?, &self.0.plans);
        let (edition, sql, outline) =
            (plans.edition(&catalog), old.sql.clone(), old.outline.clone());
        if edition == old.edition {
            return Ok(old.clone());
        }
        let effect = Arc::new(catalog.effect(&outline));
        let tables = match outline.is_write() {
            true => Err(Reason::Write),
            false => catalog.reads(&outline, &plans.temporary.lock()),
        };
        let read = tables
            .map(|tables| Arc::new(Read { scope: digest((&plans.identity, &tables)), tables }));
        if let (Err(reason), false) = (&read, outline.is_write()) {
            tracing::debug!(%reason, sql = sql.as_str(), "a statement is not cached");
        }
        Ok(plans.remember(Plan { sql, outline, edition, read, effect, hash: old.hash }))
    }
}
