//! `penstock sql` as a client of the server, and what it does with signals.

mod screen;
mod typed;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use penstock_tests::server::{Served, wait_for};

use crate::{PENSTOCK, certificate, output, serve};

const ENDLESS: &str =
    "SELECT count(*) FROM generate_series(1, 1000000000000000) AS g(i) WHERE i % 7 = 0";

fn embedded() -> Command {
    let mut command = Command::new(PENSTOCK);
    command.args(["sql", "--device", "cpu"]);
    command
}

fn connected(served: &Served) -> Command {
    let mut command = served.tool(PENSTOCK);
    command.args(["sql", "--port", &served.port.to_string()]);
    command
}

fn send(signal: i32, to: &Child) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(to.id() as i32, signal) }, 0);
}

/// What a command says as it fails.
fn refusal(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert_eq!(ran.status.code(), Some(1));
    String::from_utf8(ran.stderr).unwrap()
}

#[test]
fn every_format_prints_the_same_bytes_embedded_and_connected() {
    let script = r#"
        CREATE TABLE t (b BOOL, y TINYINT, s SMALLINT, i INT, l BIGINT, n NUMERIC(38,38), m NUMERIC(38,0), r REAL, d DOUBLE, "x,y" TEXT(9),
            day DATE, at TIMESTAMP, z TIMESTAMPTZ, clock TIME, span INTERVAL, bytes BYTEA, u UUID);
        INSERT INTO t VALUES
            (true, 255, -32768, 7, -9223372036854775807, -0.00000000000000000000000000000000000001, 99999999999999999999999999999999999999, 0.1, 'NaN', '',
                '0001-01-01', '2024-02-29 13:05:00.5', '9999-12-31 23:59:59.999999+00', '24:00:00', '-1 year 2 days -00:00:00.000001', '\x00ff', '00000000-0000-0000-0000-0000000000ff'),
            (false, 0, 0, 0, 0, 0, 0, '-Infinity', 5e-324, E'"日本",\n\\', '1970-01-01', '1970-01-01', '1970-01-01', '00:00', '0 days', '', NULL);
        INSERT INTO t DEFAULT VALUES;
        SELECT * FROM t ORDER BY b;
        SELECT ARRAY[b, NULL], ARRAY[n], ARRAY[d], ARRAY["x,y", 'NULL', ' '], ARRAY[at], ARRAY[span], ARRAY[bytes], ARRAY[u] FROM t ORDER BY b;
        SELECT json_build_object('a', ARRAY[r], 'b', "x,y"), NULL, -0.0::DOUBLE, INTERVAL '100000 hours', INTERVAL '1 mon -1 day' FROM t ORDER BY b;
        SELECT i FROM t WHERE false;
        SELECT i, repeat('x', CAST(i / 5000 AS INT)) FROM generate_series(1, 30000) g(i) ORDER BY 1;
        \d t
        BEGIN;
        SELECT
            absent FROM t;
    "#;
    let served = serve(&[]);
    for format in ["table", "csv", "json"] {
        let script = format!("DROP TABLE IF EXISTS t; {script}");
        let [here, there] = [embedded(), connected(&served)]
            .map(|mut way| way.args(["--format", format, "-c", &script]).output().unwrap());
        let [here, there] = [here, there].map(|ran| {
            (
                ran.status.code(),
                String::from_utf8(ran.stderr).unwrap(),
                String::from_utf8(ran.stdout).unwrap(),
            )
        });
        assert!(here.1.contains("absent FROM t\n") && here.2.contains("30000"), "{}", here.1);
        assert_eq!((here.0, &here.1), (there.0, &there.1));
        here.2
            .split('\n')
            .zip(there.2.split('\n'))
            .for_each(|(here, there)| assert_eq!(here, there));
        assert_eq!(here.2.len(), there.2.len());
    }
}

#[test]
fn a_server_is_trusted_only_as_far_as_sslmode_says() {
    let (own, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let ((right, key), (wrong, _)) = (certificate(own.path()), certificate(other.path()));
    let files = [
        format!("--set=sslCertFile={}", right.display()),
        format!("--set=sslKeyFile={}", key.display()),
    ];
    let (served, plain) = (serve(&[&files[0], &files[1]]), serve(&[]));
    let ask = |served: &Served, args: &[&str]| {
        let mut command = connected(served);
        command
            .args(["--format", "csv", "--set", "chunkRows=9", "-c", "SHOW chunkRows"])
            .args(args);
        command
    };
    let (right, wrong) = (right.to_str().unwrap(), wrong.to_str().unwrap());
    for args in [
        &[][..],
        &["--sslmode", "require"],
        &["--sslrootcert", right],
        &["--host", "localhost", "--sslrootcert", right],
    ] {
        assert_eq!(output(&mut ask(&served, args)), "chunkRows\n9\n");
    }
    for args in [
        &["--sslmode", "verify-ca"][..],
        &["--sslrootcert", wrong],
        &["--sslmode", "require", "--sslrootcert", wrong],
    ] {
        assert!(refusal(&mut ask(&served, args)).contains("invalid peer certificate"));
    }
    // Another spelling of the same address, which the certificate does not name.
    let misnamed = ["--host", "::ffff:127.0.0.1", "--sslrootcert", right];
    assert!(refusal(&mut ask(&served, &misnamed)).contains("not valid for name"));
    assert!(refusal(&mut ask(&plain, &["--sslmode", "require"])).contains("does not offer TLS"));
    assert!(refusal(ask(&plain, &[]).env("PENSTOCK_PASSWORD", "wrong")).contains("password"));
    assert!(
        refusal(ask(&plain, &[]).env_remove("PENSTOCK_PASSWORD")).contains("PENSTOCK_PASSWORD")
    );
}

#[test]
fn a_server_that_skips_scram_gets_no_password_and_no_statement() {
    let step = |code: u8, rest: &[u8]| {
        [&[b'R', 0, 0, 0, 8 + rest.len() as u8, 0, 0, 0, code], rest].concat()
    };
    let (ok, ready) = (step(0, b""), b"Z\0\0\0\x05I".to_vec());
    let offer = step(10, b"SCRAM-SHA-256\0\0");
    for answer in [step(3, b""), [ok.clone(), ready.clone()].concat(), [offer, ok, ready].concat()]
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let mock = std::thread::spawn(move || {
            let (mut client, mut received) = (listener.accept().unwrap().0, Vec::new());
            client.write_all(&answer).and_then(|()| client.read_to_end(&mut received)).ok();
            String::from_utf8_lossy(&received).into_owned()
        });
        let mut command = Command::new(PENSTOCK);
        command.args(["sql", "--port", &port, "--sslmode", "disable", "-c", "SELECT 1"]);
        assert!(refusal(command.env("PENSTOCK_PASSWORD", "hunter2")).contains("SCRAM"));
        let received = mock.join().unwrap();
        assert!(
            received.contains("penstock")
                && !received.contains("hunter2")
                && !received.contains("SELECT")
        );
    }
}

#[test]
fn a_signal_leaves_no_temporary_database_whatever_the_script_is_waiting_for() {
    let unread = "SELECT * FROM generate_series(1, 1000000000000)";
    for (signal, statement) in
        [(libc::SIGINT, ENDLESS), (libc::SIGTERM, unread), (libc::SIGTERM, "")]
    {
        let folder = tempfile::tempdir().unwrap();
        let mut command = embedded();
        command.args(["--format", "csv"]).env("TMPDIR", folder.path());
        // Tests that a shell started with `&` ignore Ctrl-C, and would pass that on.
        // SAFETY: `signal` is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(script.stdin.as_mut().unwrap(), "SELECT 1; {statement};").unwrap();
        let mut lines = BufReader::new(script.stdout.as_mut().unwrap()).lines();
        lines.nth(if statement == unread { 5 } else { 1 }).unwrap().unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        send(signal, &script);
        assert_eq!(wait_for("it to end", || script.try_wait().unwrap()).signal(), Some(signal));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_configuration_file_names_the_folder_and_its_unknown_keys_are_warned_of() {
    let folder = tempfile::tempdir().unwrap();
    let (file, database) = (folder.path().join("config.json"), folder.path().join("db"));
    std::fs::write(&file, format!(r#"{{"cluster": {database:?}, "licensePath": "x",}}"#)).unwrap();
    let ran =
        embedded().args(["-c", "CREATE TABLE t (n INT)", "--config"]).arg(file).output().unwrap();
    assert!(String::from_utf8_lossy(&ran.stderr).contains("licensePath"));
    output(embedded().args(["-c", "SELECT * FROM t", "--db"]).arg(database));
}

#[test]
fn copy_moves_rows_through_the_terminals_own_files() {
    let script = r"
        CREATE TABLE t AS SELECT i, 'to, ' || i AS note FROM generate_series(1, 50000) AS g(i);
        \copy (SELECT * FROM t WHERE note <> 'from') TO 'it''s.csv' (FORMAT csv, HEADER)
        \copy t (i, note) from 'it''s.csv' csv header;
        COPY (SELECT count(*), count(DISTINCT note), NULL FROM t) TO STDOUT;";
    let served = serve(&[]);
    for command in [&embedded as &dyn Fn() -> Command, &|| connected(&served)] {
        let run = |script: &str| {
            let mut command = command();
            command.current_dir(served.folder()).args(["-c", script]);
            command
        };
        assert_eq!(output(&mut run(script)), "100000\t50000\t\\N\n");
        assert!(refusal(&mut run("\\copy absent TO 'it''s.csv'")).contains("does not exist"));
        assert!(std::fs::read(served.folder().join("it's.csv")).unwrap().starts_with(b"i,note\n"));
        let load = "CREATE TEMP TABLE u (n INT);\n\\copy u FROM";
        assert!(refusal(&mut run(&format!("{load} 'it''s.csv'"))).contains("line 1"));
        assert!(refusal(&mut run(&format!("{load} 'absent'"))).contains("cannot use absent"));
        assert!(refusal(&mut run(&format!("{load} '.'"))).contains("directory"));
    }
}
