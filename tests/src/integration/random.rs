//! A short run of the random comparison. `penstock-bench random` runs a long one.

use penstock_tests::random::{Case, compare};

/// Returns the shares of the queries that had an answer, and that ran kernels.
fn run(seeds: std::ops::Range<u64>, queries: usize, devices: &[&str]) -> (f64, f64) {
    let (total, mut answered, mut ran_kernels) = (seeds.clone().count() * queries, 0, 0);
    for seed in seeds {
        let tally = compare(&Case::new(seed, queries), devices);
        assert!(tally.differences.is_empty(), "seed {seed}:\n{}", tally.differences.join("\n"));
        answered += tally.answers.iter().flatten().count();
        ran_kernels += tally.ran_kernels;
    }
    (answered as f64 / total as f64, ran_kernels as f64 / total as f64)
}

#[test]
fn the_rewrites_change_no_answer() {
    let (answered, _) = run(0..30, 100, &["cpu"]);
    assert!(answered > 0.8, "only {answered} of the queries had an answer");
}

#[test]
fn the_devices_agree() {
    let (_, ran_kernels) = run(100..108, 15, &["cpu", "gpu"]);
    assert!(ran_kernels >= 0.9, "only {ran_kernels} of the queries ran kernels");
}
