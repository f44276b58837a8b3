//! DuckDB's steps, which `peer.py` takes.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::figures::{self, Load};
use crate::{Options, Result, generate, run};

const PEER: &str = include_str!("../peer.py");

/// The last release whose TPC-DS extension, which holds the queries, is on PyPI.
const WITH_TPCDS: [&str; 2] = ["duckdb==1.5.5", "duckdb-extension-tpcds==1.5.5"];

/// Makes a Python environment that has `packages`, and returns its Python.
pub fn install(environment: PathBuf, packages: &[&str]) -> Result<PathBuf> {
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    let python = environment.join(if cfg!(windows) { "Scripts/python" } else { "bin/python" });
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade"];
    run(Command::new(&python).args(install).args(packages))?;
    Ok(python)
}

pub fn python(options: &Options) -> Result<PathBuf> {
    options.python.clone().map_or_else(|| install(options.path("python")?, &["duckdb"]), Ok)
}

/// A step of `peer.py` on all cores, which still lacks its database and what follows.
pub fn peer(python: &Path, step: &str) -> Result<Command> {
    let mut command = Command::new(python);
    command.args(["-c", PEER, step, &std::thread::available_parallelism()?.to_string()]);
    Ok(command)
}

pub fn tpcds_queries(options: &Options) -> Result<Vec<(usize, String)>> {
    let file = options.path("tpcds-queries")?;
    if !file.exists() {
        let python = install(options.path("python-with-tpcds")?, &WITH_TPCDS)?;
        run(Command::new(python).args(["-c", PEER, "tpcds-queries"]).arg(&file))?;
    }
    Ok(figures::read(&file)?.ok_or("DuckDB left no queries")?)
}

pub fn load_and_time(options: &Options) -> Result<()> {
    let (python, database, figures) =
        (python(options)?, options.path("duckdb.db")?, options.path("duckdb.json")?);
    if database.exists() {
        std::fs::remove_file(&database)?;
    }
    let (load_figures, mut total) = (options.path("duckdb-load.json")?, Load::default());
    for table in options.suite.tables() {
        // Files made only for this step go again at once, which keeps a large scale within a small disk.
        let is_kept = generate::folder(options, table)?.exists();
        let files = generate::parquet(options, table)?;
        eprintln!("Loading {table} into DuckDB");
        run(peer(&python, "load")?
            .args([&database, &load_figures])
            .arg(table)
            .arg(files.join("*.parquet")))?;
        let one: Load = figures::read(&load_figures)?.ok_or("DuckDB left no figures")?;
        total = Load {
            seconds: total.seconds + one.seconds,
            peak_bytes: total.peak_bytes.max(one.peak_bytes),
            ..one
        };
        if !is_kept {
            std::fs::remove_dir_all(files)?;
        }
    }
    figures::save(&load_figures, &total)?;
    eprintln!("Timing DuckDB");
    let queries = options.path("duckdb-queries")?;
    figures::save(&queries, &options.queries()?)?;
    let limit = options.memory_gb.map(|gigabytes| format!("{gigabytes}GiB"));
    run(peer(&python, "time")?
        .args([&database, &figures])
        .arg(options.runs.to_string())
        .arg(queries)
        .args(limit))
}
