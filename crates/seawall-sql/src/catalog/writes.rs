//! Which tables a statement can change: through views, foreign keys, triggers and functions.

use std::collections::BTreeSet;

use super::{Action, Catalog, ForeignKey, Id};
use crate::dialect::Dialect;
use crate::statement::{Body, Change, Name, Outline, Reach};

const WRITING: [&str; 7] = ["insert", "update", "delete", "replace", "merge", "truncate", "copy"];

#[derive(Debug, Default)]
pub struct Effect {
    /// The tags of the tables that it names.
    pub named: BTreeSet<String>,
    /// The tags of those that change as a result.
    pub further: BTreeSet<String>,
    pub reach: Reach,
    /// Other MySQL databases, in which anything may change.
    pub elsewhere: BTreeSet<String>,
    /// Whether a rollback can leave some of it in place.
    pub is_immediate: bool,
    /// Whether a routine that it reaches changes the connection's settings.
    pub leaves_state: bool,
}

impl Effect {
    /// What must be assumed without a catalog.
    pub fn unknown(outline: &Outline, dialect: Dialect) -> Self {
        let named = outline.writes.iter().filter_map(|(name, _)| name.schema.as_ref());
        let schemas = named.chain(outline.words.iter().flat_map(|words| &words.qualifiers));
        let elsewhere = schemas.filter(|_| dialect == Dialect::MySql).cloned().collect();
        let reach = outline.reach.max(Reach::AnyRows);
        Self { reach, elsewhere, is_immediate: dialect == Dialect::MySql, ..Self::default() }
    }

    pub fn is_none(&self) -> bool {
        self.named.is_empty() && self.further.is_empty() && self.reach == Reach::Nothing
    }
}

impl ForeignKey {
    /// What `action` does to the child when the parent's row is deleted, or else updated.
    pub fn change(&self, action: Action, is_delete: bool) -> Change {
        match action {
            Action::Cascade if is_delete => Change::Delete,
            _ => Change::Update(self.columns.iter().map(|(own, _)| own.clone()).collect()),
        }
    }
}

enum Step<'c> {
    Write(&'c Id, Change),
    Run(&'c Body),
    Query(&'c Outline),
}

struct Spread<'c> {
    catalog: &'c Catalog,
    runs_triggers: bool,
    steps: Vec<Step<'c>>,
    written: BTreeSet<(&'c Id, Change)>,
    /// Routines by name, and views that are read.
    called: BTreeSet<&'c str>,
    read: BTreeSet<&'c Id>,
    /// The tables that something other than the first steps writes.
    further: BTreeSet<&'c Id>,
    effect: Effect,
}

impl Catalog {
    pub fn effect(&self, outline: &Outline, temporary: &BTreeSet<String>) -> Effect {
        let mut spread = Spread::new(self, true);
        spread.steps.push(Step::Query(outline));
        let mut reach = outline.reach;
        for (name, change) in &outline.writes {
            let found = self.find(name);
            if found.is_empty() && !temporary.contains(&name.name) {
                // It may be newer than the catalog.
                reach = Reach::Schema;
            }
            for id in found {
                spread.effect.named.extend(self.tags(id));
                spread.steps.push(Step::Write(id, change.clone()));
            }
        }
        if reach > Reach::Nothing || self.is_blind && outline.is_write() {
            spread.effect = Effect::unknown(outline, self.dialect);
            spread.effect.reach = reach.max(Reach::AnyRows);
        }
        spread.run();
        let Spread { mut effect, further, .. } = spread;
        effect.further.extend(further.into_iter().flat_map(|id| self.tags(id)));
        effect.is_immediate |= effect.reach > Reach::Nothing;
        effect.is_immediate &= self.dialect == Dialect::MySql;
        effect
    }

    /// Whether a trigger, or the function that it runs, can set `column`.
    fn mentions(&self, trigger: &Body, column: &str) -> bool {
        let is_run =
            |(name, _): &(&String, _)| trigger.words.as_ref().is_some_and(|words| words.has(name));
        let mut bodies =
            self.routines.iter().filter(is_run).flat_map(|(_, bodies)| bodies).chain([trigger]);
        bodies.any(|body| {
            body.words.as_ref().is_none_or(|words| words.has(column) || words.has("execute"))
        })
    }

    /// The tables that foreign keys change after `change` to `table`.
    pub fn cascades<'c>(&'c self, table: &'c Id, change: Change) -> BTreeSet<&'c Id> {
        let mut spread = Spread::new(self, false);
        spread.steps.push(Step::Write(table, change));
        spread.run();
        spread.further
    }
}

impl<'c> Spread<'c> {
    fn new(catalog: &'c Catalog, runs_triggers: bool) -> Self {
        let (steps, written, called, read, further, effect) = Default::default();
        Self { catalog, runs_triggers, steps, written, called, read, further, effect }
    }

    fn run(&mut self) {
        while let Some(step) = self.steps.pop() {
            match step {
                Step::Write(id, change) if self.written.insert((id, change.clone())) => {
                    self.write(id, &change);
                }
                Step::Write(..) => {}
                Step::Run(body) => self.body(body),
                Step::Query(query) => self.query(query),
            }
        }
    }

    fn anything(&mut self) {
        self.effect.reach = self.effect.reach.max(Reach::AnyRows);
    }

    fn then(&mut self, id: &'c Id, change: Change) {
        self.further.insert(id);
        self.steps.push(Step::Write(id, change));
    }

    fn write(&mut self, id: &'c Id, change: &Change) {
        let catalog = self.catalog;
        let Some(table) = catalog.relations.get(id) else { return };
        if !table.is_listed {
            self.effect.elsewhere.insert(id.0.clone());
        }
        if table.is_opaque {
            self.anything();
        }
        self.effect.is_immediate |= table.is_immediate;
        for query in table.queries.iter().filter(|_| table.is_view) {
            for name in &query.relations {
                self.effect.elsewhere.extend(self.other_database(name));
                catalog.find(name).into_iter().for_each(|below| self.then(below, Change::Any));
            }
        }
        self.steps.extend(table.children.iter().map(|child| Step::Write(child, change.clone())));

        let triggers = if self.runs_triggers { &table.triggers[..] } else { &[] };
        self.steps.extend(triggers.iter().map(Step::Run));
        // A partition has its parent's foreign keys.
        let above = catalog.closure(id, |table| &table.parents).into_iter();
        for (child, key) in above.flat_map(|id| catalog.keys_to(id)) {
            let (deletes, updates) = match change {
                Change::Insert => (table.is_loose, false),
                Change::Delete => (true, false),
                Change::Any => (true, true),
                Change::Update(columns) => {
                    let is_set = |(_, own): &(_, String)| {
                        own.is_empty()
                            || columns.contains(own)
                            || triggers.iter().any(|body| catalog.mentions(body, own))
                    };
                    (table.is_loose, table.is_loose || key.columns.iter().any(is_set))
                }
            };
            for (action, is_delete) in [
                (key.on_delete.filter(|_| deletes), true),
                (key.on_update.filter(|_| updates), false),
            ] {
                action.inspect(|action| self.then(child, key.change(*action, is_delete)));
            }
        }
    }

    fn other_database(&self, name: &Name) -> Option<String> {
        let Catalog { dialect, path, .. } = self.catalog;
        name.schema.clone().filter(|schema| *dialect == Dialect::MySql && !path.contains(schema))
    }

    /// A query writes only through the functions that it calls, itself or in a view.
    fn query(&mut self, query: &'c Outline) {
        for (name, _) in &query.calls {
            if let Some(other) = self.other_database(name) {
                self.effect.elsewhere.insert(other);
                self.anything();
            }
        }
        let is_called = |routine: &str| {
            query.calls.iter().any(|(name, _)| name.name == routine)
                || query.words.as_ref().is_some_and(|words| words.has(routine))
        };
        self.call(is_called);
        for id in query.relations.iter().flat_map(|name| self.catalog.find(name)) {
            if self.read.insert(id) {
                self.steps.extend(self.catalog.relations[id].queries.iter().map(Step::Query));
            }
        }
    }

    fn call(&mut self, is_called: impl Fn(&str) -> bool) {
        for (name, bodies) in &self.catalog.routines {
            if is_called(name) && self.called.insert(name) {
                self.steps.extend(bodies.iter().map(Step::Run));
            }
        }
    }

    /// A body that writes at all is taken to write every table that it names.
    fn body(&mut self, body: &'c Body) {
        let (catalog, Some(words)) = (self.catalog, &body.words) else { return self.anything() };
        self.effect.leaves_state |= body.leaves_state;
        self.call(|routine| words.has(routine));
        if body.is_read_only {
            return;
        }
        if body.is_dynamic {
            self.anything();
        }
        if words.has_any(&WRITING) {
            let named = catalog.relations.keys().filter(|(_, name)| words.has(name));
            named.for_each(|id| self.then(id, Change::Any));
        }
        for schema in words.undeclared_qualifiers().filter(|_| catalog.dialect == Dialect::MySql) {
            let is_own = matches!(&**schema, "new" | "old") || catalog.path.contains(schema);
            if !is_own {
                self.effect.elsewhere.insert(schema.clone());
                self.anything();
            }
        }
    }
}
