//! At the keyboard, embedded and connected alike.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use penstock_tests::server::{PASSWORD, wait_for};

use super::screen::{CTRL_C, Screen, UP};
use super::{ENDLESS, connected, embedded, send};
use crate::{output, serve};

/// Gives `check` a way to start the terminal: first embedded, then connected.
fn both_ways(columns: u16, check: impl Fn(&dyn Fn() -> Screen, &std::path::Path)) {
    let served = serve(&[]);
    let ways: [&dyn Fn() -> Command; 2] = [&embedded, &|| connected(&served)];
    for way in ways {
        let home = tempfile::tempdir().unwrap();
        let start = || {
            let mut command = way();
            command.env("HOME", home.path()).env_remove("PENSTOCK_HISTORY");
            let mut screen = Screen::start(command, columns);
            assert!(screen.prompt().ends_with("master=> "));
            screen
        };
        check(&start, home.path());
    }
}

#[test]
fn statements_span_lines_and_errors_point_at_their_place() {
    both_ways(100, |start, _| {
        let mut screen = start();
        assert_eq!(screen.enter("SELECT 'a;"), "master-> ");
        assert_eq!(screen.enter("b' AS t;"), " t\n-------\n a;\\nb\n(1 row)\n\nmaster=> ");
        assert_eq!(screen.enter("BEGIN;"), "master=*> ");
        assert!(screen.enter(r"\d absent").ends_with("absent\nmaster=*> "));
        screen.enter("SELECT 1,");
        let failed = screen.enter("'日本', nowhere;");
        assert!(
            failed.ends_with("LINE 2: '日本', nowhere\n                ^\nmaster=!> "),
            "{failed}"
        );
        assert_eq!(screen.enter("ROLLBACK; CREATE DATABASE shop;"), "master=> ");
        assert_eq!(screen.enter(r"\c shop"), "shop=> ");
        assert!(screen.enter(r"\nothing").contains("there is no command"));
        screen.enter(r"\timing");
        assert!(
            screen
                .enter("CREATE TABLE t (n TINYINT PRIMARY KEY, s TEXT DEFAULT 'x');")
                .starts_with("Time: ")
        );
        assert!(screen.enter(r"\dt").contains("public | t    | table | penstock"));
        for (command, row) in [
            ("di", "t_pkey"),
            ("dn p*", "public"),
            ("du", "monitor"),
            ("l SH?P", "shop"),
            ("df", "0 rows"),
        ] {
            assert!(screen.enter(&format!("\\{command}")).contains(row), "{command}");
        }
        let described = screen.enter(r"\d t");
        for part in [" n      | TINYINT | not null |\n", "| 'x'\n", "t_pkey | PRIMARY KEY (n)"] {
            assert!(described.contains(part), "{described}");
        }
        screen.press("\\q\r");
        assert!(screen.wait().success());
    });
}

#[test]
fn tab_completes_and_keywords_are_coloured() {
    both_ways(100, |start, _| {
        let mut screen = start();
        screen.enter("CREATE SCHEMA harbour; CREATE TABLE harbour.\"Ships\" AS SELECT * FROM generate_series(1, 9) g(tonnage);");
        screen.press("SELE\t");
        screen.until("\x1b[1mSELECT\x1b[0m");
        assert!(screen.enter(" * FROM harb\t.sh\t s WHERE s.ton\t = 7;").contains("(1 row)"));
        // What the terminal asks at a Tab is not this connection's last statement.
        let nodes = screen.enter("SELECT comment FROM SHOW_NODE_INFO(LAST_STATEMENT_I\t());");
        assert!(nodes.contains("Ships"), "{nodes}");
    });
}

#[test]
fn history_is_private_and_holds_no_secret() {
    both_ways(100, |start, home| {
        let mut screen = start();
        for line in ["CREATE ROLE ana LOGIN PASSWORD", "'hunter2';", "SELECT 6 *", "7;"] {
            screen.enter(line);
        }
        screen.press("\x04");
        assert!(screen.wait().success());
        let file = home.join(".penstock_history");
        let kept = std::fs::read_to_string(&file).unwrap();
        assert!(kept.contains("CREATE ROLE ana") && !kept.contains("hunter2"), "{kept}");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(start().enter(UP).contains(" 42\n"));
    });
}

#[test]
fn a_wide_result_fits_the_screen_and_loses_nothing() {
    both_ways(40, |start, _| {
        let mut screen = start();
        let folded = screen.enter("SELECT 1234567 AS n, repeat('q', 100) AS t;");
        let listed = screen
            .enter("SELECT repeat('q', 50) a, repeat('q', 25) b, repeat('q', 25) c, 1234567 n;");
        assert!(listed.starts_with("-[ row 1 ]-") && !folded.contains("row 1"));
        for shown in [folded, listed] {
            assert!(shown.lines().all(|line| line.len() <= 40), "{shown}");
            assert!(shown.matches('q').count() == 100 && shown.contains("1234567"), "{shown}");
        }
    });
}

#[test]
fn a_long_statement_shows_progress_and_ctrl_c_ends_only_it() {
    both_ways(100, |start, _| {
        let mut screen = start();
        screen.press(&format!("{ENDLESS}; CREATE TABLE skipped (n INT);\r"));
        screen.until("% after ");
        screen.press(CTRL_C);
        assert!(screen.prompt().contains("cancelled"));

        screen.press("SELECT * FROM generate_series(1, 1000000000000);\r");
        screen.until(" 2000\r\n");
        screen.press(CTRL_C);
        assert!(screen.prompt().contains("cancelled"));

        screen.enter("SELECT 'unfinished");
        screen.press(CTRL_C);
        assert!(screen.prompt().ends_with("master=> "));
        assert!(screen.enter(r"\dt").contains("(0 rows)"));
    });
}

#[test]
fn leaving_or_a_signal_runs_no_unfinished_statement_and_leaves_no_database() {
    for signal in [None, Some(libc::SIGHUP), Some(libc::SIGTERM)] {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), embedded());
        command.env("TMPDIR", folder.path()).env("PENSTOCK_HISTORY", "");
        let mut screen = Screen::start(command, 80);
        screen.prompt();
        screen.enter(ENDLESS);
        match signal {
            Some(signal) => send(signal, &screen.process),
            None => screen.press("\x04"),
        }
        assert_eq!(screen.wait().signal(), signal);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn watch_redraws_anothers_statement_until_it_ends() {
    let served = serve(&[]);
    let mut command = connected(&served);
    command.env_remove("PENSTOCK_PASSWORD").env("PENSTOCK_HISTORY", "");
    let mut screen = Screen::start(command, 120);
    screen.until("Password for penstock: ");
    screen.press(&format!("{PASSWORD}\r"));
    screen.prompt();

    let ask = |sql: &str| output(connected(&served).args(["--format", "csv", "-c", sql]));
    let mut watched = connected(&served).args(["-c", ENDLESS]).spawn().unwrap();
    let running =
        "SELECT stmt_id FROM information_schema.node_info WHERE node_type = 'GenerateSeries'";
    let id = wait_for("the statement", || ask(running).lines().nth(1).map(str::to_owned));
    screen.press(&format!("\\watch {id}\r"));
    screen.until(&format!("Statement {id}: Executing"));
    let mut series =
        || screen.until("GenerateSeries").contains("CpuReduce").then(|| screen.until("\n"));
    let first = series();
    wait_for("its rows to advance", || series().filter(|later| Some(later) != first.as_ref()));
    assert!(screen.until("Statement").contains("\x1b[2K"), "the last frame is cleared");
    ask(&format!("SELECT STOP_STATEMENT({id})"));
    assert!(screen.prompt().contains(&format!("Statement {id} has ended.")));
    assert_eq!(watched.wait().unwrap().code(), Some(1));
    assert!(screen.enter(r"\watch 999999999").contains("is not running"));

    screen.enter("CREATE ROLE ana LOGIN PASSWORD 'hunter2';");
    screen.press("\\c master ana\r");
    screen.until("Password for ana: ");
    screen.press("hunter2\r");
    screen.prompt();
    assert!(screen.enter("SELECT current_user;").contains(" ana\n"));
}

#[test]
fn a_change_says_how_many_rows_it_met() {
    both_ways(100, |start, _| {
        let mut screen = start();
        assert_eq!(screen.enter("CREATE TABLE t (n INT);"), "master=> ");
        assert_eq!(screen.enter("INSERT INTO t VALUES (1), (2);"), "INSERT 2\nmaster=> ");
        assert_eq!(screen.enter("DELETE FROM t WHERE n > 5;"), "DELETE 0\nmaster=> ");
        assert!(screen.enter("help").ends_with("leave\nmaster=> "));
    });
}
