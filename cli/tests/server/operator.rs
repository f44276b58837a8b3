//! What an operator does: watches and stops a statement, reads the log, backs up and shuts down.

use std::process::Command;

use penstock_tests::server::stops::{self, ENDLESS_JOIN, SETUP};
use penstock_tests::server::{Client, PASSWORD, Served, wait_for};
use pgwire::messages::copy::{CopyData, CopyDone};

use crate::{PENSTOCK, output, serve};

/// As SQream's manual has it.
const LOGS: &str = "CREATE FOREIGN TABLE logs (
  start_marker TEXT(4), row_id BIGINT, timestamp DATETIME, message_level TEXT, thread_id TEXT,
  worker_hostname TEXT, worker_port INT, connection_id INT, database_name TEXT, user_name TEXT,
  statement_id INT, service_name TEXT, message_type_id INT, message TEXT, end_message TEXT(5)
) WRAPPER csv_fdw OPTIONS (LOCATION = 'ROOT/logs/**/sqream*.log', DELIMITER = '|', CONTINUE_ON_ERROR = true)";

fn psql(served: &Served, sql: &str) -> String {
    output(served.tool("psql").args(["-XAtc", sql]))
}

/// The answer of the embedded terminal, which needs the folder to itself.
fn embedded(database: &std::path::Path, sql: &str) -> String {
    output(Command::new(PENSTOCK).args(["sql", "--format", "csv", "-c", sql, "--db"]).arg(database))
}

#[test]
fn an_operator_finds_watches_and_stops_a_statement_and_reads_of_it_in_the_log() {
    let served = serve(&["--set", "nodeInfoLoggingSec=1", "--set", "logFilePrefix=sqream"]);
    let mut analyst = served.client();
    analyst.query(SETUP);
    analyst.send_query(ENDLESS_JOIN);

    let id = wait_for("the slow statement", || {
        let status = psql(&served, "SELECT SHOW_SERVER_STATUS()");
        let line = status
            .lines()
            .find(|line| line.contains(ENDLESS_JOIN) && line.contains("Executing"))?;
        line.split('|').nth(8).map(str::to_owned)
    });
    let rows = || -> u64 {
        let nodes = psql(&served, &format!("SELECT SHOW_NODE_INFO({id})"));
        nodes.lines().map(|node| node.split('|').nth(3).unwrap().parse::<u64>().unwrap()).sum()
    };
    for _ in 0..2 {
        let before = rows();
        wait_for("its nodes to advance", || (rows() > before).then_some(()));
    }
    psql(&served, &LOGS.replace("ROOT", served.database().to_str().unwrap()));
    let messages = || psql(&served, "SELECT message FROM logs WHERE message_type_id = 200");
    let count = || messages().matches(ENDLESS_JOIN).count();
    wait_for("a message while it runs", || (count() > 0).then_some(()));

    psql(&served, &format!("SELECT STOP_STATEMENT({id})"));
    assert_eq!(analyst.answer().unwrap_err().code, "57014");
    wait_for("its last message", || (count() > 1).then_some(()));
    let messages = messages();
    let scan = messages.lines().rfind(|line| line.contains("public.t")).unwrap();
    let fields: Vec<&str> = scan.split(',').collect();
    assert_eq!((fields.len(), fields[1].trim()), (11, "ReadTable"), "{scan}");
}

#[test]
fn a_backup_made_while_serving_holds_whole_transactions() {
    let served = serve(&[]);
    let (mut operator, mut open, backup) =
        (served.client(), served.client(), served.folder().join("backup"));
    operator.query("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (-1)");
    open.query("BEGIN; INSERT INTO t VALUES (1000)");
    std::thread::scope(|scope| {
        let mut writer = served.client();
        let backing_up = scope
            .spawn(|| operator.query(&format!("SELECT BACKUP_DATABASE('{}')", backup.display())));
        while !backing_up.is_finished() {
            writer.query("INSERT INTO t VALUES (7); INSERT INTO t VALUES (-7)");
        }
    });
    assert_eq!(embedded(&backup, "SELECT sum(n), count(*) > 1 AS any FROM t"), "sum,any\n0,true\n");
}

#[test]
fn a_signal_ends_every_client_and_keeps_what_was_committed() {
    for signal in ["TERM", "INT"] {
        let mut served = serve(&[]);
        let [mut idle, mut busy, mut deaf] = [(); 3].map(|()| served.client());
        idle.query(SETUP);
        stops::start(&mut busy, &mut idle, ENDLESS_JOIN);
        stops::start(&mut deaf, &mut idle, "SELECT * FROM generate_series(1, 1000000000000)");
        idle.query("BEGIN; DELETE FROM t");
        let _stranger = Client::open(served.port);
        served.signal(signal);
        assert!(served.wait().success());
        assert_eq!([idle, busy].map(|mut client| client.answer().unwrap_err().code), ["57P01"; 2]);
        let logs =
            LOGS.replace("ROOT", served.database().to_str().unwrap()).replace("sqream*", "*");
        let sql = format!(
            "SELECT count(*) FROM t; {logs}; SELECT message FROM logs WHERE message_type_id = 1100"
        );
        assert_eq!(embedded(&served.database(), &sql), "count\n100000\nmessage\nServer shutdown\n");
    }
}

#[test]
fn a_graceful_shutdown_lets_statements_finish_and_no_one_in() {
    let mut served = serve(&[]);
    let (mut loader, mut operator) = (served.client(), served.client());
    loader.query("CREATE TABLE t (n INT)");
    stops::start(&mut loader, &mut operator, "COPY t FROM STDIN");
    assert_eq!(loader.transcript(), "CopyInResponse");
    operator.query("SELECT SHUTDOWN_SERVER(true)");
    let refusal =
        wait_for("a refusal", || Client::connect(served.port, "penstock", PASSWORD).err());
    assert_eq!(refusal.code, "57P03");
    assert_eq!(
        loader.send(CopyData::new("1\n".into())).send(CopyDone::new()).transcript(),
        "COPY 1; ready I"
    );
    assert!(served.wait().success());
    assert_eq!(embedded(&served.database(), "SELECT * FROM t"), "n\n1\n");
}

#[test]
fn a_plain_shutdown_stops_statements() {
    let mut served = serve(&[]);
    let (mut busy, mut operator) = (served.client(), served.client());
    busy.query(SETUP);
    stops::start(&mut busy, &mut operator, ENDLESS_JOIN);
    assert_eq!(operator.value("SELECT SHUTDOWN_SERVER()"), "t");
    assert!(served.wait().success());
    assert_eq!(busy.answer().unwrap_err().code, "57P01");
}

#[test]
fn a_forgotten_transaction_is_found_and_ended_as_in_postgresql() {
    let served = serve(&[]);
    let admin = &mut served.client();
    admin.query("CREATE USER ana PASSWORD 'pw'");
    let connect = || penstock_tests::server::Client::connect(served.port, "ana", "pw").unwrap();
    let (mut idle, mut busy) = (connect(), connect());
    idle.query("SET application_name = 'forgetful'; BEGIN");
    assert_eq!(busy.value("SELECT count(*) FROM pg_stat_activity"), "2");
    busy.send_query("SELECT sum(i % 7) FROM generate_series(1, 1000000000000000) AS g(i)");
    let mut act = |function: &str, condition: &str| {
        let sql = format!("SELECT pid FROM pg_stat_activity WHERE usename = 'ana' AND {condition}");
        let pid = wait_for("the connection", || admin.query(&sql).pop()).remove(0);
        assert_eq!(admin.value(&format!("SELECT pg_catalog.{function}({pid})")), "t");
    };
    act("pg_cancel_backend", "state = 'active' AND query LIKE '%generate_series%'");
    assert!(busy.transcript().ends_with("ERROR 57014; ready I"));
    act("pg_terminate_backend", "state = 'idle in transaction' AND application_name = 'forgetful'");
    assert!(idle.transcript().starts_with("FATAL 57P01"));
    admin.query("DROP ROLE ana");
    assert!(busy.transcript().starts_with("FATAL 42501"));
    assert_eq!(admin.value("SELECT pg_terminate_backend(12345)"), "f");
}
