//! The peers' steps, which `peer.py` takes.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::figures::{self, Load};
use crate::{Options, Result, generate, run};

const PEER: &str = include_str!("../peer.py");

const PEERS: [&str; 3] = ["duckdb", "duckdb-cli", "polars"];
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
    options.python.clone().map_or_else(|| install(options.path("python")?, &PEERS), Ok)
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
    let (python, queries) = (python(options)?, options.path("peer-queries")?);
    figures::save(&queries, &options.queries()?)?;
    let time = |engine: &str, tables: &Path| {
        eprintln!("Timing {engine}");
        let limit = options.memory_gb.map(|gigabytes| format!("{gigabytes}GiB"));
        let mut step = peer(&python, &format!("time-{engine}"))?;
        step.args([tables, &options.figures(engine)?]).arg(options.runs.to_string());
        run(step.arg(&queries).args(limit))
    };
    if options.parquet {
        let files = options.path("parquet")?;
        return time("duckdb", &files).and_then(|()| time("polars", &files));
    }
    let database = options.path("duckdb.db")?;
    if !database.exists() {
        let unfinished = tempfile::tempdir_in(options.path("")?)?;
        load(options, &python, &unfinished.path().join("duckdb.db"))?;
        std::fs::rename(unfinished.path().join("duckdb.db"), &database)?;
    }
    time("duckdb", &database)
}

fn load(options: &Options, python: &Path, database: &Path) -> Result<()> {
    let (load_figures, mut total) = (options.path("duckdb-load.json")?, Load::default());
    for table in options.suite.tables() {
        // Files made only for this step go again at once, which keeps a large scale within a small disk.
        let is_kept = generate::folder(options, table)?.exists();
        let files = generate::parquet(options, table)?;
        eprintln!("Loading {table} into DuckDB");
        run(peer(python, "load")?
            .args([database, &load_figures])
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
    figures::save(&load_figures, &total)
}
