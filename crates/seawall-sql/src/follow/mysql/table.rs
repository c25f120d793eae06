//! One table as the log describes it, and what its changed rows invalidate.

use mysql_async::binlog::events::{OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql_async::consts::ColumnType;

use super::image::{self, Layout, Slot};
use super::schema::Schema;
use crate::catalog::{self, ForeignKey, Id, id};
use crate::follow::changes::Changes;
use crate::follow::rule::{Action, Target};
use crate::follow::setup::Setup;
use crate::follow::watch::{Column, Watch};
use crate::tags;

pub struct Table {
    name: String,
    watch: Watch,
    cascades: Vec<Cascade>,
    /// The place of a column whose change can mean a delete.
    row_end: Option<usize>,
    /// `None` if its rows cannot be read.
    layouts: Option<Vec<Layout>>,
    /// For each column, its labels if it is an enum.
    labels: Vec<Vec<Vec<u8>>>,
}

/// What a foreign key does to other tables, which the log does not show.
struct Cascade {
    /// The places of the columns that it refers to, if they are known.
    columns: Option<Vec<usize>>,
    on_delete: Option<Watch>,
    on_update: Option<Watch>,
}

impl Table {
    /// `None` if it is of no concern.
    pub fn new(map: &TableMapEvent<'_>, schema: &Schema, setup: &Setup) -> Option<Self> {
        let (table, database) =
            (id(&map.database_name(), &map.table_name()), setup.database.to_lowercase());
        if table.0 != database && schema.catalog.keys_to(&table).next().is_none() {
            return None;
        }
        let (mut names, mut enums) = (Vec::new(), Vec::new());
        for field in map.iter_optional_meta().flatten() {
            match field {
                OptionalMetadataField::ColumnName(all) => {
                    names.extend(
                        all.iter_names()
                            .map_while(Result::ok)
                            .map(|name| name.name().to_lowercase()),
                    );
                }
                OptionalMetadataField::EnumStrValue(all) => {
                    for one in all.iter_values().map_while(Result::ok) {
                        enums.push(Vec::from_iter(
                            one.values().iter().map(|label| label.value_raw().to_vec()),
                        ));
                    }
                }
                _ => {}
            }
        }
        let count = map.columns_count() as usize;
        let types = Vec::from_iter((0..count).map(|at| map.get_column_type(at).ok().flatten()));
        let layout =
            |(at, kind): (usize, &Option<_>)| Layout::of((*kind)?, map.get_column_metadata(at)?);
        let mut enums = enums.into_iter();
        let labels = |kind: &Option<_>| {
            (*kind == Some(ColumnType::MYSQL_TYPE_ENUM)).then(|| enums.next())?
        };
        let place =
            |name: &str| names.iter().take(count).position(|own| *own == name.to_lowercase());

        let own_tag = (table.0 == database).then(|| tags::table(&table.0, &table.1));
        let actions = schema.actions(|own| *own == table);
        let cascade = |(child, key): (&Id, &ForeignKey)| {
            let fallout = |action, is_delete| {
                fallout((child, key), (action, is_delete), schema, setup, &place)
            };
            Cascade {
                columns: key.columns.iter().map(|(_, own)| place(own)).collect(),
                on_delete: key.on_delete.map(|action| fallout(action, true)),
                on_update: key.on_update.map(|action| fallout(action, false)),
            }
        };
        Some(Self {
            watch: Watch::new(&table.1, own_tag, actions, (&setup.actions, &schema.kinds), place),
            cascades: schema.catalog.keys_to(&table).map(cascade).collect(),
            layouts: types.iter().enumerate().map(layout).collect(),
            labels: types.iter().map(labels).map(Option::unwrap_or_default).collect(),
            row_end: place(schema.row_end(&table.1)),
            name: table.1,
        })
    }

    /// Any of its rows may have changed.
    pub fn lose(&self, changes: &mut Changes, cause: &str) {
        let cascades = self.cascades.iter().flat_map(|one| one.watches(true, true));
        for watch in cascades.chain([&self.watch]) {
            watch.lose(changes, || format!("{cause} for {}", self.name));
        }
    }

    pub fn take(&self, event: &RowsEventData<'_>, actions: &[Action], changes: &mut Changes) {
        self.watch.touch(changes);
        let present = [event.columns_before_image(), event.columns_after_image()];
        let [before, after] =
            present.map(|bits| bits.map(|bits| Vec::from_iter(bits.iter().by_vals())));
        let may_end = after.is_none() || self.row_end.is_some();
        let may_act =
            |cascade: &Cascade| cascade.watches(may_end, after.is_some()).next().is_some();
        if !self.watch.needs_rows() && (before.is_none() || !self.cascades.iter().any(may_act)) {
            changes.rows += 1;
            return;
        }
        let present = [before.as_deref(), after.as_deref()];
        if self
            .each_row(event.rows_data(), present, |old, new| self.row(old, new, actions, changes))
            .is_none()
        {
            self.lose(changes, "the log has rows that cannot be read");
        }
    }

    /// `present` has the columns of the old and of the new image. One that a row lacks is empty.
    fn each_row(
        &self,
        mut data: &[u8],
        present: [Option<&[bool]>; 2],
        mut take: impl FnMut(&[Slot<'_>], &[Slot<'_>]),
    ) -> Option<()> {
        let (layouts, mut images) = (self.layouts.as_ref()?, [Vec::new(), Vec::new()]);
        present.iter().flatten().all(|bits| bits.len() == layouts.len()).then_some(())?;
        while let left @ 1.. = data.len() {
            for (slots, present) in images.iter_mut().zip(present) {
                if let Some(present) = present {
                    image::read(&mut data, layouts, present, slots)?;
                }
            }
            (data.len() < left).then_some(())?;
            let [old, new] = &mut images;
            // What an update leaves out of the new image has not changed.
            for (old, new) in old.iter().zip(new.iter_mut()) {
                if *new == Slot::LeftOut {
                    *new = *old;
                }
            }
            take(old, new);
        }
        Some(())
    }

    fn row(&self, old: &[Slot<'_>], new: &[Slot<'_>], actions: &[Action], changes: &mut Changes) {
        let take = |watch: &Watch, changes: &mut Changes| {
            for slots in [old, new].into_iter().filter(|slots| !slots.is_empty()) {
                let cell = |Column { at, kind }| image::cell(slots[at], kind, &self.labels[at]);
                watch.row(actions, changes, cell);
            }
        };
        changes.rows += 1;
        take(&self.watch, changes);
        let differs = |at: &usize| old.get(*at) != new.get(*at);
        let has_ended = new.is_empty() || self.row_end.iter().any(differs);
        for cascade in self.cascades.iter().filter(|_| !old.is_empty()) {
            let is_rekeyed = cascade.columns.as_ref().is_none_or(|all| all.iter().any(differs));
            for watch in cascade.watches(has_ended, is_rekeyed && !new.is_empty()) {
                watch.touch(changes);
                take(watch, changes);
            }
        }
    }
}

impl Cascade {
    fn watches(&self, deleted: bool, updated: bool) -> impl Iterator<Item = &Watch> {
        let on_delete = self.on_delete.iter().filter(move |_| deleted);
        on_delete.chain(self.on_update.iter().filter(move |_| updated))
    }
}

/// What is invalidated when a foreign key acts. A rule of the child's that needs only the key's own
/// columns can take their values from the parent's row, if they are integers and so are sure to be
/// spelt alike. `place` finds the parent's columns.
fn fallout(
    (child, key): (&Id, &ForeignKey),
    (action, is_delete): (catalog::Action, bool),
    schema: &Schema,
    setup: &Setup,
    place: &impl Fn(&str) -> Option<usize>,
) -> Watch {
    let further = schema.catalog.cascades(child, key.change(action, is_delete));
    let in_parent =
        |column: &str| place(&key.columns.iter().find(|(own, _)| *own == column.to_lowercase())?.1);
    let own = schema.actions(|table| table == child);
    let mut watch = Watch::new(&child.1, None, own, (&setup.actions, &schema.kinds), in_parent);
    for (nth, columns) in &mut watch.actions {
        // A null is a key of its own to a cache, and gives no tag.
        let gains_null = action == catalog::Action::Reset
            && matches!(setup.actions[*nth].target, Target::Cache { .. });
        columns.take_if(|columns| {
            gains_null || !columns.iter().all(|column| column.kind.is_integer())
        });
    }
    watch
        .actions
        .extend(schema.actions(|table| further.contains(table)).into_iter().map(|nth| (nth, None)));
    watch.tables = further
        .into_iter()
        .chain([child])
        .map(|(schema, name)| tags::table(schema, name))
        .collect();
    watch.excuse =
        format!("a foreign key has changed rows of {}, and the log does not say which", child.1);
    watch
}
