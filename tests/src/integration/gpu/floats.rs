//! Float arithmetic, against the CPU's own, to the last bit.

use std::sync::Arc;

use penstock::Error;
use penstock::arrow::array::{ArrayRef, Decimal128Array, Float32Array, Float64Array, Int32Array};

use super::{Dice, Pair, assert_same, rows};

const SPECIAL: [f64; 8] = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 3.0];

/// Floats of `$float`, with every operation on every pair that is not an error.
macro_rules! operations {
    ($test:ident, $float:ty, $bits:ty, $array:ty) => {
        #[test]
        fn $test() {
            let (mut pair, mut random) = (Pair::open(&[]), Dice::new(6));
            let mut pairs = SPECIAL.map(|a| SPECIAL.map(|b| (a as $float, b as $float))).concat();
            for round in 0..30_000 {
                // Any two; close ones, which cancel; and short or tiny ones, which tie.
                let (any, near) =
                    (random.word() as $bits, random.awkward(<$bits>::BITS - 6) as $bits);
                let sign = (random.word() as $bits) << (<$bits>::BITS - 1);
                let (a, b) = match round % 4 {
                    0 => (any, random.word() as $bits),
                    1 => (any, any.wrapping_add(near) ^ sign),
                    2 => (near, (random.awkward(9) as $float / 16.0).to_bits()),
                    _ => (any, (random.awkward(30) as $float).to_bits()),
                };
                pairs.push((<$float>::from_bits(a), <$float>::from_bits(b)));
            }
            let operations: [(&str, fn($float, $float) -> $float); 5] = [
                ("+", |a, b| a + b),
                ("-", |a, b| a - b),
                ("*", |a, b| a * b),
                ("/", |a, b| a / b),
                ("%", |a, b| a % b),
            ];
            for (table, (symbol, apply)) in operations.into_iter().enumerate() {
                let fails = |&(a, b): &($float, $float)| {
                    ["/", "%"].contains(&symbol) && b == 0.0
                        || a.is_finite() && b.is_finite() && !apply(a, b).is_finite()
                };
                let columns: Vec<(&str, ArrayRef)> = vec![
                    (
                        "fails",
                        Arc::new(Int32Array::from_iter_values(
                            pairs.iter().map(|pair| fails(pair).into()),
                        )),
                    ),
                    ("a", Arc::new(<$array>::from_iter_values(pairs.iter().map(|pair| pair.0)))),
                    ("b", Arc::new(<$array>::from_iter_values(pairs.iter().map(|pair| pair.1)))),
                ];
                pair.load(&format!("t{table}"), columns);
                let sql = format!("SELECT a {symbol} b FROM t{table}");
                let shown = |value: $float| format!("{value:e}");
                let found = pair.on_gpu(&format!("{sql} WHERE fails = 0"));
                let found: Vec<_> = found.iter().map(|text| shown(text.parse().unwrap())).collect();
                let good = pairs.iter().filter(|pair| !fails(pair));
                assert_same(
                    &found,
                    &good.map(|&(a, b)| shown(apply(a, b))).collect::<Vec<_>>(),
                    &sql,
                );
            }
        }
    };
}

operations!(doubles, f64, u64, Float64Array);
operations!(singles, f32, u32, Float32Array);

#[test]
fn conversions() {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(7));
    for scale in [0, 2, 17, 38] {
        let values = Decimal128Array::from_iter_values((0..5000).map(|_| random.awkward(126)));
        let values = Arc::new(values.with_precision_and_scale(38, scale).unwrap());
        pair.load(&format!("t{scale}"), vec![("n", values)]);
        let double = "CAST(n AS DOUBLE)";
        pair.agree(&format!(
            "SELECT {double}, CAST(n AS REAL), CAST({double} * 1e-30 AS REAL), CAST(n AS REAL) * {double} FROM t{scale}"
        ));
    }
}

#[test]
fn roots_and_whole_numbers() {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(8));
    let value = |round: usize| match round % 3 {
        0 => f64::from_bits(random.word()),
        1 => random.awkward(56) as f64 / 4.0,
        _ => f64::from_bits(random.bits(54) as u64),
    };
    let doubles: Vec<f64> = (0..9000).map(value).chain(SPECIAL).collect();
    let singles = Float32Array::from_iter_values(doubles.iter().map(|value| *value as f32));
    pair.load("t", vec![("d", Arc::new(Float64Array::from(doubles))), ("r", Arc::new(singles))]);
    for x in ["d", "r"] {
        pair.agree(&format!(
            "SELECT sqrt(abs({x})), floor({x}), ceil({x}), trunc({x}), round({x}) FROM t"
        ));
        pair.agree(&format!("SELECT CAST({x} AS BIGINT) FROM t WHERE abs({x}) < 9e18"));
    }
    assert!(matches!(rows(&mut pair.gpu, "SELECT sqrt(d) FROM t"), Err(Error::BadValue { .. })));
}

#[test]
fn errors() {
    let mut pair = Pair::open(&[]);
    pair.run("CREATE TABLE t (a DOUBLE, b DOUBLE)");
    pair.run("INSERT INTO t VALUES (1e308, -0.0), (2, 4), (NULL, 0)");
    pair.agree("SELECT a / b, a * a FROM t WHERE a IS NULL OR b > 0");
    assert!(matches!(rows(&mut pair.gpu, "SELECT a / b FROM t"), Err(Error::DivisionByZero)));
    for value in ["a + a", "a * 2", "CAST(a AS REAL)", "CAST(a AS INT)"] {
        let failed = rows(&mut pair.gpu, &format!("SELECT {value} FROM t"));
        assert!(matches!(failed, Err(Error::Overflow { .. })), "{value}: {failed:?}");
    }
}
