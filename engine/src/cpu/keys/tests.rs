use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::StringViewArray;
use datafusion::arrow::datatypes::DataType;

use super::*;
use crate::cpu::data::Vector;
use crate::cpu::testing::{Random, integers, values_of};
use crate::plan::{Class, Expr, Facts, Field, Range, Var, types};

fn column(data_type: DataType, range: Option<Range>, nullable: bool) -> Expr {
    let facts = Facts { nullable, range, dictionary: None };
    Field { var: Var(0), name: String::new(), data_type, facts }.expr()
}

const RANGES: [Range; 6] = [
    Range::point(7),
    Range::new(-2, 1),
    Range::new(i32::MIN as i128, i32::MAX as i128),
    Range::new(i64::MAX as i128 - 3, i64::MAX as i128),
    Range::new(i64::MIN as i128, i64::MAX as i128),
    Range::new(-(1 << 100), 1 << 100),
];

#[test]
fn a_table_numbers_encoded_keys_as_a_map_would_and_they_decode_again() {
    let random = &mut Random::new(1);
    for _ in 0..300 {
        let mut any_column =
            || column(DataType::Int64, Some(random.pick(&RANGES)), random.below(2) == 0);
        let mut columns = vec![any_column(), any_column(), any_column()];
        columns.truncate(1 + random.below(3));
        let codec = KeyCodec::new(columns.iter().map(KeyColumn::of_group).collect()).unwrap();
        let (mut table, mut model) = (KeyTable::new(codec.range().is_some(), 0), HashMap::new());
        for rows in [1, 700, 30, 2000] {
            let mut value = |key: &Expr| {
                (!key.facts.nullable || random.below(5) > 0).then(|| random.awkward(key.range()))
            };
            let values: Vec<Vec<_>> =
                columns.iter().map(|key| (0..rows).map(|_| value(key)).collect()).collect();
            let vectors: Vec<_> =
                values.iter().zip(&columns).map(|(own, key)| integers(own, key.class())).collect();
            for (row, &number) in
                table.add(&codec.encode(&vectors, rows).unwrap()).iter().enumerate()
            {
                let (key, next): (Vec<_>, _) =
                    (values.iter().map(|own| own[row]).collect(), model.len());
                assert_eq!(number as usize, *model.entry(key).or_insert(next));
            }
        }
        let decoded = codec.decode(Arc::new(table.into_keys().finish())).unwrap();
        let decoded: Vec<_> = decoded.iter().map(|vector| values_of(vector)).collect();
        for (key, number) in model {
            assert!(decoded.iter().map(|own| own[number]).eq(key));
        }
    }
}

#[test]
fn a_null_text_is_not_an_empty_one() {
    let codec = KeyCodec::new(vec![KeyColumn::of_group(&column(types::TEXT, None, true))]).unwrap();
    let long = Some("longer than a view can hold");
    let texts = StringViewArray::from(vec![Some(""), None, long, None, Some(""), long]);
    let keys = codec.encode(&[Arc::new(Vector::of_arrow(Arc::new(texts.clone())))], 6).unwrap();
    let mut table = KeyTable::new(false, 0);
    assert_eq!(*table.add(&keys), [0, 1, 2, 1, 0, 2]);
    let decoded = codec.decode(Arc::new(table.into_keys().finish())).unwrap();
    assert_eq!(**decoded[0].arrow(), texts.slice(0, 3));
}

#[test]
fn a_bitmap_ranks_as_a_sorted_list_does_at_the_ends_of_each_class() {
    let random = &mut Random::new(2);
    let ends = [i64::MIN.into(), i32::MIN.into(), 0, i32::MAX.into(), i64::MAX.into()];
    for _ in 0..500 {
        let (centre, reach): (i128, i128) = (random.pick(&ends), random.pick(&[1, 15, 16, 3000]));
        let near = Range::new(centre - reach, centre + reach).clamp(RANGES[4]);
        let mut members: Vec<_> =
            (0..=random.below(60)).map(|_| Some(random.within(near))).collect();
        let keys = integers(&members, near.class());
        let mut bits = KeyBits::new(&keys, integer_range(&keys).unwrap());
        bits.count_ranks();
        members.sort_unstable();
        members.dedup();
        assert_eq!(bits.members(), members.len());
        for (class, limit) in [(Class::I32, RANGES[2]), (Class::I64, RANGES[4])] {
            let mut probe = |range| {
                Some(random.within(range) as i64 as i128).filter(|&key| limit.contains(key))
            };
            let mut probes: Vec<_> = (0..200).map(|_| probe(near).or(probe(limit))).collect();
            probes.extend([Some(limit.min), Some(limit.max)]);
            let vector = integers(&probes, class);
            let rows = bits.test(&vector).rows();
            let found = rows.iter().copied().zip(bits.ranks(&vector, Some(&rows)).to_vec());
            let rank = |(row, key)| Some((row, members.binary_search(key).ok()? as u32));
            assert!(found.eq((0..).zip(&probes).filter_map(rank)));
        }
    }
}

#[test]
fn partitions_keep_equal_keys_together_and_rows_in_order() {
    let random = &mut Random::new(3);
    let keys: Vec<_> = (0..5000).map(|_| Some(random.below(900) as i128 - 100)).collect();
    let rows: Vec<_> = (0..5000).map(Some).collect();
    let vectors = || vec![integers(&keys, Class::I32), integers(&rows, Class::I32)];
    for split in [Partitions::by_hash(vectors(), 3), Partitions::by_range(vectors(), -100, 7, 8)] {
        let (split, mut homes, mut total) = (split.unwrap(), HashMap::new(), 0);
        for partition in 0..8 {
            let part = split.slice(split.rows(partition));
            assert!(part[1].lanes::<i32>().is_sorted_by(|a, b| a < b));
            for (&key, &row) in part[0].lanes::<i32>().iter().zip(part[1].lanes::<i32>()) {
                assert_eq!(keys[row as usize], Some(key.into()));
                assert_eq!(*homes.entry(key).or_insert(partition), partition);
                total += 1;
            }
        }
        assert_eq!(total, keys.len());
    }
}
