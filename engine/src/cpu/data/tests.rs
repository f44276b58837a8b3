use std::sync::Arc;

use super::*;
use crate::cpu::testing::{Random, integers, values_of};
use crate::plan::{Class, Var};

#[test]
fn a_mask_lists_its_rows_at_any_density_and_length() {
    let random = &mut Random::new(1);
    for len in [0, 1, 63, 64, 65, 1000, BATCH_ROWS] {
        for one_in in [1, 2, 10, 30, 500] {
            let bits: Vec<bool> = (0..len).map(|_| random.below(one_in) == 0).collect();
            let mask = loops::test(&bits, |bit| bit);
            let expected: Vec<u32> = (0..len as u32).filter(|&row| bits[row as usize]).collect();
            assert_eq!(*mask.rows(), expected);
            assert_eq!(mask.not().count(), len - expected.len());
        }
    }
}

#[test]
fn slices_with_nulls_join_up_again() {
    let random = &mut Random::new(2);
    let values: Vec<_> = (0..1000).map(|value| (random.below(40) > 0).then_some(value)).collect();
    let whole = integers(&values, Class::I64);
    for _ in 0..100 {
        let mut cuts: Vec<usize> = (0..8).map(|_| random.below(1000)).chain([0, 1000]).collect();
        cuts.sort_unstable();
        let parts: Vec<_> =
            cuts.windows(2).map(|ends| Arc::new(whole.slice(ends[0]..ends[1]))).collect();
        assert_eq!(values_of(&Vector::concat(&parts).unwrap()), values);
    }
}

#[test]
fn a_column_is_the_same_whenever_it_is_first_read() {
    let random = &mut Random::new(3);
    let mut expected: Vec<_> = (0..3000).map(Some).collect();
    let mut batch = Batch::new(expected.len());
    (0..6).for_each(|var| batch.add_row_ids(Var(var), 0, Class::I64));
    for var in 0..6 {
        let mut rows: Vec<u32> =
            (0..batch.rows() / 2).map(|_| random.below(batch.rows()) as u32).collect();
        rows.sort_unstable();
        expected = rows.iter().map(|&row| expected[row as usize]).collect();
        batch = batch.select(&Picks::new(Buffer::copy_of(&rows)));
        for var in [0, var / 2 * 2] {
            assert_eq!(values_of(&batch.column(Var(var)).unwrap()), expected);
        }
    }
    assert_eq!(values_of(&batch.column(Var(5)).unwrap()), expected);
}
