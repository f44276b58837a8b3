//! Fingerprints, their totals, and the reuse of plans.

use penstock::{Connection, Error};
use penstock_tests::{query, texts};

use super::json;
use crate::talk::{answer, failure, login, run, temporary};

/// The answer, and whether its plan had been kept.
fn reused(connection: &mut Connection, sql: &str) -> (String, bool) {
    let (rows, id) = (answer(connection, sql), connection.last_statement_id().unwrap());
    (rows, json(connection, &format!("SHOW PROFILE JSON STATEMENT {id}"))["plan_reused"] == true)
}

#[test]
fn a_fingerprint_has_no_comments_literals_or_lists() {
    for (sql, fingerprint) in [
        ("SELECT  a+1 /* one */ FROM t\nWHERE \"B\"='x';", "select a + ? from t where \"B\" = ?"),
        (
            "select a from t where a in (1, -2, +3) and a - 1 > -5 -- end",
            "select a from t where a in ( ? ) and a - ? > ?",
        ),
        ("INSERT INTO t VALUES (1, 'a'), (NULL, E'b'), (3, $$c$$)", "insert into t values ( ? )"),
        (
            "SELECT a IS NOT NULL, TRUE, coalesce(a, 1, 2), t.a FROM t",
            "select a is not null , ? , coalesce ( a , ? , ? ) , t . a from t",
        ),
        (
            "PROFILE SELECT NOPARAM(-1 + 2), ARRAY[1, 2], DATE '2020-01-01'",
            "select noparam ( - 1 + 2 ) , array [ ? ] , date ?",
        ),
    ] {
        let mut connection = temporary(&[]).connect();
        run(&mut connection, "CREATE TABLE t (a INT, \"B\" TEXT)");
        query(&mut connection, sql);
        let kept = "SELECT query_text, digest = md5(query_text) FROM information_schema.plancache";
        assert_eq!(query(&mut connection, kept), [[fingerprint, "true"]]);
    }
}

#[test]
fn a_fingerprint_keeps_no_secret() {
    let (mut connection, file) =
        (temporary(&[]).connect(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "a\n1\n").unwrap();
    for secret in ["hunter2", "NOPARAM('hunter2')"] {
        let path = file.path().display();
        run(
            &mut connection,
            &format!("SELECT * FROM read_csv('{path}', aws_id => 'a', aws_secret => {secret})"),
        );
    }
    let kept = "SELECT query_text LIKE '%hunter%', digest = md5(query_text) FROM information_schema.plancache";
    assert_eq!(answer(&mut connection, kept), "false true false true");
}

#[test]
fn noparam_leaves_a_position_a_position() {
    let mut connection = temporary(&[]).connect();
    for key in ["1", "(1)", "NOPARAM(1)"] {
        let sql = format!(
            "SELECT DISTINCT ON ({key}) a FROM (VALUES (2), (3), (1), (3)) t (a) ORDER BY {key} DESC"
        );
        assert_eq!(answer(&mut connection, &sql), "3 2 1", "{key}");
    }
    for sql in ["SELECT DISTINCT ON (2) 5", "SELECT DISTINCT ON (1) * FROM (SELECT 5)"] {
        assert!(failure(&mut connection, sql).to_string().contains("position"), "{sql}");
    }
}

#[test]
fn a_role_inherits_nothing_from_a_dropped_one_of_its_name() {
    let database = temporary(&[("slowQueryMs", "0.001")]);
    let mut admin = database.connect();
    let mut seen = Vec::new();
    for sql in ["PROFILE SELECT 'private'", "SET device = cpu"] {
        run(&mut admin, "DROP ROLE IF EXISTS ana; CREATE USER ana");
        let mut ana = database.log_in(login("ana")).unwrap();
        run(&mut ana, sql);
        let any = ["plancache", "slow_queries", "node_info"]
            .map(|it| format!("EXISTS (SELECT 1 FROM information_schema.{it})"));
        seen.push(answer(&mut ana, &format!("SELECT {}", any.join(", "))));
    }
    assert_eq!(seen, ["true true true", "false false false"]);
}

#[test]
fn runs_are_counted_by_fingerprint_and_role() {
    let database = temporary(&[]);
    let mut admin = database.connect();
    run(&mut admin, "CREATE USER ana");
    let share = |n: i32| {
        format!("SELECT i % 9, sum(100 / (i - {n})) FROM generate_series(1, 9) AS g(i) GROUP BY 1")
    };
    let counts = "SELECT commits, rollbacks, execution_time > 0 FROM information_schema.plancache";
    failure(&mut admin, &share(1));
    assert_eq!(answer(&mut admin, counts), "NULL 1 true");
    run(&mut admin, &[share(0), share(10)].join(";"));
    let mut ana = database.log_in(login("ana")).unwrap();
    assert_eq!(answer(&mut ana, "SHOW PLANCACHE"), "");
    assert!(matches!(failure(&mut ana, "SHOW PROFILE PLAN 1"), Error::Denied { .. }));
    run(&mut ana, &share(0));
    assert_eq!(
        [answer(&mut ana, counts), answer(&mut admin, counts)],
        ["1 0 true", "2 1 true 1 0 true"]
    );
    let as_published = "select Database_Name, Query_Text, Commits, Execution_Time, Execution_Time/Commits as avg_time_ms,
        Average_Memory_Use from information_schema.plancache where Query_Text like 'select%' order by avg_time_ms desc;";
    assert_eq!(query(&mut admin, as_published).len(), 2);
}

#[test]
fn the_cache_is_bounded() {
    let mut connection = temporary(&[("logClientLevel", "0")]).connect();
    (0..2100).for_each(|n| run(&mut connection, &format!("SELECT 1 AS c{n}")));
    let kept = "SELECT count(*), min(plan_id) FROM information_schema.plancache";
    assert_eq!(answer(&mut connection, kept), "2000 101");
}

#[test]
fn a_plan_is_reused_until_anything_that_it_rests_on_changes() {
    let database = temporary(&[("upkeep", "off")]);
    let (mut reader, mut writer) = (database.connect(), database.connect());
    run(&mut writer, "CREATE TABLE t AS SELECT 1 AS a, 'x' AS s; CREATE TABLE other (a INT); CREATE SCHEMA first;
        CREATE VIEW v AS SELECT * FROM t; CREATE FUNCTION f(n BIGINT) RETURNS BIGINT RETURN n");
    run(&mut reader, "SET search_path = first, public");
    let sql = "SELECT f(count(*)), max(a), (SELECT min(s) FROM v WHERE s > 'a') FROM v";
    for (change, expected) in [
        ("SELECT 1", "1 1 x"),
        ("INSERT INTO t VALUES (2, 'b')", "2 2 b"),
        ("UPDATE t SET a = 3 WHERE a = 2", "2 3 b"),
        ("INSERT INTO t VALUES (4, 'y'), (5, 'y'); DELETE FROM t WHERE a = 3", "3 5 x"),
        ("DELETE FROM t WHERE a = 5", "2 4 x"),
        ("CREATE OR REPLACE FUNCTION f(n BIGINT) RETURNS BIGINT RETURN -n", "-2 4 x"),
        ("CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE a < 4", "-1 1 x"),
        ("CREATE OR REPLACE TABLE t AS SELECT 0 AS a, 'c' AS s", "-1 0 c"),
        ("CREATE TABLE first.v AS SELECT 7 AS a, 'd' AS s", "-1 7 d"),
        ("ALTER TABLE first.v RENAME TO w", "-1 0 c"),
        ("TRUNCATE t", "0 NULL NULL"),
    ] {
        run(&mut writer, change);
        assert_eq!(reused(&mut reader, sql), (expected.to_owned(), false), "after {change}");
        run(&mut writer, "INSERT INTO other VALUES (1)");
        assert_eq!(reused(&mut reader, sql), (expected.to_owned(), true), "after {change}");
    }
    for (own_change, expected) in [
        ("SET chunkRows = 5", "0 NULL NULL"),
        ("BEGIN; INSERT INTO t VALUES (2, 'e')", "-1 2 e"),
        ("ROLLBACK; CREATE TEMP TABLE v AS SELECT 9 AS a, 'f' AS s", "-1 9 f"),
    ] {
        run(&mut reader, own_change);
        assert_eq!(reused(&mut reader, sql), (expected.to_owned(), false), "after {own_change}");
    }
}

#[test]
fn a_plan_is_not_reused_across_roles_rights_parameters_or_moments() {
    let database = temporary(&[]);
    let mut admin = database.connect();
    run(&mut admin, "CREATE TABLE t AS SELECT 1 AS a; CREATE USER ana; SELECT a FROM t");
    let mut ana = database.log_in(login("ana")).unwrap();
    assert!(matches!(failure(&mut ana, "SELECT a FROM t"), Error::Denied { .. }));
    run(&mut admin, "GRANT SELECT ON t TO ana");
    run(&mut ana, "BEGIN; SELECT a FROM t");
    assert!(reused(&mut ana, "SELECT a FROM t").1);
    run(&mut admin, "REVOKE SELECT ON t FROM ana");
    assert!(matches!(failure(&mut ana, "SELECT a FROM t"), Error::Denied { .. }));

    for value in [1, 2, 1] {
        let rows =
            admin.query_with("SELECT a + $1 FROM t", &[value.into()]).and_then(texts).unwrap();
        assert_eq!(rows, [[(1 + value).to_string()]]);
    }
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, "a\n1\n").unwrap();
    for sql in [
        "SELECT now()",
        "SELECT current_date",
        "SELECT getdate()",
        "SELECT last_statement_id()",
        "SELECT pg_backend_pid()",
        "SELECT count(*) FROM sqream_catalog.tables",
        "SELECT count(*) FROM pg_class",
        "SELECT pg_relation_size('t')",
        &format!("SELECT * FROM '{}'", file.path().display()),
    ] {
        assert_eq!([reused(&mut admin, sql).1, reused(&mut admin, sql).1], [false; 2], "{sql}");
    }
    assert_ne!(answer(&mut admin, "SELECT random()"), answer(&mut admin, "SELECT random()"));
}
