//! A long run of the random comparison, whose answers `second_opinions.py` can check.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use penstock_tests::random::{Case, Comparison};
use serde_json::json;

use crate::Result;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    first_seed: u64,
    /// How many schemas to make
    #[arg(long, default_value_t = 10)]
    seeds: u64,
    /// How many shapes of query to make for each schema
    #[arg(long, default_value_t = 100)]
    shapes: usize,
    /// How often to run them, each time with other rows and literals
    #[arg(long, default_value_t = 1)]
    rounds: u64,
    #[arg(long, value_delimiter = ',', default_value = "cpu,gpu", value_parser = ["cpu", "gpu"])]
    devices: Vec<String>,
    /// Write each database, query and answer here, a line of JSON to a round
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let devices: Vec<&str> = options.devices.iter().map(String::as_str).collect();
    let mut file = options.answers.as_ref().map(std::fs::File::create).transpose()?;
    let (mut queries, mut answered, mut ran_kernels, mut differences) = (0, 0, 0, 0);
    let (mut shapes, mut kernels) = (0, 0);
    for seed in (options.first_seed..).take(options.seeds as usize) {
        let mut comparison = Comparison::new(seed, &devices);
        for round in 0..options.rounds {
            let case = Case::new(seed, round, options.shapes);
            if round == 0 {
                shapes += case.queries.iter().map(|query| &query.sql).collect::<HashSet<_>>().len();
            }
            let tally = comparison.run(&case);
            for difference in &tally.differences {
                println!("seed {seed}, round {round}: {difference}");
            }
            let answers = case.queries.iter().zip(&tally.answers).filter_map(|(query, answer)| {
                Some((&query.sql, query.is_ordered, &answer.as_ref()?.rows))
            });
            let answers: Vec<_> = answers.collect();
            queries += case.queries.len();
            answered += answers.len();
            ran_kernels += tally.ran_kernels;
            differences += tally.differences.len();
            if let Some(file) = &mut file {
                let line = json!({ "seed": seed, "round": round, "setup": case.setup, "answers": answers });
                writeln!(file, "{line}")?;
            }
        }
        kernels += comparison.kernels_compiled();
        eprintln!("{queries} queries so far, {differences} differed");
    }
    let share = 100.0 * ran_kernels as f64 / queries.max(1) as f64;
    println!(
        "{queries} queries of {shapes} distinct shapes: {answered} had an answer, \
         {share:.1}% ran kernels ({kernels} compiled), {differences} differed"
    );
    if differences == 0 { Ok(()) } else { Err("some answers differ".into()) }
}
