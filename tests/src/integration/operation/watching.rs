//! Watching, queueing and stopping statements.

use penstock::Error;
use penstock_tests::query;

use super::{ENDLESS, answer, awaited, begin, failure, run, temporary};

#[test]
fn the_reports_have_sqreams_columns() {
    let mut connection = temporary(&[]).connect();
    for (sql, expected) in [
        (
            "SELECT SHOW_SERVER_STATUS()",
            "service instanceid connection_id serverip serverport database_name user_name \
          clientip statementid statement statementstarttime statementstatus statementstatusstart",
        ),
        ("SELECT SHOW_CONNECTIONS()", "ip conn_id conn_start_time stmt_id stmt_start_time stmt"),
        (
            "SELECT SHOW_LOCKS()",
            "stmt_id stmt_string username server port locked_object lockmode statement_start_time \
          lock_start_time is_statement_active is_snapshot_active",
        ),
        ("SHOW PROCESSLIST", "id user host db command time state info stmt_id progress"),
    ] {
        let rows = connection.query(sql).unwrap();
        let names: Vec<&str> =
            rows.schema().unwrap().fields().iter().map(|it| &**it.name()).collect();
        assert_eq!(names.join(" "), expected);
    }
    let own = "SELECT statementstatus, statement FROM SHOW_SERVER_STATUS()";
    assert_eq!(query(&mut connection, own), [["Preparing", own]]);
    assert_eq!(answer(&mut connection, "SELECT SHOW_VERSION()"), format!("v{}", penstock::VERSION));
    assert_eq!(answer(&mut connection, "SELECT STOP_STATEMENT(999999)"), "false");
}

#[test]
fn counters_advance_while_a_statement_runs_on_either_device() {
    for device in ["cpu", "gpu"] {
        let database = temporary(&[("device", device)]);
        let mut operator = database.connect();
        run(&mut operator, "CREATE TABLE t AS SELECT i FROM generate_series(1, 1000000) AS g(i)");
        let pairs = "SELECT count(*) FROM t a, t b WHERE (a.i * b.i) % 7 = 1";
        let (id, running) = begin(&database, database.connect(), pairs, "Executing");
        let past = |rows: &str| {
            format!(
                "SELECT rows FROM SHOW_NODE_INFO({id}) WHERE node_type LIKE '%Join' AND rows > {rows}"
            )
        };
        let first = awaited(&mut operator, &past("0"));
        awaited(&mut operator, &past(&first));
        assert_eq!(answer(&mut operator, &format!("SELECT STOP_STATEMENT({id})")), "true");
        assert_eq!(running.join().unwrap().unwrap_err().sqlstate(), "57014");
        assert_eq!(answer(&mut operator, "SELECT count(*) FROM SHOW_SERVER_STATUS()"), "1");
    }
}

#[test]
fn statements_past_the_limit_queue_in_order_and_watchers_do_not() {
    let database = temporary(&[("maxConcurrentStatements", "1")]);
    let mut operator = database.connect();
    let start = |status| begin(&database, database.connect(), ENDLESS, status);
    let [first, second, third, fourth] =
        ["Executing", "In queue", "In queue", "In queue"].map(start);
    run(&mut operator, "SET queueTimeoutMinutes = '20ms'");
    let late = failure(&mut operator, "SELECT * FROM generate_series(1, 2)");
    assert!(matches!(late, Error::TimedOut { setting: "queueTimeoutMinutes" }), "{late}");
    for (id, running) in [second, first] {
        run(&mut operator, &format!("SELECT STOP_STATEMENT({id})"));
        assert!(matches!(running.join().unwrap(), Err(Error::Stopped { .. })));
    }
    let executing =
        "SELECT statementid FROM SHOW_SERVER_STATUS() WHERE statementstatus = 'Executing'";
    assert_eq!(awaited(&mut operator, executing), third.0);
    run(&mut operator, "SET GLOBAL maxConcurrentStatements = 2");
    awaited(&mut operator, &format!("{executing} AND statementid = {}", fourth.0));
    database.stop_statements();
    for (_, running) in [third, fourth] {
        assert!(matches!(running.join().unwrap(), Err(Error::ShuttingDown)));
    }
}

#[test]
fn rows_that_no_one_reads_hold_up_no_one_and_can_be_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let spool = folder.path().to_str().unwrap();
    let database = temporary(&[
        ("maxConcurrentStatements", "1"),
        ("spoolMemoryGB", "1e-9"),
        ("tempPath", spool),
    ]);
    let (mut reader, mut operator) = (database.connect(), database.connect());
    let mut rows = reader
        .query("SELECT i FROM generate_series(1, 2000000) AS g(i) ORDER BY i % 1000, i")
        .unwrap();
    rows.next().unwrap().unwrap();
    assert_eq!(answer(&mut operator, "SELECT sum(i) FROM generate_series(1, 3) AS g(i)"), "6");
    assert_ne!(folder.path().read_dir().unwrap().count(), 0);
    run(&mut operator, &format!("SELECT STOP_STATEMENT({})", rows.statement_id()));
    awaited(&mut operator, "SELECT 1 FROM SHOW_SERVER_STATUS() HAVING count(*) = 1");
    while folder.path().read_dir().unwrap().count() > 0 {
        std::thread::yield_now();
    }
    assert!(matches!(rows.next(), Some(Err(Error::Stopped { .. }))));
}

#[test]
fn a_statement_that_times_out_changes_nothing() {
    let mut connection = temporary(&[]).connect();
    for timeout in
        ["statement_timeout = 50", "statement_timeout = '50ms'", "queryTimeoutMinutes = 0.001"]
    {
        for sql in [ENDLESS, &format!("CREATE TABLE t AS {ENDLESS}")] {
            run(&mut connection, "BEGIN");
            connection.execute(&format!("SET {timeout}")).unwrap();
            assert!(matches!(failure(&mut connection, sql), Error::TimedOut { .. }));
            // On a busy machine even this may take too long.
            while connection.execute("ROLLBACK").is_err() {}
        }
    }
    assert_eq!(answer(&mut connection, "SELECT count(*) FROM sqream_catalog.tables"), "0");
}

#[test]
fn a_statement_can_be_stopped_while_it_is_planned() {
    let folder = tempfile::tempdir().unwrap();
    let open = || penstock::Database::open(folder.path(), Default::default()).unwrap();
    let database = open();
    let sum = vec!["i"; 1900].join(" + ");
    let sql = format!(
        "CREATE TABLE t AS SELECT {sum} AS a, 1 + {sum} AS b FROM generate_series(1, 2) AS g(i)"
    );
    let (id, running) = begin(&database, database.connect(), &sql, "Preparing");
    run(&mut database.connect(), &format!("SELECT STOP_STATEMENT({id})"));
    assert!(matches!(running.join().unwrap(), Err(Error::Stopped { .. })));
    drop(database);
    run(&mut open().connect(), "CREATE TABLE t (a INT)");
}

#[test]
fn locks_are_what_open_transactions_have_changed() {
    let database = temporary(&[]);
    let (mut writer, mut operator) = (database.connect(), database.connect());
    run(
        &mut writer,
        "CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (1); DELETE FROM t; CREATE TABLE u (a INT)",
    );
    let locks = "SELECT locked_object, lockmode, is_statement_active FROM SHOW_LOCKS()";
    assert_eq!(
        answer(&mut operator, locks),
        "table$master$public$t$Insert Inclusive 0 table$master$public$t$Update Inclusive 0 table$master$public$u Exclusive 0"
    );
    run(&mut operator, "SET statementLockTimeout = 0.05");
    assert_eq!(failure(&mut operator, "SELECT RECHUNK('public', 't')").sqlstate(), "55P03");
    run(&mut writer, "COMMIT");
    assert_eq!(answer(&mut operator, locks), "");
}
