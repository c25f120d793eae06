//! Which tables a query reads, and whether it can be cached.

use std::collections::BTreeSet;

use super::{Catalog, Id, functions};
use crate::dialect::Dialect;
use crate::reason::Reason;
use crate::statement::words::Words;
use crate::statement::{Name, Outline};

impl Catalog {
    /// The tags of the tables that `query` reads, and why it cannot be cached, if it cannot. The tags
    /// are then a best guess. `temporary` tables hide others of their name.
    pub fn reads(
        &self,
        query: &Outline,
        temporary: &BTreeSet<String>,
    ) -> (BTreeSet<String>, Option<Reason>) {
        if query.is_write() {
            return (BTreeSet::new(), Some(Reason::Write));
        }
        let is_hidden = query.relations.iter().any(|relation| temporary.contains(&relation.name));
        let mut doubt = is_hidden.then_some(Reason::ConnectionState);
        let (mut tags, mut seen, mut unseen) = (BTreeSet::new(), BTreeSet::new(), vec![query]);
        while let Some(query) = unseen.pop() {
            let mut calls = query.calls.iter();
            doubt = doubt
                .or(query.doubt)
                .or_else(|| calls.find_map(|(name, count)| self.judge(name, *count)));
            let mut relations = self.guesses(query);
            for name in &query.relations {
                // Where `WITH` defines a table's name, both count.
                let found = self.find(name);
                doubt = doubt.or((found.is_empty() && !self.is_made_up(name, query))
                    .then_some(Reason::UnknownTable));
                relations.extend(found);
            }
            for id in relations.into_iter().filter(|id| seen.insert(*id)) {
                let mut family = self.closure(id, |table| &table.children).into_iter();
                doubt = doubt.or_else(|| family.find_map(|member| self.relations[member].flaw));
                unseen.extend(&self.relations[id].queries);
                if !self.relations[id].is_view {
                    tags.extend(self.tags(id));
                }
            }
        }
        (tags, doubt)
    }

    /// The relations among the words of a query that is not parsed, and of the routines that it calls.
    fn guesses(&self, query: &Outline) -> Vec<&Id> {
        let routines = query.calls.iter().filter_map(|(name, _)| self.routines.get(&name.name));
        let bodies = routines.flatten().filter_map(|routine| routine.words.as_ref());
        let named = |words: &Words| {
            Vec::from_iter(self.relations.keys().filter(|(_, name)| words.has(name)))
        };
        bodies.chain(&query.words).flat_map(named).collect()
    }

    fn is_made_up(&self, Name { schema, name }: &Name, query: &Outline) -> bool {
        let is_dual = self.dialect == Dialect::MySql && name == "dual";
        schema.is_none() && (is_dual || query.defined.contains(name))
    }

    fn judge(&self, Name { schema, name }: &Name, arguments: usize) -> Option<Reason> {
        let is_built_in = schema.as_ref().is_none_or(|schema| schema == "pg_catalog");
        let is_pure =
            self.immutable.contains(name) || is_built_in && functions::is_pure(name, self.dialect);
        let is_unknown = !is_pure || self.routines.contains_key(name);
        functions::doubt(name, arguments, self.dialect)
            .or(is_unknown.then_some(Reason::UnknownFunction))
    }
}
