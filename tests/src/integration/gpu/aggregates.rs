//! Aggregates of floats, bits and text, against exact arithmetic and against the CPU.

use std::sync::Arc;

use penstock::arrow::array::{Float64Array, Int32Array};
use penstock_tests::BASELINE_GPU;

use super::{Dice, Pair, SMALL_DEVICE, UNFUSED, assert_same, sorts};

#[test]
fn a_float_sum_is_rounded_once() {
    let (mut pair, mut dice) = (Pair::open(&[]), Dice::new(12));
    // Each integer is a double, and so is each times a power of two, but their partial sums are not.
    let integers: Vec<i128> = (0..20_000).map(|_| dice.awkward(53) << dice.roll(50)).collect();
    for (table, unit) in [1.0, 2f64.powi(900), f64::from_bits(1)].into_iter().enumerate() {
        let doubles =
            Float64Array::from_iter_values(integers.iter().map(|value| *value as f64 * unit));
        let numbers = Int32Array::from_iter_values(0..integers.len() as i32);
        pair.load(&format!("t{table}"), vec![("n", Arc::new(numbers)), ("x", Arc::new(doubles))]);
        // In workgroup memory, behind a cache, and straight in the table.
        for (groups, spread) in [(1, 1), (7, 1), (30, 99_999_999_999_i64), (5000, 1)] {
            let sql = format!(
                "SELECT sum(x) FROM t{table} GROUP BY n % {groups} * {spread} ORDER BY min(n)"
            );
            let total =
                |first| integers[first..].iter().step_by(groups).sum::<i128>() as f64 * unit;
            let shown = |value: f64| format!("{value:e}");
            let found: Vec<_> =
                pair.on_gpu(&sql).iter().map(|text| shown(text.parse().unwrap())).collect();
            assert_same(&found, &(0..groups).map(total).map(shown).collect::<Vec<_>>(), &sql);
        }
    }
}

#[test]
fn a_variance_survives_a_large_mean() {
    let mut pair = Pair::open(&[]);
    pair.run(
        "CREATE TABLE t AS SELECT i % 3 AS g, CAST(4000000000000000 + i % 2 * 6 AS DOUBLE) AS x,
             CAST(-i % 2 AS DOUBLE) / 4 - 1e12 AS y, CAST(0.1 AS DOUBLE) AS same
         FROM generate_series(1, 6000) AS g(i)",
    );
    let calls =
        "var_pop(x), stddev_pop(x), covar_pop(x, y), corr(x, y), regr_slope(x, y), var_samp(same)";
    assert_eq!(pair.on_gpu(&format!("SELECT {calls} FROM t")), ["9|3|-0.375|-1|-24|0"]);
    assert_eq!(
        pair.on_gpu(&format!("SELECT {calls} FROM t GROUP BY g")),
        ["9|3|-0.375|-1|-24|0"; 3]
    );
}

#[test]
fn statistics_agree_with_the_cpu() {
    for settings in [&[], BASELINE_GPU] {
        let mut pair = Pair::open(settings);
        sorts::load(&mut pair, 5000);
        for keys in ["few", "n % 300"] {
            pair.agree_nearly(&format!(
                "SELECT {keys}, var_samp(small), stddev(DISTINCT few), covar_samp(big, n), avg(r),
                     corr(small, n) FILTER (WHERE flag), sum(DISTINCT abs(r))
                 FROM t WHERE r > -1e30 GROUP BY 1 ORDER BY 1"
            ));
        }
    }
}

#[test]
fn bits_texts_and_wide_means() {
    for settings in [&[], SMALL_DEVICE, UNFUSED] {
        let mut pair = Pair::open(settings);
        sorts::load(&mut pair, 5000);
        for keys in ["flag", "n % 100", "big"] {
            let from = format!("FROM t GROUP BY {keys}");
            pair.agree(&format!("SELECT {keys}, bit_and(few), bit_or(big), bit_xor(small) {from}"));
            pair.agree(&format!("SELECT {keys}, min(plain), max(plain), count(*) {from}"));
        }
        pair.agree(
            "SELECT min(plain), count(DISTINCT plain), count(plain), bit_xor(DISTINCT few) FROM t",
        );
        pair.agree(
            "SELECT few, avg(CAST(wide / 1000000000000 AS NUMERIC(38,12)) * 1) FROM t GROUP BY few",
        );
    }
}
