//! ANALYZE, the estimates that follow from it, and hints.

use std::time::{Duration, Instant};

use penstock::{Connection, Database};
use penstock_tests::estimates::{Joins, ignores_from_order, join_tree, quantile};
use penstock_tests::{Assignments, connect, query, settings, tpch};

const BY_HAND: Assignments = &[("device", "cpu"), ("upkeep", "off")];
/// Half of `k` is 0, `n` thins out as it grows, and `tag` and `twin` follow from other columns.
const SKEWED: &str = "CREATE TABLE t AS SELECT id, CASE WHEN id % 2 = 0 THEN 0 ELSE id END AS k, id * id AS n,
    CASE WHEN id % 5 < 3 THEN NULL ELSE id END AS gappy, id % 10 AS digit, id % 10 AS twin, CAST(id AS DOUBLE) - 500 AS real,
    CASE WHEN id % 4 > 0 THEN 'plain ' || id ELSE 'é' END AS tag FROM generate_series(1, 20000) s(id)";

fn run(connection: &mut Connection, statements: &[&str]) {
    statements.iter().for_each(|sql| drop(query(connection, sql)));
}

/// The rows expected of the result of `SELECT 1 FROM rows`, by a plan that may be reused.
fn estimate(connection: &mut Connection, rows: &str) -> f64 {
    query(connection, &format!("SELECT 1 FROM {rows}"));
    let root = "information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID() AND node_id = 2";
    query(connection, &format!("SELECT est_rows FROM {root}"))[0][0].parse().unwrap()
}

fn is_close(connection: &mut Connection, rows: &str) -> bool {
    let truth: f64 =
        query(connection, &format!("SELECT count(*) FROM {rows}"))[0][0].parse().unwrap();
    (0.7..1.4).contains(&(estimate(connection, rows) / truth))
}

fn refusal(connection: &mut Connection, sql: &str) -> String {
    connection.execute(sql).unwrap_err().to_string()
}

#[test]
fn analyze_mends_what_even_spread_gets_wrong() {
    let db = &mut connect(BY_HAND);
    run(
        db,
        &[
            SKEWED,
            "CREATE TABLE few AS SELECT CASE WHEN id < 20 THEN 0 ELSE id END AS k FROM generate_series(1, 2000) s(id)",
            "CREATE TABLE days AS SELECT id, id / 500 AS year FROM generate_series(0, 29999) s(id)",
            "CREATE TABLE sales AS SELECT 5000 + id % 1000 AS day FROM generate_series(1, 10000) s(id)",
        ],
    );
    let cases = [
        "t WHERE k = 0",
        "t WHERE k <> 0",
        "t WHERE k IN (0, 1, 3)",
        "t WHERE n < 4000000",
        "t WHERE n BETWEEN 1000000 AND 9000000",
        "t WHERE gappy IS NULL",
        "t WHERE gappy > 10",
        "t WHERE tag = 'é'",
        "t WHERE tag LIKE 'pl%'",
        "t WHERE real < 1000",
        "t WHERE digit = 3 AND twin = 3",
        "t JOIN few USING (k)",
        "t JOIN days ON gappy = days.id",
        "sales JOIN days ON day = id WHERE year = 10",
    ];
    for rows in cases {
        assert!(!is_close(db, rows), "{rows} needs no statistics");
    }
    run(db, &["ANALYZE"]);
    for rows in cases {
        assert!(is_close(db, rows), "{rows}: {}", estimate(db, rows));
    }
}

#[test]
fn statistics_follow_deleted_and_added_rows() {
    let db = &mut connect(BY_HAND);
    let groups = "(SELECT DISTINCT k FROM t)";
    run(db, &[SKEWED, "DELETE FROM t WHERE k > 200"]);
    assert!(!is_close(db, groups));
    run(db, &["ANALYZE TABLE t"]);
    assert!(is_close(db, groups));
    run(db, &["INSERT INTO t (id, k) SELECT id, id FROM generate_series(20001, 24000) s(id)"]);
    assert!(is_close(db, groups));

    let serial = "SELECT id FROM generate_series";
    run(db, &[&format!("CREATE TABLE log AS {serial}(1, 9000) s(id)"), "ANALYZE log"]);
    run(db, &[&format!("INSERT INTO log {serial}(9001, 10000) s(id)")]);
    assert!(
        is_close(db, "log WHERE id > 9500") && is_close(db, "log WHERE id > 9500 AND id % 4 = 0")
    );
}

#[test]
fn a_sample_that_the_table_has_outgrown_changes_no_answer() {
    let db = &mut connect(BY_HAND);
    run(
        db,
        &[
            SKEWED,
            "ANALYZE t",
            "DELETE FROM t WHERE k = 0 OR gappy IS NULL OR id > 9",
            "SELECT rechunk('public', 't')",
        ],
    );
    run(db, &["ALTER TABLE t DROP COLUMN twin", "ALTER TABLE t ADD COLUMN twin TEXT DEFAULT 'x'"]);
    let found = query(
        db,
        "SELECT id FROM t WHERE 27 / k = 9 AND n * n < 100 AND gappy IN (3, 9) AND twin = 'x'",
    );
    assert_eq!(found, [["3"]]);
}

#[test]
fn every_type_and_size_can_be_analysed() {
    let db = &mut connect(BY_HAND);
    run(db, &[
        "CREATE TEMP TABLE odd AS SELECT id % 2 = 0 AS flag, repeat('é', 200 + id) AS long, repeat('x', 5000) AS huge,
            CAST(NULL AS INT) AS nothing, INTERVAL '1 day' * id AS span, CAST(id AS NUMERIC(38)) * -99999999999999999999999999999999999 AS wide
         FROM generate_series(1, 100) s(id)",
        "CREATE TABLE empty (n INT)",
        "ANALYSE VERBOSE odd (flag), empty, odd",
    ]);
    let rows = "odd WHERE flag AND long LIKE 'é%' AND huge <> '' AND nothing IS NULL AND span > INTERVAL '0' AND wide < 0";
    assert_eq!(query(db, &format!("SELECT count(*) FROM {rows}")), [["50"]]);
    assert_eq!(estimate(db, "odd WHERE flag AND long LIKE 'éé%'"), 50.0);
    assert!(refusal(db, "ANALYZE missing").contains("missing"));
    assert!(refusal(db, "ANALYZE odd (missing)").contains("no column"));
}

#[test]
fn analyze_is_transactional_and_lasts() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), "t WHERE k = 0");
    let open = |name: &str| Database::open(folder.path().join(name), settings(BY_HAND)).unwrap();
    let database = open("first");
    let (mut one, mut other) = (database.connect(), database.connect());
    run(&mut one, &[SKEWED, "CREATE TABLE gone AS SELECT 1 AS n", "BEGIN", "ANALYZE t"]);
    assert!(is_close(&mut one, rows) && !is_close(&mut other, rows));
    run(&mut one, &["ROLLBACK"]);
    assert!(!is_close(&mut one, rows));

    // It conflicts with nothing, whichever commits first.
    run(&mut one, &["BEGIN", "ANALYZE", "ALTER TABLE t RENAME COLUMN tag TO label"]);
    run(&mut other, &["ANALYZE t", "DROP TABLE gone"]);
    run(
        &mut one,
        &["COMMIT", &format!("SELECT backup_database('{}')", folder.path().join("copy").display())],
    );
    drop((one, other, database));
    for name in ["first", "copy"] {
        assert!(is_close(&mut open(name).connect(), rows), "{name}");
    }
}

#[test]
fn upkeep_analyses_a_table_that_has_changed_by_a_third() {
    let db = &mut connect(&[("device", "cpu")]);
    let wait_for = |db: &mut Connection, rows| {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_close(db, rows) {
            assert!(Instant::now() < deadline, "{rows} was never analysed");
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    run(db, &[SKEWED]);
    wait_for(db, "t WHERE k = 0");
    run(db, &["UPDATE t SET k = 7 WHERE id % 5 = 0"]);
    wait_for(db, "t WHERE k = 7");
}

#[test]
fn only_an_owner_analyses() {
    let database = Database::temporary(settings(BY_HAND)).unwrap();
    let owner = &mut database.connect();
    run(
        owner,
        &[
            SKEWED,
            "CREATE USER ann",
            "GRANT CONNECT ON DATABASE master TO ann",
            "GRANT SELECT ON t TO ann",
        ],
    );
    let login = penstock::Login {
        user: "ann".into(),
        address: [127, 0, 0, 1].into(),
        database: None,
        settings: Vec::new(),
    };
    let ann = &mut database.log_in(login).unwrap();
    assert_eq!(ann.execute("ANALYZE t").unwrap_err().sqlstate(), "42501");
    run(ann, &["ANALYZE"]);
    assert!(!is_close(owner, "t WHERE k = 0"));
}

#[test]
fn hints_override_estimates() {
    let db = &mut connect(BY_HAND);
    run(db, &[SKEWED, "CREATE VIEW v AS SELECT * FROM t WITH (row_count = 77)"]);
    assert_eq!(estimate(db, "t WITH (row_count = 500)"), 500.0);
    assert_eq!(estimate(db, "t AS u WITH (selectivity = 0.5) WHERE u.id = 3"), 10_000.0);
    assert_eq!(estimate(db, "t WITH (ROW_COUNT = 1e6, selectivity = 0.01) WHERE k > 5"), 10_000.0);
    assert_eq!(estimate(db, "v"), 77.0);
    let vast = "t WITH (row_count = 1e15)";
    let sql =
        format!("SELECT count(DISTINCT k) FROM (SELECT id FROM {vast}) a JOIN {vast} USING (id)");
    assert_eq!(query(db, &sql), [["10001"]]);
    assert!(refusal(db, "SELECT * FROM t WITH (selectivity = 2)").contains("from 0 to 1"));
    assert!(refusal(db, "SELECT * FROM t WITH (row_count = -1)").contains("row_count"));
    for sql in [
        "SELECT id FROM t WITH (NOLOCK, row_count = 5)",
        "SELECT WITH (leaf_pushdown = true) id FROM t",
    ] {
        // Twice, since a reused plan must warn too.
        for _ in 0..2 {
            let rows = db.query(sql).unwrap();
            assert!(matches!(rows.notices(), [only] if only.contains("ignored")), "{sql}");
        }
    }
}

#[test]
fn straight_join_keeps_the_written_order() {
    let db = &mut connect(BY_HAND);
    for (name, rows) in [("small", 10), ("medium", 100), ("large", 1000)] {
        run(
            db,
            &[&format!("CREATE TABLE {name} AS SELECT id FROM generate_series(1, {rows}) s(id)")],
        );
    }
    // A join shows its build side first, so the tables come in the reverse of their order.
    let mut order = |sql: &str| {
        assert_eq!(query(db, sql), [["10"]], "{sql}");
        let tables = join_tree(db, sql).into_iter().rev().filter(|node| node[0] == "ReadTable");
        tables.map(|node| node[2].clone()).collect::<Vec<_>>().join(" ")
    };
    let tables = "small s, large l, medium m WHERE s.id = l.id AND l.id = m.id";
    assert_ne!(order(&format!("SELECT count(*) FROM {tables}")), "10 1000 100");
    for sql in [
        &format!("SELECT STRAIGHT_JOIN count(*) FROM {tables}"),
        &format!("SELECT count(*) FROM {}", tables.replace(',', " STRAIGHT_JOIN")),
        "SELECT count(*) FROM small STRAIGHT_JOIN large USING (id) straight_join (SELECT * FROM medium) m ON m.id = large.id",
        &format!("SELECT STRAIGHT_JOIN TOP 1 count(*) FROM {tables}"),
        "SELECT count(*) FROM (SELECT DISTINCT STRAIGHT_JOIN * FROM small JOIN large USING (id) JOIN medium USING (id))",
    ] {
        assert_eq!(order(sql), "10 1000 100", "{sql}");
    }
    let named = "SELECT straight_join FROM (SELECT 1 AS straight_join) straight_join WHERE straight_join = 1";
    assert_eq!(query(db, named), [["1"]]);
    for sql in [
        "SELECT count(global.id) FROM small GLOBAL JOIN large ON global.id = large.id",
        "SELECT count(global.id) FROM small global",
        "SELECT count(n.i) FROM small STRAIGHT_JOIN LATERAL (SELECT id + 1 AS i) n ON true",
    ] {
        assert_eq!(query(db, sql), [["10"]], "{sql}");
    }
}

#[test]
fn a_views_definition_shows_its_hints_as_they_were_written() {
    let db = &mut connect(BY_HAND);
    let written = "select STRAIGHT_JOIN a.id AS n FROM t a STRAIGHT_JOIN t b USING (id), t c";
    run(db, &["CREATE TABLE t (id INT)", &format!("CREATE VIEW v (m) AS {written}; -- end")]);
    assert_eq!(query(db, "SELECT pg_get_viewdef('v')"), [[format!(" {written};")]]);
}

#[test]
fn ties_between_subqueries_fall_one_way() {
    let db = &mut connect(BY_HAND);
    run(db, &[SKEWED, "CREATE TABLE u AS SELECT * FROM t", "CREATE TABLE v AS SELECT * FROM t"]);
    let pair = |table| format!("(SELECT t.id FROM t, {table} WHERE t.id = {table}.id)");
    let count = |table: &str| {
        format!(
            "(SELECT count(*) FROM t, {table} WHERE t.id = {table}.id AND t.k < {})",
            table.as_bytes()[0]
        )
    };
    for sql in [
        format!("SELECT count(*) FROM {} a, {} b WHERE a.id = b.id", pair("u"), pair("v")),
        format!("SELECT * FROM {} a, {} b", count("u"), count("v")),
    ] {
        assert!(ignores_from_order(db, &sql, 4), "{sql}");
    }
}

#[test]
fn tpch_is_estimated_well_in_any_order() {
    const SCALE: f64 = 0.01;
    let db = &mut connect(BY_HAND);
    penstock_cli::tpch::load(db, SCALE).unwrap();
    run(db, &["ANALYZE"]);
    let mut errors = Vec::new();
    for number in tpch::QUERIES {
        let sql = tpch::query(number, SCALE);
        errors.extend(Joins::of(db, &sql).errors);
        assert!(ignores_from_order(db, &sql, 3), "query {number}");
    }
    assert!(errors.len() > 40 && quantile(errors, 0.5) < 2.0);
}
