//! The log, read back with SQL as its users do.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use penstock::{Connection, Database, GpuFault};
use penstock_tests::{query, settings};
use tempfile::TempDir;

use super::{ENDLESS, answer, awaited, begin, failure, login, run};

/// A database, and a connection to another whose table `logs` reads its log and takes no bad row.
fn logged(assignments: &[(&str, &str)]) -> (Database, Connection, TempDir) {
    let (folder, mut reader) = (tempfile::tempdir().unwrap(), penstock_tests::connect(&[]));
    run(&mut reader, &format!(
        "CREATE FOREIGN TABLE logs (start_marker TEXT(4), row_id BIGINT, timestamp DATETIME, message_level TEXT,
           thread_id TEXT, worker_hostname TEXT, worker_port INT, connection_id INT, database_name TEXT, user_name TEXT,
           statement_id INT, service_name TEXT, message_type_id INT, message TEXT, end_message TEXT(5))
         WRAPPER csv_fdw OPTIONS (LOCATION = '{}/logs/**/*.log', DELIMITER = '|')",
        folder.path().display()
    ));
    (Database::open(folder.path(), settings(assignments)).unwrap(), reader, folder)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn a_statement_leaves_sqreams_records() {
    let (database, mut reader, _folder) = logged(&[]);
    database.start_serving(([127, 0, 0, 1], 5000).into());
    let mut connection = database.log_in(login("penstock")).unwrap();
    run(&mut connection, "SELECT i FROM generate_series(1, 5) AS g(i) WHERE i > 2");
    failure(&mut connection, "SELECT nope");
    failure(&mut connection, "SELECT 1 / i FROM generate_series(0, 1) AS g(i)");
    run(&mut connection, "SET GLOBAL logClientLevel = 4");
    drop((connection, database));
    assert_eq!(
        answer(&mut reader, "SELECT message_type_id FROM logs ORDER BY row_id"),
        "1000 1003 1004 100 101 1 1 4 30 31 32 10 1 1 20 500 10 1 1 4 21 500 10 1 1 1090 30 31 32 10 110 1100"
    );
    assert_eq!(
        answer(
            &mut reader,
            "SELECT message FROM logs WHERE statement_id = 1 AND message_type_id > 1 ORDER BY row_id"
        ),
        "Statement execution 0 3 5 Success"
    );
    let fields = "start_marker, message_level, length(thread_id), worker_hostname, worker_port, connection_id,
        database_name, user_name, statement_id, service_name, message, end_message";
    assert_eq!(
        answer(
            &mut reader,
            &format!(
                "SELECT {fields} FROM logs WHERE message_type_id = 500 ORDER BY row_id DESC LIMIT 1"
            )
        ),
        "#SQ# ERROR 18 127.0.0.1 5000 1 master penstock 3 sqream division by zero #EOM#"
    );
}

#[test]
fn any_text_comes_back_as_it_was_in_both_formats() {
    let (database, mut reader, folder) = logged(&[("logFormat", "csv,json")]);
    let texts =
        ["\"", "|", "\"|#EOM#\n#SQ#|1|", "\r\n\r", "\\", "\\\"", "\\N", "é\u{2028}\t", "\0"];
    let statements = texts.map(|text| format!("SELECT '{text}' -- {text}"));
    statements.iter().for_each(|sql| drop(database.connect().execute(sql)));
    database.refuse_login(&login("a|\"b\"\nc"), "wrong password");
    let json = format!("read_json('{}/logs/*/*.json')", folder.path().display());
    for source in ["logs", &json] {
        let logged = format!(
            "SELECT message FROM {source} WHERE message_type_id = 1 AND message LIKE 'SELECT%' ORDER BY row_id"
        );
        assert_eq!(query(&mut reader, &logged).concat(), statements);
        let warned =
            format!("SELECT user_name, message FROM {source} WHERE message_level = 'WARNING'");
        assert_eq!(
            answer(&mut reader, &warned),
            "a|\"b\"\nc Login Failed from 127.0.0.1: wrong password"
        );
    }
}

#[test]
fn a_long_statement_logs_its_nodes_and_once_more_at_its_end() {
    let (database, mut reader, _folder) = logged(&[("nodeInfoLoggingSec", "0.1")]);
    let mut operator = database.connect();
    run(&mut operator, "SET nodeInfoLoggingSec = 0; CREATE TABLE \"a,\nb\" AS SELECT 1 AS n");
    let sql = format!("{ENDLESS}, \"a,\nb\" WHERE i > n");
    let (id, running) = begin(&database, database.connect(), &sql, "Executing");
    let messages = format!("FROM logs WHERE message_type_id = 200 AND statement_id = {id}");
    awaited(&mut reader, &format!("SELECT 1 {messages} HAVING count(*) >= 2"));
    run(&mut operator, &format!("SELECT STOP_STATEMENT({id})"));
    running.join().unwrap().unwrap_err();

    let last =
        answer(&mut reader, &format!("SELECT message {messages} ORDER BY row_id DESC LIMIT 1"));
    let (text, lines) = last.split_once("\n\n").unwrap();
    let nodes = query(&mut operator, &format!("SELECT SHOW_NODE_INFO({id})"));
    assert_eq!((text, lines.lines().count()), (&*sql, nodes.len()));
    for (line, node) in lines.lines().zip(nodes) {
        let cells: Vec<&str> = line.split(',').collect();
        assert_eq!(
            (cells.len(), cells[1].len(), cells[10].split_once('.').unwrap().1.len()),
            (11, 20, 2)
        );
        for (cell, value) in cells[..10].iter().zip(&node[1..]) {
            assert_eq!(cell.trim_end(), value.replace("NULL", ""));
        }
    }
}

#[test]
fn spooling_and_a_lost_gpu_are_warned_of_once() {
    let (database, mut reader, _folder) = logged(&[("logClientLevel", "3")]);
    let mut connection = database.connect();
    run(&mut connection, "CREATE TABLE t AS SELECT i FROM generate_series(1, 300000) AS g(i);
        SET limitQueryMemoryGB = 1e-9; SELECT sum(n) FROM (SELECT i * i, count(*) AS n FROM t GROUP BY 1); RESET ALL");
    let sum = "SELECT sum(i) FROM t WHERE i % 3 = 1";
    run(&mut connection, &format!("SET device = gpu; {sum}"));
    connection.inject_gpu_fault(Some(GpuFault::Loss { after: 0 }));
    run(&mut connection, &format!("{sum}; {sum}"));
    let all = "SELECT message_level, message_type_id, statement_id FROM logs ORDER BY row_id";
    assert_eq!(answer(&mut reader, all), "WARNING 300 3 WARNING 301 7");
}

#[test]
fn passwords_and_keys_reach_neither_the_log_nor_a_report() {
    let (database, mut reader, _folder) = logged(&[]);
    let mut connection = database.connect();
    for sql in [
        "CREATE USER ana PASSWORD 'hunter2'",
        "ALTER ROLE ana PASWORD 'hunter2'",
        "ALTER ROLE ana 'hunter2'",
        "ALTER ROLE ana PASSWORD = Hunter2",
        "CREATE FOREIGN TABLE f (a INT) WRAPPER csv_fdw OPTIONS (LOCATION = 's3://b/k', AWS_ID = 'i', AWS_SECRET = 'hunter2')",
        "CREATE FOREIGN TABLE g (a INT) WRAPPER csv_fdw OPTIONS (LOCATION = 's3://b/k' AWS_SECRET 'hunter2' 'x')",
    ] {
        connection.execute(sql).ok();
    }
    for sql in ["ALTER ROLE ana $1", "SELECT * FROM read_csv('s3://b/k', aws_secret $1 $1)"] {
        let error = connection.query_with(sql, &["hunter2".into()]).err().unwrap();
        assert!(error.to_string().contains("hunter2"), "{error}");
    }
    let own = "SELECT statement FROM SHOW_SERVER_STATUS() WHERE 'x' <> '' /* PASSWORD 'hunter2' */";
    assert!(!answer(&mut connection, own).contains("hunter2"));
    let counts = "SELECT count(*) FILTER (WHERE message ILIKE '%hunter2%'), count(*) FILTER (WHERE message LIKE '%***%') >= 7 FROM logs";
    assert_eq!(answer(&mut reader, counts), "0 true");
}

#[test]
fn files_rotate_and_old_ones_go() {
    let (database, mut reader, folder) =
        logged(&[("logFilePrefix", "sqream"), ("logMaxFileSizeMB", "0.002")]);
    let own = folder.path().join("logs/embedded");
    std::fs::create_dir(&own).unwrap();
    let [old, foreign] = ["sqream_20200101_000.log", "sqream_notes.txt"].map(|name| own.join(name));
    for path in [&old, &foreign] {
        let file = std::fs::File::create(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(100 * 86_400)).unwrap();
    }
    let mut connection = database.connect();
    (0..20).for_each(|_| run(&mut connection, "SELECT 1"));
    assert!(!old.exists() && foreign.exists() && files(&own).len() > 5);
    assert!(files(&own)[1].to_str().unwrap().ends_with("_001.log"));
    assert_eq!(answer(&mut reader, "SELECT count(*), count(DISTINCT row_id) FROM logs"), "140 140");
    run(&mut connection, "SET GLOBAL logRetentionGB = 5e-6; SELECT 1");
    assert!(files(&own).len() <= 5);
}

#[test]
fn a_file_that_a_crash_tore_is_not_added_to() {
    let (database, _, folder) = logged(&[]);
    let reopen =
        || run(&mut Database::open(folder.path(), settings(&[])).unwrap().connect(), "SELECT 1");
    drop(database);
    (0..2).for_each(|_| reopen());
    let own = folder.path().join("logs/embedded");
    let [file] = &files(&own)[..] else { panic!("a whole file is continued") };
    std::fs::write(file, "#SQ#|1|\"half").unwrap();
    reopen();
    assert_eq!((files(&own).len(), std::fs::read_to_string(file).unwrap().len()), (2, 12));
}

#[test]
fn a_log_that_cannot_be_written_fails_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut connection = penstock_tests::connect(&[("logPath", file.path().to_str().unwrap())]);
    run(&mut connection, "CREATE TABLE t AS SELECT 7");
    assert_eq!(answer(&mut connection, "SELECT * FROM t"), "7");
}
