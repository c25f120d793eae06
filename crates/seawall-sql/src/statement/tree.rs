//! What a statement's syntax tree says that it reads, calls and writes.

use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{
    AssignmentTarget, CascadeOption, Expr, FromTable, FunctionArguments, ObjectName,
    OnConflictAction, OnInsert, Query, Select, SetExpr, SqliteOnConflict, Statement, TableFactor,
    TableObject, TableWithJoins, Visit, Visitor,
};

use super::{Change, Name, Outline};
use crate::dialect::Dialect;
use crate::reason::Reason;

/// Returns whether every part was understood.
pub fn inspect(statements: &[Statement], outline: &mut Outline, dialect: Dialect) -> bool {
    if statements.len() != 1 {
        outline.doubt(Reason::Unparsed);
    }
    let mut inspector = Inspector { outline, dialect };
    statements.iter().all(|statement| statement.visit(&mut inspector).is_continue())
}

struct Inspector<'o> {
    outline: &'o mut Outline,
    dialect: Dialect,
}

/// It breaks at what is not understood.
type Step<T = ()> = ControlFlow<(), T>;

fn name(object: &ObjectName) -> Step<Name> {
    let mut parts = object.0.iter().rev().map(|part| Some(part.as_ident()?.value.to_lowercase()));
    match (parts.next(), parts.next()) {
        (Some(Some(name)), None) => Continue(Name { schema: None, name }),
        (Some(Some(name)), Some(schema @ Some(_))) => Continue(Name { schema, name }),
        _ => Break(()),
    }
}

impl Inspector<'_> {
    fn write(&mut self, table: &ObjectName, change: &Change) -> Step {
        self.outline.writes.push((name(table)?, change.clone()));
        Continue(())
    }

    fn write_factor(&mut self, factor: &TableFactor, change: &Change) -> Step {
        match factor {
            TableFactor::Table { name, .. } => self.write(name, change),
            TableFactor::NestedJoin { table_with_joins, .. } => {
                self.write_joined(table_with_joins, change)
            }
            TableFactor::Derived { .. } | TableFactor::JsonTable { .. } => Continue(()),
            _ => Break(()),
        }
    }

    /// MySQL can write to any table of a join.
    fn write_joined(&mut self, tables: &TableWithJoins, change: &Change) -> Step {
        self.write_factor(&tables.relation, change)?;
        tables.joins.iter().try_for_each(|join| self.write_factor(&join.relation, change))
    }

    fn call(&mut self, function: &ObjectName, arguments: usize) -> Step {
        self.outline.calls.insert((name(function)?, arguments));
        Continue(())
    }
}

/// `TABLE a` names its table where no visitor looks.
fn has_bare_table(body: &SetExpr) -> bool {
    let mut unseen = vec![body];
    while let Some(body) = unseen.pop() {
        match body {
            SetExpr::Table(_) => return true,
            SetExpr::SetOperation { left, right, .. } => unseen.extend([&**left, &**right]),
            _ => {}
        }
    }
    false
}

impl Visitor for Inspector<'_> {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> Step {
        match statement {
            Statement::Query(_) => Continue(()),
            Statement::Insert(insert) => {
                let TableObject::TableName(table) = &insert.table else { return Break(()) };
                let only_adds = match &insert.on {
                    None => !insert.replace_into && insert.or != Some(SqliteOnConflict::Replace),
                    Some(OnInsert::OnConflict(on)) => on.action == OnConflictAction::DoNothing,
                    Some(_) => false,
                };
                self.write(table, if only_adds { &Change::Insert } else { &Change::Any })
            }
            Statement::Update(update) => {
                let mut columns = std::collections::BTreeSet::new();
                for assignment in &update.assignments {
                    let targets = match &assignment.target {
                        AssignmentTarget::ColumnName(column) => std::slice::from_ref(column),
                        AssignmentTarget::Tuple(columns) => columns,
                    };
                    // In PostgreSQL the column comes first, before any field.
                    let parts = targets.iter().flat_map(|target| &target.0);
                    columns.extend(
                        parts.filter_map(|part| Some(part.as_ident()?.value.to_lowercase())),
                    );
                }
                let is_plain = update.or != Some(SqliteOnConflict::Replace)
                    && !["rowid", "oid", "_rowid_", "_rowid"]
                        .iter()
                        .any(|id| columns.contains(*id));
                let change = if is_plain { Change::Update(columns) } else { Change::Any };
                self.write_joined(&update.table, &change)
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    &delete.from;
                // With `USING`, MySQL's `FROM` may hold aliases.
                let using = delete.using.as_ref().filter(|_| self.dialect == Dialect::MySql);
                let mut tables = using.unwrap_or(from).iter();
                tables.try_for_each(|tables| self.write_joined(tables, &Change::Delete))
            }
            Statement::Merge(merge) => self.write_factor(&merge.table, &Change::Any),
            Statement::Truncate(truncate) if truncate.cascade != Some(CascadeOption::Cascade) => {
                let mut tables = truncate.table_names.iter();
                tables.try_for_each(|table| self.write(&table.name, &Change::Delete))
            }
            _ => Break(()),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> Step {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.outline.defined.extend(defined.map(|cte| cte.alias.name.value.to_lowercase()));
        if has_bare_table(&query.body) { Break(()) } else { Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &Select) -> Step {
        if select.into.is_some() { Break(()) } else { Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Step {
        match factor {
            TableFactor::Table { name: table, args: None, .. } => {
                self.outline.relations.insert(name(table)?);
                Continue(())
            }
            TableFactor::Table { name, args: Some(list), .. } => self.call(name, list.args.len()),
            TableFactor::Function { name, args, .. } => self.call(name, args.len()),
            TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. }
            | TableFactor::UNNEST { .. }
            | TableFactor::JsonTable { .. } => Continue(()),
            _ => Break(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Step {
        let Expr::Function(function) = expr else { return Continue(()) };
        let arguments = match &function.args {
            FunctionArguments::None => 0,
            FunctionArguments::Subquery(_) => 1,
            FunctionArguments::List(list) => list.args.len(),
        };
        self.call(&function.name, arguments)
    }
}
