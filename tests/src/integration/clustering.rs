//! Queries that use the order of clustered tables answer as they do over the same rows unclustered.

use penstock::Connection;
use penstock_tests::{connect, query};

/// Each is of `i`. They have gaps, NULLs, and values with more rows than a stretch.
const KEYS: [&str; 5] = [
    "i * 7919 % 50021",
    "CASE WHEN i % 11 = 0 THEN NULL WHEN i % 2 = 0 THEN 500 ELSE i % 1000 - 20 END",
    "DATE '2020-01-01' + (i % 3)::INT",
    "'key ' || i * 7919 % 90001",
    "nullif('tag ' || i % 40, 'tag 7')",
];

const ORDERED: [&str; 8] = [
    "SELECT k, i FROM a ORDER BY k, i",
    "SELECT k, i, v + 1 FROM a WHERE v < 3 ORDER BY k, i",
    "SELECT k, i FROM a ORDER BY k, i LIMIT 5 OFFSET 70000",
    "SELECT k, i FROM a ORDER BY k DESC, v, i LIMIT 40000",
    "SELECT k, i FROM a ORDER BY k NULLS FIRST, i LIMIT 9",
    "SELECT k, count(*), sum(v), count(DISTINCT v) FROM a GROUP BY k ORDER BY k",
    "SELECT v, k, min(i) FROM a GROUP BY v, k HAVING count(*) > 1 ORDER BY 3",
    "SELECT count(*), sum(i) FROM a WHERE k NOT IN (SELECT k FROM b WHERE v = 1)",
];

fn load(assignments: &[(&str, &str)], key: &str, clustering: &str) -> Connection {
    let mut connection =
        connect(&[&[("upkeep", "off"), ("chunkRows", "25000")], assignments].concat());
    let rows = |filter: &str| {
        format!(
            "SELECT {key} AS k, i, i % 7 AS v FROM generate_series(1, 140000) AS g(i) WHERE {filter}"
        )
    };
    for sql in [
        format!("CREATE TABLE a {clustering} AS {}", rows("true")),
        format!("CREATE TABLE b {clustering} AS {}", rows("i % 5 = 0")),
        // A second load, which overlaps the first.
        format!("INSERT INTO b {}", rows("i % 15 = 1")),
        "DELETE FROM a WHERE i % 97 = 0".to_owned(),
    ] {
        connection.execute(&sql).unwrap();
    }
    connection
}

fn explained(connection: &mut Connection, sql: &str) -> String {
    query(connection, &format!("EXPLAIN {sql}")).concat().join("\n")
}

#[test]
fn answers_do_not_depend_on_the_clustering() {
    let joins = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].map(|join| {
        format!(
            "SELECT count(*), sum(a.i), sum(n), count(a.k), count(g.k) FROM a {join}
             (SELECT k, count(*) AS n FROM b WHERE v > 1 GROUP BY k) AS g ON a.k = g.k AND a.v < 5"
        )
    });
    let tests = ["EXISTS", "NOT EXISTS", "v = 1 OR EXISTS"].map(|test| {
        format!("SELECT k, count(*) FROM a WHERE {test} (SELECT 1 FROM b WHERE b.k = a.k AND b.v = a.v) GROUP BY k ORDER BY k DESC")
    });
    for key in KEYS {
        let mut plain = load(&[("device", "cpu")], key, "");
        let mut clustered = load(&[], key, "CLUSTER BY k, i");
        for sql in ORDERED.into_iter().chain(joins.iter().chain(&tests).map(String::as_str)) {
            let expected = query(&mut plain, sql);
            let devices = if ORDERED[..3].contains(&sql) { &["cpu", "gpu"][..] } else { &["cpu"] };
            for device in devices {
                clustered.execute(&format!("SET device = {device}")).unwrap();
                assert!(
                    query(&mut clustered, sql) == expected,
                    "{sql}, where k is {key}, on {device}"
                );
            }
        }
    }
}

#[test]
fn the_plan_says_how_the_order_is_used() {
    let mut connection = load(&[("device", "cpu")], KEYS[0], "CLUSTER BY k, i");
    for (sql, words) in [
        ("SELECT k, sum(v) FROM a GROUP BY k", "order used: streaming on k"),
        ("SELECT count(*) FROM a JOIN b USING (k)", "order used: merge on k"),
        ("SELECT * FROM b ORDER BY k", "order used: partial sort on k"),
        ("SELECT * FROM a ORDER BY k DESC LIMIT 1", "order used: partial sort on k"),
    ] {
        let plan = explained(&mut connection, sql);
        assert!(plan.contains(words), "{plan}");
    }
    for device in ["cpu", "gpu"] {
        connection.execute(&format!("SET device = {device}")).unwrap();
        let plan = explained(&mut connection, "SELECT * FROM a WHERE v > 0 ORDER BY k, i");
        assert!(
            plan.contains("order used: in clustering order") && !plan.contains("Sort"),
            "{plan}"
        );
    }
}

#[test]
fn rows_older_than_the_clustering_are_not_trusted() {
    let mut connection = load(&[("device", "cpu")], KEYS[0], "");
    let sql = "SELECT k FROM a ORDER BY k";
    let expected = query(&mut connection, sql);
    connection.execute("ALTER TABLE a CLUSTER BY k").unwrap();
    assert!(!explained(&mut connection, sql).contains("order used"));
    assert!(query(&mut connection, sql) == expected);
    connection.execute("SELECT RECHUNK('public', 'a')").unwrap();
    assert!(!explained(&mut connection, sql).contains("Sort"));
    assert!(query(&mut connection, sql) == expected);
}

#[test]
fn loads_in_any_order_need_no_sort_if_they_do_not_overlap() {
    let mut connection = connect(&[("device", "cpu"), ("upkeep", "off")]);
    connection.execute("CREATE TABLE t (k INT) CLUSTER BY k").unwrap();
    for values in ["(8), (NULL), (7)", "(2), (1)", "(5), (2), (7)"] {
        connection.execute(&format!("INSERT INTO t VALUES {values}")).unwrap();
    }
    let sql = "SELECT k FROM t ORDER BY k";
    assert!(!explained(&mut connection, sql).contains("Sort"));
    assert_eq!(query(&mut connection, sql).concat(), ["1", "2", "2", "5", "7", "7", "8", "NULL"]);
}

#[test]
fn a_streaming_group_by_neither_spools_nor_reads_past_its_limit() {
    let mut connection = connect(&[("device", "cpu")]);
    let table = "CREATE TABLE t CLUSTER BY k AS SELECT i * 1000003 AS k, i AS v FROM generate_series(1, 3000000) AS g(i)";
    connection.execute(table).unwrap();
    connection.execute("SET limitQueryMemoryGB = 0.03").unwrap();
    let mut nodes = |sql: &str, figure: &str| -> u64 {
        connection.execute(sql).unwrap();
        let sql = format!(
            "SELECT {figure} FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID()"
        );
        query(&mut connection, &sql)[0][0].parse().unwrap()
    };
    let spooled = "coalesce(sum(written_bytes), 0)";
    assert_eq!(nodes("SELECT k, sum(v) FROM t GROUP BY k", spooled), 0);
    assert!(nodes("SELECT k + 1, sum(v) FROM t GROUP BY 1", spooled) > 0);
    let threads = std::thread::available_parallelism().unwrap().get() as u64;
    assert!(
        nodes("SELECT * FROM t ORDER BY k DESC LIMIT 3", "max(rows)") <= (threads + 2) * 50_000
    );
}

#[test]
fn a_key_that_fills_many_chunks_does_not_keep_them_in_memory() {
    let mut connection = connect(&[("device", "cpu"), ("upkeep", "off"), ("chunkRows", "25000")]);
    let table = "CREATE TABLE t CLUSTER BY k AS SELECT 1 AS k, random() AS v FROM generate_series(1, 2000000)";
    connection.execute(table).unwrap();
    connection.execute("SET spoolMemoryGB = 0.004").unwrap();
    let sql = "SELECT count(*) FROM t JOIN (SELECT k, max(v) AS m FROM t GROUP BY k) AS g ON t.k = g.k AND v = m";
    assert!(explained(&mut connection, sql).contains("order used: merge"));
    assert_eq!(query(&mut connection, sql), [["1"]]);
    // The second scan would read nothing, if the first had kept all that it read.
    let least = "SELECT min(read_bytes) FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID() AND comment LIKE 'public.t%'";
    assert!(query(&mut connection, least)[0][0].parse::<u64>().unwrap() > 4 << 20);
}

#[test]
fn chunks_are_skipped_by_every_kind_of_key() {
    for (key, condition) in [
        ("(i - 50000) * 0.5::FLOAT8", "k BETWEEN 100 AND 200"),
        ("(i - 50000) * 0.5::REAL", "k < -24000"),
        ("i % 50 = 0", "k"),
        ("i % 50 > 0", "NOT k"),
        ("'word ' || i", "k LIKE 'word 77_7%'"),
        ("i", "k = (SELECT max(v) * 100 FROM b)"),
        ("i", "k IN (SELECT v * 10 FROM b)"),
    ] {
        let sql = format!("SELECT count(*), sum(i) FROM a WHERE {condition}");
        let expected = query(&mut load(&[("device", "cpu"), ("rewrites", "off")], key, ""), &sql);
        let mut clustered = load(&[("device", "cpu")], key, "CLUSTER BY k");
        assert_eq!(query(&mut clustered, &sql), expected, "{condition}");
        let read = "SELECT rows FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID() AND comment LIKE 'public.a%'";
        assert!(query(&mut clustered, read)[0][0].parse::<u64>().unwrap() <= 50_000, "{condition}");
    }
}
