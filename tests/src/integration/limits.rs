//! Statements of great length or depth get an answer, or an error that names the limit.

use penstock::{Connection, Error};
use penstock_tests::{CPU, GPU, connect, query, texts};

/// A query's start, what opens a level, what stands within them all, and what closes a level.
const NESTINGS: [(&str, &str, &str, &str); 7] = [
    ("SELECT ", "(", "n", ")"),
    ("SELECT ", "CASE WHEN n = 1 THEN ", "n", " END"),
    ("SELECT ", "- - ", "n", ""),
    ("SELECT 1 WHERE ", "NOT NOT ", "true", ""),
    ("SELECT ", "greatest(0, 0, ", "n", ")"),
    ("SELECT ", "(SELECT ", "1", ")"),
    ("SELECT n FROM ", "(SELECT n FROM ", "one", ") d"),
];

/// Writes a query of so many terms.
type Chain = fn(usize) -> String;

fn with_table(device: &[(&str, &str)]) -> Connection {
    let mut connection = connect(device);
    connection.execute("CREATE TABLE one AS SELECT 1 AS n").unwrap();
    connection
}

fn assert_refused(connection: &mut Connection, sql: &str) {
    let outcome = connection.query(sql).and_then(texts);
    assert!(matches!(outcome, Err(Error::PastLimit { .. })), "{outcome:?}, for {sql:.80}");
}

fn joined(count: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (1..=count).map(term).collect::<Vec<_>>().join(separator)
}

#[test]
fn nesting() {
    let mut connection = with_table(CPU);
    for (start, open, inner, close) in NESTINGS {
        let from = if inner == "n" { " FROM one" } else { "" };
        let nested =
            |depth| format!("{start}{}{inner}{}{from}", open.repeat(depth), close.repeat(depth));
        assert_eq!(query(&mut connection, &nested(40)), [["1"]]);
        assert_refused(&mut connection, &nested(10_000));
    }
    let brackets = format!("SELECT n FROM {}one{}", "(".repeat(10_000), ")".repeat(10_000));
    assert_refused(&mut connection, &brackets);
}

#[test]
fn chains() {
    let chains: [(&str, usize, Chain); 5] = [
        ("500", 500, |count| format!("SELECT {} FROM one", joined(count, " + ", |_| "n".into()))),
        ("1", 900, |count| {
            format!("SELECT n FROM one WHERE {}", joined(count, " OR ", |at| format!("n = {at}")))
        }),
        ("200", 200, |count| {
            let terms = joined(count, " UNION ALL ", |at| format!("SELECT {at}"));
            format!("SELECT count(*) FROM ({terms}) terms")
        }),
        ("1", 20, |count| {
            let link = |at| format!("JOIN one t{at} ON t{at}.n = t{}.n", at - 1);
            format!("SELECT t0.n FROM one t0 {}", joined(count, " ", link))
        }),
        ("1", 5, |count| {
            format!("SELECT t1.n FROM {}", joined(count, ", ", |at| format!("one t{at}")))
        }),
    ];
    for device in [CPU, GPU] {
        let mut connection = with_table(device);
        for (answer, count, chain) in chains {
            assert_eq!(query(&mut connection, &chain(count)), [[answer]]);
            assert_refused(&mut connection, &chain(20_000));
        }
    }
}

#[test]
fn ctes_that_double() {
    let doubling = |links| {
        let link = |at| format!("c{at} AS (SELECT a.n FROM c{0} a, c{0} b)", at - 1);
        format!(
            "WITH c0 AS (SELECT n FROM one), {} SELECT n FROM c{links}",
            joined(links, ", ", link)
        )
    };
    let mut connection = with_table(CPU);
    assert_eq!(query(&mut connection, &doubling(3)), [["1"]]);
    assert_refused(&mut connection, &doubling(40));
}

#[test]
fn a_list_of_a_hundred_thousand_values() {
    let list = joined(100_000, ", ", |at| (at * 3).to_string());
    for device in [CPU, GPU] {
        let mut connection = connect(device);
        connection
            .execute("CREATE TABLE t AS SELECT i * 100 AS n FROM generate_series(1, 6000) g(i)")
            .unwrap();
        let sql = format!("SELECT count(*) FROM t WHERE n IN ({list})");
        assert_eq!(query(&mut connection, &sql), [["1000"]]);
    }
}
