//! Times TPC-H, TPC-DS or a log of events on Penstock and on its peers, on the same data and the same cores.
//!
//! Each engine runs in a process of its own and leaves its figures in a file, so the steps can
//! also run apart, on a machine that gives little time to each.

mod changes;
mod chart;
mod duckdb;
mod estimates;
mod events;
mod figures;
mod files;
mod generate;
mod interface;
mod monitoring;
mod options;
mod ours;
mod profile;
mod random;
mod report;
mod server;
mod spooling;
mod startup;
mod suite;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use penstock_tests::sql_files;

use options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
#[command(about = "Times TPC-H, TPC-DS or a log of events on Penstock and on its peers")]
enum Step {
    /// Every step: generate Parquet, load and time both engines, and compare them
    All(Options),
    /// Write the tables as Parquet, and the queries as files
    Generate(Options),
    /// Load Penstock, from the Parquet files if they are there and else from the generator
    Load(Options),
    /// Time the loaded Penstock on each device
    Time(Options),
    /// Time the loaded Penstock with no log, and with the log and someone watching
    Monitoring(Options),
    /// Show where each hot query of the loaded Penstock spends its time
    Profile(Options),
    /// Load and time DuckDB, and with --parquet time Polars too
    Duckdb(Options),
    /// Time both terminals from their start to the end of a small query of the loaded tables
    Startup(Options),
    #[command(hide = true)]
    LoadTask {
        #[arg(value_parser = from_json)]
        options: Options,
    },
    #[command(hide = true)]
    TimeTask {
        #[arg(value_parser = from_json)]
        options: Options,
    },
    /// Check that the answers agree, and print the figures
    Report(Options),
    /// Compare the estimates of joins with their rows, and the plans of reordered FROM lists
    Estimates(Options),
    /// Time a join, a grouping, a sort and a window in less and less memory, and draw the curves
    Spooling(Options),
    /// Time one-row inserts, a scan after their upkeep, and opening a database of many chunks
    Changes(changes::Options),
    /// Time loads and exports of CSV and Parquet on both engines, and take the loads' memory
    Files(files::Options),
    #[command(hide = true)]
    FilesTask(files::Task),
    /// Time the server's stops and its monitoring, compare it with PostgreSQL, and soak it
    Server(server::Options),
    #[command(hide = true)]
    Serve(penstock_cli::serve::Arguments),
    /// Run the SQL tests in a folder on every profile
    SqlTests { folder: PathBuf },
    /// Run the random comparison for longer than the tests do
    Random(random::Options),
}

/// Runs a hidden step in a new process, whose peak memory is then that step's alone.
fn spawn(step: &str, options: &Options) -> Result<()> {
    run(Command::new(std::env::current_exe()?).args([step, &serde_json::to_string(options)?]))
}

fn from_json(text: &str) -> serde_json::Result<Options> {
    serde_json::from_str(text)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = command.status().map_err(|error| format!("cannot start {program}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{program} failed ({status})").into()) }
}

fn all_steps(mut options: Options) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    options.folder.get_or_insert_with(|| temporary.path().to_owned());
    if let Err(error) = penstock::Settings::default().adapter() {
        eprintln!("Leaving out the GPU: {error}");
        options.devices.retain(|device| device != "gpu");
    }
    generate::everything(&options)?;
    spawn("load-task", &options)?;
    time_each_device(&options)?;
    duckdb::load_and_time(&options)?;
    report::print(&options)
}

fn time_each_device(options: &Options) -> Result<()> {
    let on = |device: &String| Options { devices: vec![device.clone()], ..options.clone() };
    options.devices.iter().try_for_each(|device| spawn("time-task", &on(device)))
}

fn sql_tests(folder: &std::path::Path) -> Result<()> {
    let files = sql_files::find(folder)?;
    let mut failed = 0;
    for (profile, ..) in sql_files::PROFILES {
        for failure in files.iter().filter_map(|file| sql_files::run(file, profile).err()) {
            eprintln!("{profile}: {failure}");
            failed += 1;
        }
    }
    println!("{} passed, {failed} failed", files.len() * sql_files::PROFILES.len() - failed);
    if failed == 0 && !files.is_empty() { Ok(()) } else { Err("the SQL tests did not pass".into()) }
}

fn main() -> ExitCode {
    let ran = match Step::parse() {
        Step::All(options) => all_steps(options),
        Step::Generate(options) => generate::everything(&options),
        Step::Load(options) | Step::LoadTask { options } => ours::load(&options),
        Step::TimeTask { options } => ours::time(&options, &options.devices[0]),
        Step::Startup(options) => startup::compare(&options),
        Step::Time(options) => time_each_device(&options),
        Step::Monitoring(options) => monitoring::run(&options),
        Step::Profile(options) => profile::print(&options),
        Step::Duckdb(options) => duckdb::load_and_time(&options),
        Step::Report(options) => report::print(&options),
        Step::Estimates(options) => estimates::run(&options),
        Step::Spooling(options) => spooling::run(&options),
        Step::Changes(options) => changes::run(&options),
        Step::Files(options) => files::run_all(options),
        Step::FilesTask(task) => files::run_task(&task),
        Step::Server(options) => server::run(&options),
        Step::Serve(arguments) => penstock_cli::serve::run(arguments).map_err(Into::into),
        Step::Random(options) => random::run(&options),
        Step::SqlTests { folder } => sql_tests(&folder),
    };
    ran.inspect_err(|error| eprintln!("ERROR: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
