//! Turns one table's changed rows into keys and tags.

use super::cell::{Cell, Cells, Kind};
use super::changes::Changes;
use super::rule::{Action, Target};
use crate::tags;

/// A column by its place in the log's rows.
#[derive(Clone, Copy)]
pub struct Column {
    pub at: usize,
    pub kind: Kind,
}

/// For each action, the kinds of its columns, or why its table cannot give them.
pub type Kinds = Vec<Result<Vec<Kind>, String>>;

#[derive(Default)]
pub struct Watch {
    /// What to say if an action has to be broad.
    pub excuse: String,
    /// Of cached queries. One that names tags is spared where the table's rule is narrow.
    pub tables: Vec<String>,
    /// Each with its columns, if the log has them.
    pub actions: Vec<(usize, Option<Vec<Column>>)>,
}

impl Watch {
    /// For a table that has `own` among the follower's `actions`. `place` finds a column by name.
    pub fn new(
        name: &str,
        tables: impl IntoIterator<Item = String>,
        own: impl IntoIterator<Item = usize>,
        (actions, kinds): (&[Action], &Kinds),
        place: impl Fn(&str) -> Option<usize>,
    ) -> Self {
        let columns = |action: usize| {
            let pairs = actions[action].columns.iter().zip(kinds[action].as_ref().ok()?);
            pairs.map(|(name, kind)| Some(Column { at: place(name)?, kind: *kind })).collect()
        };
        let own = Vec::from_iter(own.into_iter().map(|action| (action, columns(action))));
        let narrows = own.iter().any(|(action, _)| {
            matches!(actions[*action], Action { narrows: true, target: Target::Tag(_), .. })
        });
        let tag = |table: String| if narrows { tags::some_rows(&table) } else { table };
        let excuse = format!("the log lacks a value that a rule for {name} needs");
        Self { excuse, tables: tables.into_iter().map(tag).collect(), actions: own }
    }

    pub fn needs_rows(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Some rows have changed.
    pub fn touch(&self, changes: &mut Changes) {
        self.tables.iter().for_each(|tag| changes.tag(tag));
    }

    /// Any row may have changed.
    pub fn lose(&self, changes: &mut Changes, cause: impl FnOnce() -> String) {
        self.touch(changes);
        changes.broadly(self.actions.iter().map(|(action, _)| *action), cause);
    }

    /// A row had or has these values. `cell` gives `None` for one that is not known.
    pub fn row(
        &self,
        actions: &[Action],
        changes: &mut Changes,
        cell: impl Fn(Column) -> Option<Cell>,
    ) {
        for (action, columns) in &self.actions {
            let cells = |columns: &Vec<Column>| {
                columns.iter().copied().map(&cell).collect::<Option<Cells>>()
            };
            match (columns.as_ref().and_then(cells), &actions[*action].target) {
                (None, _) => changes.broadly([*action], || self.excuse.clone()),
                (Some(cells), Target::Cache { .. }) => {
                    changes.keys.entry(*action).or_default().insert(cells);
                }
                (Some(cells), Target::Tag(template)) => changes.tags.extend(template.fill(&cells)),
                (Some(cells), Target::Plain(template)) => {
                    changes.plain.extend(template.fill(&cells))
                }
            }
        }
    }
}
