//! The queries that describe a database. Every column is text, and the first names the kind of fact.
//!
//! | Kind | Then |
//! |---|---|
//! | `path` | a schema where names are looked for |
//! | `table` | schema, name, and nothing, `secured`, `unlogged`, `foreign` or `immediate` |
//! | `view` | schema, name, query |
//! | `computed` | schema, table, the expression of a generated column |
//! | `trigger` | schema, table, and a body, which is empty if it cannot be read |
//! | `key` | parent's schema and name, child's, the key's name, child's column, parent's, `ON DELETE`, `ON UPDATE` |
//! | `inherits` | child's schema and name, parent's |
//! | `routine` | name, body, and `s` if it is stable |
//! | `immutable` | a function's name |

use crate::dialect::Dialect;

/// A row, with nothing for null.
pub type Fact = Vec<String>;

/// One row: the database's name, and then all else that its answers depend on.
pub fn identity(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::MySql => {
            "SELECT DATABASE(), CONCAT_WS('/', @@hostname, @@port, @@server_id), @@datadir,
                CURRENT_USER(), CURRENT_ROLE(), CONCAT_WS('/', @@sql_mode, @@time_zone,
                @@collation_connection, @@lc_time_names, @@group_concat_max_len,
                @@div_precision_increment, @@default_week_format, @@sql_select_limit)"
        }
        Dialect::Postgres => {
            "SELECT current_database()::text, current_user::text, current_schemas(false)::text,
                (SELECT system_identifier::text FROM pg_control_system()),
                (SELECT string_agg(setting, '/' ORDER BY name) FROM pg_settings WHERE name IN (
                    'DateStyle', 'IntervalStyle', 'TimeZone', 'bytea_output', 'extra_float_digits',
                    'default_text_search_config', 'lc_monetary', 'lc_numeric', 'lc_time'))"
        }
        Dialect::Sqlite => "SELECT file FROM pragma_database_list WHERE name = 'main'",
    }
}

pub fn queries(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::MySql => &MYSQL,
        Dialect::Postgres => &POSTGRES,
        Dialect::Sqlite => &SQLITE,
    }
}

/// SQLite keeps the whole `CREATE VIEW`.
pub fn view_query(sql: &str, dialect: Dialect) -> &str {
    let lower = sql.to_ascii_lowercase();
    let is_keyword = |at: &usize| {
        let is_edge = |letter: char| letter.is_whitespace() || "()\"]`".contains(letter);
        lower[..*at].ends_with(is_edge) && lower[at + 2..].starts_with(is_edge)
    };
    let start = lower.match_indices("as").map(|(at, _)| at).find(is_keyword);
    start.filter(|_| dialect == Dialect::Sqlite).map_or(sql, |at| &sql[at + 2..])
}

const MYSQL: [&str; 8] = [
    "SHOW GRANTS",
    "SELECT 'path', DATABASE()",
    "SELECT 'table', table_schema, table_name, CASE
        WHEN table_type = 'SEQUENCE' OR engine = 'MEMORY' THEN 'unlogged'
        WHEN engine IN ('InnoDB', 'ROCKSDB') THEN ''
        WHEN engine IN ('MyISAM', 'Aria', 'ARCHIVE') THEN 'immediate' ELSE 'foreign' END
    FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type <> 'VIEW'",
    "SELECT 'view', table_schema, table_name, view_definition
    FROM information_schema.views WHERE table_schema = DATABASE()",
    "SELECT 'computed', table_schema, table_name,
        IF(extra LIKE '%VIRTUAL%', generation_expression, '1')
    FROM information_schema.columns
    WHERE table_schema = DATABASE() AND generation_expression <> ''",
    "SELECT 'trigger', event_object_schema, event_object_table, action_statement
    FROM information_schema.triggers WHERE event_object_schema = DATABASE()",
    "SELECT 'routine', routine_name, routine_definition, ''
    FROM information_schema.routines WHERE routine_schema = DATABASE()",
    "SELECT 'key', r.unique_constraint_schema, r.referenced_table_name, r.constraint_schema,
        r.table_name, r.constraint_name, k.column_name, k.referenced_column_name,
        r.delete_rule, r.update_rule
    FROM information_schema.referential_constraints r
    LEFT JOIN (SELECT DISTINCT table_schema, table_name, constraint_name, column_name,
            referenced_column_name
        FROM information_schema.key_column_usage
        WHERE table_schema = DATABASE() AND referenced_column_name IS NOT NULL) k
        ON k.table_schema = r.constraint_schema AND k.table_name = r.table_name
        AND k.constraint_name = r.constraint_name
    WHERE DATABASE() IN (r.constraint_schema, r.unique_constraint_schema)
        AND (r.delete_rule NOT IN ('RESTRICT', 'NO ACTION')
            OR r.update_rule NOT IN ('RESTRICT', 'NO ACTION'))",
];

/// Starts a query with `rel`, the user's relations. Objects below 16384 are the system's.
macro_rules! with_relations {
    ($query:literal) => {
        concat!(
            "WITH rel AS (SELECT c.oid, nspname::text AS schema, relname::text AS name, relkind,
                relpersistence, relrowsecurity
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid >= 16384 AND relpersistence <> 't' AND relkind NOT IN ('i', 'I', 'c', 't')) ",
            $query
        )
    };
}

const POSTGRES: [&str; 9] = [
    "SELECT 'path', unnest(current_schemas(false))::text",
    with_relations!(
        "SELECT 'table', schema, name, CASE WHEN relkind = 'f' THEN 'foreign'
            WHEN relrowsecurity THEN 'secured'
            WHEN relpersistence = 'u' OR relkind IN ('m', 'S') THEN 'unlogged' ELSE '' END
        FROM rel WHERE relkind <> 'v'"
    ),
    with_relations!(
        "SELECT 'view', schema, name, pg_get_viewdef(oid) FROM rel WHERE relkind = 'v'"
    ),
    with_relations!(
        "SELECT DISTINCT 'computed', schema, name, '1'
        FROM rel JOIN pg_attrdef ON adrelid = rel.oid
        JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE attgenerated <> ''"
    ),
    // Rules, and defaults that call the user's functions, act as triggers.
    with_relations!(
        "SELECT 'trigger', schema, name, proname::text FROM rel
        JOIN pg_trigger ON tgrelid = rel.oid JOIN pg_proc p ON p.oid = tgfoid
        WHERE NOT tgisinternal OR tgparentid <> 0 AND p.oid >= 16384
        UNION SELECT 'trigger', schema, name, substr(pg_get_ruledef(r.oid), length('CREATE '))
        FROM rel JOIN pg_rewrite r ON ev_class = rel.oid WHERE ev_type <> '1'
        UNION SELECT 'trigger', schema, name, proname::text FROM rel
        JOIN pg_attrdef a ON adrelid = rel.oid
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = a.oid
        JOIN pg_proc p ON refclassid = 'pg_proc'::regclass AND refobjid = p.oid"
    ),
    with_relations!(
        "SELECT 'key', p.schema, p.name, c.schema, c.name, conname::text, own.attname::text,
            other.attname::text, confdeltype::text, confupdtype::text
        FROM pg_constraint JOIN rel p ON p.oid = confrelid JOIN rel c ON c.oid = conrelid
        CROSS JOIN unnest(conkey, confkey) AS pair (own, other)
        JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = pair.own
        JOIN pg_attribute other ON other.attrelid = confrelid AND other.attnum = pair.other
        WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))"
    ),
    with_relations!(
        "SELECT 'inherits', c.schema, c.name, p.schema, p.name
        FROM pg_inherits JOIN rel c ON c.oid = inhrelid JOIN rel p ON p.oid = inhparent"
    ),
    // A body of `-` names nothing. The extensions that are listed write to no table.
    "SELECT 'routine', proname::text, CASE
        WHEN lanname IN ('sql', 'plpgsql')
            THEN coalesce(nullif(prosrc, ''), substr(pg_get_functiondef(p.oid), length('CREATE ')))
        WHEN provolatile = 's' OR probin ~ '/(uuid-ossp|pgcrypto|moddatetime|pg_trgm)$' THEN '-'
        ELSE '' END, provolatile::text
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND provolatile <> 'i' AND probin IS DISTINCT FROM '$libdir/unaccent'",
    "SELECT 'immutable', proname::text FROM pg_proc GROUP BY proname
    HAVING bool_and(provolatile = 'i')",
];

const SQLITE: [&str; 4] = [
    "SELECT 'path', 'main'",
    "SELECT type, 'main', tbl_name, CASE WHEN type <> 'table' THEN sql
        WHEN rootpage = 0 THEN 'unlogged' ELSE '' END
    FROM sqlite_master WHERE type <> 'index' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'",
    // With `ON CONFLICT REPLACE`, an insert can delete.
    "SELECT 'computed', 'main', name, '1' FROM sqlite_master
    WHERE type = 'table' AND (sql LIKE '%replace%' OR sql LIKE '% as(%' OR sql LIKE '% as (%')",
    "SELECT 'key', 'main', k.\"table\", 'main', m.name, CAST(k.id AS TEXT), k.\"from\", k.\"to\",
        k.on_delete, k.on_update
    FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table' AND rootpage > 0",
];
