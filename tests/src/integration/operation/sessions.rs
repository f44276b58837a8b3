//! What PostgreSQL's clients expect of a session.

use penstock::TransactionState;

use super::{answer, failure, run, temporary};

#[test]
fn names_follow_the_search_path_and_views_keep_theirs() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, "CREATE SCHEMA \"A\"; CREATE TABLE t AS SELECT 'public'; CREATE TABLE u AS SELECT 'u';
        CREATE VIEW plain AS SELECT * FROM t;
        SET search_path TO \"$user\", missing, 'A', public; CREATE TABLE t AS SELECT 'A'; CREATE VIEW v AS SELECT * FROM t");
    assert_eq!(answer(&mut connection, "SHOW search_path"), "\"$user\", missing, \"A\", public");
    let all = "SELECT current_schema(), (SELECT * FROM t), (SELECT * FROM u), (SELECT * FROM plain), (SELECT * FROM \"A\".v)";
    assert_eq!(answer(&mut connection, all), "A A u public A");
    run(&mut connection, "RESET search_path");
    assert_eq!(answer(&mut connection, all), "public public u public A");
    run(&mut connection, "SET search_path = missing");
    assert_eq!(failure(&mut connection, "CREATE TABLE w (a INT)").sqlstate(), "3F000");
    assert_eq!(failure(&mut connection, "SELECT * FROM u").sqlstate(), "3F000");
}

#[test]
fn a_savepoint_takes_back_rows_tables_settings_and_a_failure() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, "CREATE TABLE t (a TEXT); BEGIN; INSERT INTO t VALUES ('kept'); SAVEPOINT s;
        INSERT INTO t VALUES ('lost'); CREATE TABLE u (a INT); SET chunkRows = 5; SAVEPOINT inner_one; SELECT DISTINCT a FROM t");
    failure(&mut connection, "SELECT 1 / i FROM generate_series(0, 1) AS g(i)");
    assert_eq!(connection.transaction_state(), TransactionState::Failed);
    assert_eq!(failure(&mut connection, "RELEASE s").sqlstate(), "25P02");
    run(&mut connection, "ROLLBACK TO SAVEPOINT s");
    assert_eq!(failure(&mut connection, "RELEASE inner_one").sqlstate(), "3B001");
    run(
        &mut connection,
        "ROLLBACK TO s; INSERT INTO t VALUES ('later'); RELEASE SAVEPOINT s; COMMIT; CREATE TABLE u (b INT)",
    );
    assert_eq!(
        answer(
            &mut connection,
            "SELECT DISTINCT a, current_setting('chunkRows') FROM t ORDER BY 1"
        ),
        "kept 1048576 later 1048576"
    );
}

#[test]
fn local_settings_and_discard() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, "BEGIN; SET chunkRows = 5; SET LOCAL chunkRows = 6");
    assert_eq!(answer(&mut connection, "SHOW chunkRows"), "6");
    run(
        &mut connection,
        "COMMIT; CREATE TEMP TABLE t (a INT); SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    );
    assert_eq!(answer(&mut connection, "SHOW ALL LIKE 'chunk*'"), "chunkRows 5");
    assert_eq!(failure(&mut connection, "CREATE TABLE u (a INT)").sqlstate(), "25006");
    run(&mut connection, "DISCARD ALL; CREATE TEMP TABLE t (a INT)");
    assert_eq!(answer(&mut connection, "SHOW chunkRows"), "1048576");
}

#[test]
fn statements_have_postgresqls_tags_codes_and_positions() {
    let mut connection = temporary(&[]).connect();
    for (sql, tag) in [
        ("create or replace temp table t (a int primary key, b text(1) not null)", "CREATE TABLE"),
        ("WITH v AS (SELECT 1, 'a') INSERT INTO t SELECT * FROM v", "INSERT"),
        ("(SELECT 1) UNION (SELECT 2)", "SELECT"),
        ("CREATE USER ana", "CREATE ROLE"),
        ("CREATE UNIQUE INDEX ON t (b)", "CREATE INDEX"),
        ("SHOW device", "SHOW"),
        ("END", "COMMIT"),
    ] {
        assert_eq!(connection.query(sql).unwrap().command(), tag);
    }
    for (sql, code, position) in [
        ("SELECT 'é'\n  FROM t WHERE )", "42601", Some(27)),
        ("SELECT 1 +", "42601", Some(11)),
        ("SELECT 'é', t.nope FROM t", "42703", Some(15)),
        ("SELECT * FROM nope", "42P01", Some(15)),
        ("SELECT nope(1)", "42883", None),
        ("SELECT a FROM t, t AS u", "42702", None),
        ("SELECT a, count(*) FROM t", "42803", None),
        ("SELECT (SELECT * FROM generate_series(1, 2))", "21000", None),
        ("SELECT 'x'::INT", "22P02", None),
        ("SELECT 2147483647 + a FROM t", "22003", None),
        ("INSERT INTO t VALUES (1, 'b')", "23505", None),
        ("INSERT INTO t VALUES (2, NULL)", "23502", None),
        ("INSERT INTO t VALUES (2, 'bb')", "22001", None),
        ("CREATE TEMP TABLE t (a INT)", "42P07", None),
        ("CREATE SCHEMA public", "42P06", None),
        ("CREATE ROLE ana", "42710", None),
        ("SAVEPOINT s", "25P01", None),
    ] {
        let error = failure(&mut connection, sql);
        assert_eq!((error.sqlstate(), error.position(sql)), (code, position), "{sql}: {error}");
    }
}
