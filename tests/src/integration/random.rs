//! A short run of the random comparison. `penstock-bench random` runs a long one.

use penstock_tests::random::{Case, Comparison};

/// Returns the shares of the queries that had an answer, and that ran kernels.
fn run(seeds: std::ops::Range<u64>, shapes: usize, rounds: u64, devices: &[&str]) -> (f64, f64) {
    let (mut total, mut answered, mut ran_kernels) = (0, 0, 0);
    for seed in seeds {
        let mut comparison = Comparison::new(seed, devices);
        for round in 0..rounds {
            let tally = comparison.run(&Case::new(seed, round, shapes));
            let differences = tally.differences.join("\n");
            assert!(differences.is_empty(), "seed {seed}, round {round}:\n{differences}");
            total += tally.answers.len();
            answered += tally.answers.iter().flatten().count();
            ran_kernels += tally.ran_kernels;
        }
    }
    (answered as f64 / total as f64, ran_kernels as f64 / total as f64)
}

#[test]
fn the_rewrites_change_no_answer() {
    let (answered, _) = run(0..30, 100, 1, &["cpu"]);
    assert!(answered > 0.8, "only {answered} of the queries had an answer");
}

#[test]
fn the_devices_agree() {
    let (_, ran_kernels) = run(100..108, 12, 4, &["cpu", "gpu"]);
    assert!(ran_kernels >= 0.9, "only {ran_kernels} of the queries ran kernels");
}

#[test]
fn rounds_differ_only_in_their_literals() {
    let shapes = |round| {
        let queries = Case::new(1, round, 200).queries.into_iter();
        let without_literals = |sql: &str| -> String {
            sql.split('\'')
                .step_by(2)
                .flat_map(str::chars)
                .filter(|own| own.is_alphabetic())
                .collect()
        };
        queries.map(|query| (without_literals(&query.sql), query.sql)).collect::<(Vec<_>, Vec<_>)>()
    };
    let (first, second) = (shapes(0), shapes(1));
    assert_eq!(first.0, second.0);
    assert_ne!(first.1, second.1);
}
