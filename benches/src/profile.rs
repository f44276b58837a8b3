//! Where a hot query's time goes: what it asks of the device, and its slowest nodes.

use std::time::Instant;

use penstock::{Connection, GpuStatistics};
use penstock_tests::texts;

use crate::{Options, Result, ours};

/// A node with less of the query's time is left out.
const MIN_SHARE: f64 = 0.03;

pub fn print(options: &Options) -> Result<()> {
    for device in &options.devices {
        // One connection, so that columns stay where the queries before have put them.
        let mut connection = ours::connect(options, device)?;
        let mut total_seconds = 0.0;
        for (number, sql) in options.queries()? {
            print!("{device} query {number}: ");
            total_seconds += profile(&mut connection, &sql, options.runs)?;
        }
        println!("{device} total: {:.1} ms", total_seconds * 1e3);
    }
    Ok(())
}

/// Returns the time of the fastest run, which is the one shown.
fn profile(connection: &mut Connection, sql: &str, runs: u32) -> Result<f64> {
    let totals = |connection: &Connection| connection.gpu().map(|gpu| gpu.1).unwrap_or_default();
    let mut all = Vec::new();
    for _ in 0..=runs {
        let (before, started) = (totals(connection), Instant::now());
        connection.execute(sql)?;
        let seconds = started.elapsed().as_secs_f64();
        all.push((seconds, connection.last_statement_id(), before, totals(connection)));
    }
    let first_seconds = all[0].0;
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (seconds, id, before, after) = all[0];
    let nodes = format!("information_schema.node_info WHERE stmt_id = {}", id.unwrap_or_default());
    let in_nodes =
        format!("SELECT round((sum(seconds) * 1e3)::NUMERIC, 2), max(pipeline) FROM {nodes}");
    let in_nodes = texts(connection.query(&in_nodes)?)?.concat();
    print!(
        "{:.2} ms (first {:.0}), {} in nodes, {} pipelines",
        seconds * 1e3,
        first_seconds * 1e3,
        in_nodes[0],
        in_nodes[1]
    );
    if after.dispatches > before.dispatches {
        print!("; {}", device_work(seconds, &before, &after));
    }
    println!();
    let slowest = format!(
        "SELECT round((seconds * 1e3)::NUMERIC, 2), node_id, node_type, rows, coalesce(comment, '')
         FROM {nodes} AND seconds >= {} ORDER BY node_id",
        seconds * MIN_SHARE
    );
    for node in texts(connection.query(&slowest)?)? {
        println!(
            "  {:>8} ms  {:>3} {:16} {:>10} rows  {}",
            node[0], node[1], node[2], node[3], node[4]
        );
    }
    Ok(seconds)
}

/// What decides a query's speed on any card. The least that it can read is each column once.
fn device_work(seconds: f64, before: &GpuStatistics, after: &GpuStatistics) -> String {
    let more = |count: fn(&GpuStatistics) -> u64| count(after) - count(before);
    format!(
        "host {:.2} ms; {} MB scanned (least {}), {} MB of tables and rows; {} kB up, {} kB down; \
         {} dispatches, {} waits, {} compiles",
        (seconds - (after.busy - before.busy).as_secs_f64()) * 1e3,
        more(|it| it.column_bytes_scanned) / 1_000_000,
        more(|it| it.column_bytes_scanned - it.column_bytes_rescanned) / 1_000_000,
        more(|it| it.working_bytes) / 1_000_000,
        more(|it| it.column_bytes_uploaded + it.other_bytes_uploaded) / 1000,
        more(|it| it.bytes_downloaded) / 1000,
        more(|it| it.dispatches),
        more(|it| it.waits),
        more(|it| it.kernels_compiled),
    )
}
