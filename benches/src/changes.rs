//! What many small changes cost: the inserts themselves, a scan after them, and opening the database.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use penstock::{Connection, Database, Settings};
use penstock_tests::texts;

use crate::Result;

const TABLE: &str = "(id BIGINT, day DATE, price NUMERIC(9,2), note TEXT)";
const SCAN: &str = "SELECT count(*), sum(price), max(day), sum(length(note)) FROM";
/// The fastest of this many scans counts, and likewise of openings.
const SCANS: usize = 200;
const OPENINGS: usize = 5;
/// Upkeep is taken to have ended once the chunks have stayed as they are for this long.
const QUIET: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// How many one-row inserts, and how many chunks
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(10..))]
    count: u64,
    /// The databases go into a temporary folder inside this one, whose disk is then what is measured
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Only print how many milliseconds opening this database takes
    #[arg(long, hide = true)]
    open: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(folder) = &options.open {
        println!("{}", milliseconds(|| connect(folder, &[]))?.0);
        return Ok(());
    }
    let parent = options.folder.clone().unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&parent)?;
    let folder = tempfile::tempdir_in(parent)?;
    let mut connection = connect(&folder.path().join("inserts"), &[])?;
    insert(&mut connection, options.count)?;
    scan(&mut connection, options.count)?;
    // Small chunks lie in the catalog, and others each have a file.
    for chunk_rows in [100, 10_000] {
        open(&folder.path().join(format!("chunks-of-{chunk_rows}")), options.count, chunk_rows)?;
    }
    Ok(())
}

fn connect(folder: &Path, assignments: &[(&str, &str)]) -> Result<Connection> {
    let mut settings = Settings::default();
    for (name, value) in [("device", "cpu")].iter().chain(assignments) {
        settings.set(name, value)?;
    }
    Ok(Database::open(folder, settings)?.connect())
}

/// The values of the row whose number is the expression `id`.
fn row(id: &str) -> String {
    format!(
        "{id}, DATE '2024-01-01' + ({id} % 365)::INT, {id} * 7919 % 100003 * 0.01, 'note ' || {id} % 977"
    )
}

fn bulk_load(connection: &mut Connection, rows: u64) -> Result<()> {
    connection.execute(&format!("CREATE TABLE bulk {TABLE}"))?;
    let series = format!("generate_series(1, {rows}) AS g(i)");
    connection.execute(&format!("INSERT INTO bulk SELECT {} FROM {series}", row("i")))?;
    Ok(())
}

fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    let result = work()?;
    Ok((started.elapsed().as_secs_f64() * 1e3, result))
}

fn insert(connection: &mut Connection, rows: u64) -> Result<()> {
    connection.execute(&format!("CREATE TABLE trickled {TABLE}"))?;
    let mut times = Vec::new();
    for id in 1..=rows {
        let sql = format!("INSERT INTO trickled VALUES ({})", row(&id.to_string()));
        times.push(milliseconds(|| Ok(connection.execute(&sql)?))?.0);
    }
    let tenth = times.len() / 10;
    let [first, last]: [f64; 2] =
        [&times[..tenth], &times[times.len() - tenth..]].map(|times| times.iter().sum());
    println!(
        "{rows} one-row inserts: the first {tenth} take {first:.0} ms and the last {last:.0} ms, {:.2}x",
        last / first
    );
    Ok(())
}

fn chunks(connection: &mut Connection) -> Result<u64> {
    Ok(texts(connection.query("SELECT count(*) FROM sqream_catalog.chunks")?)?[0][0].parse()?)
}

fn scan(connection: &mut Connection, rows: u64) -> Result<()> {
    let mut known = 0;
    while let found = chunks(connection)?
        && found != known
    {
        known = found;
        std::thread::sleep(QUIET);
    }
    bulk_load(connection, rows)?;
    let (mut best, mut answers) = ([f64::MAX; 2], [Vec::new(), Vec::new()]);
    for _ in 0..SCANS {
        for (side, table) in ["trickled", "bulk"].into_iter().enumerate() {
            let sql = format!("{SCAN} {table}");
            let (time, answer) = milliseconds(|| Ok(texts(connection.query(&sql)?)?))?;
            (best[side], answers[side]) = (best[side].min(time), answer);
        }
    }
    if answers[0] != answers[1] {
        return Err(format!("the two tables differ: {answers:?}").into());
    }
    let [trickled, bulk] = best;
    println!(
        "A scan after upkeep, of {known} chunks: {trickled:.3} ms; after a bulk load {bulk:.3} ms, {:.2}x",
        trickled / bulk
    );
    Ok(())
}

fn open(folder: &Path, count: u64, chunk_rows: u64) -> Result<()> {
    let mut loader = connect(folder, &[("chunkRows", &chunk_rows.to_string()), ("upkeep", "off")])?;
    bulk_load(&mut loader, count * chunk_rows)?;
    let chunks = chunks(&mut loader)?;
    drop(loader);
    let mut best = f64::MAX;
    for _ in 0..OPENINGS {
        // In a new process, whose allocator has no pages to use again.
        let mut command = Command::new(std::env::current_exe()?);
        let printed =
            command.args(["changes", "--open"]).arg(folder).stderr(Stdio::inherit()).output()?;
        best = best.min(String::from_utf8(printed.stdout)?.trim().parse()?);
    }
    let files = folder.join("chunks").read_dir()?.count();
    println!("Opening {chunks} chunks of {chunk_rows} rows, {files} of them files: {best:.1} ms");
    Ok(())
}
