//! COPY FROM STDIN and TO STDOUT.

use penstock_tests::server::{Client, stops};
use pgwire::messages::copy::{CopyData, CopyDone, CopyFail};
use pgwire::messages::extendedquery::Sync;

use crate::protocol::{check, run};
use crate::serve;

/// Sends `data` three bytes at a time.
fn load(client: &mut Client, sql: &str, data: &[u8]) -> String {
    assert_eq!(client.transcript_of(sql), "CopyInResponse", "{sql}");
    data.chunks(3).for_each(|piece| _ = client.send(CopyData::new(piece.to_vec().into())));
    client.send(CopyDone::new()).transcript()
}

#[test]
fn nothing_is_guessed_about_a_clients_data() {
    let served = serve(&[]);
    let client = &mut served.client();
    let cases: [(&str, &str, &[[&str; 2]]); 9] = [
        ("", "a\tb\n\\N\t\nx\\ty\t\\\\N\n\\.\n", &[["a", "b"], ["NULL", ""], ["x\ty", "\\N"]]),
        (
            "CSV",
            "a,b\nx;y|z, padded\n,\n\"\",\\N\r\nTotal,3",
            &[["a", "b"], ["x;y|z", " padded"], ["NULL", "NULL"], ["", "\\N"], ["Total", "3"]],
        ),
        ("(FORMAT csv, HEADER)", "b,\"a\nx\"\n1,\"2\n\"\"\"\n", &[["1", "2\n\""]]),
        ("(FORMAT csv, HEADER match)", "a,b\n1,2\n", &[["1", "2"]]),
        ("WITH DELIMITER '|' NULL 'none'", "none|\\N\n", &[["NULL", "N"]]),
        ("(FORMAT csv) WHERE a > '1'", "1,x\n2,y\n", &[["2", "y"]]),
        ("CSV", "a\rb,c\r\n", &[["a\rb", "c"]]),
        ("WHERE false", "1\t2\n", &[]),
        ("", "", &[]),
    ];
    for (options, data, rows) in cases {
        client.query("CREATE OR REPLACE TABLE t (a TEXT, b TEXT)");
        let answer = load(client, &format!("COPY t FROM STDIN {options}"), data.as_bytes());
        assert_eq!(answer, format!("COPY {}; ready I", rows.len()), "{data:?}");
        assert_eq!(client.query("SELECT * FROM t"), rows);
    }
}

#[test]
fn bad_data_loads_nothing_and_leaves_the_connection_usable() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query("CREATE TABLE t (n INT NOT NULL, note TEXT)");
    let binary = |rows: &[u8]| [b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0", rows].concat();
    let cases: [(&str, &[u8], &str); 12] = [
        ("", b"1\ta\nx\tb\n", "22"),
        ("", b"1,000\ta\n", "22"),
        ("", b"null\ta\n", "22"),
        ("", b"1\ta\n\n2\tb\n", "22"),
        ("", b"1\ta\t\n", "22"),
        ("", b"1\t\xff\n", "22"),
        ("", b"1\ta\n\\.\n2\tb\n", "22"),
        ("", b"\\N\ta\n", "23502"),
        ("BINARY", b"1\ta\n", "22P04"),
        ("BINARY", &binary(b"\0\x01\xff\xff\xff\xff"), "22P04"),
        ("BINARY", &binary(b"\0\x02\0\0\0\x04\0\0"), "22P04"),
        ("BINARY", &binary(b"\0\x02\0\0\0\x01\x07\xff\xff\xff\xff"), "22P03"),
    ];
    for (options, data, code) in cases {
        let answer = load(client, &format!("COPY t FROM STDIN {options}"), data);
        assert!(answer.starts_with(&format!("ERROR {code}")), "{}: {answer}", data.escape_ascii());
    }
    client.transcript_of("COPY t FROM STDIN");
    client.send(CopyData::new("1\ta\n".into())).send(CopyFail::new("changed my mind".into()));
    assert_eq!(client.transcript(), "ERROR 57014; ready I");
    assert!(client.transcript_of("COPY missing FROM STDIN").starts_with("ERROR 42P01"));
    assert_eq!(client.value("SELECT count(*) FROM t"), "0");
    let answer = load(client, "COPY t FROM STDIN (ON_ERROR ignore)", b"1\ta\nx\tb\n");
    assert_eq!(answer, "NoticeResponse; COPY 1; ready I");
}

#[test]
fn each_row_goes_out_as_postgresql_writes_it() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query(
        "CREATE TABLE t AS SELECT * FROM (VALUES (true, E'a;b\\t'), (NULL, '')) AS v(ok, note)",
    );
    let dialogue = [
        (
            "COPY t TO STDOUT",
            r"CopyOutResponse; data t\ta;b\\t\n; data \\N\t\n; CopyDone; COPY 2; ready I",
        ),
        (
            "COPY t TO STDOUT CSV HEADER",
            r#"CopyOutResponse; data ok,note\n; data t,a;b\t\n; data ,\"\"\n; CopyDone; COPY 2; ready I"#,
        ),
        (
            "COPY (SELECT ok FROM t WHERE ok) TO STDOUT (FORMAT binary)",
            r"CopyOutResponse; data PGCOPY\n\xff\r\n\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x01\x01; data \xff\xff; CopyDone; COPY 1; ready I",
        ),
    ];
    check(client, &dialogue);
}

#[test]
fn an_extended_query_can_copy_with_a_sync_on_either_side() {
    let served = serve(&[]);
    let client = &mut served.client();
    client.query("CREATE TABLE t (n INT)");
    for (data, answer) in [("1\n", "COPY 1; ready I"), ("x\n", "ERROR 22P02; ready I")] {
        let started = run(client, "COPY t FROM STDIN", &[]).send(Sync::new()).transcript();
        assert_eq!(started, "ParseComplete; BindComplete; CopyInResponse");
        client.send(CopyData::new(data.into())).send(CopyDone::new()).send(Sync::new());
        assert_eq!(client.transcript(), answer);
    }
    assert_eq!(client.value("SELECT count(*) FROM t"), "1");
}

#[test]
fn a_role_needs_the_tables_rights_and_gets_no_file() {
    let served = serve(&[]);
    served.client().query(
        "CREATE TABLE mine (n INT); CREATE TABLE theirs (n INT); CREATE ROLE ana LOGIN PASSWORD 'pw'; \
         GRANT CONNECT ON DATABASE master TO ana; GRANT SELECT, INSERT ON mine TO ana",
    );
    let client = &mut Client::connect(served.port, "ana", "pw").unwrap();
    assert_eq!(load(client, "COPY mine FROM STDIN", b"1\n"), "COPY 1; ready I");
    let rejects = served.folder().join("rejects");
    let dialogue = [
        ("COPY mine TO STDOUT", r"CopyOutResponse; data 1\n; CopyDone; COPY 1; ready I"),
        ("COPY theirs TO STDOUT", "ERROR 42501; ready I"),
        ("COPY theirs FROM STDIN", "ERROR 42501; ready I"),
        (
            &format!("COPY mine FROM STDIN (REJECTED_DATA '{}')", rejects.display()),
            "ERROR 0A000; ready I",
        ),
    ];
    check(client, &dialogue);
    assert!(!rejects.exists());
}

#[test]
fn stalled_clients_hold_up_no_one_and_can_be_stopped() {
    let served = serve(&["--set", "maxConcurrentStatements=1"]);
    let mut watcher = served.client();
    watcher.query("CREATE TABLE t (n INT)");
    let stall = |sql| {
        let mut client = served.client();
        let id = stops::start(&mut client, &mut served.client(), sql);
        (client, id)
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    let mut loaders: Vec<_> = (0..=cores.min(16)).map(|_| stall("COPY t FROM STDIN")).collect();
    let _reader = stall("COPY (SELECT * FROM generate_series(1, 1000000000000)) TO STDOUT");
    watcher.query("INSERT INTO t SELECT i FROM generate_series(1, 100000) AS g(i)");
    assert_eq!(watcher.value("SELECT sum(n % 2) FROM t"), "50000");
    let (loader, id) = &mut loaders[0];
    assert_eq!(loader.transcript(), "CopyInResponse");
    watcher.query(&format!("SELECT STOP_STATEMENT({id})"));
    assert_eq!(loader.transcript(), "ERROR 57014; ready I");
    assert_eq!(
        loader.send(CopyData::new("1\n".into())).send(CopyDone::new()).value("SELECT 7"),
        "7"
    );
}
