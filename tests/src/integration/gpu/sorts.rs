//! Full sorts, against a sorted `Vec` and against the CPU.

use std::sync::Arc;

use penstock::arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    StringArray,
};

use super::{Dice, Pair, SMALL_DEVICE, UNFUSED, assert_same};

/// Columns of every class, with NULLs, ties and extremes. `n` numbers the rows.
pub fn load(pair: &mut Pair, rows: i32) {
    const FLOATS: [f64; 7] = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::MIN, 1e-320];
    let dice = &mut Dice::new(11);
    fn column<T, A: FromIterator<Option<T>>>(
        dice: &mut Dice,
        rows: i32,
        value: impl Fn(&mut Dice) -> T,
    ) -> A {
        (0..rows).map(|_| (!dice.one_in(9)).then(|| value(dice))).collect()
    }
    let float = |dice: &mut Dice| match dice.one_in(5) {
        true => dice.pick(&FLOATS),
        false => dice.awkward(40) as f64 / 8.0,
    };
    let text = |dice: &mut Dice| -> String {
        (0..dice.roll(14)).map(|_| dice.pick(&["a", "b", "\0", "é", "😀"])).collect()
    };
    let wide: Decimal128Array = column(dice, rows, |dice| dice.awkward(126));
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("n", Arc::new(Int32Array::from_iter_values(0..rows))),
        ("flag", Arc::new(column::<_, BooleanArray>(dice, rows, |dice| dice.one_in(2)))),
        ("few", Arc::new(column::<_, Int32Array>(dice, rows, |dice| dice.roll(7) as i32 - 3))),
        ("small", Arc::new(column::<_, Int32Array>(dice, rows, |dice| dice.awkward(31) as i32))),
        ("big", Arc::new(column::<_, Int64Array>(dice, rows, |dice| dice.awkward(63) as i64))),
        ("wide", Arc::new(wide.with_precision_and_scale(38, 0).unwrap())),
        ("r", Arc::new(column::<_, Float32Array>(dice, rows, |dice| float(dice) as f32))),
        ("d", Arc::new(column::<_, Float64Array>(dice, rows, float))),
        (
            "coded",
            Arc::new(column::<_, StringArray>(dice, rows, |dice| dice.pick(&["x", "", "yz"]))),
        ),
        ("plain", Arc::new(column::<_, StringArray>(dice, rows, text))),
    ];
    pair.load("t", columns);
}

#[test]
fn around_the_size_of_a_tile() {
    let (mut pair, mut dice) = (Pair::open(&[]), Dice::new(10));
    for rows in [1, 4096, 4097, 6143, 6144, 6145, 70_001] {
        let mut values: Vec<i64> = (0..rows).map(|_| dice.awkward(63) as i64).collect();
        pair.load(&format!("t{rows}"), vec![("v", Arc::new(Int64Array::from(values.clone())))]);
        values.sort_unstable();
        let sql = format!("SELECT v FROM t{rows} ORDER BY v");
        assert_same(
            &pair.on_gpu(&sql),
            &values.iter().map(i64::to_string).collect::<Vec<_>>(),
            &sql,
        );
    }
}

#[test]
fn keys_of_every_class() {
    let mut pair = Pair::open(&[]);
    load(&mut pair, 7000);
    for key in ["flag", "small", "big", "wide", "r", "d", "coded", "plain"] {
        for direction in ["NULLS FIRST", "DESC NULLS LAST"] {
            pair.agree_in_order(&format!("SELECT n FROM t ORDER BY {key} {direction}, n"));
        }
    }
    pair.agree_in_order(
        "SELECT n, plain, wide FROM t ORDER BY few DESC, coded, flag, small, n DESC",
    );
    pair.agree_in_order("SELECT few FROM t WHERE few * few = 9 ORDER BY abs(few) DESC, few");
    pair.agree_in_order("SELECT n - n FROM t ORDER BY n - n");
    pair.agree_in_order("SELECT n FROM t WHERE n * few > 99999 ORDER BY n");
}

#[test]
fn past_one_binding_and_past_one_run() {
    for (settings, rows) in [(SMALL_DEVICE, 80_000), (UNFUSED, 5000)] {
        let mut pair = Pair::open(settings);
        load(&mut pair, rows);
        pair.agree_in_order("SELECT big, wide FROM t ORDER BY big DESC, n");
        assert_eq!(pair.node("SortMerge")[2].contains("runs"), settings == SMALL_DEVICE);
        pair.agree_in_order("SELECT plain FROM t ORDER BY d, n LIMIT 45000");
    }
}

#[test]
fn a_long_top_k_drops_what_cannot_beat_its_sample() {
    let mut pair = Pair::open(&[]);
    pair.run("CREATE TABLE t AS SELECT i, i * 7919 % 1000003 - 500000 AS n, nullif(i % 5, 3) AS few,
        (i * 7919 % 1000003) * 1e25::NUMERIC(38,0) AS wide, 'text ' || i * 31 % 700001 AS s FROM generate_series(1, 1200000) AS g(i)");
    for order in ["i", "i DESC", "n, i", "few DESC, n DESC, i", "wide DESC, i", "s, i"] {
        pair.agree_in_order(&format!("SELECT i FROM t ORDER BY {order} LIMIT 100"));
    }
    pair.agree_in_order("SELECT few FROM t ORDER BY few LIMIT 7");
    pair.agree_in_order(
        "SELECT i FROM t WHERE i % 1000000 > 40000 AND i % 1100000 > 100001 ORDER BY n, i LIMIT 3",
    );
}
