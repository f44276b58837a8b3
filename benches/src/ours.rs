//! Penstock's steps.

use std::time::Instant;

use penstock::{Connection, Database, Settings};

use crate::figures::{self, Load, Query, Run};
use crate::{Options, Result, generate, interface};

pub fn connect(options: &Options, device: &str) -> Result<Connection> {
    Ok(open(options, device)?.connect())
}

pub fn open(options: &Options, device: &str) -> Result<Database> {
    let mut settings = Settings::default();
    for assignment in options.all_assignments() {
        let (name, value) = assignment.split_once('=').ok_or("write a setting as NAME=VALUE")?;
        settings.set(name, value)?;
    }
    settings.set("device", device)?;
    Ok(Database::open(options.database()?, settings)?)
}

pub fn load(options: &Options) -> Result<()> {
    eprintln!("Loading Penstock");
    let mut connection = connect(options, "cpu")?;
    let tables = options.suite.tables();
    if options.parquet {
        for table in tables {
            let files = generate::literal(&generate::parquet(options, table)?);
            connection
                .execute(&format!("CREATE OR REPLACE VIEW {table} AS SELECT * FROM {files}"))?;
        }
        return Ok(());
    }
    connection.execute(&format!("DROP TABLE IF EXISTS {}", tables.join(", ")))?;
    let started = Instant::now();
    let has_files = fill(&mut connection, options)?;
    let load = Load {
        seconds: started.elapsed().as_secs_f64(),
        size_bytes: figures::size_bytes(&options.database()?)?,
        peak_bytes: figures::peak_bytes(),
        source: if has_files { "Parquet" } else { "the generator" }.to_owned(),
    };
    figures::save(&options.path("penstock-load.json")?, &load)
}

/// Makes the tables, and returns whether their rows came from files.
pub fn fill(connection: &mut Connection, options: &Options) -> Result<bool> {
    let tables = options.suite.tables();
    let has_files = options.shuffled
        || tables
            .iter()
            .all(|table| generate::folder(options, table).is_ok_and(|folder| folder.exists()));
    for table in tables {
        if has_files {
            let files = generate::literal(&generate::parquet(options, table)?);
            connection.execute(&format!("CREATE TABLE {table} AS SELECT * FROM {files}"))?;
        } else {
            connection.create_table_from(table, options.suite.generate(table, options.scale)?)?;
        }
    }
    Ok(has_files)
}

pub fn time(options: &Options, device: &str) -> Result<()> {
    eprintln!("Timing Penstock with device = {device}");
    let mut run = Run {
        description: format!("the {}", device.to_uppercase()),
        peak_bytes: 0,
        queries: Vec::new(),
    };
    for (number, sql) in options.queries()? {
        let measured = interface::measure(options, device, &sql)
            .map_err(|error| format!("query {number}: {error}"))?;
        run.queries.push(Query {
            number,
            cold_seconds: measured.seconds[0],
            hot_seconds: measured.seconds[1..].iter().copied().fold(f64::MAX, f64::min),
            rows: measured.rows,
            float_columns: Vec::new(),
            host_rows: measured.host_rows,
        });
        run.description = measured.adapter.unwrap_or(run.description);
        run.peak_bytes = run.peak_bytes.max(measured.peak_bytes);
        // After each query, so that a step that runs out of time still leaves figures.
        figures::save(&options.our_figures(device)?, &run)?;
    }
    Ok(())
}
