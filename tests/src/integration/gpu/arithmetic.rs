//! The arithmetic blocks, against Rust's `i128` and Arrow's `i256` and calendar.

use std::sync::Arc;

use penstock::Error;
use penstock::arrow::array::{
    ArrayRef, AsArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
};
use penstock::arrow::compute::{DatePart, date_part};
use penstock::arrow::datatypes::{Int32Type, i256};

use super::{Dice, Pair, assert_same, rows};

const LIMIT: i128 = 10_i128.pow(38) - 1;

fn numeric(values: impl IntoIterator<Item = i128>, scale: i8) -> ArrayRef {
    Arc::new(Decimal128Array::from_iter_values(values).with_precision_and_scale(38, scale).unwrap())
}

fn rounded_ratio(a: i128, b: i128, divisor: i128) -> Option<i128> {
    let [a, b, divisor] = [a, b, divisor].map(i256::from_i128);
    let (quotient, remainder) = ((a * b).checked_div(divisor)?, a * b % divisor);
    let away = remainder.wrapping_abs() * i256::from_i128(2) >= divisor.wrapping_abs();
    let step = (a * b).signum() * divisor.signum();
    (if away { quotient + step } else { quotient }).to_i128()
}

/// Checks `sql`, over columns of `scale`, on the pairs whose result fits, and on some others.
fn check(sql: &str, scale: i8, exact: impl Fn(i128, i128) -> Option<i128>) {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(1));
    let exact = |a, b| exact(a, b).filter(|result| result.unsigned_abs() <= LIMIT as u128);
    for bits in [15, 31, 63, 126] {
        let pairs = (0..3000).map(|_| (random.awkward(bits), random.awkward(bits)));
        let ends = [(LIMIT, 1), (-LIMIT, 1), (LIMIT, -LIMIT), (LIMIT, LIMIT), (-LIMIT, -1)];
        let pairs = pairs.chain(ends.into_iter().filter(|_| bits == 126));
        let (good, bad): (Vec<_>, Vec<_>) = pairs.partition(|&(a, b)| exact(a, b).is_some());
        let all = || good.iter().chain(&bad);
        let number = (0..all().count()).map(|row| row as i128 - good.len() as i128);
        let [a, b] =
            [all().map(|pair| pair.0).collect::<Vec<_>>(), all().map(|pair| pair.1).collect()];
        let columns =
            vec![("n", numeric(number, 0)), ("a", numeric(a, scale)), ("b", numeric(b, scale))];
        pair.load(&format!("t{bits}"), columns);

        let found = pair.on_gpu(&format!("SELECT {sql} FROM t{bits} WHERE n < 0"));
        let unscaled = |text: &String| text.replace('.', "").parse::<i128>().unwrap().to_string();
        let expected: Vec<_> =
            good.iter().map(|&(a, b)| exact(a, b).unwrap().to_string()).collect();
        assert_same(&found.iter().map(unscaled).collect::<Vec<_>>(), &expected, sql);
        for (n, (a, b)) in bad.iter().enumerate().rev().take(40) {
            match rows(&mut pair.gpu, &format!("SELECT {sql} FROM t{bits} WHERE n = {n}")) {
                Err(Error::DivisionByZero) if *b == 0 => {}
                Err(Error::Overflow { .. }) if *b != 0 => {}
                other => panic!("{sql} of {a} and {b} gave {other:?}"),
            }
        }
    }
}

#[test]
fn addition_and_subtraction() {
    check("a + b", 0, i128::checked_add);
    check("a - b", 0, i128::checked_sub);
}

#[test]
fn multiplication() {
    check("a * b", 0, i128::checked_mul);
    check("a * b", 18, |a, b| rounded_ratio(a, b, 10_i128.pow(18)));
}

#[test]
fn division() {
    check("a / b", 0, |a, b| rounded_ratio(a, 10_i128.pow(12), b));
    check("a % b", 0, i128::checked_rem);
}

#[test]
fn sums_and_extremes_of_any_width() {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(2));
    for bits in [20, 31, 54, 63, 110] {
        let values: Vec<i128> = (0..20_000).map(|_| random.awkward(bits)).collect();
        pair.load(
            &format!("t{bits}"),
            vec![("n", numeric(0..20_000, 0)), ("v", numeric(values.clone(), 0))],
        );
        // In registers, in workgroup memory, and in the table itself.
        for groups in [1, 3, 100, 5000] {
            let sql = format!("SELECT sum(v), min(v), max(v) FROM t{bits} GROUP BY n % {groups}");
            let group = |first| {
                let values = || values.iter().skip(first).step_by(groups);
                let (least, greatest) = (values().min().unwrap(), values().max().unwrap());
                format!("{}|{least}|{greatest}", values().sum::<i128>())
            };
            let (mut found, mut expected) =
                (pair.on_gpu(&sql), (0..groups).map(group).collect::<Vec<_>>());
            found.sort_unstable();
            expected.sort_unstable();
            assert_same(&found, &expected, &sql);
        }
    }
}

#[test]
fn a_sum_overflows_only_if_its_total_does() {
    let mut pair = Pair::open(&[]);
    pair.load(
        "t",
        vec![("v", numeric([[LIMIT; 500], [-LIMIT; 500]].concat().into_iter().chain([7]), 0))],
    );
    assert_eq!(pair.on_gpu("SELECT sum(v) FROM t"), ["7"]);
    for condition in ["v > 0", "v < 0"] {
        let result = rows(&mut pair.gpu, &format!("SELECT sum(v) FROM t WHERE {condition}"));
        assert!(matches!(result, Err(Error::Overflow { .. })), "{result:?}");
    }
}

#[test]
fn date_parts() {
    let mut pair = Pair::open(&[]);
    let days = (-719_162..=2_932_896).step_by(97).chain(-26_000..-25_000).chain(10_000..12_000);
    let dates: ArrayRef = Arc::new(Date32Array::from_iter_values(days.chain([2_932_896])));
    pair.load("t", vec![("d", dates.clone())]);
    for (name, part) in [
        ("year", DatePart::Year),
        ("quarter", DatePart::Quarter),
        ("month", DatePart::Month),
        ("day", DatePart::Day),
        ("dow", DatePart::DayOfWeekSunday0),
        ("doy", DatePart::DayOfYear),
    ] {
        let parts = date_part(&dates, part).unwrap();
        let expected: Vec<_> =
            parts.as_primitive::<Int32Type>().values().iter().map(i32::to_string).collect();
        assert_same(
            &pair.on_gpu(&format!("SELECT extract({name} FROM d) FROM t")),
            &expected,
            name,
        );
    }
}

#[test]
fn floats_order_by_their_keys() {
    let mut pair = Pair::open(&[]);
    let values =
        [0.0, -0.0, 1e-310, -1e-310, 1e-40, 1.5, -2.5, f64::MAX, f64::MIN, f64::NAN, -f64::NAN];
    let values =
        values.into_iter().chain([f64::INFINITY, f64::NEG_INFINITY]).map(Some).chain([None]);
    let reals =
        Float32Array::from_iter(values.clone().map(|value| value.map(|value| value as f32)));
    pair.load("t", vec![("d", Arc::new(Float64Array::from_iter(values))), ("r", Arc::new(reals))]);
    for x in ["d", "r"] {
        pair.agree(&format!("SELECT {x}, count(*) FROM t GROUP BY {x}"));
        pair.agree(&format!("SELECT min({x}), max({x}) FROM t"));
        pair.agree_in_order(&format!("SELECT {x} FROM t ORDER BY {x} DESC LIMIT 6"));
        pair.agree_in_order(&format!("SELECT {x} FROM t ORDER BY {x} LIMIT 3"));
        pair.agree(&format!("SELECT a.{x}, b.{x} FROM t a JOIN t b ON a.{x} < b.{x}"));
        pair.agree(&format!("SELECT a.{x}, b.{x} FROM t a JOIN t b ON a.{x} = b.{x}"));
    }
}

#[test]
fn weeks_and_bits() {
    let mut pair = Pair::open(&[]);
    pair.run("CREATE TABLE t AS SELECT i, DATE '0001-01-01' + CAST(i AS INT) AS day FROM generate_series(0, 3652000, 173) AS g(i)");
    pair.agree(
        "SELECT i, extract(week FROM day), extract(week FROM CAST(day AS TIMESTAMP)) FROM t",
    );
    pair.agree("SELECT i, i & -4096, -i | 5, (i * 99999999999) # (7 - i) FROM t");
}
