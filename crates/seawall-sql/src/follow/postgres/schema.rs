//! The followed database's tables as they are now, and how the rules fit them.
//!
//! The log does not show changes of schema, so the catalog is watched instead. Each of its rows
//! carries the id of the transaction that wrote it, and their sum changes with any of them.

use std::collections::{BTreeMap, BTreeSet};

use super::server::Server;
use crate::catalog::Catalog;
use crate::catalog::facts::{Fact, queries};
use crate::dialect::Dialect;
use crate::follow::cell::{Charset, Kind};
use crate::follow::log::Followed;
use crate::follow::rule::Action;
use crate::follow::setup::Setup;
use crate::follow::watch::Kinds;

/// A table and all that is below it, itself first: oid, name, kind and persistence.
const FAMILY: &str = "WITH RECURSIVE family (oid, depth) AS (
    (SELECT c.oid, 0 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND (lower(nspname || '.' || relname) = lower($1)
        OR lower(relname) = lower($1) AND pg_table_is_visible(c.oid))
    ORDER BY $1 IN (relname, nspname || '.' || relname) DESC LIMIT 1)
    UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN family ON inhparent = oid)
SELECT c.oid::text, format('%I.%I', nspname, relname), relkind::text, relpersistence::text
FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY depth";

/// For some tables: oid, column, type, base type or `enum`, whether generated, whether its old value is logged.
const COLUMNS: &str = "SELECT c.oid::text, attname::text, format_type(atttypid, atttypmod),
    CASE WHEN b.typtype = 'e' THEN 'enum' WHEN b.oid < 16384 THEN b.typname::text ELSE '' END,
    attgenerated::text,
    (relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
        AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))::text
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
WHERE c.oid = ANY ($1::text::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// A sum for each of some tables, and under 0 one for everything else.
const STAMPS: &str = "WITH rel AS (SELECT oid, xmin AS stamp FROM pg_class
    WHERE oid >= 16384 AND relpersistence = 'p' AND relkind IN ('r', 'p', 'v', 'f')),
stamps (oid, stamp) AS (TABLE rel
    UNION ALL SELECT attrelid, a.xmin FROM pg_attribute a JOIN rel ON attrelid = rel.oid WHERE attnum > 0
    UNION ALL SELECT attrelid, e.xmin FROM pg_enum e JOIN pg_attribute ON atttypid = enumtypid
        WHERE attrelid = ANY ($1::text::oid[])
    UNION ALL SELECT inhparent, i.xmin FROM pg_inherits i JOIN rel ON inhrelid = rel.oid
    UNION ALL SELECT prrelid, xmin FROM pg_publication_rel
    UNION ALL SELECT 0, r.xmin FROM pg_rewrite r JOIN rel ON ev_class = rel.oid
    UNION ALL SELECT 0, t.xmin FROM pg_trigger t JOIN rel ON tgrelid = rel.oid
    UNION ALL SELECT 0, xmin FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT 0, xmin FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT 0, xmin FROM pg_enum
            UNION ALL SELECT unnest($1::text::oid[]), xmin FROM pg_publication WHERE pubname = $2
        UNION ALL SELECT 0, xmin FROM pg_publication)
SELECT (CASE WHEN oid = ANY ($1::text::oid[]) THEN oid ELSE 0 END)::text,
    (sum(stamp::text::int8) + count(*))::text
FROM stamps GROUP BY 1";

const SUPPORTED: &str = "smallint, integer, bigint, boolean, text, varchar, enums, date and uuid";

/// As a position's marks.
pub type Digests = BTreeMap<String, String>;

pub struct Schema {
    pub catalog: Catalog,
    pub kinds: Kinds,
    /// For each action, its table's quoted name and its columns' exact ones.
    pub names: Vec<(String, Vec<String>)>,
    /// For each action, its table and those below it.
    families: Vec<BTreeSet<u32>>,
    /// The tables whose log lacks an old value that a rule needs.
    pub keyless: BTreeSet<String>,
}

fn array<'o>(oids: impl Iterator<Item = &'o u32>) -> String {
    format!("{{{}}}", Vec::from_iter(oids.map(u32::to_string)).join(","))
}

impl Schema {
    pub async fn read(server: &mut Server, setup: &Setup, is_first: bool) -> Followed<Self> {
        let mut facts = Vec::new();
        for query in queries(Dialect::Postgres) {
            facts.extend(server.rows(query, &[]).await?);
        }
        let catalog = Catalog::new(Dialect::Postgres, &setup.database, facts);
        let (kinds, names, families, keyless) = Default::default();
        let mut schema = Self { catalog, kinds, names, families, keyless };
        for action in &setup.actions {
            let family = server.rows(FAMILY, &[&action.table]).await?;
            let oids = BTreeSet::from_iter(family.iter().filter_map(|row| row[0].parse().ok()));
            let columns = server.rows(COLUMNS, &[&array(oids.iter())]).await?;
            let (names, kinds): (Vec<_>, _) = match fit(action, &family, &columns) {
                Ok(found) => (
                    found.iter().map(|(name, _)| name.clone()).collect(),
                    Ok(found.iter().map(|(_, kind)| *kind).collect()),
                ),
                Err(fault) => (Vec::new(), Err(fault)),
            };
            let lacks = |table: &&Fact| {
                let mut own = columns.iter().filter(|row| row[0] == table[0]);
                table[2] == "r" && own.any(|row| names.contains(&row[1]) && row[5] != "true")
            };
            schema.keyless.extend(family.iter().filter(lacks).map(|table| table[1].clone()));
            schema
                .names
                .push((family.first().map_or(String::new(), |table| table[1].clone()), names));
            schema.kinds.push(kinds);
            schema.families.push(oids);
        }
        setup.check(&schema.kinds, is_first)?;
        Ok(schema)
    }

    pub fn actions(&self, table: u32) -> impl Iterator<Item = usize> {
        (0..self.families.len()).filter(move |action| self.families[*action].contains(&table))
    }

    pub fn has_rule(&self, oid: &str) -> bool {
        oid.parse().is_ok_and(|oid| self.actions(oid).next().is_some())
    }

    pub async fn digests(&self, server: &mut Server, setup: &Setup) -> Followed<Digests> {
        let rows = server
            .rows(STAMPS, &[&array(self.families.iter().flatten()), super::publication(setup)])
            .await?;
        let sum = |picks: &dyn Fn(u32) -> bool| {
            let picked = rows.iter().filter(|row| row[0].parse().is_ok_and(picks));
            picked.filter_map(|row| row[1].parse::<u128>().ok()).sum::<u128>().to_string()
        };
        let own = |(action, family): (&Action, &BTreeSet<u32>)| {
            (action.table.clone(), sum(&|oid| family.contains(&oid)))
        };
        let whole = (String::new(), sum(&|_| true));
        Ok(setup.actions.iter().zip(&self.families).map(own).chain([whole]).collect())
    }
}

/// The exact name and the kind of each of the action's columns.
fn fit(action: &Action, family: &[Fact], columns: &[Fact]) -> Result<Vec<(String, Kind)>, String> {
    let table = family
        .first()
        .ok_or("the database has no such table; outside the search path, write SCHEMA.TABLE")?;
    if !matches!(&*table[2], "r" | "p") || table[3] != "p" {
        return Err(
            "it is a view, or a foreign or unlogged table, whose changes are not in the log".into(),
        );
    }
    let own = Vec::from_iter(columns.iter().filter(|row| row[0] == table[0]));
    let column = |name: &String| {
        let exact = own.iter().find(|row| row[1] == *name);
        let row =
            exact.or_else(|| own.iter().find(|row| row[1].to_lowercase() == name.to_lowercase()));
        let names = || Vec::from_iter(own.iter().map(|row| &*row[1]));
        let row = row.ok_or_else(|| {
            format!("it has no column `{name}`; {}", seawall_remote::file::suggest(name, &names()))
        })?;
        let kind = match &*row[3] {
            _ if !row[4].is_empty() => {
                return Err(format!("`{name}` is a generated column, which the log leaves out"));
            }
            "int2" | "int4" | "int8" => Kind::Signed,
            "bool" => Kind::Bool,
            "text" | "varchar" | "enum" => Kind::Text(Charset::Utf8),
            "date" => Kind::Date,
            "uuid" => Kind::Uuid,
            _ => {
                return Err(format!("`{name}` is {}, and keys can be made of {SUPPORTED}", row[2]));
            }
        };
        Ok((row[1].clone(), kind))
    };
    action.columns.iter().map(column).collect()
}
