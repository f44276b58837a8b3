//! EXPLAIN and SHOW PROFILE.

use penstock::{Database, Error};
use penstock_tests::{query, settings, tpch};

use super::{json, nodes};
use crate::talk::{answer, failure, login, run, temporary};

const SHOP: &str = "SET chunkRows = 100;
    CREATE TABLE sales (id INT, day DATE, price NUMERIC(8,2), note TEXT, weight DOUBLE, KEY by_note (note)) CLUSTER BY day;
    INSERT INTO sales SELECT i, DATE '2020-01-01' + (i / 10)::INT, i % 7, 'n' || i * 7 % 1000, i FROM generate_series(0, 999) AS g(i);
    CREATE TABLE days AS SELECT DATE '2020-01-01' + i::INT AS day, i % 7 AS weekday FROM generate_series(0, 99) AS g(i)";

#[test]
fn a_plan_reads_as_its_query_was_written() {
    let mut connection = temporary(&[("device", "cpu")]).connect();
    run(&mut connection, SHOP);
    let sql = "SELECT weekday, sum(price * (1 - 0.1)) AS total FROM sales JOIN days USING (day)
        WHERE sales.day >= '2020-03-01' AND price IN (1.5, 2) AND (note LIKE 'n''%' OR weight > -2.5) GROUP BY 1 ORDER BY 2 DESC LIMIT 3";
    let plan = query(&mut connection, &format!("EXPLAIN {sql}")).concat().join("\n");
    insta::assert_snapshot!("explained", plan);
    let quoted = sql.replace('\'', "''");
    for other in [
        format!("EXPLAIN('{quoted}')"),
        format!("SELECT EXPLAIN('{quoted}')"),
        format!("EXPLAIN (ANALYZE false, VERBOSE) {sql}"),
    ] {
        assert_eq!(query(&mut connection, &other).concat().join("\n"), plan);
    }
    assert!(
        answer(&mut connection, "EXPLAIN SELECT id FROM sales WHERE note = 'n7'")
            .contains("index used: by_note")
    );
}

#[test]
fn only_analyze_runs_a_change() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, SHOP);
    for (way, rows) in [("", "1000"), ("ANALYZE", "990")] {
        assert!(
            answer(&mut connection, &format!("EXPLAIN {way} DELETE FROM sales WHERE id < 10"))
                .contains("WriteTable")
        );
        assert_eq!(answer(&mut connection, "SELECT count(*) FROM sales"), rows);
    }
    run(
        &mut connection,
        "EXPLAIN CREATE TABLE u AS SELECT 1; CREATE TABLE u (a INT); BEGIN READ ONLY; EXPLAIN DELETE FROM u",
    );
    assert!(matches!(failure(&mut connection, "EXPLAIN ANALYZE DELETE FROM u"), Error::ReadOnly));
    run(&mut connection, "ROLLBACK");
    for sql in [
        "EXPLAIN DROP TABLE u",
        "EXPLAIN EXPLAIN SELECT 1",
        "PROFILE BEGIN",
        "EXPLAIN KERNELS DELETE FROM u",
    ] {
        assert!(matches!(failure(&mut connection, sql), Error::Invalid { .. }), "{sql}");
    }
}

#[test]
fn the_gpus_plan_has_its_fallbacks_and_kernels() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, SHOP);
    let kernels =
        query(&mut connection, "EXPLAIN KERNELS SELECT sum(price) FROM sales WHERE id % 3 = 1");
    assert!(
        kernels.iter().any(|kernel| kernel[1].contains("Filter") && kernel[1].contains("Reduce")),
        "{kernels:?}"
    );
    kernels.iter().for_each(|kernel| penstock_shaders::validate(&kernel[2]).unwrap());
    run(&mut connection, "SET device = gpu");
    let plan = json(
        &mut connection,
        "EXPLAIN JSON SELECT string_agg(note, '') FROM sales WHERE id % 3 = 1",
    );
    let on =
        |executor: &str| *nodes(&plan).iter().find(|node| node["executor"] == executor).unwrap();
    assert!(
        on("CpuReduce")["fallback"].as_str().unwrap().contains("string_agg")
            && on("Filter")["device"] == "gpu"
    );
    assert!(on("Filter").get("actual_rows").is_none());
}

#[test]
fn the_sink_of_a_delete_counts_its_rows() {
    let mut connection = temporary(&[]).connect();
    run(&mut connection, "CREATE TABLE t AS SELECT * FROM generate_series(1, 9) AS g(i)");
    let profile = json(&mut connection, "EXPLAIN ANALYZE JSON DELETE FROM t WHERE i % 2 = 0");
    assert_eq!(profile["plan"]["actual_rows"], 4);
}

#[test]
fn postgresqls_options_are_accepted() {
    let sql = "EXPLAIN (SETTINGS, ANALYZE, SUMMARY OFF, WAL FALSE, FORMAT JSON) SELECT 1";
    assert_eq!(json(&mut temporary(&[]).connect(), sql)["plan"]["actual_rows"], 1);
}

#[test]
fn a_profile_is_of_the_last_statement_that_asked_for_one() {
    let database = temporary(&[]);
    let (mut connection, mut admin) = (database.connect(), database.connect());
    run(&mut connection, SHOP);
    assert_eq!(answer(&mut connection, "SHOW PROFILE"), "");
    assert_eq!(
        answer(
            &mut connection,
            "PROFILE SELECT count(DISTINCT price) FROM sales WHERE day < '2020-01-11'"
        ),
        "7"
    );
    run(&mut connection, "SELECT 1; CREATE USER ana");
    let profile = json(&mut connection, "SHOW PROFILE JSON");
    let scan = *nodes(&profile).last().unwrap();
    assert_eq!(
        ["actual_rows", "chunks_scanned", "chunks_skipped"].map(|it| scan[it].as_u64().unwrap()),
        [100, 1, 9]
    );
    assert!(nodes(&profile).iter().any(|node| node["memory_bytes"].as_u64() > Some(0)));
    let parts: f64 = ["planning", "compiling", "queued", "running"]
        .iter()
        .map(|it| profile[format!("{it}_ms")].as_f64().unwrap())
        .sum();
    assert!((parts - profile["total_ms"].as_f64().unwrap()).abs() < 0.01);
    let mut ana = database.log_in(login("ana")).unwrap();
    for (subject, id) in [
        ("PROCESS", connection.id().into()),
        ("PLAN", profile["plan_id"].clone()),
        ("STATEMENT", profile["statement_id"].clone()),
    ] {
        let sql = format!("SHOW PROFILE JSON {subject} {id}");
        assert_eq!(json(&mut admin, &sql), profile);
        assert!(matches!(failure(&mut ana, &sql), Error::Denied { .. }));
    }
    for sql in [
        format!("SELECT SHOW_ADVICE({})", profile["statement_id"]),
        "EXPLAIN SELECT * FROM sales".into(),
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'x.csv'".into(),
    ] {
        assert!(matches!(failure(&mut ana, &sql), Error::Denied { .. }), "{sql}");
    }

    run(
        &mut connection,
        "SET enable_auto_profile = on; SET auto_profile_type = LITE; SELECT * FROM days; SHOW PROCESSLIST; SHOW device",
    );
    let lite = json(&mut connection, "SHOW PROFILE JSON");
    assert!(
        lite["plan"]["actual_rows"] == 100
            && lite["plan"].get("time_ms").is_none()
            && lite.get("total_ms").is_none()
    );
}

#[test]
fn a_slow_statement_is_logged_and_its_profile_outlasts_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Database::open(folder.path(), settings(&[])).unwrap().connect();
    let mut connection = open();
    run(
        &mut connection,
        "CREATE TABLE t AS SELECT 'a' AS password UNION SELECT 'z'; SET slowQueryMs = 0.001; ANALYZE t; PROFILE SELECT * FROM t WHERE password = 'hunter2'",
    );
    let before = json(&mut connection, "SHOW PROFILE JSON");
    drop(connection);
    let mut connection = open();
    let (id, digest) = (&before["statement_id"], before["digest"].as_str().unwrap());
    assert_eq!(answer(&mut connection, "SHOW PLANCACHE"), "");
    assert_eq!(
        answer(&mut connection, "SELECT stmt_id, digest FROM information_schema.slow_queries"),
        format!("{id} {digest}")
    );
    assert_eq!(json(&mut connection, &format!("SHOW PROFILE JSON STATEMENT {id}")), before);
    assert!(!before.to_string().contains("hunter2"));
    let log = folder.path().join("logs/embedded").read_dir().unwrap().next().unwrap().unwrap();
    let log = std::fs::read_to_string(log.path()).unwrap();
    for digest in [digest, &answer(&mut connection, "SELECT md5('analyze t')")] {
        assert!(log.contains(&format!("digest {digest}")), "{log}");
    }
}

#[test]
fn every_view_of_a_tpch_query_has_the_same_nodes_and_rows() {
    let folder = tempfile::tempdir().unwrap();
    let database =
        Database::open(folder.path(), settings(&[("nodeInfoLoggingSec", "0.1")])).unwrap();
    let mut connection = database.connect();
    penstock_cli::tpch::load(&mut connection, 0.01).unwrap();
    let log =
        folder.path().join("logs/embedded").read_dir().unwrap().next().unwrap().unwrap().path();
    for (device, number) in
        ["cpu", "gpu"].into_iter().flat_map(|it| tpch::QUERIES.map(move |number| (it, number)))
    {
        run(&mut connection, &format!("SET device = {device}"));
        let rows =
            connection.query(&format!("EXPLAIN ANALYZE {}", tpch::query(number, 0.01))).unwrap();
        let id = rows.statement_id();
        // It runs until its rows are read, and so comes to be logged.
        let logged = || {
            std::fs::read_to_string(&log)
                .unwrap()
                .rsplit_once(&format!("|{id}|sqream|200|"))
                .map(|it| it.1.to_owned())
        };
        while logged().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let lines = penstock_tests::texts(rows).unwrap().concat();
        let explained = lines.iter().filter_map(|line| {
            let (node, figures) =
                line.trim_start_matches(['│', ' ']).split_once("actual_rows: ")?;
            let words: Vec<&str> =
                node.split(' ').take(2).chain(figures.split(' ').take(1)).collect();
            Some(words.join(" ").replace(',', ""))
        });
        let expected: Vec<String> = query(
            &mut connection,
            &format!("SELECT node_id, node_type, rows FROM SHOW_NODE_INFO({id})"),
        )
        .iter()
        .map(|it| it.join(" "))
        .collect();
        assert_eq!(explained.collect::<Vec<_>>(), expected, "query {number} on the {device}");

        let profile = json(&mut connection, &format!("SHOW PROFILE JSON STATEMENT {id}"));
        let profiled = nodes(&profile).into_iter().map(|it| {
            format!("{} {} {}", it["node_id"], it["executor"].as_str().unwrap(), it["actual_rows"])
        });
        assert_eq!(profiled.collect::<Vec<_>>(), expected);
        let message = logged().unwrap();
        let node_lines =
            message.split_once("\"|#EOM#").unwrap().0.rsplit_once("\n\n").unwrap().1.lines();
        let from_log = node_lines
            .map(|line| line.split(',').take(3).map(str::trim).collect::<Vec<_>>().join(" "));
        assert_eq!(from_log.collect::<Vec<_>>(), expected);
    }
}
