//! The one suite that every encoding passes.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use penstock_storage::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fake_fs::FakeFs;
use crate::rows::*;

const SHAPES: usize = 9;

fn shape(shape: usize, rows: usize, random: &mut Random) -> ColumnData {
    let rows = 0..rows as i128;
    match shape {
        0 => integers(rows.map(|_| -7)),
        1 => integers(rows.map(|row| row * 3 - 1000 + random.bits(4))),
        2 => integers(rows.map(|row| (row / 300 % 7) << 40)),
        3 => integers(rows.map(|_| [i128::MIN, 0, i128::MAX][random.below(3)])),
        4 => integers(rows.map(|_| i128::from(random.next() as i32))),
        5 => integers(rows.map(|_| i128::from(random.next() as i64))),
        6 => strings(rows.map(|_| "same")),
        7 => strings(
            rows.map(|_| ["", "a", "a\0", "żółć", "longer than sixteen bytes"][random.below(5)]),
        ),
        _ => strings(rows.map(|_| format!("{:x}", random.next()).repeat(random.below(9)))),
    }
}

/// Checks encoding, decoding at every width that fits, statistics, and both ways of reading.
fn check(data: &ColumnData) -> EncodedColumn {
    let expected = cells(data);
    let (column, stats) = EncodedColumn::encode_with_stats(data);
    assert_eq!(cells(&column.to_data()), expected);
    check_stats(&expected, &column, &stats);
    // `to_data` narrows, so this covers the other input widths.
    assert_eq!(
        EncodedColumn::encode_with_stats(&column.to_data()),
        (column.clone(), stats.clone())
    );

    let (min, max) = stats.range.unwrap_or_default();
    check_decoding::<i128>(&expected, &column, &stats);
    if i64::try_from(min).is_ok() && i64::try_from(max).is_ok() {
        check_decoding::<i64>(&expected, &column, &stats);
    }
    if i32::try_from(min).is_ok() && i32::try_from(max).is_ok() {
        check_decoding::<i32>(&expected, &column, &stats);
    }

    let store = Store::open_with(Arc::new(FakeFs::new(0)), Path::new("/db")).unwrap();
    let is_text = matches!(data.values, Values::Bytes(_));
    let columns = defs(&[if is_text { TEXT } else { ColumnType::Uuid }]);
    let chunk = store.write_chunk(&columns, std::slice::from_ref(data)).unwrap();
    assert_eq!(chunk.stats(FIRST), &stats);
    assert_eq!(store.read_pages(&chunk, FIRST).unwrap().decompress().unwrap(), column);
    for rows in selections(data.len()) {
        let (found, _) = store.read_rows(&chunk, FIRST, &rows).unwrap();
        assert!(cells(&found).iter().eq(rows.iter().map(|&row| &expected[row as usize])));
    }
    column
}

/// None, all, sparse, dense, repeated, and the last.
fn selections(rows: usize) -> [Vec<u32>; 6] {
    let all = 0..rows as u32;
    [
        Vec::new(),
        all.clone().collect(),
        all.clone().step_by(97).collect(),
        all.clone().filter(|row| row % 3 != 1 && row % 2048 < 1030).collect(),
        all.clone().flat_map(|row| [row, row]).collect(),
        all.rev().take(1).collect(),
    ]
}

fn check_decoding<T: Integer>(expected: &[Cell], column: &EncodedColumn, stats: &ColumnStats) {
    let strings = column.dictionary().or(column.plain_strings());
    let (min, max) = stats.range.unwrap_or_default();
    let check_row = |row: usize, value: T| {
        let found = match strings {
            Some(strings) => Cell::Bytes(strings.get(value.into() as usize).to_vec()),
            None => Cell::Integer(value.into()),
        };
        match expected[row] {
            Cell::Null => assert!(strings.is_some() || (min..=max).contains(&value.into())),
            _ => assert_eq!(found, expected[row], "row {row}"),
        }
    };
    for first_row in [0, BLOCK_ROWS].into_iter().filter(|&row| row <= column.rows) {
        let left = column.rows - first_row;
        for len in [left, left / 2] {
            let mut out = vec![T::truncate(-1); len];
            column.decode(first_row, &mut out);
            (first_row..).zip(out).for_each(|(row, value)| check_row(row, value));
        }
        for rows in selections(left) {
            let mut out = vec![T::truncate(-1); rows.len()];
            column.gather(first_row, &rows, &mut out);
            rows.iter()
                .zip(out)
                .for_each(|(&row, value)| check_row(first_row + row as usize, value));
        }
    }
}

fn check_stats(expected: &[Cell], column: &EncodedColumn, stats: &ColumnStats) {
    let valid = || expected.iter().filter(|&cell| *cell != Cell::Null);
    let distinct: BTreeSet<_> = valid().collect();
    let (range, prefix_range) = match (distinct.first(), distinct.last()) {
        (Some(Cell::Integer(min)), Some(Cell::Integer(max))) => (Some((*min, *max)), None),
        (Some(Cell::Bytes(min)), Some(Cell::Bytes(max))) => {
            (None, Some((Prefix::of(min), Prefix::of(max))))
        }
        _ => (None, None),
    };
    let lengths = valid().map(|cell| match cell {
        Cell::Bytes(bytes) => bytes.len(),
        _ => 0,
    });
    assert_eq!((stats.range, stats.prefix_range), (range, prefix_range));
    assert_eq!(stats.null_count as usize, expected.len() - valid().count());
    assert_eq!(stats.longest_bytes as usize, lengths.clone().max().unwrap_or(0));
    assert_eq!(stats.total_bytes as usize, lengths.sum());
    assert!(
        (stats.distinct.estimate() as usize).abs_diff(distinct.len())
            <= distinct.len().div_ceil(10)
    );
    assert_eq!(stats.dictionary_len, column.dictionary().map(|entries| entries.len() as u32));
    if let Some(entries) = column.dictionary() {
        assert!(entries.iter().is_sorted_by(|a, b| a < b));
        assert_eq!(entries.len(), distinct.len().max(1));
    }
}

#[test]
fn every_shape_at_every_awkward_length() {
    let random = &mut Random(1);
    for rows in [0, 1, 2, 1023, 1024, 1025, 2048, 2049, 20_000] {
        for index in 0..SHAPES {
            println!("shape {index}, {rows} rows");
            let data = shape(index, rows, random);
            check(&data);
            check(&with_nulls(data.clone(), |_| true));
            check(&with_nulls(data.clone(), |_| false));
            check(&with_nulls(data.clone(), |row| row < 1500));
            check(&with_nulls(data, |_| random.below(4) == 0));
        }
    }
}

#[test]
fn each_shape_gets_the_encoding_that_suits_it() {
    let names = (0..SHAPES).map(|index| {
        match EncodedColumn::encode(&shape(index, 5000, &mut Random(2))).encoding {
            Encoding::Constant(_) => "constant",
            Encoding::Packed(_) => "packed",
            Encoding::RunLength(_) => "runs",
            Encoding::Dictionary(_) => "dictionary",
            Encoding::Plain(_) => "plain",
        }
    });
    let expected = "constant packed runs dictionary packed packed constant dictionary plain";
    assert_eq!(names.collect::<Vec<_>>().join(" "), expected);
    assert!(check(&strings((0..2048).map(|row| row.to_string()))).dictionary().is_some());
}

#[test]
fn extremes() {
    for (min, max) in [
        (i32::MIN.into(), i32::MAX.into()),
        (i64::MIN.into(), i64::MAX.into()),
        (i128::MIN, i128::MAX),
    ] {
        check(&integers((0..600).flat_map(|step| [min + step, max - step])));
        check(&integers((0..1500).map(|step| max - step)));
    }
    check(&strings([vec![0xff; 200_000], Vec::new(), vec![0; 65_536]]));
}

/// The formula in `Packed`'s documentation, which shaders copy.
fn documented_value(packed: &Packed, row: usize) -> i128 {
    let (width, words) = (packed.width() as usize, packed.words());
    let (block, lane) = (row / 1024, row % 32);
    let slot = [0, 16, 8, 24][row / 32 % 4] + row % 1024 / 128;
    let mut offset = 0u128;
    for plane in 0..width.div_ceil(32) {
        let w = 32.min(width - 32 * plane);
        let word = 32 * width * block + 1024 * plane + 32 * (slot * w / 32) + lane;
        let shift = slot * w % 32;
        let mut bits = words[word] >> shift;
        if shift + w > 32 {
            bits |= words[word + 32] << (32 - shift);
        }
        offset |= (u128::from(bits) & ((1 << w) - 1)) << (32 * plane);
    }
    packed.bases()[block].wrapping_add_unsigned(offset)
}

#[test]
fn every_width_follows_the_documented_layout() {
    let random = &mut Random(3);
    for width in 0..=128 {
        let values: Vec<_> = (0..2100).map(|_| random.bits(width).wrapping_sub(5)).collect();
        let narrow: Vec<_> = values.iter().map(|&value| value as i32).collect();
        let (packed, widened) = (Packed::pack(&values), Packed::pack_with_width(&narrow, width));
        assert_eq!(
            (packed.width(), widened.width()),
            (width, width.max(Packed::width_for(&narrow)))
        );
        for row in 0..values.len() {
            assert_eq!(documented_value(&packed, row), values[row]);
            assert_eq!(documented_value(&widened, row), narrow[row].into());
        }
        check(&integers(values));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn runs_of_any_integers(
        runs in prop::collection::vec((any::<i128>(), 1..400usize), 0..40),
        shift in 0..128u32,
        null_every in 1..3000usize,
    ) {
        let values = runs.into_iter().flat_map(|(value, len)| vec![value >> shift; len]);
        check(&with_nulls(integers(values), |row| (row + 1) % null_every == 0));
    }

    #[test]
    fn any_bytes(
        values in prop::collection::vec(prop::collection::vec(0..3u8, 0..20), 0..3000),
        null_every in 1..3000usize,
    ) {
        check(&with_nulls(strings(values), |row| (row + 1) % null_every == 0));
    }
}
