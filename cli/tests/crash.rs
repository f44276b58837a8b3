//! A real process, killed as it works. Set `PENSTOCK_KILLS` for a longer run.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

fn penstock(args: &[&str], folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.args(args).arg("--db").arg(folder);
    command
}

fn terminal(folder: &Path) -> Command {
    penstock(&["sql", "--device", "cpu", "--format", "csv"], folder)
}

/// The last line that it prints.
fn ask(folder: &Path, sql: &str) -> String {
    let Output { status, stdout, stderr } = terminal(folder).args(["-c", sql]).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap().lines().last().unwrap_or_default().to_owned()
}

/// Transaction `step` leaves the rows of the last three steps, and its number in `done`.
fn transaction(step: u64) -> String {
    let upkeep = if step.is_multiple_of(4) { "SELECT RECHUNK('public', 'rows');" } else { "" };
    format!(
        "BEGIN;
         INSERT INTO rows SELECT {step}, md5(CAST(i AS TEXT)) FROM generate_series(1, 2000) AS g(i);
         DELETE FROM rows WHERE step <= {step} - 3;
         UPDATE done SET step = {step};
         CREATE OR REPLACE TABLE latest AS SELECT {step} AS step;
         COMMIT; SELECT {step} AS step; {upkeep}\n"
    )
}

#[test]
fn every_acknowledged_transaction_survives_a_kill_and_none_is_half_there() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(25, |kills| kills.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let tables = "CREATE TABLE rows (step BIGINT, note TEXT); CREATE TABLE done AS SELECT 0::BIGINT AS step;";
    ask(folder.path(), &[tables.to_owned(), (1..=3).map(transaction).collect()].concat());
    let mut step = 3;
    for kill in 0..kills {
        let mut child =
            terminal(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let feeder = std::thread::spawn(move || {
            (step + 1..).try_for_each(|next| input.write_all(transaction(next).as_bytes()))
        });
        let mut steps =
            BufReader::new(output).lines().filter_map(|line| line.unwrap().parse::<u64>().ok());
        // Every fourth dies while it is still recovering.
        let first = (kill % 4 > 0).then(|| steps.next().unwrap());
        std::thread::sleep(Duration::from_micros(kill * 7919 % 30_000));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(feeder.join().unwrap().is_err());

        let acknowledged = steps.last().or(first).unwrap_or(step);
        step = ask(folder.path(), "SELECT step FROM done").parse().unwrap();
        assert!((acknowledged..=acknowledged + 1).contains(&step), "{step} after {acknowledged}");
        let state =
            "SELECT count(*), count(DISTINCT note), sum(step), (SELECT step FROM latest) FROM rows";
        assert_eq!(ask(folder.path(), state), format!("6000,2000,{},{step}", 6000 * (step - 1)));
    }
    assert!(penstock(&["check"], folder.path()).output().unwrap().status.success());
}

#[test]
fn check_and_backup_name_a_damaged_file_and_restore_brings_the_rows_back() {
    let root = tempfile::tempdir().unwrap();
    let [live, saved, bad, restored] =
        ["live", "saved", "bad", "restored"].map(|name| root.path().join(name));
    ask(
        &live,
        "CREATE TABLE t AS SELECT md5(CAST(i AS TEXT)) AS note FROM generate_series(1, 5000) AS g(i)",
    );
    assert!(penstock(&["backup"], &live).arg("--to").arg(&saved).status().unwrap().success());

    let file = live.join("chunks").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    for output in [
        penstock(&["check"], &live).output(),
        penstock(&["backup"], &live).arg("--to").arg(&bad).output(),
    ] {
        let Output { status, stderr, .. } = output.unwrap();
        assert!(
            !status.success()
                && String::from_utf8(stderr).unwrap().contains(file.to_str().unwrap())
        );
    }
    assert!(!penstock(&["check"], &bad).output().unwrap().status.success());

    assert!(
        penstock(&["restore"], &restored).arg("--from").arg(&saved).status().unwrap().success()
    );
    assert_eq!(ask(&restored, "SELECT count(DISTINCT note) FROM t"), "5000");
}
