//! The `penstock` command, as scripts see it.

use std::io::Write;
use std::process::{Command, Stdio};

struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

fn run(configure: impl FnOnce(&mut Command) -> &mut Command, input: &[u8]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    configure(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

fn sql(args: &[&str]) -> Ran {
    run(|command| command.arg("sql").args(args), b"")
}

const AWKWARD: &str =
    "SELECT 1.50 AS n, '' AS empty, NULL AS absent, 'a,\"b\"\n' AS \"x,y\", true AS yes,
                       TIMESTAMP '2024-02-29 13:05:00.5' AS at, CAST('NaN' AS DOUBLE) AS odd";

#[test]
fn csv_tells_null_from_empty_and_quotes_what_it_must() {
    let expected = "n,empty,absent,\"x,y\",yes,at,odd\n1.50,\"\",,\"a,\"\"b\"\"\n\",true,2024-02-29 13:05:00.500000,NaN\n";
    assert_eq!(sql(&["--format", "csv", "-c", AWKWARD]).out, expected);
    assert_eq!(sql(&["--format", "csv", "-c", "SELECT 1 AS n WHERE false"]).out, "n\n");
}

#[test]
fn json_is_an_array_of_objects() {
    let expected = r#"[{"n":1.50,"empty":"","absent":null,"x,y":"a,\"b\"\n","yes":true,"at":"2024-02-29 13:05:00.500000","odd":"NaN"}]"#;
    assert_eq!(sql(&["--format", "json", "-c", AWKWARD]).out.trim_end(), expected);
}

#[test]
fn a_table_is_aligned_and_passes_no_control_character_to_the_terminal() {
    let ran = sql(&["-c", "SELECT * FROM (VALUES (7, '日本'), (1000, chr(27))) AS v(n, word)"]);
    assert_eq!(
        ran.out,
        "    n | word\n------+--------\n    7 | 日本\n 1000 | \\u{1b}\n(2 rows)\n\n"
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_keeps_what_came_before() {
    let folder = tempfile::tempdir().unwrap();
    let db = folder.path().join("db");
    let db = db.to_str().unwrap();
    let script =
        "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELEC; INSERT INTO t VALUES (2)";
    let failed = sql(&["--db", db, "--timing", "-c", script]);
    assert_eq!((failed.status, failed.out.as_str()), (Some(1), ""));
    let lines: Vec<&str> = failed.err.lines().collect();
    assert!(
        matches!(lines[..], [a, b, error, "LINE 1: SELEC", "        ^"] if a.starts_with("Time: ") && b.ends_with(" ms") && error.starts_with("ERROR: syntax"))
    );
    assert_eq!(sql(&["--db", db, "--format", "csv", "-c", "SELECT n FROM t"]).out, "n\n1\n");
}

#[test]
fn files_and_pipes_are_read_as_windows_saves_them() {
    let folder = tempfile::tempdir().unwrap();
    let (script, config) = (folder.path().join("script.sql"), folder.path().join("config.json"));
    let text = "\u{feff}-- it's a comment;\r\nSELECT ';' AS a; /* ; */\r\nSHOW chunkrows\r\n";
    std::fs::write(&script, text).unwrap();
    std::fs::write(&config, "\u{feff}{\r\n\"CHUNKROWS\": 7, \"device\": \"cpu\"\r\n}\r\n").unwrap();
    let args = ["sql", "--format", "csv", "--config", config.to_str().unwrap()];
    assert_eq!(
        run(|command| command.args(args).arg("-f").arg(&script), b"").out,
        "a\n;\nchunkRows\n7\n"
    );
    assert_eq!(
        run(|command| command.args(args).arg("--set=chunkRows=9"), text.as_bytes()).out,
        "a\n;\nchunkRows\n9\n"
    );
    assert!(run(|command| command.arg("sql"), b"SELECT '\xe9';").err.contains("UTF-8"));
}

#[test]
fn the_demo_runs_on_an_adapter_and_shows_its_nodes() {
    let ran = run(|command| command.args(["demo", "--scale", "0.01"]), b"");
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    for part in ["revenue", "It ran on the GPU", "| Join ", "| ReadTable "] {
        assert!(ran.out.contains(part), "{part} is missing from:\n{}", ran.out);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_driver_auto_runs_on_the_cpu_and_gpu_says_what_to_install() {
    let driverless = |args: &[&str]| {
        run(
            |command| {
                command
                    .args(args)
                    .env("VK_DRIVER_FILES", "/absent.json")
                    .env("VK_ICD_FILENAMES", "/absent.json")
            },
            b"",
        )
    };
    let large =
        "SELECT count(*) FROM generate_series(1, 9000000000) AS g(i) GROUP BY i % 9 LIMIT 0";
    assert_eq!(driverless(&["sql", "--format", "csv", "-c", large]).out, "count\n");
    let refused = driverless(&["sql", "--device", "gpu", "-c", "SELECT 1"]);
    assert!(
        refused.status == Some(1) && refused.err.contains("mesa-vulkan-drivers"),
        "{}",
        refused.err
    );
    assert!(driverless(&["devices"]).out.contains("Statements run on the CPU"));
    assert!(driverless(&["demo", "--scale", "0.01"]).out.contains("It ran on the CPU"));
}

/// A limit on the size of files stands in for a disk that fills.
#[cfg(unix)]
#[test]
fn a_full_disk_while_spooling_is_named_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let sort = "SELECT i * 7919 % 1000003 FROM generate_series(1, 500000) AS g(i) ORDER BY 1";
    let output = Command::new("sh")
        .args(["-c", "trap '' XFSZ; ulimit -f 400; exec \"$@\"", "sh"])
        .args([env!("CARGO_BIN_EXE_penstock"), "sql", "--device", "cpu", "-c", sort])
        .args(["--set", "spoolMemoryGB=0.001", "--db"])
        .arg(folder.path())
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(
        message.contains("cannot spool to") && message.contains("free some space"),
        "{message}"
    );
    assert_eq!(folder.path().join("temp").read_dir().unwrap().count(), 0);
}
