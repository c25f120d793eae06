//! What a database says of its tables, views, foreign keys, triggers and functions.

pub mod facts;
mod functions;
pub mod grants;
mod reads;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::facts::Fact;
use self::grants::Grants;
pub use self::writes::Effect;
use crate::dialect::Dialect;
use crate::reason::Reason;
use crate::statement::{Body, Name, Outline};
use crate::tags;

/// A relation's schema and name, in lower case.
pub type Id = (String, String);

#[derive(Serialize, Deserialize)]
pub struct Catalog {
    /// The same for the same facts.
    pub edition: u64,
    pub dialect: Dialect,
    database: String,
    /// The schemas where a name without one is looked for.
    path: Vec<String>,
    relations: BTreeMap<Id, Relation>,
    /// The user's functions and procedures that are not immutable, by name, with each one's body.
    routines: BTreeMap<String, Vec<Body>>,
    immutable: BTreeSet<String>,
    /// Whether triggers may be hidden from this user.
    pub is_blind: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Relation {
    /// False for one in another MySQL database, which is known only from a foreign key.
    is_listed: bool,
    is_view: bool,
    /// Why its reads cannot be cached.
    flaw: Option<Reason>,
    /// Whether a write to it can change anything.
    is_opaque: bool,
    /// Whether a rollback leaves its changes in place.
    is_immediate: bool,
    /// Whether a write can change columns or remove rows that it does not name.
    is_loose: bool,
    /// A view's query, or the expressions of generated columns.
    queries: Vec<Outline>,
    triggers: Vec<Body>,
    /// The foreign keys that refer to it and have an action, by their child and name.
    keys: BTreeMap<(Id, String), ForeignKey>,
    /// By partitioning or inheritance.
    parents: Vec<Id>,
    children: Vec<Id>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ForeignKey {
    /// The child's and the parent's, in pairs. The parent's is empty if it is not known.
    pub columns: Vec<(String, String)>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

/// What a foreign key does to the child's rows.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Cascade,
    /// To null, or to the default.
    Reset,
}

impl Action {
    fn parse(text: &str) -> Option<Self> {
        match &*text.to_lowercase() {
            "cascade" | "c" => Some(Self::Cascade),
            "set null" | "set default" | "n" | "d" => Some(Self::Reset),
            _ => None,
        }
    }
}

pub fn id(schema: &str, name: &str) -> Id {
    (schema.to_lowercase(), name.to_lowercase())
}

impl Catalog {
    pub fn new(dialect: Dialect, database: &str, mut facts: Vec<Fact>) -> Self {
        facts.sort_unstable();
        let digest = Sha256::digest(format!("{facts:?}"));
        let grants = Grants::among(&facts, database);
        let lacks = |privilege| dialect == Dialect::MySql && !grants.has(privilege);
        let mut catalog = Self {
            edition: digest.first_chunk().copied().map_or(0, u64::from_le_bytes),
            dialect,
            database: database.into(),
            path: Vec::new(),
            relations: BTreeMap::new(),
            routines: BTreeMap::new(),
            immutable: BTreeSet::new(),
            is_blind: lacks("TRIGGER"),
        };
        for fact in &facts {
            catalog.learn(&Vec::from_iter(fact.iter().map(String::as_str)), lacks("EXECUTE"));
        }
        catalog
    }

    /// facts.rs says what each kind holds.
    fn learn(&mut self, fact: &[&str], hides_routines: bool) {
        let dialect = self.dialect;
        match *fact {
            ["path", schema] => self.path.push(schema.to_lowercase()),
            ["table", schema, name, kind] => {
                let table = self.relation(schema, name);
                table.is_listed = true;
                table.is_opaque |= kind == "foreign";
                table.is_immediate |= !matches!(kind, "" | "secured");
                match kind {
                    "secured" => table.flaw = Some(Reason::RowSecurity),
                    "unlogged" | "foreign" => table.flaw = Some(Reason::UnknownTable),
                    _ => {}
                }
            }
            ["view", schema, name, sql] => {
                let view = self.relation(schema, name);
                let query = Outline::of(facts::view_query(sql, dialect), dialect);
                (view.is_listed, view.is_view) = (true, true);
                view.is_opaque |= query.words.is_some() || sql.is_empty();
                view.queries.push(query);
            }
            ["computed", schema, name, expression] => {
                let table = self.relation(schema, name);
                table.is_loose = true;
                table.queries.push(Outline::of(&format!("SELECT {expression}"), dialect));
            }
            ["trigger", schema, name, text] => {
                // It could call a routine that is not listed.
                let body = Body::of(if hides_routines { "" } else { text }, dialect);
                self.relation(schema, name).triggers.push(body);
            }
            ["key", schema, parent, child_schema, child, name, from, to, on_delete, on_update] => {
                self.relation(child_schema, child);
                let keys = &mut self.relation(schema, parent).keys;
                let key = keys.entry((id(child_schema, child), name.into())).or_default();
                key.columns.push((from.to_lowercase(), to.to_lowercase()));
                (key.on_delete, key.on_update) =
                    (Action::parse(on_delete), Action::parse(on_update));
            }
            ["inherits", schema, child, parent_schema, parent] => {
                self.relation(schema, child).parents.push(id(parent_schema, parent));
                self.relation(parent_schema, parent).children.push(id(schema, child));
            }
            ["routine", name, text, volatility] => {
                let body = Body { is_read_only: volatility == "s", ..Body::of(text, dialect) };
                self.routines.entry(name.to_lowercase()).or_default().push(body);
            }
            ["immutable", name] => _ = self.immutable.insert(name.to_lowercase()),
            _ => {}
        }
    }

    fn relation(&mut self, schema: &str, name: &str) -> &mut Relation {
        self.relations.entry(id(schema, name)).or_default()
    }

    /// Every relation that `name` can mean.
    fn find(&self, Name { schema, name }: &Name) -> Vec<&Id> {
        // The system's catalogs come before the path.
        let is_system =
            schema.is_none() && self.dialect == Dialect::Postgres && name.starts_with("pg_");
        let schemas = schema.as_ref().map_or(&self.path[..], std::slice::from_ref);
        let look = |schema: &String| self.relations.get_key_value(&(schema.clone(), name.clone()));
        let found = schemas.iter().filter(|_| !is_system).filter_map(look);
        found.filter(|(_, relation)| relation.is_listed).map(|(id, _)| id).collect()
    }

    /// `table` and all that `next` leads to from there.
    fn closure<'c>(&'c self, table: &'c Id, next: fn(&Relation) -> &Vec<Id>) -> BTreeSet<&'c Id> {
        let (mut found, mut unseen) = (BTreeSet::new(), vec![table]);
        while let Some(id) = unseen.pop() {
            if found.insert(id) {
                unseen.extend(self.relations.get(id).into_iter().flat_map(next));
            }
        }
        found
    }

    pub fn tables(&self) -> impl Iterator<Item = &Id> {
        self.relations.keys()
    }

    pub fn knows(&self, table: &Id) -> bool {
        self.relations.get(table).is_some_and(|table| table.is_listed)
    }

    /// The tags of a table. Partitions, and tables that inherit, go by the one at the top.
    pub fn tags(&self, table: &Id) -> BTreeSet<String> {
        let below = self.closure(table, |table| &table.children).into_iter();
        let family = below.flat_map(|member| self.closure(member, |table| &table.parents));
        let is_top =
            |id: &&Id| self.relations.get(*id).is_none_or(|table| table.parents.is_empty());
        let tag = |(schema, name): &Id| match self.dialect {
            Dialect::MySql => tags::table(schema, name),
            Dialect::Postgres => tags::table(&self.database, &format!("{schema}.{name}")),
            Dialect::Sqlite => tags::table(&self.database, name),
        };
        family.filter(is_top).map(tag).collect()
    }

    /// The foreign keys with an action that refer to `table`, each with its child.
    pub fn keys_to(&self, table: &Id) -> impl Iterator<Item = (&Id, &ForeignKey)> + use<'_> {
        let keys = self.relations.get(table).into_iter().flat_map(|table| &table.keys);
        keys.map(|((child, _), key)| (child, key))
    }
}
