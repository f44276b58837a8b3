//! Loads and exports of TPC-H's `lineitem`, beside DuckDB, and the memory that loads take.
//!
//! Each statement runs in a new process, so that the peak memory is its own. DuckDB writes the CSV
//! that both load, and reads back what both export.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use penstock::{Database, Settings};
use serde::{Deserialize, Serialize};

use crate::{Result, duckdb, figures, generate, run};

const TABLE: &str = "CREATE TABLE lineitem (
    l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT,
    l_quantity NUMERIC(15,2), l_extendedprice NUMERIC(15,2), l_discount NUMERIC(15,2),
    l_tax NUMERIC(15,2), l_returnflag TEXT, l_linestatus TEXT, l_shipdate DATE, l_commitdate DATE,
    l_receiptdate DATE, l_shipinstruct TEXT, l_shipmode TEXT, l_comment TEXT)";

/// It reads every column, whichever exact or floating types were inferred.
const SUMMARY: &str = "SELECT count(*), sum(l_orderkey + l_partkey + l_suppkey + l_linenumber),
    sum(CAST(l_quantity + l_extendedprice + l_discount + l_tax AS NUMERIC(15,2))),
    sum(l_receiptdate - l_shipdate), min(l_commitdate), max(l_comment),
    sum(length(l_returnflag || l_linestatus || l_shipinstruct || l_shipmode || l_comment)) FROM";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: crate::Options,
    /// The scales at which the peak memory of Penstock's loads is taken. 0 leaves that out
    #[arg(long, value_delimiter = ',', default_value = "1,10")]
    memory_scales: Vec<f64>,
}

/// One timed statement. `peer.py` takes the same arguments.
#[derive(clap::Args)]
pub struct Task {
    database: PathBuf,
    figures: PathBuf,
    /// Runs before the clock starts, unless it is empty
    setup: String,
    timed: String,
    /// A query of one row, which runs afterwards unless it is empty
    check: String,
}

#[derive(Serialize, Deserialize)]
struct Measured {
    seconds: f64,
    peak_bytes: u64,
    answer: Vec<String>,
    #[serde(default)]
    size_bytes: u64,
}

#[derive(Clone, Copy)]
enum Engine<'a> {
    Penstock,
    /// With its Python.
    Duckdb(&'a Path),
}

pub fn run_task(task: &Task) -> Result<()> {
    let mut connection = Database::open(&task.database, Settings::default())?.connect();
    connection.execute("SET device = 'cpu'")?;
    if !task.setup.is_empty() {
        connection.execute(&task.setup)?;
    }
    let started = Instant::now();
    connection.execute(&task.timed)?;
    let (seconds, peak_bytes) = (started.elapsed().as_secs_f64(), figures::peak_bytes());
    let mut answer = Vec::new();
    if !task.check.is_empty() {
        answer = penstock_tests::texts(connection.query(&task.check)?)?.concat();
    }
    figures::save(&task.figures, &Measured { seconds, peak_bytes, answer, size_bytes: 0 })
}

fn literal(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', "''"))
}

fn remove(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => Ok(std::fs::remove_dir_all(path)?),
        Ok(_) => Ok(std::fs::remove_file(path)?),
        Err(_) => Ok(()),
    }
}

/// The files of one scale.
struct Bench<'a> {
    peer: Engine<'a>,
    scratch: tempfile::TempDir,
    /// Each load's name, setup and statement.
    loads: [(&'static str, &'static str, String); 3],
    expected: Vec<String>,
}

impl Bench<'_> {
    fn new<'a>(options: &crate::Options, peer: Engine<'a>) -> Result<Bench<'a>> {
        let scratch = tempfile::tempdir_in(options.path("")?)?;
        let parquet = generate::literal(&generate::parquet(options, "lineitem")?);
        let csv = literal(&scratch.path().join("lineitem.csv"));
        let loads = [
            ("CSV load, declared types", TABLE, format!("COPY lineitem FROM {csv} (HEADER)")),
            (
                "CSV load, inferred types",
                "",
                format!("CREATE TABLE lineitem AS SELECT * FROM {csv}"),
            ),
            ("Parquet load", "", format!("CREATE TABLE lineitem AS SELECT * FROM {parquet}")),
        ];
        let bench = Bench { peer, scratch, loads, expected: Vec::new() };
        let write = format!("COPY (SELECT * FROM {parquet}) TO {csv} (HEADER)");
        let expected = bench.measure(peer, "", &write, &format!("{SUMMARY} {parquet}"))?.answer;
        Ok(Bench { expected, ..bench })
    }

    fn database(&self, engine: Engine) -> PathBuf {
        self.scratch.path().join(if let Engine::Penstock = engine { "penstock" } else { "peer.db" })
    }

    fn measure(&self, engine: Engine, setup: &str, timed: &str, check: &str) -> Result<Measured> {
        let mut command = match engine {
            Engine::Duckdb(python) => duckdb::peer(python, "task")?,
            Engine::Penstock => {
                let mut command = Command::new(std::env::current_exe()?);
                command.arg("files-task");
                command
            }
        };
        let figures = self.scratch.path().join("figures.json");
        run(command.arg(self.database(engine)).arg(&figures).args([setup, timed, check]))?;
        Ok(figures::read(&figures)?.ok_or("a task left no figures")?)
    }

    fn check(&self, answer: &[String], statement: &str) -> Result<()> {
        if answer != self.expected {
            return Err(
                format!("after {statement}: {answer:?}, and not {:?}", self.expected).into()
            );
        }
        Ok(())
    }

    fn load(&self, engine: Engine, setup: &str, statement: &str) -> Result<Measured> {
        remove(&self.database(engine))?;
        let measured = self.measure(engine, setup, statement, &format!("{SUMMARY} lineitem"))?;
        self.check(&measured.answer, statement)?;
        Ok(Measured { size_bytes: figures::size_bytes(&self.database(engine))?, ..measured })
    }

    fn export(&self, engine: Engine, name: &str, options: &str) -> Result<Measured> {
        let path = self.scratch.path().join(name);
        let statement = format!("COPY lineitem TO {} {options}", literal(&path));
        let measured = self.measure(engine, "", &statement, "")?;
        let read =
            self.measure(self.peer, "", "SELECT 1", &format!("{SUMMARY} {}", literal(&path)))?;
        self.check(&read.answer, &statement)?;
        let size_bytes = figures::size_bytes(&path)?;
        remove(&path).map(|()| Measured { size_bytes, ..measured })
    }
}

pub fn run_all(mut options: Options) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    options.common.folder.get_or_insert_with(|| temporary.path().to_owned());
    let python = duckdb::python(&options.common)?;
    let peer = Engine::Duckdb(&python);
    compare(&options.common, peer)?;
    for scale in options.memory_scales.into_iter().filter(|scale| *scale > 0.0) {
        let bench = Bench::new(&crate::Options { scale, ..options.common.clone() }, peer)?;
        println!("\n| Penstock at scale {scale} | Peak memory, MB |\n|---|--:|");
        for (name, setup, statement) in &bench.loads {
            let peak_bytes = bench.load(Engine::Penstock, setup, statement)?.peak_bytes;
            println!("| {name} | {} |", peak_bytes / 1_000_000);
        }
    }
    Ok(())
}

fn compare(options: &crate::Options, peer: Engine) -> Result<()> {
    let bench = Bench::new(options, peer)?;
    let row = |name: &str, measure: &dyn Fn(Engine) -> Result<Measured>| -> Result<()> {
        // The engines take turns, so that a busy moment of the machine meets both.
        let (mut theirs, mut ours) = (measure(peer)?, measure(Engine::Penstock)?);
        for _ in 1..options.runs {
            for (best, engine) in [(&mut theirs, peer), (&mut ours, Engine::Penstock)] {
                best.seconds = best.seconds.min(measure(engine)?.seconds);
            }
        }
        let cells = |own: &Measured| {
            let [size, peak] = [own.size_bytes, own.peak_bytes].map(|bytes| bytes / 1_000_000);
            format!("{:.2} | {size} | {peak}", own.seconds)
        };
        let ratio = ours.seconds / theirs.seconds;
        println!("| {name} | {} | {} | {ratio:.2} |", cells(&theirs), cells(&ours));
        Ok(())
    };
    let columns = |engine: &str| format!("{engine}, s | Size, MB | Peak memory, MB");
    println!(
        "| Scale {} | {} | {} | Ratio |",
        options.scale,
        columns("DuckDB"),
        columns("Penstock")
    );
    println!("|---{}|", "|--:".repeat(7));
    for (name, setup, statement) in &bench.loads {
        row(name, &|engine| bench.load(engine, setup, statement))?;
    }
    row("CSV export", &|engine| bench.export(engine, "export.csv", "(HEADER)"))?;
    row("Parquet export", &|engine| bench.export(engine, "export.parquet", "(FORMAT parquet)"))
}
