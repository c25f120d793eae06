//! The settings, privileges and publication that following PostgreSQL needs.

use super::schema::Schema;
use super::server::{NAME, Server};
use crate::catalog::facts::Fact;
use crate::follow::Problem;
use crate::follow::log::Followed;
use crate::follow::setup::Setup;

const SETTINGS: &str = "SELECT current_setting('server_version_num'), current_setting('wal_level'),
    current_setting('synchronous_standby_names'), quote_ident(current_user),
    (rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r
        WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')))::text
FROM pg_roles WHERE rolname = current_user";

const PUBLICATION: &str = "SELECT puballtables::text,
        (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot)::text,
        (coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's')::text
    FROM pg_publication p WHERE pubname = $1";

/// The user's tables that hold rows: each one's oid, its name, which of its rows are in the publication,
/// whether it has a replica identity that works, and what keeps a full one from working. A column of the
/// identity that is not published makes the server refuse updates: from 18 on, a generated one too.
const TABLES: &str = "WITH published AS MATERIALIZED (SELECT c.oid, to_jsonb(p) ->> 'rowfilter' AS filter
        FROM pg_publication_tables p
        JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename
        WHERE pubname = $1),
    obstacles AS MATERIALIZED (SELECT oid, max(kind) AS kind FROM (
        SELECT attrelid, CASE attgenerated WHEN 's' THEN 'stored' ELSE 'unpublished' END FROM pg_attribute
            WHERE attgenerated <> '' AND NOT attisdropped AND current_setting('server_version_num')::int >= 180000
        UNION ALL SELECT prrelid, 'unpublished' FROM pg_publication_rel r WHERE to_jsonb(r) ->> 'prattrs' IS NOT NULL
        ) each_one (oid, kind) GROUP BY oid)
    SELECT c.oid::text, format('%I.%I', nspname, relname),
        CASE WHEN p.oid IS NULL THEN 'none' WHEN filter IS NULL THEN 'all' ELSE 'some' END,
        (relreplident = 'f' AND kind IS DISTINCT FROM 'unpublished' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
            AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))::text,
        coalesce(kind, '')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN published p ON p.oid = c.oid LEFT JOIN obstacles o ON o.oid = c.oid
    WHERE c.oid >= 16384 AND relkind = 'r' AND relpersistence = 'p' ORDER BY 2";

const GENERATED: &str = "publish_generated_columns = stored";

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

pub struct Findings {
    pub has_publication: bool,
    /// What stands in the way of a first start.
    pub problems: Vec<Problem>,
    /// What the user should only know of.
    pub warnings: Vec<Problem>,
}

pub async fn of_tables(
    server: &mut Server,
    setup: &Setup,
    schema: &Schema,
    publication: &str,
) -> Followed<Findings> {
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    let found = server.row(PUBLICATION, &[publication]).await?;
    let tables = server.rows(TABLES, &[publication]).await?;
    let alter = format!("ALTER PUBLICATION {publication}");
    let full = |name: &str| {
        let statement = format!("ALTER TABLE {name} REPLICA IDENTITY");
        match tables.iter().find(|row| row[1] == name).map(|row| &*row[4]) {
            Some("unpublished") => format!(
                "-- Before the rest, give {name} a unique index with the columns that rules use, and run: {statement} USING INDEX …"
            ),
            Some("stored") if found.as_ref().is_some_and(|[_, _, has_them]| has_them != "true") => {
                format!("{alter} SET ({GENERATED}); {statement} FULL;")
            }
            _ => format!("{statement} FULL;"),
        }
    };
    let add = |row: &&Fact| match (&*row[2], &row[1]) {
        ("some", name) => {
            format!("BEGIN; {alter} DROP TABLE {name}; {alter} ADD TABLE {name}; COMMIT;")
        }
        (_, name) => format!("{alter} ADD TABLE {name};"),
    };

    let is_wanted =
        |oid: &str| setup.publication.is_none() || found.is_none() || schema.has_rule(oid);
    let (missing, left_out): (Vec<_>, Vec<_>) =
        tables.iter().filter(|row| row[2] != "all").partition(|row| is_wanted(&row[0]));
    let is_bare = |row: &&Fact| row[3] != "true" && (row[2] != "none" || is_wanted(&row[0]));
    let bare = Vec::from_iter(tables.iter().filter(is_bare).map(|row| full(&row[1])));
    let is_incomplete =
        found.as_ref().is_none_or(|[all, _, _]| all != "true" && setup.publication.is_none());
    if !bare.is_empty() {
        let finding =
            "A published table with no primary key refuses the application's updates and deletes.";
        let list = if is_incomplete || !missing.is_empty() { &mut problems } else { &mut warnings };
        list.push(Problem::new(finding, bare));
    }
    if is_incomplete {
        let drop = found.as_ref().map(|_| format!("DROP PUBLICATION {publication};"));
        let has_generated = server
            .value("SELECT (current_setting('server_version_num')::int >= 180000)::text")
            .await?;
        let with =
            if has_generated == "true" { format!(" WITH ({GENERATED})") } else { String::new() };
        let create = format!("CREATE PUBLICATION {publication} FOR ALL TABLES{with};");
        let finding = "The database needs a publication of all its tables, made by a superuser.";
        problems.push(Problem::new(finding, drop.into_iter().chain([create])));
    } else if found.as_ref().is_some_and(|[_, is_plain, _]| is_plain != "true") {
        let settings =
            "publish = 'insert, update, delete, truncate', publish_via_partition_root = false";
        let finding = "The publication leaves out some kinds of change, or the partitions' names.";
        problems.push(Problem::new(finding, [format!("{alter} SET ({settings});")]));
    }
    if !is_incomplete && !missing.is_empty() {
        let finding = "The publication leaves out tables that rules name, or filters their rows.";
        problems.push(Problem::new(finding, missing.iter().map(add)));
    }
    if !left_out.is_empty() {
        let finding = "Cached queries of tables outside the publication are not followed.";
        warnings.push(Problem::new(finding, left_out.iter().map(add)));
    }
    if !schema.keyless.is_empty() {
        let finding = "A rule needs the old value of a column that is not in the replica identity.";
        problems.push(Problem::new(finding, schema.keyless.iter().map(|name| full(name))));
    }
    Ok(Findings { has_publication: found.is_some(), problems, warnings })
}

impl Findings {
    /// Logs the warnings, and returns the problems.
    pub fn report(self) -> Vec<Problem> {
        self.warnings
            .iter()
            .for_each(|warning| tracing::warn!("the database needs attention:\n{warning}"));
        self.problems
    }
}
