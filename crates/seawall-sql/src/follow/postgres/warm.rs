//! Warms caches with the rows that later transactions wrote. The server keeps no log to replay, but
//! each row carries the id of its transaction.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row};

use super::schema::Schema;
use super::server::Server;
use super::table::cell;
use crate::follow::FollowError;
use crate::follow::cell::{Cell, Cells};
use crate::follow::changes::Changes;
use crate::follow::driver::BATCH;
use crate::follow::error::database;
use crate::follow::log::Followed;
use crate::follow::setup::Setup;

/// `since` is a position, or the id of a transaction.
pub async fn warm(setup: &Setup, since: &str) -> Followed<u64> {
    let wrong =
        |_| FollowError::Config("the position is wrong: it ends in no transaction's id".into());
    let xid = since.rsplit(':').next().unwrap_or(since).parse::<u64>().map_err(wrong)? as u32;
    let mut server = Server::connect(setup).await?;
    let (schema, mut count) = (Schema::read(&mut server, setup, true).await?, 0);
    for action in setup.all().filter(|action| setup.loads(&setup.actions[*action])) {
        let ((table, columns), Ok(kinds)) = (&schema.names[action], &schema.kinds[action]) else {
            continue;
        };
        let columns = Vec::from_iter(
            columns.iter().map(|name| format!("\"{}\"::text", name.replace('"', "\"\""))),
        );
        let sql = format!(
            "SELECT {} FROM {table} WHERE age(xmin) BETWEEN 0 AND age('{xid}'::xid) - 1",
            columns.join(", ")
        );
        let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(&mut server.connection);
        let mut changes = Changes::default();
        while let Some(row) = rows.try_next().await.map_err(database)? {
            let cells = kinds.iter().enumerate().map(|(at, kind)| {
                row.try_get::<Option<&str>, _>(at)
                    .ok()?
                    .map_or(Some(Cell::Null), |text| cell(text.as_bytes(), *kind))
            });
            changes.keys.entry(action).or_default().extend(cells.collect::<Option<Cells>>());
            if changes.len() >= BATCH {
                count += setup.warm(&std::mem::take(&mut changes)).await?;
            }
        }
        count += setup.warm(&changes).await?;
    }
    Ok(count)
}
