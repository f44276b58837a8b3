//! DuckDB's steps, which `peer.py` takes.

use std::path::PathBuf;
use std::process::Command;

use penstock_cli::tpch;

use crate::figures::{self, Load};
use crate::{Options, Result, generate, run};

const PEER: &str = include_str!("../peer.py");

/// A Python that has DuckDB.
fn python(options: &Options) -> Result<PathBuf> {
    if let Some(python) = &options.python {
        return Ok(python.clone());
    }
    let environment = options.path("python")?;
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    let python = environment.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" });
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade", "duckdb"];
    run(Command::new(&python).args(install))?;
    Ok(python)
}

pub fn load_and_time(options: &Options) -> Result<()> {
    let (python, database, figures) = (python(options)?, options.path("duckdb.db")?, options.path("duckdb.json")?);
    let threads = std::thread::available_parallelism()?.to_string();
    let peer = |step: &str, figures: &PathBuf| {
        let mut command = Command::new(&python);
        command.args(["-c", PEER, step, &threads]).arg(&database).arg(figures);
        command
    };
    if database.exists() {
        std::fs::remove_file(&database)?;
    }
    let (load_figures, mut total) = (options.path("duckdb-load.json")?, Load::default());
    for table in tpch::TABLES {
        // Files made only for this step go again at once, which keeps a large scale within a small disk.
        let is_kept = generate::folder(options, table)?.exists();
        let files = generate::parquet(options, table)?;
        eprintln!("Loading {table} into DuckDB");
        run(peer("load", &load_figures).arg(table).arg(files.join("*.parquet")))?;
        let one: Load = figures::read(&load_figures)?.ok_or("DuckDB left no figures")?;
        total = Load { seconds: total.seconds + one.seconds, peak_bytes: total.peak_bytes.max(one.peak_bytes), ..one };
        if !is_kept {
            std::fs::remove_dir_all(files)?;
        }
    }
    figures::save(&load_figures, &total)?;
    eprintln!("Timing DuckDB");
    run(peer("time", &figures).arg(options.runs.to_string()).arg(serde_json::to_string(&options.queries())?))
}
