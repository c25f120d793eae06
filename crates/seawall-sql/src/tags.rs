//! The tags by which wrappers and followers reach cached queries. They are a stored format.
//!
//! They name a database but not its server, so they hold across a failover. Two databases of one
//! name only invalidate more than they must.

use std::collections::BTreeSet;

/// On every query of the database.
pub fn whole(database: &str) -> String {
    format!("sql:{}", database.to_lowercase())
}

/// On what is known of the database's tables, views and triggers.
pub fn schema(database: &str) -> String {
    whole(database) + ":!schema"
}

/// On every query that reads the table. A write that names no tags invalidates it.
pub fn table(database: &str, table: &str) -> String {
    format!("{}:{table}", whole(database))
}

/// On the queries that read the table and name no tags. A write that names some invalidates it.
pub fn some_rows(table_tag: &str) -> String {
    format!("{table_tag}:!rows")
}

/// All those of a query that reads `tables`, and names `own`.
pub fn of_query(database: &str, tables: &BTreeSet<String>, own: &[String]) -> Vec<String> {
    let mut all = Vec::from_iter(own.iter().cloned().chain([whole(database)]));
    for table in tables {
        all.push(table.clone());
        all.extend(own.is_empty().then(|| some_rows(table)));
    }
    all
}
