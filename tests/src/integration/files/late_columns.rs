//! Parquet's columns, where a query asks for few of their rows.

use penstock::Connection;
use penstock_tests::{CPU, connect, query};

use super::folder::{Folder, of_node, refusal};

/// Several row groups of many batches, in which no statistics tell where a `scattered` is.
fn stored_and_exported() -> (Folder, Connection, String) {
    let (folder, mut connection) = (Folder::new(), connect(CPU));
    let path = folder.path("day=7/a.parquet");
    let create = "CREATE VIEW t AS
        SELECT n, n * 7919 % 300007 AS scattered, CASE WHEN n % 5 > 0 THEN md5(n::TEXT) END AS word,
               (n / 100.0)::NUMERIC(9, 2) AS price, CASE WHEN n % 3 > 0 THEN [n, n + 1] END AS pair
        FROM generate_series(1, 300000) AS s(n)";
    connection.execute(create).unwrap();
    connection.execute(&format!("COPY (SELECT * FROM t ORDER BY n) TO '{path}'")).unwrap();
    (folder, connection, path)
}

#[test]
fn late_columns_give_the_rows_of_the_table() {
    let (folder, mut connection, path) = stored_and_exported();
    let partitioned = format!("(SELECT * FROM '{}' WHERE day = 7) AS f", folder.path(""));
    let cut = format!("read_parquet('{path}', skip = 9000, \"limit\" = 200000)");
    let table_cut = "(SELECT * FROM t WHERE n BETWEEN 9001 AND 209000) AS f";
    for (file, table) in [(&partitioned, "t"), (&cut, table_cut)] {
        for rest in [
            "WHERE scattered % 20011 = 3 ORDER BY n",
            "WHERE scattered < 40 AND word LIKE '%a%' ORDER BY n",
            "WHERE n % 8192 < 2 AND n % 3 = 1 ORDER BY n",
            "JOIN (VALUES (5), (5), (77777), (300001)) AS v(k) ON k = scattered ORDER BY n",
            "ORDER BY scattered DESC LIMIT 3",
            "ORDER BY word DESC NULLS FIRST, n DESC LIMIT 3",
            "ORDER BY word NULLS LAST, n LIMIT 3",
        ] {
            let mut rows = |from| {
                query(&mut connection, &format!("SELECT n, word, price, pair FROM {from} {rest}"))
            };
            let expected = rows(table);
            assert!(!expected.is_empty(), "{rest}");
            assert_eq!(rows(file), expected, "{file} {rest}");
        }
    }
}

#[test]
fn a_column_stays_unread_in_the_groups_where_no_row_is_kept() {
    let (_folder, mut connection, path) = stored_and_exported();
    let mut read_bytes = |rest: &str| {
        query(
            &mut connection,
            &format!("SELECT max(word) FROM (SELECT * FROM '{path}' {rest}) AS f"),
        );
        of_node(&mut connection, "ReadParquet", "read_bytes").parse::<u64>().unwrap()
    };
    let all = read_bytes("WHERE scattered % 2 = 0");
    for rest in ["WHERE scattered = 7919", "JOIN (VALUES (7919)) AS v(k) ON k = scattered"] {
        assert!(read_bytes(rest) < all * 2 / 3, "{rest}");
    }
}

#[test]
fn a_bad_value_in_a_late_column_is_named_by_its_row() {
    let (_folder, mut connection, path) = stored_and_exported();
    let create = format!(
        "CREATE FOREIGN TABLE f (n BIGINT, word TEXT NOT NULL) WRAPPER parquet_fdw OPTIONS (LOCATION = '{path}')"
    );
    connection.execute(&create).unwrap();
    let error = refusal(&mut connection, "SELECT word FROM f WHERE n % 400000 = 16385");
    assert!(
        error.ends_with("row 16385, column \"word\": it is NULL, and the column is NOT NULL"),
        "{error}"
    );
}
