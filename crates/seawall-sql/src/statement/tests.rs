use super::Dialect::{MySql, Postgres, Sqlite};
use super::*;

fn names<'n>(names: impl IntoIterator<Item = &'n Name>) -> String {
    Vec::from_iter(names.into_iter().map(|name| &*name.name)).join(" ")
}

#[test]
fn every_table_that_a_query_names_is_found() {
    for sql in [
        "SELECT * FROM a JOIN b USING (id) WHERE x IN (SELECT x FROM c)",
        "SELECT (SELECT 1 FROM a) FROM (SELECT * FROM b) d ORDER BY (SELECT 1 FROM c)",
        "SELECT 1 FROM a UNION SELECT 1 FROM B EXCEPT SELECT 1 FROM s.c",
        "SELECT coalesce((SELECT 1 FROM a), CASE WHEN EXISTS (SELECT 1 FROM b) THEN 1 END) FROM c",
        "SELECT 1 FROM a GROUP BY x HAVING x > (SELECT 1 FROM b) LIMIT (SELECT 1 FROM c)",
        "SELECT sum(x) OVER (ORDER BY (SELECT 1 FROM a)) FROM (b JOIN c ON true)",
    ] {
        for dialect in [MySql, Postgres, Sqlite] {
            let outline = Outline::of(sql, dialect);
            assert_eq!((names(&outline.relations), outline.doubt), ("a b c".into(), None), "{sql}");
        }
    }
}

#[test]
fn syntax_that_the_parser_lacks_is_respelt() {
    for (dialect, sql) in [
        (
            MySql,
            "SELECT x MOD 2, mod(x, 2), cast(x AS char charset utf8mb4) FROM a WHERE !exists(SELECT 1 FROM b)",
        ),
        (MySql, "SELECT cast(x AS CHAR CHARACTER SET latin1) FROM a, b WHERE x SOUNDS LIKE 'now'"),
        (
            Postgres,
            "SELECT f(VARIADIC ARRAY['Buy now']) FROM a, b WHERE x ISNULL OR x BETWEEN SYMMETRIC 2 AND 1",
        ),
        (Sqlite, "SELECT glob('a', x) FROM a, b WHERE x NOT GLOB 'a*' AND x IN (1)"),
    ] {
        let outline = Outline::of(sql, dialect);
        assert_eq!((names(&outline.relations), outline.doubt), ("a b".into(), None), "{sql}");
    }
}

#[test]
fn a_column_that_is_spelt_like_an_operator_keeps_its_name() {
    for (dialect, sql, column) in [
        (Sqlite, "UPDATE a SET glob = 1", "glob"),
        (MySql, "UPDATE a SET a.mod = 1", "mod"),
        (MySql, "UPDATE a SET charset = lower(trim(charset))", "charset"),
    ] {
        let writes = Outline::of(sql, dialect).writes;
        assert!(matches!(&writes[..], [(_, Change::Update(set))] if set.contains(column)), "{sql}");
    }
}

#[test]
fn what_cannot_be_proved_safe_is_doubted_and_is_no_write() {
    for (dialect, sql, reason) in [
        (Postgres, "SELECT * FROM a UNION TABLE b", Reason::Unparsed),
        (Postgres, "SELECT 1; SELECT 2", Reason::Unparsed),
        (Postgres, "SELECT * FROM a WHERE ^^ nonsense", Reason::Unparsed),
        (Postgres, "SELECT * FROM a FOR KEY SHARE", Reason::Locking),
        (Postgres, "SELECT * FROM a FOR NO KEY UPDATE", Reason::Locking),
        (Postgres, "SELECT * FROM a TABLESAMPLE SYSTEM (1)", Reason::Volatile),
        (Postgres, "SELECT * FROM a WHERE at > 'Today 12:00'", Reason::Volatile),
        (Postgres, "SELECT 'tomorrow EST'::timestamptz", Reason::Volatile),
        (Postgres, "SELECT current_user", Reason::ConnectionState),
        (MySql, "SELECT * FROM a /*!50000 JOIN b */", Reason::Unparsed),
        (MySql, "SELECT * FROM a LOCK IN SHARE MODE", Reason::Locking),
        (MySql, "SELECT * FROM a FOR UPDATE SKIP LOCKED", Reason::Locking),
        (MySql, "SELECT * FROM a WHERE id = @id", Reason::ConnectionState),
        (MySql, "SELECT @`odd name`, 1", Reason::ConnectionState),
        (MySql, "SELECT @@time_zone", Reason::ConnectionState),
        (MySql, "SELECT UTC_DATE", Reason::Volatile),
        (MySql, "SHOW CREATE TABLE a", Reason::Unparsed),
        (Sqlite, "SELECT date('now', '-1 day')", Reason::Volatile),
        (Sqlite, "SELECT 1 WHERE 1 IN b", Reason::Unparsed),
    ] {
        let outline = Outline::of(sql, dialect);
        assert_eq!((outline.doubt, outline.is_write()), (Some(reason), false), "{sql}");
    }
}

#[test]
fn a_write_names_its_tables_or_reaches_everything() {
    use Reach::{AnyRows, Nothing, Schema};
    for (dialect, sql, tables, reach) in [
        (Postgres, "INSERT INTO a SELECT * FROM b", "a", Nothing),
        (Postgres, "WITH d AS (DELETE FROM a RETURNING *) SELECT * FROM d", "a", Nothing),
        (Postgres, "WITH d AS (SELECT 1) UPDATE a SET x = 1 FROM b", "a", Nothing),
        (Postgres, "MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE", "a", Nothing),
        (Postgres, "TRUNCATE a, b", "a b", Nothing),
        (Postgres, "TRUNCATE a CASCADE", "", AnyRows),
        (Postgres, "EXPLAIN ANALYZE DELETE FROM a", "", AnyRows),
        (Postgres, "SELECT * INTO b FROM a", "", AnyRows),
        (Postgres, "DROP TABLE a", "", Schema),
        (Postgres, "SET LOCAL role = x", "", Nothing),
        (MySql, "UPDATE a JOIN b USING (id) SET b.x = 1", "a b", Nothing),
        (MySql, "DELETE x FROM a x JOIN b USING (id)", "a b", Nothing),
        (MySql, "DELETE FROM x USING a x, b", "a b", Nothing),
        (MySql, "RENAME TABLE a TO b", "", Schema),
        (MySql, "CALL p()", "", AnyRows),
        (MySql, "SET STATEMENT max_statement_time = 1 FOR DELETE FROM a", "", Schema),
        (MySql, "ANALYZE UPDATE a SET x = 1", "", AnyRows),
        (MySql, "/* one; set x */ UPDATE IGNORE a, b SET a.x = 1, b.x = 2", "a b", Nothing),
        (MySql, "DELETE a.* FROM a JOIN b USING (id)", "a b", Nothing),
        (MySql, "/* one; set x */ DELETE /*! IGNORE */ FROM a", "", Schema),
        (MySql, "SELECT id INTO @x FROM a WHERE s = 'x;delete'", "", Nothing),
        (Postgres, "-- reset; use with care\nTRUNCATE a CASCADE", "", AnyRows),
        (Postgres, "WITH k AS (SELECT 'a;set') UPDATE a SET x = 1 WHERE ^^", "", AnyRows),
        (Postgres, "INSERT INTO a VALUES ('x') ON CONFLICT (lower(x)) DO NOTHING", "a", Nothing),
        (
            Postgres,
            "UPDATE a SET x[1] = 1 WHERE id = (SELECT id FROM b FOR NO KEY UPDATE)",
            "a",
            Nothing,
        ),
        (Postgres, "CREATE TEMP TABLE t (x int) ON COMMIT DELETE ROWS; VACUUM", "", Nothing),
        (Sqlite, "PRAGMA user_version", "", Nothing),
        (Sqlite, "SELECT 1; INSERT OR REPLACE INTO a VALUES (1); DELETE FROM b", "a b", Nothing),
    ] {
        let outline = Outline::of(sql, dialect);
        let written = names(outline.writes.iter().map(|(name, _)| name));
        assert_eq!((&*written, outline.reach), (tables, reach), "{sql}");
    }
}

#[test]
fn what_outlives_a_statement_is_known() {
    for (dialect, sql, residue) in [
        (Postgres, "SET search_path = other", Residue::State),
        (Postgres, "SET LOCAL search_path = other", Residue::Nothing),
        (Postgres, "SELECT set_config('a.b', $1, false)", Residue::State),
        (Postgres, "SELECT set_config('a.b', $1, true)", Residue::Nothing),
        (
            Postgres,
            "SELECT set_config('role', f(1), false), set_config('a.b', '', true)",
            Residue::State,
        ),
        (MySql, "BEGIN NOT ATOMIC DELETE FROM a; END", Residue::State),
        (Postgres, "CREATE TEMP TABLE a (x int)", Residue::State),
        (Postgres, "ROLLBACK TO SAVEPOINT s", Residue::Savepoint),
        (Postgres, "INSERT INTO temp (a) VALUES (1); CREATE TABLE temp (a int)", Residue::Nothing),
        (Postgres, "SELECT 1 INTO TEMP a", Residue::State),
        (Sqlite, "CREATE TABLE temp.a (x)", Residue::State),
        (MySql, "USE other", Residue::State),
        (MySql, "SET @id = ?", Residue::Nothing),
        (MySql, "start transaction", Residue::Boundary),
        (Sqlite, "DELETE FROM a; COMMIT", Residue::Boundary),
        (Sqlite, "CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; END", Residue::Nothing),
        (
            Sqlite,
            "CREATE TABLE a (x); CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT 1; END",
            Residue::Nothing,
        ),
    ] {
        assert_eq!(Outline::of(sql, dialect).residue, residue, "{sql}");
    }
}

#[test]
fn huge_statements_are_judged_without_overflowing_the_stack() {
    for count in [1300, 100_000] {
        let chain = format!("SELECT x{} FROM a", " + 1 - 1 * 1".repeat(count));
        assert_eq!(Outline::of(&chain, Postgres).doubt.is_some(), count > 1300);
    }
    let nested = format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert_eq!(Outline::of(&nested, Postgres).doubt, Some(Reason::Unparsed));
    for (bytes, is_parsed) in [((4 << 20) - 100, true), (40 << 20, false)] {
        let long = format!("SELECT '{}' FROM a", "x".repeat(bytes));
        assert_eq!(Outline::of(&long, Postgres).doubt.is_none(), is_parsed);
    }
    let rows = format!("INSERT INTO a VALUES (?, NULL, 'x'){}", ", (?, NULL, 'x')".repeat(20_000));
    assert_eq!(Outline::of(&rows, MySql).reach, Reach::Nothing);
}

#[test]
fn no_jumble_of_tokens_panics_or_hides_a_delete() {
    let pieces =
        "SELECT|FROM|a|(|)|'|;|WITH|d|AS|--|\n|/*|*/|é|TEMP|CREATE|INTO|SET|@|,|TABLE|UNION";
    let (pieces, mut random) = (Vec::from_iter(pieces.split('|')), fastrand::Rng::with_seed(6));
    for _ in 0..10_000 {
        let jumble =
            Vec::from_iter((0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]));
        let dialect = random.choice([MySql, Postgres, Sqlite]).unwrap();
        Outline::of(&jumble.join(" "), dialect);
        let sql = format!("DELETE FROM a {}", jumble.join(" "));
        assert!(Outline::of(&sql, dialect).is_write(), "{sql}");
    }
}
