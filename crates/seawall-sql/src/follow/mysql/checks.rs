//! The settings and privileges that following MySQL or MariaDB needs.

use std::collections::HashMap;

use super::server::{Server, quoted};
use crate::catalog::grants::Grants;
use crate::follow::Problem;
use crate::follow::log::{Followed, promptly};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format',
    'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options', 'log_bin_compress',
    'gtid_mode', 'read_only', 'log_slave_updates', 'log_replica_updates')";

/// Each with the value that it must have, if the server has it at all, and what for.
const WANTED: [(&str, &str, &str); 5] = [
    ("binlog_format", "ROW", "to show which rows change"),
    ("binlog_row_image", "FULL", "to show every column"),
    ("binlog_row_metadata", "FULL", "to name the columns"),
    ("binlog_row_value_options", "", "to show whole rows"),
    ("log_bin_compress", "OFF", "to be readable"),
];

const GTID_MODES: [&str; 4] = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];

/// The settings with which the log can still be read, though only broadly.
pub async fn lapses(server: &mut Server) -> Followed<Vec<Problem>> {
    let rows = server.rows(VARIABLES).await?;
    let lapse = |(name, wanted, purpose)| {
        let value =
            rows.iter().find(|row| row[0] == name)?.get(1).filter(|value| *value != wanted)?;
        let finding = format!("{name} is {value}, and the log needs '{wanted}' {purpose}.");
        Some(Problem::new(finding, set(name, wanted, server.is_mariadb)))
    };
    Ok(WANTED.into_iter().filter_map(lapse).collect())
}

/// All the others.
pub async fn problems(server: &mut Server, database: &str) -> Followed<Vec<Problem>> {
    let mut rows = server.rows(VARIABLES).await?;
    rows.extend(server.rows("SHOW GLOBAL STATUS LIKE 'Slave_running'").await?);
    let variables = HashMap::<_, _>::from_iter(
        rows.iter().filter_map(|row| Some((&**row.first()?, &**row.get(1)?))),
    );
    let mut problems = settings(&variables);

    let [user] = server.row("SELECT CURRENT_USER()").await?;
    let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
    let user = format!("{}@{}", quoted(name), quoted(host));
    let grants = Grants::among(&server.rows("SHOW GRANTS").await?, database);
    // A privilege on the database alone does not give this.
    let status = promptly(async { Ok::<_, String>(server.log_status().await) }).await?;
    if status.is_err() || !grants.has("REPLICATION SLAVE") {
        let fix = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};");
        problems.push(Problem::new("This user may not read the log.", [fix]));
    }
    if !grants.has("REFERENCES") {
        let fix = format!("GRANT REFERENCES ON {}.* TO {user};", quoted(database));
        problems
            .push(Problem::new("Tables and their foreign keys are hidden from this user.", [fix]));
    }
    if let Ok([_, _, only, never, ..]) = status.as_deref() {
        let lists = |list: &str| list.split(',').any(|name| name == database);
        if lists(never) || !only.is_empty() && !lists(only) {
            let fix = "-- Remove binlog-do-db and binlog-ignore-db from the server's options, and restart it.";
            problems.push(Problem::new(
                format_args!("The log leaves out {}.", quoted(database)),
                [fix],
            ));
        }
    }
    Ok(problems)
}

/// A follower that is away for longer than the log is kept has to invalidate broadly.
pub async fn short_memory(server: &mut Server) -> Followed<Option<Problem>> {
    let rows = server.rows("SHOW GLOBAL VARIABLES LIKE 'binlog_expire_logs_seconds'").await?;
    let seconds = rows.concat().last().and_then(|seconds| seconds.parse::<u64>().ok());
    Ok(seconds.filter(|seconds| (1..3600).contains(seconds)).map(|seconds| {
        let finding = format!("The log is kept for only {seconds} s, so a follower that is away for longer empties whole caches.");
        Problem::new(finding, set("binlog_expire_logs_seconds", "86400", server.is_mariadb))
    }))
}

fn set(name: &str, value: &str, is_mariadb: bool) -> Vec<String> {
    let literal = if value.parse::<u64>().is_ok() { value.into() } else { format!("'{value}'") };
    match is_mariadb {
        true => vec![
            format!("SET GLOBAL {name} = {literal};"),
            format!(
                "-- To keep it, add the line `{name} = {value}` under [mysqld] in the server's options."
            ),
        ],
        false => vec![format!("SET PERSIST {name} = {literal};")],
    }
}

fn settings(variables: &HashMap<&str, &str>) -> Vec<Problem> {
    let (mut problems, is) = (Vec::new(), |name, value| variables.get(name) == Some(&value));
    let restart = |option| {
        [format!(
            "-- Add the line `{option}` under [mysqld] in the server's options, and restart it."
        )]
    };
    if !is("log_bin", "ON") {
        problems.push(Problem::new("The server keeps no binary log.", restart("log_bin")));
    }
    if (is("read_only", "ON") || is("Slave_running", "ON"))
        && (is("log_slave_updates", "OFF") || is("log_replica_updates", "OFF"))
    {
        let finding = "The server is a replica, and does not log what it replicates.";
        problems.push(Problem::new(finding, restart("log_slave_updates")));
    }
    if !variables.contains_key("binlog_row_metadata") {
        let fix = "-- Upgrade to MySQL 8.0 or MariaDB 10.5, or later.";
        problems.push(Problem::new("The server's log cannot name columns.", [fix]));
    }
    if let Some(mode) = variables.get("gtid_mode").filter(|mode| **mode != "ON") {
        let steps = GTID_MODES.iter().skip_while(|step| *step != mode).skip(1);
        let steps = steps.map(|step| format!("SET PERSIST gtid_mode = {step};"));
        let first = [
            "-- With replicas, finish each step on every server before the next.".into(),
            "SET PERSIST enforce_gtid_consistency = ON;".into(),
        ];
        let finding = format!("gtid_mode is {mode}, and positions are kept as GTIDs.");
        problems.push(Problem::new(finding, first.into_iter().chain(steps)));
    }
    problems
}
