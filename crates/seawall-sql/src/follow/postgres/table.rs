//! One table as the log describes it, and what its changed rows invalidate.

use super::pgoutput::{self, Datum, Relation, Rows};
use super::schema::Schema;
use crate::catalog::id;
use crate::follow::cell::{Cell, Kind};
use crate::follow::changes::Changes;
use crate::follow::rule::Action;
use crate::follow::setup::Setup;
use crate::follow::watch::{Column, Watch};

pub struct Table {
    pub relation: Relation,
    watch: Watch,
}

/// From a value's text.
pub fn cell(text: &[u8], kind: Kind) -> Option<Cell> {
    let text = str::from_utf8(text).ok()?;
    Some(match kind {
        Kind::Signed => text.parse::<i64>().ok()?.into(),
        Kind::Bool => Cell::Bool(text.starts_with('t')),
        // Applications write other years, and infinity, in their own ways.
        Kind::Date if text.len() != "2000-01-01".len() => return None,
        _ => Cell::Text(text.into()),
    })
}

impl Table {
    pub fn new(relation: Relation, schema: &Schema, setup: &Setup) -> Self {
        let Relation { id: oid, name, columns, .. } = &relation;
        let place = |name: &str| {
            let exact = columns.iter().position(|(own, _)| own == name);
            exact.or_else(|| {
                columns.iter().position(|(own, _)| own.to_lowercase() == name.to_lowercase())
            })
        };
        let tags = schema.catalog.tags(&id(&relation.schema, name));
        let watch =
            Watch::new(name, tags, schema.actions(*oid), (&setup.actions, &schema.kinds), place);
        Self { relation, watch }
    }

    pub fn truncate(&self, changes: &mut Changes) {
        let cause = format!("{} was truncated", self.relation.name);
        self.watch.lose(changes, || cause.clone());
        changes.causes.insert(cause);
    }

    pub fn take(&self, rows: &[u8], is_update: bool, actions: &[Action], changes: &mut Changes) {
        changes.rows += 1;
        self.watch.touch(changes);
        if !self.watch.needs_rows() {
            return;
        }
        let Some(Rows { old, is_whole, new }) = pgoutput::rows(rows) else {
            return self.watch.lose(changes, || self.watch.excuse.clone());
        };
        let is_identity = |at: usize| self.relation.columns[at].1;
        let decode = |datum: Option<&Datum<'_>>, kind| match datum? {
            Datum::Null => Some(Cell::Null),
            Datum::Unchanged => None,
            Datum::Text(text) => cell(text, kind),
        };
        // An update has no old row if the replica identity stays as it was.
        let before = old.as_ref().or(new.as_ref().filter(|_| is_update));
        let old_cell = |Column { at, kind }| {
            decode(before?.get(at).filter(|_| is_whole || is_identity(at)), kind)
        };
        if before.is_some() {
            self.watch.row(actions, changes, old_cell);
        }
        if let Some(new) = &new {
            self.watch.row(actions, changes, |column| match new.get(column.at) {
                Some(Datum::Unchanged) => old_cell(column),
                datum => decode(datum, column.kind),
            });
        }
    }
}
