//! UNION ALL and grouping sets, whose rows stay on the device.

use super::{Pair, SMALL_DEVICE, UNFUSED};

/// Its sides differ in the width of their numbers and texts, and in where NULLs are.
const BOTH: &str = "(SELECT k, n, word, 'sale' AS kind FROM sales WHERE n % 7 > 0
    UNION ALL SELECT k, -n, word, NULL FROM returns LEFT JOIN keys USING (k)
    UNION ALL SELECT k, count(*), min(word), 'total of a key' FROM sales GROUP BY k) AS u";

fn shop(changes: &[(&str, &str)]) -> Pair {
    let mut pair = Pair::open(changes);
    pair.run("CREATE TABLE sales AS SELECT n % 50 AS k, n, 'w' || n AS word FROM generate_series(1, 70000) AS s(n)");
    pair.run(
        "CREATE TABLE returns AS SELECT nullif(n % 60, 3) AS k, n * 10000000000 AS n, nullif(repeat('long', n % 9), '') AS word
         FROM generate_series(1, 3000) AS s(n)",
    );
    pair.run("CREATE TABLE keys AS SELECT n + 20 AS k, n % 4 AS class FROM generate_series(1, 70) AS s(n)");
    pair
}

fn trips(pair: &mut Pair) -> usize {
    pair.nodes().iter().filter(|node| node[0] == "GpuToCpu").count()
}

#[test]
fn a_union_feeds_each_kind_of_node_without_the_host() {
    for changes in [&[], SMALL_DEVICE, UNFUSED] {
        let mut pair = shop(changes);
        for sql in [
            format!(
                "SELECT kind, count(*), sum(n), min(word), max(word) FROM {BOTH} GROUP BY kind"
            ),
            format!("SELECT word, count(*) FROM {BOTH} GROUP BY word HAVING count(*) > 1"),
            format!(
                "SELECT class, count(*), sum(n) FROM {BOTH} FULL JOIN keys USING (k) GROUP BY class"
            ),
            format!("SELECT * FROM {BOTH} ORDER BY word DESC, n, kind LIMIT 20"),
            format!(
                "SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY k ORDER BY n) AS place FROM {BOTH}) AS w"
            ),
            "SELECT k FROM sales UNION SELECT k FROM returns".to_owned(),
        ] {
            pair.agree(&sql);
            assert_eq!(trips(&mut pair), 1, "{sql}");
        }
        assert_eq!(pair.node("UnionAll")[1], "73000");
    }
}

#[test]
fn grouping_sets_read_their_shared_rows_on_the_device() {
    let mut pair = shop(&[]);
    pair.agree("SELECT class, k, sum(n), count(DISTINCT n % 9) FROM sales JOIN keys USING (k) GROUP BY ROLLUP (class, k)");
    assert_eq!(trips(&mut pair), 1);
}

#[test]
fn a_union_that_the_user_reads_keeps_its_order() {
    let mut pair = shop(&[]);
    let counts = "SELECT count(*) FROM sales WHERE n > 5 UNION ALL SELECT count(*) FROM keys WHERE class = 1";
    assert_eq!(pair.on_gpu(counts), ["69995", "18"]);
    let rows =
        "SELECT n FROM sales WHERE n % 1000 = 0 UNION ALL SELECT -k FROM keys WHERE class = 1";
    let expected = (1..=70).map(|n| n * 1000).chain((21..=90).step_by(4).map(|k| -k));
    assert_eq!(pair.on_gpu(rows), expected.clone().map(|n| n.to_string()).collect::<Vec<_>>());
    let nested = format!("SELECT n + 1 FROM ({rows}) AS u UNION ALL SELECT 0");
    let expected = expected.map(|n| n + 1).chain([0]).map(|n| n.to_string());
    assert_eq!(super::rows(&mut pair.gpu, &nested).unwrap(), expected.collect::<Vec<_>>());
}
