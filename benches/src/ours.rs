//! Penstock's steps, through the Rust API.

use std::time::Instant;

use penstock::{Connection, Database, Settings};
use penstock_tests::texts;

use crate::figures::{self, Load, Query, Run};
use crate::{Options, Result, generate};

pub fn connect(options: &Options, device: &str) -> Result<Connection> {
    Ok(open(options, device)?.connect())
}

pub fn open(options: &Options, device: &str) -> Result<Database> {
    let mut settings = Settings::default();
    for assignment in &options.assignments {
        let (name, value) = assignment.split_once('=').ok_or("write a setting as NAME=VALUE")?;
        settings.set(name, value)?;
    }
    if let Some(gigabytes) = options.memory_gb {
        settings.set("spoolMemoryGB", &gigabytes.to_string())?;
    }
    settings.set("device", device)?;
    Ok(Database::open(options.path("penstock")?, settings)?)
}

pub fn load(options: &Options) -> Result<()> {
    eprintln!("Loading Penstock");
    let mut connection = connect(options, "cpu")?;
    let tables = options.suite.tables();
    connection.execute(&format!("DROP TABLE IF EXISTS {}", tables.join(", ")))?;
    let started = Instant::now();
    let has_files = fill(&mut connection, options)?;
    let load = Load {
        seconds: started.elapsed().as_secs_f64(),
        size_bytes: figures::size_bytes(&options.path("penstock")?)?,
        peak_bytes: figures::peak_bytes(),
        source: if has_files { "Parquet" } else { "the generator" }.to_owned(),
    };
    figures::save(&options.path("penstock-load.json")?, &load)
}

/// Makes the tables, and returns whether their rows came from files.
pub fn fill(connection: &mut Connection, options: &Options) -> Result<bool> {
    let tables = options.suite.tables();
    let has_files = tables
        .iter()
        .all(|table| generate::folder(options, table).is_ok_and(|folder| folder.exists()));
    for table in tables {
        if has_files {
            let files = generate::folder(options, table)?
                .join("*.parquet")
                .to_string_lossy()
                .replace('\'', "''");
            connection.execute(&format!("CREATE TABLE {table} AS SELECT * FROM '{files}'"))?;
        } else {
            connection.create_table_from(table, options.suite.generate(table, options.scale)?)?;
        }
    }
    Ok(has_files)
}

pub fn time(options: &Options, device: &str) -> Result<()> {
    eprintln!("Timing Penstock with device = {device}");
    let mut run = Run { description: "the CPU".to_owned(), peak_bytes: 0, queries: Vec::new() };
    for (number, sql) in options.queries()? {
        // Opened anew for each query, so that its first run finds nothing cached.
        let mut connection = connect(options, device)?;
        let mut timed = || -> Result<f64> {
            let started = Instant::now();
            connection.execute(&sql).map_err(|error| format!("query {number}: {error}"))?;
            Ok(started.elapsed().as_secs_f64())
        };
        let cold_seconds = timed()?;
        let hot_seconds = (0..options.runs)
            .try_fold(f64::MAX, |best, _| timed().map(|seconds| best.min(seconds)))?;
        let rows = texts(connection.query(&sql)?)?;
        let host_rows = host_rows(&mut connection)?;
        run.queries.push(Query {
            number,
            cold_seconds,
            hot_seconds,
            rows,
            float_columns: Vec::new(),
            host_rows,
        });
        if let Some((adapter, _)) = connection.gpu() {
            run.description = format!("{} ({}, {})", adapter.name, adapter.kind, adapter.driver);
        }
        // After each query, so that a step that runs out of time still leaves figures.
        run.peak_bytes = figures::peak_bytes();
        figures::save(&options.path(&format!("penstock-{device}.json"))?, &run)?;
    }
    Ok(())
}

/// The most rows that a host node took in. A `SortMerge` of one run only passes it on.
fn host_rows(connection: &mut Connection) -> Result<u64> {
    let sql = "WITH nodes AS (SELECT * FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID())
        SELECT coalesce(max(input.rows), 0) FROM nodes JOIN nodes AS input ON input.parent_node_id = nodes.node_id
        WHERE nodes.device = 'cpu'
          AND (nodes.operation = 'SortMerge' AND nodes.comment LIKE '% runs%'
            OR nodes.operation IN ('Filter', 'Transform', 'Join', 'LoopJoin', 'Reduce', 'Distinct', 'Sort', 'Window', 'WindowRanking'))";
    Ok(texts(connection.query(sql)?)?.concat().concat().parse()?)
}
