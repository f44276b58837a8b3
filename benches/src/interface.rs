//! The ways in which users run a query. Each opens the database anew, so the first run is cold.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use penstock::Connection;
use penstock_tests::server::{Client, PASSWORD, Served};
use penstock_tests::texts;
use serde::{Deserialize, Serialize};

use crate::{Options, Result, figures, ours};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Interface {
    Api,
    Terminal,
    Server,
}

#[derive(Default)]
pub struct Measured {
    /// Of each run.
    pub seconds: Vec<f64>,
    pub rows: Vec<Vec<String>>,
    pub host_rows: u64,
    /// Zero where the process has ended before it could be asked.
    pub peak_bytes: u64,
    pub adapter: Option<String>,
}

/// The most rows that a host node of the last statement took in. A `SortMerge` of one run only
/// passes it on.
const HOST_ROWS: &str = "WITH nodes AS (SELECT * FROM information_schema.node_info WHERE stmt_id = LAST_STATEMENT_ID())
    SELECT coalesce(max(input.rows), 0) FROM nodes JOIN nodes AS input ON input.parent_node_id = nodes.node_id
    WHERE nodes.device = 'cpu'
      AND (nodes.operation = 'SortMerge' AND nodes.comment LIKE '% runs%'
        OR nodes.operation IN ('Filter', 'Transform', 'Join', 'LoopJoin', 'Reduce', 'Distinct', 'Sort', 'Window', 'WindowRanking'))";

/// Runs `sql` once cold and `options.runs` times hot.
pub fn measure(options: &Options, device: &str, sql: &str) -> Result<Measured> {
    match options.through {
        Interface::Api => through_api(&mut ours::connect(options, device)?, options.runs, sql),
        Interface::Terminal => through_terminal(options, device, sql),
        Interface::Server => through_server(options, device, sql),
    }
}

/// The `penstock` that was built with this program.
pub fn program() -> Result<PathBuf> {
    let name = format!("penstock{}", std::env::consts::EXE_SUFFIX);
    let program = std::env::current_exe()?.with_file_name(name);
    let missing = || format!("{} is missing; build with --workspace --bins", program.display());
    Ok(program.exists().then(|| program.clone()).ok_or_else(missing)?)
}

pub fn command(step: &str, options: &Options, device: &str) -> Result<Command> {
    let mut command = Command::new(program()?);
    command.args([step, "--device", device, "--db"]).arg(options.database()?);
    command.args(options.all_assignments().map(|assignment| format!("--set={assignment}")));
    Ok(command)
}

pub fn seconds_of_each(runs: u32, mut run: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let timed = |_| {
        let started = Instant::now();
        run().map(|()| started.elapsed().as_secs_f64())
    };
    (0..=runs).map(timed).collect()
}

fn through_api(connection: &mut Connection, runs: u32, sql: &str) -> Result<Measured> {
    Ok(Measured {
        seconds: seconds_of_each(runs, || Ok(connection.execute(sql).map(drop)?))?,
        rows: texts(connection.query(sql)?)?,
        host_rows: texts(connection.query(HOST_ROWS)?)?[0][0].parse()?,
        peak_bytes: figures::peak_bytes(),
        adapter: (connection.gpu())
            .map(|(adapter, _)| format!("{} ({}, {})", adapter.name, adapter.kind, adapter.driver)),
    })
}

fn through_terminal(options: &Options, device: &str, sql: &str) -> Result<Measured> {
    let runs = options.runs as usize + 1;
    let script = format!("{}\n;", sql.trim_end().trim_end_matches(';')).repeat(runs) + HOST_ROWS;
    let mut terminal = command("sql", options, device)?;
    let output =
        terminal.args(["--timing", "--format", "csv"]).arg(format!("-c {script}")).output()?;
    let messages = String::from_utf8(output.stderr)?;
    if !output.status.success() {
        return Err(messages.into());
    }
    let times =
        messages.lines().filter_map(|line| line.strip_prefix("Time: ")?.strip_suffix(" ms"));
    let mut reader = csv::ReaderBuilder::new();
    let records =
        reader.has_headers(false).flexible(true).from_reader(&output.stdout[..]).into_records();
    let value = |text: &str| if text.is_empty() { "NULL" } else { text }.to_owned();
    let mut lines: Vec<Vec<String>> =
        records.map(|record| Ok(record?.iter().map(value).collect())).collect::<Result<_>>()?;
    let host_rows = lines.split_off(lines.len() - 2)[1][0].parse()?;
    Ok(Measured {
        seconds: times.take(runs).map(|ms| Ok(ms.parse::<f64>()? / 1e3)).collect::<Result<_>>()?,
        rows: lines[1..lines.len() / runs].to_vec(),
        host_rows,
        ..Measured::default()
    })
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

fn through_server(options: &Options, device: &str, sql: &str) -> Result<Measured> {
    let mut serve = command("serve", options, device)?;
    serve.args(["--listen", "127.0.0.1:0"]).env("PENSTOCK_PASSWORD", PASSWORD);
    let (process, port) = Served::spawn(&mut serve);
    let server = Server(process);
    let refused = |refusal| format!("{refusal:?}");
    let mut client = Client::connect(port, "penstock", PASSWORD).map_err(refused)?;
    Ok(Measured {
        seconds: seconds_of_each(options.runs, || {
            Ok(client.try_query(sql).map(drop).map_err(refused)?)
        })?,
        rows: client.query(sql),
        host_rows: client.value(HOST_ROWS).parse()?,
        peak_bytes: figures::memory_bytes(&server.0.id().to_string(), "VmHWM:"),
        adapter: None,
    })
}
