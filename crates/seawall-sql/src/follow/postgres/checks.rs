//! The settings, privileges and publication that following PostgreSQL needs.

use super::schema::Schema;
use super::server::{NAME, Server};
use crate::follow::Problem;
use crate::follow::log::{Followed, Setup};

pub const KEYLESS: &str =
    "A rule needs the old value of a column that is not in the table's replica identity.";

const SETTINGS: &str = "SELECT current_setting('server_version_num'), current_setting('wal_level'),
    current_setting('synchronous_standby_names'), quote_ident(current_user),
    (rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r
        WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')))::text
FROM pg_roles WHERE rolname = current_user";

const PUBLICATION: &str = "SELECT puballtables::text,
    (pubinsert AND pubupdate AND pubdelete AND pubtruncate)::text
FROM pg_publication WHERE pubname = $1";

/// The user's tables that hold rows: each one's oid, its name, whether all its rows are in the
/// publication, and whether it has a replica identity.
const TABLES: &str = "WITH published AS MATERIALIZED (SELECT c.oid FROM pg_publication_tables p
    JOIN pg_namespace n ON nspname = schemaname
    JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
    WHERE pubname = $1 AND to_jsonb(p) ->> 'rowfilter' IS NULL)
SELECT c.oid::text, format('%I.%I', nspname, relname),
    (c.oid IN (SELECT oid FROM published) OR EXISTS (SELECT FROM pg_partition_ancestors(c.oid) a
        WHERE a.relid IN (SELECT oid FROM published)))::text,
    (relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
        AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))::text
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid >= 16384 AND relkind = 'r' AND relpersistence = 'p' ORDER BY 2";

pub async fn of_server(server: &mut Server) -> Followed<Vec<Problem>> {
    let mut problems = Vec::new();
    let Some([version, level, standbys, user, may_replicate]) = server.row(SETTINGS, &[]).await?
    else {
        return Ok(problems);
    };
    if version.parse().is_ok_and(|version: u32| version < 140_000) {
        problems.push(Problem::new(
            "The server is too old.",
            ["-- Upgrade to PostgreSQL 14 or later."],
        ));
    }
    if level != "logical" {
        let fix = ["ALTER SYSTEM SET wal_level = logical;", "-- Then restart the server."];
        problems
            .push(Problem::new(format_args!("wal_level is {level}, so the log has no rows."), fix));
    }
    if may_replicate != "true" {
        problems.push(Problem::new(
            "This user may not read the log.",
            [format!("ALTER ROLE {user} REPLICATION;")],
        ));
    }
    let mut names = standbys.split(|letter: char| "(),\" ".contains(letter));
    if names.any(|name| name == "*" || name.eq_ignore_ascii_case(NAME)) {
        let finding = "synchronous_standby_names would take the follower for a standby, and commits would wait for it.";
        let fix = "-- List the real standbys by name: ALTER SYSTEM SET synchronous_standby_names = '…'; SELECT pg_reload_conf();";
        problems.push(Problem::new(finding, [fix]));
    }
    Ok(problems)
}

/// Returns what stands in the way, and what the user should only know of.
pub async fn of_tables(
    server: &mut Server,
    setup: &Setup,
    schema: &Schema,
    publication: &str,
) -> Followed<(Vec<Problem>, Vec<Problem>)> {
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    let found = server.row(PUBLICATION, &[publication]).await?;
    let tables = server.rows(TABLES, &[publication]).await?;
    let full = |name: &str| format!("ALTER TABLE {name} REPLICA IDENTITY FULL;");

    let is_wanted =
        |oid: &str| setup.publication.is_none() || found.is_none() || schema.has_rule(oid);
    let (missing, left_out): (Vec<_>, Vec<_>) =
        tables.iter().filter(|row| row[2] != "true").partition(|row| is_wanted(&row[0]));
    let bare = |row: &&Vec<String>| row[3] != "true" && (row[2] == "true" || is_wanted(&row[0]));
    let bare = Vec::from_iter(tables.iter().filter(bare).map(|row| full(&row[1])));
    let is_incomplete =
        found.as_ref().is_none_or(|[all, _]| all != "true" && setup.publication.is_none());
    if !bare.is_empty() {
        let finding =
            "A published table with no primary key refuses the application's updates and deletes.";
        let list = if is_incomplete || !missing.is_empty() { &mut problems } else { &mut warnings };
        list.push(Problem::new(finding, bare));
    }
    if is_incomplete {
        let drop = found.as_ref().map(|_| format!("DROP PUBLICATION {publication};"));
        let fix =
            drop.into_iter().chain([format!("CREATE PUBLICATION {publication} FOR ALL TABLES;")]);
        let finding = format!(
            "The database needs a publication `{publication}` of all its tables, made by a superuser."
        );
        problems.push(Problem::new(finding, fix));
    } else if !missing.is_empty() {
        let fix = missing
            .iter()
            .map(|row| format!("ALTER PUBLICATION {publication} ADD TABLE {};", row[1]));
        problems.push(Problem::new(
            "The publication leaves out tables that rules name, or filters their rows.",
            fix,
        ));
    }
    if !left_out.is_empty() {
        let fix = left_out
            .iter()
            .map(|row| format!("ALTER PUBLICATION {publication} ADD TABLE {};", row[1]));
        warnings.push(Problem::new(
            "Cached queries of tables outside the publication are not followed.",
            fix,
        ));
    }
    if found.is_some_and(|[_, every_change]| every_change != "true") {
        let fix = format!(
            "ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate');"
        );
        problems.push(Problem::new("The publication leaves out some kinds of change.", [fix]));
    }
    if !schema.keyless.is_empty() {
        problems.push(Problem::new(KEYLESS, schema.keyless.iter().map(|name| full(name))));
    }
    Ok((problems, warnings))
}
