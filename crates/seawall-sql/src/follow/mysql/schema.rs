//! The followed database's tables as they are now, and how the rules fit them.
//!
//! The log may be from before a change of schema. That change is still to come, and invalidates
//! broadly all that it could have made wrong meanwhile (`statement.rs`).

use super::server::{Server, quoted};
use crate::catalog::facts::{Fact, queries};
use crate::catalog::{Catalog, Id, id};
use crate::dialect::Dialect;
use crate::follow::cell::{Charset, Kind};
use crate::follow::log::Followed;
use crate::follow::rule::Action;
use crate::follow::setup::Setup;
use crate::follow::watch::Kinds;

const COLUMNS: &str = "SELECT c.table_name, table_type, column_name, data_type, column_type,
    character_set_name, collation_name, extra
FROM information_schema.columns c JOIN information_schema.tables t ON t.table_name = c.table_name
WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE()";

const ROW_ENDS: &str = "SELECT lower(table_name), column_name FROM information_schema.columns
WHERE table_schema = DATABASE() AND generation_expression = 'ROW END'";

const SUPPORTED: &str = "integers but TINYINT(1), CHAR, VARCHAR, TEXT and ENUM in UTF-8, ASCII or latin1, DATE and UUID";

pub struct Schema {
    pub catalog: Catalog,
    pub kinds: Kinds,
    /// Each action's table.
    tables: Vec<Id>,
    row_ends: Vec<Fact>,
}

impl Schema {
    pub async fn read(server: &mut Server, setup: &Setup, is_first: bool) -> Followed<Self> {
        let mut facts = Vec::new();
        server.rows(&format!("USE {}", quoted(&setup.database))).await?;
        for query in queries(Dialect::MySql) {
            facts.extend(server.rows(query).await?);
        }
        let columns =
            if setup.actions.is_empty() { Vec::new() } else { server.rows(COLUMNS).await? };
        let row_ends = server.rows(ROW_ENDS).await?;
        let own = format!("{}.", setup.database.to_lowercase());
        let table = |action: &Action| {
            let name = action.table.to_lowercase();
            id(&setup.database, name.strip_prefix(&own).unwrap_or(&name))
        };
        let tables = Vec::from_iter(setup.actions.iter().map(table));
        let fit = |(action, (_, table)): (&Action, &Id)| kinds(action, table, &columns);
        let kinds = setup.actions.iter().zip(&tables).map(fit).collect();
        setup.check(&kinds, is_first)?;
        Ok(Self {
            catalog: Catalog::new(Dialect::MySql, &setup.database, facts),
            kinds,
            tables,
            row_ends,
        })
    }

    /// The column that MariaDB sets in place of deleting a row, if the table is system-versioned.
    pub fn row_end(&self, table: &str) -> &str {
        self.row_ends.iter().find(|row| row[0] == table).map_or("row_end", |row| &row[1])
    }

    /// The actions of the tables that `picks` picks.
    pub fn actions(&self, picks: impl Fn(&Id) -> bool) -> Vec<usize> {
        (0..self.tables.len()).filter(|action| picks(&self.tables[*action])).collect()
    }
}

fn kinds(action: &Action, table: &str, columns: &[Fact]) -> Result<Vec<Kind>, String> {
    let own = Vec::from_iter(columns.iter().filter(|row| row[0].to_lowercase() == table));
    match own.first() {
        None => return Err("the database has no such table".into()),
        Some(row) if row[1] == "VIEW" => {
            return Err("it is a view; name the tables under it".into());
        }
        Some(_) => {}
    }
    let kind = |name: &String| {
        let row = own.iter().find(|row| row[2].to_lowercase() == name.to_lowercase());
        let names = || Vec::from_iter(own.iter().map(|row| &*row[2]));
        let missing = || {
            format!("it has no column `{name}`; {}", seawall_remote::file::suggest(name, &names()))
        };
        let [.., data_type, column_type, charset, collation, extra] = &row.ok_or_else(missing)?[..]
        else {
            return Err(missing());
        };
        if extra.contains("VIRTUAL") {
            return Err(format!("`{name}` is a virtual column, which the log may leave out"));
        }
        let kind = kind(data_type, column_type, charset).ok_or_else(|| {
            format!("`{name}` is {column_type} {charset}, and keys can be made of {SUPPORTED}")
        })?;
        let is_loose = collation.ends_with("_ci") || collation.contains("_ai");
        if is_loose && matches!(kind, Kind::Text(_)) && !action.is_spelt_exactly {
            return Err(format!(
                "`{name}` ignores letter case or accents ({collation}), so a row that was read by another spelling \
                 would stay cached; if the application uses only the row's own, add `exact_spelling = true` to the rule"
            ));
        }
        Ok(kind)
    };
    action.columns.iter().map(kind).collect()
}

fn kind(data_type: &str, column_type: &str, charset: &str) -> Option<Kind> {
    let charset = match charset {
        "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => Some(Charset::Utf8),
        "latin1" => Some(Charset::Latin1),
        _ => None,
    };
    Some(match data_type {
        // To one application that is `true`, and to another 1.
        "tinyint" if column_type.starts_with("tinyint(1)") => return None,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => {
            if column_type.contains("unsigned") { Kind::Unsigned } else { Kind::Signed }
        }
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
            Kind::Text(charset?)
        }
        "enum" => Kind::Enum(charset?),
        "date" => Kind::Date,
        "uuid" => Kind::Uuid,
        _ => return None,
    })
}
