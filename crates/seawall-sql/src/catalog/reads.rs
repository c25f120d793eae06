//! Whether a query can be cached, and under which tables' tags.

use std::collections::BTreeSet;

use super::{Catalog, Id, functions};
use crate::dialect::Dialect;
use crate::reason::Reason;
use crate::statement::{Name, Outline};

impl Catalog {
    /// The tags of every table that `query` reads. `temporary` tables hide others of their name.
    pub fn reads(
        &self,
        query: &Outline,
        temporary: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>, Reason> {
        if query.relations.iter().any(|relation| temporary.contains(&relation.name)) {
            return Err(Reason::ConnectionState);
        }
        let (mut tags, mut seen, mut unseen) =
            (BTreeSet::new(), BTreeSet::<&Id>::new(), vec![query]);
        while let Some(query) = unseen.pop() {
            query.doubt.map_or(Ok(()), Err)?;
            query.calls.iter().try_for_each(|(name, arguments)| self.judge(name, *arguments))?;
            for name in &query.relations {
                // Where `WITH` defines a table's name, both count.
                let found = self.find(name);
                if found.is_empty() && !self.is_made_up(name, query) {
                    return Err(Reason::UnknownTable);
                }
                for id in found.into_iter().filter(|id| seen.insert(id)) {
                    for member in self.closure(id, |table| &table.children) {
                        self.relations[member].flaw.map_or(Ok(()), Err)?;
                    }
                    unseen.extend(&self.relations[id].queries);
                    if !self.relations[id].is_view {
                        tags.extend(self.tags(id));
                    }
                }
            }
        }
        Ok(tags)
    }

    fn is_made_up(&self, Name { schema, name }: &Name, query: &Outline) -> bool {
        let is_dual = self.dialect == Dialect::MySql && name == "dual";
        schema.is_none() && (is_dual || query.defined.contains(name))
    }

    fn judge(&self, Name { schema, name }: &Name, arguments: usize) -> Result<(), Reason> {
        functions::doubt(name, arguments, self.dialect).map_or(Ok(()), Err)?;
        let is_built_in = schema.as_ref().is_none_or(|schema| schema == "pg_catalog");
        let is_pure =
            self.immutable.contains(name) || is_built_in && functions::is_pure(name, self.dialect);
        if is_pure && !self.routines.contains_key(name) {
            Ok(())
        } else {
            Err(Reason::UnknownFunction)
        }
    }
}
