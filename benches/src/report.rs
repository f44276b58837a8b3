//! The table of figures, and the check that both engines gave the same answers.

use crate::figures::{self, Load, Query, Run};
use crate::{Options, Result, chart};

/// DuckDB divides and averages in doubles. Every other value must be the same to the last digit.
const FLOAT_TOLERANCE: f64 = 1e-9;
/// A query is on the GPU if no host node that works on rows takes in more.
const MAX_HOST_ROWS: u64 = 10_000;

pub fn print(options: &Options) -> Result<()> {
    let peer: Option<Run> = figures::read(&options.figures("duckdb")?)?;
    let polars: Option<Run> = figures::read(&options.figures("polars")?)?;
    let (suite, scale) = (options.suite.name(), options.scale);
    println!(
        "{suite} at scale {scale}. Times are in ms; a ratio is Penstock's hot time over DuckDB's."
    );
    for (engine, file) in [("Penstock", "penstock-load.json"), ("DuckDB", "duckdb-load.json")] {
        if let Some(Load { seconds, size_bytes, peak_bytes, source }) =
            figures::read(&options.path(file)?)?.filter(|_| !options.parquet)
        {
            let (size, peak) = (size_bytes / 1_000_000, peak_bytes / 1_000_000);
            println!(
                "{engine} loaded from {source} in {seconds:.2} s: {size} MB on disk, peak memory {peak} MB"
            );
        }
    }
    let (mut wrong, mut all) = (Vec::new(), Vec::new());
    for device in &options.devices {
        if let Some(run) = figures::read(&options.our_figures(device)?)? {
            wrong.extend(print_run(device, &run, peer.as_ref()));
            for peer in peer.iter().chain(&polars) {
                let ratios = ratios(&run, peer);
                println!(
                    "over {}, on {} queries: {}",
                    peer.description,
                    ratios.len(),
                    summary(&ratios)
                );
            }
            let kind = if run.description.contains("(software") { " in software" } else { "" };
            all.extend(peer.as_ref().map(|peer| (format!("{device}{kind}"), ratios(&run, peer))));
        }
    }
    let title = format!("{suite} at scale {scale}: each query's hot time over DuckDB's");
    std::fs::write(options.path("ratios.svg")?, chart::svg(&title, &all))?;
    if wrong.is_empty() {
        Ok(())
    } else {
        Err(format!("answers differ: {}", wrong.join("; ")).into())
    }
}

/// Returns the differences.
fn print_run(device: &str, run: &Run, peer: Option<&Run>) -> Vec<String> {
    println!(
        "\ndevice = {device}, on {}: peak memory {} MB",
        run.description,
        run.peak_bytes / 1_000_000
    );
    if let Some(peer) = peer {
        println!("{}: peak memory {} MB", peer.description, peer.peak_bytes / 1_000_000);
    }
    println!("query       cold        hot  DuckDB cold  DuckDB hot   ratio  answer");
    let mut wrong = Vec::new();
    for ours in &run.queries {
        print!(
            "{:5} {:10.1} {:10.1}",
            ours.number,
            ours.cold_seconds * 1e3,
            ours.hot_seconds * 1e3
        );
        if let Some(theirs) =
            peer.and_then(|peer| peer.queries.iter().find(|query| query.number == ours.number))
        {
            let ratio = ours.hot_seconds / theirs.hot_seconds;
            let verdict = compare(ours, theirs).unwrap_or_else(|difference| {
                wrong.push(format!("query {} on {device}: {difference}", ours.number));
                "DIFFERS"
            });
            print!(
                " {:12.1} {:11.1} {ratio:7.2}  {verdict}",
                theirs.cold_seconds * 1e3,
                theirs.hot_seconds * 1e3
            );
        }
        let is_partly_on_cpu = device == "gpu" && ours.host_rows > MAX_HOST_ROWS;
        println!("{}", if is_partly_on_cpu { "  (partly on the CPU)" } else { "" });
    }
    let total = |seconds: fn(&Query) -> f64| run.queries.iter().map(seconds).sum::<f64>() * 1e3;
    println!(
        "total {:10.1} {:10.1}",
        total(|query| query.cold_seconds),
        total(|query| query.hot_seconds)
    );
    wrong
}

/// Each with its query's number.
fn ratios(run: &Run, peer: &Run) -> Vec<(usize, f64)> {
    let ratio = |theirs: &Query| {
        let ours = run.queries.iter().find(|ours| ours.number == theirs.number)?;
        Some((ours.number, ours.hot_seconds / theirs.hot_seconds))
    };
    peer.queries.iter().filter_map(ratio).collect()
}

fn summary(ratios: &[(usize, f64)]) -> String {
    let mean =
        (ratios.iter().map(|(_, ratio)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (number, worst) =
        ratios.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    format!("geometric mean of the ratios {mean:.2}; the worst is {worst:.2}, of query {number}")
}

fn compare(ours: &Query, theirs: &Query) -> std::result::Result<&'static str, String> {
    if ours.rows.len() != theirs.rows.len() {
        return Err(format!("{} rows against {}", ours.rows.len(), theirs.rows.len()));
    }
    let is_same = |(column, (ours, other)): (usize, (&String, &String))| match (
        ours.parse::<f64>(),
        other.parse::<f64>(),
    ) {
        (Ok(exact), Ok(float)) if theirs.float_columns.contains(&column) => {
            // A double just under a half rounds the other way from the exact number.
            let last_place =
                ours.split_once('.').map_or(0.0, |(_, places)| 0.1_f64.powi(places.len() as i32));
            (exact - float).abs() <= FLOAT_TOLERANCE * float.abs() + last_place
        }
        _ => ours == other,
    };
    let difference = |ours: &[Vec<String>], theirs: &[Vec<String>]| {
        let differs = |(ours, other): &(&Vec<String>, &Vec<String>)| {
            ours.len() != other.len() || !ours.iter().zip(*other).enumerate().all(is_same)
        };
        ours.iter()
            .zip(theirs)
            .find(differs)
            .map(|(ours, other)| format!("{ours:?} against {other:?}"))
    };
    let Some(in_order) = difference(&ours.rows, &theirs.rows) else { return Ok("same") };
    let sorted = |query: &Query| {
        let mut rows = query.rows.clone();
        rows.sort();
        rows
    };
    // ORDER BY leaves ties in either order.
    difference(&sorted(ours), &sorted(theirs))
        .map_or(Ok("same rows in another order"), |_| Err(in_order))
}
