//! A long run of the random comparison, whose answers `second_opinions.py` can check.

use std::io::Write;
use std::path::PathBuf;

use penstock_tests::random::{Case, compare};
use serde_json::json;

use crate::Result;

const QUERIES_PER_SEED: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    first_seed: u64,
    /// How many databases to make, each with 100 queries
    #[arg(long, default_value_t = 10)]
    seeds: u64,
    #[arg(long, value_delimiter = ',', default_value = "cpu,gpu", value_parser = ["cpu", "gpu"])]
    devices: Vec<String>,
    /// Write each database, query and answer here, a line of JSON to a seed
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let devices: Vec<&str> = options.devices.iter().map(String::as_str).collect();
    let mut file = options.answers.as_ref().map(std::fs::File::create).transpose()?;
    let (mut answered, mut ran_kernels, mut differences) = (0, 0, 0);
    for seed in (options.first_seed..).take(options.seeds as usize) {
        let case = Case::new(seed, QUERIES_PER_SEED);
        let tally = compare(&case, &devices);
        tally.differences.iter().for_each(|difference| println!("seed {seed}: {difference}"));
        differences += tally.differences.len();
        ran_kernels += tally.ran_kernels;
        let answers = case.queries.iter().zip(&tally.answers);
        let answers: Vec<_> =
            answers.filter_map(|(sql, answer)| Some((sql, &answer.as_ref()?.rows))).collect();
        answered += answers.len();
        if let Some(file) = &mut file {
            writeln!(file, "{}", json!({ "seed": seed, "setup": case.setup, "answers": answers }))?;
        }
    }
    let queries = options.seeds * QUERIES_PER_SEED as u64;
    println!(
        "{queries} queries: {answered} had an answer, {ran_kernels} ran kernels, {differences} differed"
    );
    if differences == 0 { Ok(()) } else { Err("some answers differ".into()) }
}
