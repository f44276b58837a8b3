//! Decoding, against the values that were stored; and what stays on the device.

use std::sync::Arc;

use penstock::arrow::array::{ArrayRef, Decimal128Array, Int32Array};

use super::{Dice, Pair, SMALL_DEVICE, assert_same};

/// More than a segment needs to get a kernel with constant widths.
const LARGE: usize = 140_000;

/// Stores `columns`, and reads them back through a filter that keeps every row.
fn round_trip(pair: &mut Pair, table: &str, columns: &[Vec<Option<i128>>]) {
    let rows = columns[0].len();
    let names: Vec<String> = (0..columns.len()).map(|index| format!("c{index}")).collect();
    let array = |values: &Vec<Option<i128>>| -> ArrayRef {
        Arc::new(Decimal128Array::from(values.clone()).with_precision_and_scale(38, 0).unwrap())
    };
    let odd: ArrayRef =
        Arc::new(Int32Array::from_iter_values((0..rows as i32).map(|row| 2 * row + 1)));
    let stored = names.iter().map(String::as_str).zip(columns.iter().map(array));
    pair.load(table, stored.chain([("odd", odd)]).collect());
    let text = |value: Option<i128>| value.map_or("NULL".to_owned(), |value| value.to_string());
    let line =
        |row: usize| columns.iter().map(|column| text(column[row])).collect::<Vec<_>>().join("|");
    let sql = format!("SELECT {} FROM {table} WHERE odd % 2 = 1", names.join(", "));
    assert_same(&pair.on_gpu(&sql), &(0..rows).map(line).collect::<Vec<_>>(), &sql);
}

fn packed(random: &mut Dice, rows: usize, width: u32) -> Vec<Option<i128>> {
    let base = random.awkward(width.min(100)) - (1 << (width - 1));
    let has_nulls = width.is_multiple_of(3);
    let value = |_| {
        Some(base + random.bits(width)).filter(|_| !has_nulls || !random.word().is_multiple_of(5))
    };
    (0..rows).map(value).collect()
}

/// Constant, all NULL, run length, dictionary, and packed with bases that climb.
fn other_encodings(rows: usize) -> Vec<Vec<Option<i128>>> {
    let column = |value: fn(i128) -> Option<i128>| (0..rows as i128).map(value).collect();
    vec![
        column(|_| Some(-7 << 70)),
        column(|_| None),
        column(|row| (row % 11 != 0).then_some((row / 700) << 40)),
        column(|row| Some((row % 3 - 1) << 50)),
        column(|row| Some(row * 5 - 1000)),
        column(|row| Some(if row % 2 == 0 { i32::MIN.into() } else { i32::MAX.into() })),
    ]
}

#[test]
fn every_width_as_data() {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(3));
    let widths: Vec<u32> = (1..=126).collect();
    for widths in widths.chunks(21) {
        let columns: Vec<_> =
            widths.iter().map(|&width| packed(&mut random, 2500, width)).collect();
        round_trip(&mut pair, &format!("t{}", widths[0]), &columns);
    }
}

#[test]
fn widths_as_constants() {
    let (mut pair, mut random) = (Pair::open(&[]), Dice::new(4));
    let columns = [1, 2, 3, 7, 16, 21, 31, 32, 33, 64, 69, 126]
        .map(|width| packed(&mut random, LARGE, width));
    round_trip(&mut pair, "t", &columns);
    for (index, column) in columns.iter().enumerate() {
        pair.agree(&format!(
            "SELECT count(*), max(odd) FROM t WHERE c{index} > {}",
            column[1].unwrap_or(0)
        ));
    }
}

#[test]
fn every_encoding_around_a_block() {
    let mut pair = Pair::open(&[]);
    for rows in [1, 31, 33, 1023, 1024, 1025, 8193, LARGE] {
        round_trip(&mut pair, &format!("t{rows}"), &other_encodings(rows));
    }
}

#[test]
fn tiny_chunks_and_chunks_larger_than_a_binding() {
    for (chunk_rows, rows) in [("1", 50), ("3", 500), ("1500", 20_000), ("1048576", 300_000)] {
        let mut pair = Pair::open(&[SMALL_DEVICE, &[("chunkRows", chunk_rows)]].concat());
        let mut columns = other_encodings(rows);
        columns.extend([9, 100].map(|width| packed(&mut Dice::new(5), rows, width)));
        round_trip(&mut pair, "t", &columns);
    }
}

#[test]
fn a_hot_run_uploads_nothing_and_an_insert_only_itself() {
    let mut pair = Pair::open(&[("chunkRows", "10000")]);
    let sql = "SELECT count(*), sum(v) FROM t WHERE v > 3";
    pair.run("CREATE TABLE t AS SELECT i % 1000 AS v FROM generate_series(1, 100000) AS g(i)");
    pair.agree(sql);
    let cold_bytes = pair.statistics().column_bytes_uploaded;
    pair.agree(sql);
    assert_eq!(pair.statistics().column_bytes_uploaded, cold_bytes);
    assert_eq!(pair.node("CpuToGpu")[1..], ["100000", "resident"]);

    pair.run("INSERT INTO t VALUES (5), (999)");
    pair.agree(sql);
    assert!(pair.statistics().column_bytes_uploaded - cold_bytes < cold_bytes / 50);
    for value in ["NULL", "7), (70000000000"] {
        pair.run(&format!("INSERT INTO t VALUES ({value})"));
        pair.agree(sql);
    }
    pair.run("DROP TABLE t");
    assert_eq!(pair.statistics().resident_bytes, 0);
}

#[test]
fn codes_follow_their_dictionary() {
    let mut pair = Pair::open(&[("chunkRows", "2")]);
    pair.run("CREATE TABLE t (word TEXT)");
    for words in ["('m'), ('x'), ('m'), (NULL)", "('x')", "('a')", "('z'), ('b')"] {
        pair.run(&format!("INSERT INTO t VALUES {words}"));
        pair.agree("SELECT count(*) FROM t WHERE word <= 'm'");
        pair.agree("SELECT count(*) FROM t GROUP BY word");
    }
}

#[test]
fn skipped_chunks_are_not_uploaded() {
    let mut pair = Pair::open(&[("chunkRows", "1000")]);
    pair.run("CREATE TABLE t AS SELECT i FROM generate_series(0, 99999) AS g(i)");
    pair.agree("SELECT sum(i) FROM t WHERE i BETWEEN 5500 AND 6499");
    assert_eq!([&pair.node("ReadTable")[1], &pair.node("GpuDecompress")[1]], ["2000", "2000"]);
    let some_bytes = pair.statistics().column_bytes_uploaded;
    pair.agree("SELECT sum(i) FROM t");
    assert_eq!(pair.statistics().column_bytes_uploaded, 50 * some_bytes);
}

#[test]
fn a_table_larger_than_the_budget_streams_through() {
    let mut pair = Pair::open(&[("gpuMemoryGB", "0.008"), ("chunkRows", "100000")]);
    pair.run("CREATE TABLE t AS SELECT i * 2654435761 AS a, i * 40503 AS b FROM generate_series(1, 2000000) AS g(i)");
    for _ in 0..2 {
        pair.agree("SELECT sum(a), sum(b) FROM t");
        assert!(pair.statistics().resident_bytes < 9 << 20);
    }
}
