//! Remembers what each statement reads and writes, so that it is parsed once.
//!
//! The catalog is itself a cached entry, with a tag that every change of schema invalidates.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use seawall::{Cache, Loaded, Seawall};
use seawall_local::Sweeper;
use sha2::{Digest, Sha256};
use sqlx::{Pool, SqlStr};

use super::Error;
use super::backend::{Backend, facts};
use crate::catalog::facts::queries;
use crate::catalog::{Catalog, Effect};
use crate::reason::Reason;
use crate::statement::{Outline, Reach, shape};
use crate::tags;

const MOST_BYTES: usize = 32 << 20;
/// How long a change of schema can go unseen if no wrapper or follower tells of it.
const CATALOG_TTL: Duration = Duration::from_secs(60);
/// For so long after that, one caller reads it again and the others go on.
const CATALOG_GRACE: Duration = Duration::from_secs(30);
const LONGEST_OUTAGE: Duration = Duration::from_secs(86_400);

pub struct Plans {
    /// By text, and by shape.
    known: seawall_local::Cache<String, Arc<Plan>>,
    catalogs: Catalogs,
    /// The last that was read, for when there can be no waiting for another.
    catalog: Mutex<Arc<Catalog>>,
    /// The names of the temporary tables that have been made.
    temporary: RwLock<BTreeSet<String>>,
    /// How many those are.
    temporaries: AtomicU64,
}

struct Catalogs {
    /// One entry, under `identity`.
    cache: Cache<String, Catalog>,
    identity: String,
    database: String,
}

pub struct Plan {
    pub sql: SqlStr,
    /// Of `sql`.
    pub hash: u64,
    pub meaning: Arc<Meaning>,
}

/// What the statements of one shape do, by one catalog.
pub struct Meaning {
    pub outline: Arc<Outline>,
    edition: u64,
    /// The tags of the tables that it reads, as far as those are known.
    pub tables: BTreeSet<String>,
    /// Why it cannot be cached.
    pub doubt: Option<Reason>,
    /// Stands for the database's identity and for `tables`. With the latter in the key, rows that
    /// were tagged by an old catalog are not found under a new one.
    pub scope: String,
    pub effect: Effect,
}

fn digest(of: impl std::fmt::Debug) -> String {
    let digest = Sha256::digest(format!("{of:?}"));
    format!("{:032x}", digest.first_chunk().copied().map_or(0, u128::from_be_bytes))
}

impl Plan {
    fn new(sql: &SqlStr, meaning: Arc<Meaning>) -> Arc<Self> {
        let hash = foldhash::fast::FixedState::default().hash_one(sql);
        // A clone shares its text with further clones.
        Arc::new(Self { sql: sql.clone(), hash, meaning })
    }
}

impl Catalogs {
    async fn read<DB: Backend>(&self, pool: &Pool<DB>) -> Result<Arc<Catalog>, Error> {
        let load = || async {
            let facts = facts::<DB>(&mut *pool.acquire().await?, queries(DB::DIALECT)).await?;
            Ok(Loaded::new(Catalog::new(DB::DIALECT, &self.database, facts)).ttl(CATALOG_TTL))
        };
        let entry = self.cache.entry(&self.identity).tags(|| vec![tags::schema(&self.database)]);
        entry.read(load).await?.value.ok_or(Error::Invalid("the catalog's entry is empty".into()))
    }
}

impl Plans {
    /// `identity` starts with the database's name.
    pub async fn new<DB: Backend>(
        wall: &Seawall,
        name: &str,
        identity: &[String],
        pool: &Pool<DB>,
    ) -> Result<Self, Error> {
        // Rows that are cached stay within reach while the database is not.
        let cache = wall.cache(format!("{name}.catalog")).stale_if_error(LONGEST_OUTAGE);
        let cache = cache
            .stale_while_revalidate(CATALOG_GRACE)
            .origin(name)
            .build()
            .map_err(seawall::Error::widen)?;
        let catalogs =
            Catalogs { cache, identity: digest(identity), database: identity[0].clone() };
        let weight = |text: &String, _: &Arc<Plan>| 1000 + 2 * text.len();
        Ok(Self {
            known: seawall_local::Cache::weighed(MOST_BYTES, weight)
                .sweeper(Sweeper::manual())
                .build(),
            catalog: catalogs.read(pool).await?.into(),
            catalogs,
            temporary: RwLock::default(),
            temporaries: AtomicU64::new(0),
        })
    }

    pub fn is_blind(&self) -> bool {
        self.catalog.lock().is_blind
    }

    pub fn note_temporary(&self, names: &[String]) {
        let mut temporary = self.temporary.write();
        temporary.extend(names.iter().cloned());
        self.temporaries.store(temporary.len() as u64, Relaxed);
    }

    #[inline]
    fn edition(&self, catalog: &Catalog) -> u64 {
        catalog.edition.wrapping_add(self.temporaries.load(Relaxed))
    }

    /// Whether `plan` was worked out from the catalog as it now stands.
    #[inline]
    pub fn is_current(&self, plan: &Plan) -> bool {
        let Catalogs { cache, identity, .. } = &self.catalogs;
        cache.peek(identity, |catalog| self.edition(catalog)) == Some(plan.meaning.edition)
    }

    /// The statement's last plan, which need not be current.
    #[inline]
    pub fn get(&self, sql: SqlStr) -> Arc<Plan> {
        let known = self.known.get(sql.as_str()).filter(|plan| plan.sql == sql);
        known.unwrap_or_else(|| self.make(&sql))
    }

    #[cold]
    fn make(&self, sql: &SqlStr) -> Arc<Plan> {
        let Some(like) = shape(sql.as_str()).and_then(|shape| self.known.get(&shape)) else {
            let catalog = self.catalog.lock().clone();
            return self.resolve(
                sql,
                Arc::new(Outline::of(sql.as_str(), catalog.dialect)),
                &catalog,
            );
        };
        let plan = Plan::new(sql, like.meaning.clone());
        // Only a hit is quick enough for finding the shape to show.
        if plan.meaning.doubt.is_none() {
            self.known.insert(sql.as_str().into(), plan.clone());
        }
        plan
    }

    /// Reads the catalog again if it has been invalidated or has expired.
    pub async fn catch_up<DB: Backend>(&self, pool: &Pool<DB>) -> Result<Arc<Catalog>, Error> {
        let catalog = self.catalogs.read(pool).await?;
        self.catalog.lock().clone_from(&catalog);
        Ok(catalog)
    }

    /// The plan for the same statement by `catalog`, or else by the last that was read.
    pub fn renew(&self, old: &Arc<Plan>, catalog: Option<Arc<Catalog>>) -> Arc<Plan> {
        let catalog = catalog.unwrap_or_else(|| self.catalog.lock().clone());
        match self.edition(&catalog) == old.meaning.edition {
            true => old.clone(),
            false => self.resolve(&old.sql, old.meaning.outline.clone(), &catalog),
        }
    }

    fn resolve(&self, sql: &SqlStr, outline: Arc<Outline>, catalog: &Catalog) -> Arc<Plan> {
        let (text, edition, temporary) =
            (sql.as_str(), self.edition(catalog), self.temporary.read());
        let (effect, (tables, doubt)) =
            (catalog.effect(&outline, &temporary), catalog.reads(&outline, &temporary));
        if effect.reach > Reach::Nothing {
            tracing::debug!(sql = text, "a statement invalidates the whole database");
        } else if let Some(reason) = doubt.filter(|_| !outline.is_write()) {
            tracing::debug!(%reason, sql = text, "a statement is not cached");
        }
        let shape = shape(text).filter(|_| outline.fits_its_shape());
        let scope = if doubt.is_none() {
            digest((&self.catalogs.identity, &tables))
        } else {
            String::new()
        };
        let plan =
            Plan::new(sql, Arc::new(Meaning { outline, edition, tables, doubt, scope, effect }));
        for key in shape.into_iter().chain([text.into()]) {
            self.known.insert(key, plan.clone());
        }
        plan
    }
}
