//! A terminal's whole life for one small query: starting, opening the loaded database, and ending.

use std::process::{Command, Stdio};

use crate::interface::{self, seconds_of_each};
use crate::{Options, Result, duckdb, run};

/// The package's command is a Python script, whose own start is no work of DuckDB's.
const FIND_TERMINAL: &str = "import duckdb_cli; print(duckdb_cli.__path__[0], end='')";

pub fn compare(options: &Options) -> Result<()> {
    let folder =
        Command::new(duckdb::python(options)?).args(["-c", FIND_TERMINAL]).output()?.stdout;
    let mut theirs = Command::new(std::path::Path::new(&String::from_utf8(folder)?).join("duckdb"));
    theirs.arg(options.path("duckdb.db")?);
    let sql = format!("SELECT * FROM {} ORDER BY 1 LIMIT 5", options.suite.tables()[0]);
    let median_ms = |terminal: &mut Command| -> Result<f64> {
        terminal.args(["-c", &sql]).stdout(Stdio::null());
        let mut seconds = seconds_of_each(options.runs, || run(terminal))?;
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[seconds.len() / 2] * 1e3)
    };
    let (ours, theirs) =
        (median_ms(&mut interface::command("sql", options, "auto")?)?, median_ms(&mut theirs)?);
    println!("{sql}: Penstock {ours:.1} ms, DuckDB {theirs:.1} ms, ratio {:.2}", ours / theirs);
    Ok(())
}
