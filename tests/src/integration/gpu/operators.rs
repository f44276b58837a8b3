//! Every kind of join and of table, against the CPU, on devices of every size.

use super::{Pair, SMALL_DEVICE, UNFUSED};

/// Keys that repeat or not, and that are dense, sparse, unbounded or wide, with some NULLs.
fn create(pair: &mut Pair, table: &str, rows: u32, step: u32) {
    pair.run(&format!(
        "CREATE TABLE {table} AS SELECT
             i AS dense, i * 40 AS sparse, i * 123456789012 - 500000000000000 AS far,
             CAST(i AS NUMERIC(38,0)) * 1000000000000000000000000000000 AS wide,
             nullif(i % 401, 7) AS repeated, nullif(i % 301, 9) * 1234567890123 AS far_repeated,
             nullif(i * 7919 % 100, 50) AS v
         FROM generate_series(1, {}, {step}) AS g(i)",
        rows * step
    ));
}

fn joins(settings: &[(&str, &str)], keys: &[&str]) {
    let mut pair = Pair::open(settings);
    create(&mut pair, "big", 4000, 2);
    create(&mut pair, "small", 2000, 3);
    for key in keys {
        let equal: Vec<_> = key.split(' ').map(|key| format!("a.{key} = b.{key}")).collect();
        for on in [equal.join(" AND "), equal.join(" AND ") + " AND a.v + 3 < b.v * 2"] {
            for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
                pair.agree(&format!(
                    "SELECT a.dense, b.far, b.v FROM big a {kind} JOIN small b ON {on}"
                ));
            }
            // The smaller table is the build side, whichever the subquery has.
            for (outer, inner) in [("big", "small"), ("small", "big")] {
                let exists = format!("EXISTS (SELECT 1 FROM {inner} b WHERE {on})");
                for condition in
                    [exists.clone(), format!("NOT {exists}"), format!("a.v = 1 OR {exists}")]
                {
                    pair.agree(&format!("SELECT a.dense, a.v FROM {outer} a WHERE {condition}"));
                }
            }
        }
    }
}

#[test]
fn joins_on_unique_keys() {
    joins(&[], &["dense", "sparse", "far wide"]);
}

#[test]
fn joins_on_repeated_keys() {
    joins(&[], &["repeated", "far_repeated"]);
}

#[test]
fn joins_on_a_small_device() {
    joins(&[SMALL_DEVICE, &[("chunkRows", "700")]].concat(), &["dense", "repeated"]);
}

#[test]
fn joins_without_fusion() {
    joins(UNFUSED, &["dense", "far_repeated"]);
}

#[test]
fn the_index_suits_the_keys() {
    let mut pair = Pair::open(&[]);
    create(&mut pair, "big", 9000, 1);
    create(&mut pair, "small", 5000, 1);
    for (key, index) in [("dense", "direct"), ("sparse", "ranked"), ("far", "hashed")] {
        pair.agree(&format!("SELECT sum(b.v) FROM big a JOIN small b USING ({key})"));
        assert!(pair.node("Join")[2].contains(index), "{:?}", pair.nodes());
    }
}

#[test]
fn one_hot_key_expands_in_batches() {
    let mut pair = Pair::open(SMALL_DEVICE);
    pair.run("CREATE TABLE t AS SELECT i, CASE WHEN i % 2 = 0 THEN 0 ELSE i END AS k FROM generate_series(1, 6000) AS g(i)");
    pair.agree("SELECT count(*), sum(a.i * b.i) FROM t a JOIN t b USING (k)");
    assert_eq!(pair.node("Join")[1], "9003000");
    pair.agree("SELECT count(*) FROM t a JOIN t b USING (k)");
    pair.agree("SELECT a.i, b.i FROM t a JOIN t b USING (k) WHERE a.i < 300");
    pair.agree("SELECT count(*), sum(b.i) FROM t a, t b WHERE a.i < 40 AND a.i * 3 > b.k");
}

#[test]
fn groups_of_every_kind() {
    for settings in [&[], SMALL_DEVICE, UNFUSED] {
        let mut pair = Pair::open(settings);
        create(&mut pair, "t", 9000, 1);
        for keys in ["v > 50", "v", "dense", "far_repeated", "repeated, v", "wide, far, v"] {
            let aggregates = "count(*), count(v), sum(v), min(v), max(far_repeated), avg(dense)";
            pair.agree(&format!("SELECT {keys}, {aggregates} FROM t GROUP BY {keys}"));
            pair.agree(&format!("SELECT DISTINCT {keys} FROM t"));
        }
        pair.agree("SELECT count(*), count(v), sum(v), min(far) FROM t WHERE dense * v < 0");
    }
}

#[test]
fn tables_grow_and_pass_a_binding() {
    let mut pair = Pair::open(&[("gpuMaxBindingMB", "1")]);
    pair.run("CREATE TABLE t AS SELECT i, i * i % 1000003 * 1000003 AS k FROM generate_series(1, 200000) AS g(i)");
    // The estimates are far too low, so the work is done again; its rows count once.
    let rare = "i % 2 + i % 3 <> 9 AND (i + 1) % 1 = 0 AND (i + 2) % 1 = 0 AND (i + 3) % 1 = 0";
    pair.agree(&format!("SELECT k, count(*) FROM t WHERE {rare} GROUP BY k"));
    assert_eq!([&pair.node("Filter")[1], &pair.node("Reduce")[1]], ["200000", "200000"]);
    pair.agree(&format!("SELECT i, k FROM t WHERE {rare}"));
    assert_eq!(pair.node("Filter")[1], "200000");
    // Rows from the host come in batches, so the table grows with groups in it.
    pair.agree(&format!(
        "SELECT i * i % 100003 * 1000003, sum(i), max(i * i) FROM generate_series(1, 400000) AS g(i) WHERE {rare} GROUP BY 1"
    ));
    pair.agree("SELECT count(*), sum(a.i), sum(b.i * b.k) FROM t a JOIN t b USING (k)");
}

#[test]
fn a_long_pipeline_is_cut_at_the_binding_limit() {
    let mut pair = Pair::open(SMALL_DEVICE);
    create(&mut pair, "big", 9000, 1);
    create(&mut pair, "small", 2000, 1);
    pair.agree(
        "SELECT a.wide, b.v, c.v, d.v, e.v FROM big a
         JOIN small b ON a.dense = b.dense JOIN small c ON a.sparse = c.sparse
         JOIN small d ON a.far = d.far JOIN small e ON a.repeated = e.dense WHERE a.v > 3",
    );
}

#[test]
fn lists_of_every_size() {
    let mut pair = Pair::open(&[]);
    create(&mut pair, "t", 9000, 1);
    for (column, step, origin) in
        [("v % 9", 2, 0), ("dense", 7, 0), ("far", 123_456_789_012_i64, -500_000_000_000_000)]
    {
        for count in [5, 3000] {
            let list: Vec<_> =
                (0..count).map(|index| (origin + index * step).to_string()).collect();
            pair.agree(&format!("SELECT dense, {column} IN ({}) FROM t", list.join(", ")));
        }
    }
}

#[test]
fn empty_inputs() {
    let mut pair = Pair::open(&[]);
    create(&mut pair, "t", 100, 1);
    pair.run("CREATE TABLE nothing (dense BIGINT, v INT)");
    pair.agree("SELECT count(*), sum(v), min(v) FROM nothing WHERE v + 1 > 0");
    pair.agree("SELECT v, count(*) FROM nothing GROUP BY v");
    for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
        pair.agree(&format!("SELECT a.v, b.v FROM t a {kind} JOIN nothing b USING (dense)"));
    }
}

#[test]
fn distinct_aggregates() {
    for settings in [&[], SMALL_DEVICE, UNFUSED] {
        let mut pair = Pair::open(settings);
        create(&mut pair, "t", 9000, 1);
        pair.agree("SELECT count(DISTINCT far_repeated) FROM t");
        pair.agree("SELECT v, count(DISTINCT repeated), sum(DISTINCT repeated) FROM t GROUP BY v");
        let mixed = "count(DISTINCT v), count(*), sum(v), sum(DISTINCT far_repeated), min(far)";
        pair.agree(&format!("SELECT v, {mixed} FROM t GROUP BY v"));
        pair.agree(&format!("SELECT {mixed} FROM t WHERE dense * v < 0"));
    }
}

#[test]
fn in_tells_null_from_false() {
    let mut pair = Pair::open(&[]);
    create(&mut pair, "t", 900, 1);
    for condition in ["dense < 40", "dense < 60", "dense * 2 = 100", "dense * v < 0"] {
        pair.agree(&format!(
            "SELECT dense, repeated IN (SELECT v FROM t WHERE {condition}) FROM t"
        ));
    }
    for condition in
        ["b.dense % 7 = a.dense % 9", "b.dense < a.dense", "b.repeated = a.v AND b.far <> a.far"]
    {
        pair.agree(&format!(
            "SELECT dense, repeated IN (SELECT v FROM t b WHERE {condition}) FROM t a"
        ));
        assert_eq!(pair.node("Join")[1], "900");
    }
    pair.agree(
        "SELECT dense, (repeated, v) IN (SELECT v, repeated % 90 FROM t WHERE dense > 40) FROM t",
    );
}

#[test]
fn top_rows() {
    for (settings, rows) in [(&[][..], 3000), (SMALL_DEVICE, 90_000), (UNFUSED, 1)] {
        let mut pair = Pair::open(settings);
        create(&mut pair, "t", rows, 1);
        for order in [
            "v, far DESC",
            "far_repeated DESC, v NULLS FIRST, wide",
            "v > 9 DESC NULLS LAST, dense",
        ] {
            for limit in ["1", "100 OFFSET 7", "3500"] {
                pair.agree_in_order(&format!(
                    "SELECT far, v FROM t ORDER BY {order} LIMIT {limit}"
                ));
            }
        }
        pair.agree_in_order("SELECT v FROM t WHERE dense * v < 0 ORDER BY v LIMIT 3");
    }
}
