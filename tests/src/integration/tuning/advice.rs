//! Each sign of a slow query is avoided or named, and following the advice improves its counter.

use penstock::Connection;
use penstock_tests::query;

use super::{json, nodes, total};
use crate::talk::{answer, run, temporary};

fn shop(device: &str) -> Connection {
    // Upkeep would change the estimates at some moment of its own.
    let mut connection =
        temporary(&[("chunkRows", "65536"), ("device", device), ("upkeep", "off")]).connect();
    run(&mut connection, "CREATE TABLE \"Sales\" AS SELECT i AS id, i * 7919 % 1000 AS shop, i % 1000 AS a, i % 1000 AS b
        FROM generate_series(1, 1000000) AS g(i); CREATE TABLE shops AS SELECT i AS shop FROM generate_series(0, 999) AS g(i)");
    connection
}

/// Runs `sql`, and returns each finding about it with its statement. Those told by the clock are left out.
fn findings(connection: &mut Connection, sql: &str) -> Vec<Vec<String>> {
    connection.execute(sql).unwrap();
    let all = "SELECT finding, statement FROM SHOW_ADVICE(LAST_STATEMENT_ID())";
    query(connection, &format!("{all} WHERE finding NOT IN ('compiling', 'fused kernel')"))
}

#[track_caller]
fn advised(connection: &mut Connection, sql: &str, kind: &str) -> String {
    let found = findings(connection, sql);
    let wanted = found.iter().find(|finding| finding[0] == kind);
    wanted.unwrap_or_else(|| panic!("no {kind} among {found:?}"))[1].clone()
}

#[track_caller]
fn unadvised(connection: &mut Connection, sql: &str, kind: &str) {
    let found = findings(connection, sql);
    assert!(found.iter().all(|finding| finding[0] != kind), "{found:?}");
}

fn figure(connection: &mut Connection, sql: &str, name: &str) -> u64 {
    connection.execute(sql).unwrap();
    total(connection, name)
}

#[test]
fn a_query_within_every_threshold_gets_no_advice() {
    for device in ["cpu", "gpu"] {
        let mut connection = shop(device);
        for sql in [
            "SELECT shop, sum(a) FROM \"Sales\" JOIN shops USING (shop) GROUP BY 1 ORDER BY 2 LIMIT 5",
            "SELECT sum(a) FROM \"Sales\" WHERE shop < 50",
            "SELECT sum(a) FROM \"Sales\" WHERE id < 10",
            "SELECT * FROM \"Sales\" JOIN shops USING (shop) LIMIT 1",
            "DELETE FROM shops WHERE shop = 1",
        ] {
            assert_eq!(findings(&mut connection, sql), [[""; 0]; 0], "{sql} on the {device}");
        }
    }
}

#[test]
fn a_filter_that_skips_nothing_gets_a_clustering_that_works() {
    for (device, chunk_rows) in [("cpu", 1 << 20), ("gpu", 1 << 16)] {
        let mut connection = shop(device);
        run(
            &mut connection,
            &format!("SET chunkRows = {chunk_rows}; SELECT RECHUNK('public', 'Sales')"),
        );
        let computed = advised(
            &mut connection,
            "SELECT count(*) FROM \"Sales\" WHERE a % 100 = 7",
            "no chunks skipped",
        );
        assert!(computed.contains("CLUSTER BY a;"), "{computed}");
        let sql = "SELECT sum(a) FROM \"Sales\" WHERE a % 2 = 0 AND b > 3 AND shop < 49";
        let cure = advised(&mut connection, sql, "no chunks skipped");
        assert!(cure.contains("ALTER TABLE public.\"Sales\" CLUSTER BY shop"), "{cure}");
        run(&mut connection, &cure);
        assert!(figure(&mut connection, sql, "chunks_skipped") >= 14);
        unadvised(&mut connection, sql, "no chunks skipped");
    }
}

#[test]
fn a_join_that_spools_gets_enough_memory() {
    for setting in ["limitQueryMemoryGB", "spoolMemoryGB"] {
        let mut connection = shop("cpu");
        run(&mut connection, &format!("SET {setting} = 0.002"));
        let sql =
            "SELECT sum(x.a * y.shop) FROM \"Sales\" x JOIN \"Sales\" y ON x.id * 3 = y.id * 5";
        let cure = advised(&mut connection, sql, "spooling");
        assert!(cure.contains(setting), "{cure}");
        run(&mut connection, &cure);
        assert_eq!(figure(&mut connection, sql, "spooled_bytes"), 0);
    }
}

#[test]
fn a_wide_result_is_named() {
    let mut connection = shop("cpu");
    advised(&mut connection, "SELECT *, id, shop, a, b, -a, -b FROM \"Sales\"", "wide result");
    unadvised(&mut connection, "SELECT * FROM \"Sales\"", "wide result");
}

#[test]
fn text_keys_are_avoided_with_a_dictionary_and_named_without() {
    let mut connection = shop("cpu");
    run(
        &mut connection,
        "CREATE TABLE notes AS SELECT 'shop ' || shop AS few, 'the note ' || id AS many, CRC64('the note ' || id) AS hash FROM \"Sales\"",
    );
    for (key, is_named) in [("few", false), ("many", true), ("hash", false)] {
        for sql in [
            format!("SELECT max(n) FROM (SELECT count(*) AS n FROM notes GROUP BY {key})"),
            format!("SELECT count(*) FROM notes WHERE {key} IN (SELECT {key} FROM notes LIMIT 3)"),
        ] {
            let found = findings(&mut connection, &sql);
            assert_eq!(found.iter().any(|finding| finding[0] == "text keys"), is_named, "{sql}");
        }
    }
}

#[test]
fn sparse_chunks_are_packed_where_they_are_foreseen_and_else_named() {
    let mut connection = shop("cpu");
    let joined = |test: &str| {
        format!("SELECT sum(a # shops.shop) FROM \"Sales\" JOIN shops USING (shop) WHERE {test}")
    };
    let mut join_chunks = |test: &str| {
        let profile = json(&mut connection, &format!("EXPLAIN ANALYZE JSON {}", joined(test)));
        nodes(&profile).iter().find(|node| node["executor"] == "CpuJoin").unwrap()["chunks"]
            .as_u64()
            .unwrap()
    };
    let rare = "id % 5000 < 1 - a";
    assert!(join_chunks(&format!("HIGH_SELECTIVITY({rare})")) < join_chunks(rare));
    advised(&mut connection, &joined(rare), "sparse chunks");
    unadvised(&mut connection, &joined(&format!("HIGH_SELECTIVITY({rare})")), "sparse chunks");
    unadvised(&mut connection, &joined("(id + a) % 5000 < 1"), "sparse chunks");
}

#[test]
fn joins_are_ordered_by_cost_and_an_exploding_one_is_named() {
    let mut connection = shop("cpu");
    let worst_first = "SELECT count(*) FROM \"Sales\" x JOIN \"Sales\" y USING (shop) JOIN shops ON shops.shop = x.id AND shops.shop = y.id";
    assert!(figure(&mut connection, worst_first, "actual_rows") < 5_000_000);
    advised(
        &mut connection,
        "SELECT sum(x.id # y.id) FROM \"Sales\" x JOIN \"Sales\" y USING (shop) WHERE x.id < 50000 AND y.id < 50000",
        "exploding join",
    );
}

#[test]
fn an_estimate_far_off_is_named_where_it_starts() {
    let mut connection = shop("cpu");
    run(
        &mut connection,
        "SET upkeep = off; CREATE TABLE skewed AS SELECT shop, CASE WHEN id % 2 = 0 THEN 0 ELSE id END AS k FROM \"Sales\"",
    );
    let sql = "SELECT count(*) FROM skewed JOIN shops USING (shop) WHERE k = 0";
    assert_eq!(
        findings(&mut connection, sql),
        [["estimate far off", "ANALYZE TABLE public.skewed"]]
    );
    run(&mut connection, "ANALYZE TABLE public.skewed");
    unadvised(&mut connection, sql, "estimate far off");
    let unread = "SELECT sum(k) FROM skewed JOIN shops USING (shop) WHERE shops.shop % 2 = 1 AND shops.shop % 4 = 0";
    unadvised(&mut connection, unread, "estimate far off");
}

#[test]
fn a_fallback_and_an_upload_are_named() {
    let mut connection = shop("gpu");
    let sql = "SELECT shop, string_agg(a::TEXT, '') FROM \"Sales\" WHERE id < 200000 GROUP BY 1";
    let cure = advised(&mut connection, sql, "fallback to the CPU");
    run(&mut connection, &cure);
    assert_eq!(findings(&mut connection, sql), [[""; 0]; 0]);

    run(
        &mut connection,
        "CREATE TABLE big AS SELECT repeat('x', 400) || i AS s FROM generate_series(1, 180000) AS g(i); SET device = gpu",
    );
    let sql = "SELECT count(*) FROM big WHERE s LIKE '%y'";
    advised(&mut connection, sql, "upload");
    unadvised(&mut connection, sql, "upload");
    assert_eq!(answer(&mut connection, "SELECT SHOW_ADVICE(999999)"), "");
}
