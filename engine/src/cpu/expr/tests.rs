use chrono::{Datelike, NaiveDate};
use datafusion::arrow::datatypes::i256;
use penstock_storage::{self as storage, ColumnData, EncodedColumn};

use super::*;
use crate::cpu::data::StoredColumn;
use crate::cpu::testing::{Random, integers, values_of};
use crate::plan::{Facts, Field, types};

const WIDEST: DataType = DataType::Decimal128(38, 0);

fn field(var: u32, data_type: DataType, range: Option<Range>) -> Field {
    let facts = Facts { nullable: true, range, dictionary: None };
    Field { var: Var(var), name: String::new(), data_type, facts }
}

fn integer_column(var: u32, range: Range) -> Expr {
    field(var, WIDEST, Some(range)).expr()
}

fn any_range(random: &mut Random) -> Range {
    let decimals = [2, 12, 25].map(|digits| DataType::Decimal128(digits, 0));
    let data_type =
        random.pick(&[&decimals[..], &[DataType::Int32, DataType::Int64, WIDEST]].concat());
    let limit = types::limit(&data_type).unwrap();
    random.pick(&[limit, Range::new(1, limit.max), Range::new(limit.min, 0)])
}

/// `args` are constants, and columns numbered by their position.
fn batch_of(args: &[Expr], rows: &[Vec<Option<i128>>]) -> Batch {
    let mut batch = Batch::new(rows.len());
    for (place, arg) in args.iter().enumerate() {
        let values: Vec<_> = rows.iter().map(|row| row[place]).collect();
        batch.add(Var(place as u32), integers(&values, arg.class()));
    }
    batch
}

fn run(expr: &Expr, rows: &[Vec<Option<i128>>]) -> Result<Vec<Option<i128>>> {
    Ok(values_of(&*Program::new(expr)?.run(&mut batch_of(&expr.args, rows))?))
}

fn random_args(random: &mut Random, count: u32) -> (Vec<Expr>, Vec<Vec<Option<i128>>>) {
    let mut arg = |var| match (any_range(random), random.below(4)) {
        (range, 0) => Expr::integer(random.awkward(range)),
        (range, _) => integer_column(var, range),
    };
    let args: Vec<Expr> = (0..count).map(&mut arg).collect();
    let mut value = |arg: &Expr| {
        (arg.as_literal().is_some() || random.below(8) > 0).then(|| random.awkward(arg.range()))
    };
    let rows = (0..150).map(|_| args.iter().map(&mut value).collect()).collect();
    (args, rows)
}

/// `exact` gives `None` for a division by zero.
fn check_against(
    expr: &Expr,
    rows: Vec<Vec<Option<i128>>>,
    exact: impl Fn(&[i256]) -> Option<i256>,
) {
    let (mut sound, mut expected) = (Vec::new(), Vec::new());
    for row in rows {
        let args: Option<Vec<_>> = row.iter().map(|value| value.map(i256::from_i128)).collect();
        let fits = |value: i256| value.to_i128().filter(|&value| expr.limit().contains(value));
        match args.map(|args| exact(&args).map(fits)) {
            Some(None) => assert!(matches!(run(expr, &[row]), Err(Error::DivisionByZero))),
            Some(Some(None)) => assert!(matches!(run(expr, &[row]), Err(Error::Overflow { .. }))),
            value => {
                expected.push(value.flatten().flatten());
                sound.push(row);
            }
        }
    }
    assert_eq!(run(expr, &sound).unwrap(), expected, "{expr:?}");
}

#[test]
fn arithmetic_is_exact_or_an_error_in_every_mix_of_classes() {
    use Arithmetic::*;
    let random = &mut Random::new(1);
    for _ in 0..3000 {
        let op = random.pick(&[Add, Subtract, Multiply, Divide, Remainder, FloorDivide]);
        let (args, rows) = random_args(random, 2);
        if op == FloorDivide && args[1].range().min < 1 {
            continue;
        }
        let result = random.pick(&[DataType::Int32, DataType::Int64, WIDEST]);
        check_against(&Expr::new(ExprOp::Arithmetic(op), args, result), rows, |args| {
            let (a, b) = (args[0], args[1]);
            match op {
                Add => Some(a + b),
                Subtract => Some(a - b),
                Multiply => Some(a * b),
                Divide => a.checked_div(b),
                Remainder => a.checked_rem(b),
                FloorDivide => Some((a - (a % b + b) % b) / b),
            }
        });
    }
}

#[test]
fn ratios_round_half_away_from_zero_through_256_bits() {
    let random = &mut Random::new(2);
    for _ in 0..2000 {
        let (args, rows) = random_args(random, 3);
        let result = random.pick(&[DataType::Int32, DataType::Int64, WIDEST]);
        check_against(&Expr::new(ExprOp::RoundedRatio, args, result), rows, |args| {
            let (product, divisor) = (args[0] * args[1], args[2]);
            let (top, bottom) = (product.wrapping_abs(), divisor.wrapping_abs());
            let size = (top + top + bottom).checked_div(bottom + bottom)?;
            Some(if product.is_negative() == divisor.is_negative() { size } else { -size })
        });
    }
}

const COMPARISONS: [Comparison; 6] = {
    use Comparison::*;
    [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
};

fn holds<T: Ord>(comparison: Comparison, a: T, b: T) -> bool {
    let answers = [a == b, a != b, a < b, a <= b, a > b, a >= b];
    COMPARISONS.into_iter().zip(answers).any(|answer| answer == (comparison, true))
}

#[test]
fn comparisons_hold_across_classes() {
    let random = &mut Random::new(3);
    for _ in 0..1000 {
        let (comparison, (args, rows)) = (random.pick(&COMPARISONS), random_args(random, 2));
        let expr = Expr::new(ExprOp::Compare(comparison), args, DataType::Boolean);
        check_against(&expr, rows, |args| {
            Some(i256::from(i32::from(holds(comparison, args[0], args[1]))))
        });
    }
}

#[test]
fn a_case_is_the_same_blended_or_by_branches() {
    let random = &mut Random::new(7);
    for _ in 0..300 {
        let (args, rows) = random_args(random, 3);
        let is_positive =
            |place: usize| args[place].clone().compare(Comparison::Greater, Expr::integer(0));
        let branches =
            vec![is_positive(0), args[1].clone(), is_positive(1), args[2].clone(), args[0].clone()];
        let mut program = Program::new(&Expr::new(ExprOp::Case, branches, WIDEST)).unwrap();
        let taken = |row: &Vec<Option<i128>>| {
            row[(0..2).find(|&when| row[when] > Some(0)).map_or(0, |when| when + 1)]
        };
        for can_fail in [false, true] {
            program.effort.can_fail = can_fail;
            let found = program.run(&mut batch_of(&args, &rows)).unwrap();
            assert!(values_of(&found).into_iter().eq(rows.iter().map(taken)));
        }
    }
}

fn stored_batch(field: &Field, values: storage::Values, first_row: usize) -> Batch {
    let encoded = EncodedColumn::encode(&ColumnData { values, validity: None });
    let mut batch = Batch::new(encoded.rows - first_row);
    let column = StoredColumn::new(Arc::new(encoded), field, Arc::default());
    batch.add_stored(field.var, Arc::new(column), first_row);
    batch
}

#[test]
fn bounds_on_encoded_blocks_agree_with_their_values() {
    let random = &mut Random::new(4);
    for _ in 0..300 {
        let range = any_range(random);
        let pool: Vec<i128> =
            (0..random.pick(&[1, 3, 40, 4000])).map(|_| random.awkward(range)).collect();
        let mut values: Vec<i128> = (0..4000).map(|_| random.pick(&pool)).collect();
        if random.below(2) == 0 {
            values.sort_unstable();
        }
        let field = field(0, WIDEST, Some(range));
        let bounds = [(); 2].map(|()| (random.pick(&COMPARISONS), random.pick(&pool)));
        let both =
            Expr::all_of(bounds.map(|(op, bound)| field.expr().compare(op, Expr::integer(bound))));
        let mut batch = stored_batch(&field, storage::Values::I128(values.clone()), 1024);
        let found = Program::new(&both).unwrap().holds(&mut batch).unwrap();
        for (row, &value) in values[1024..].iter().enumerate() {
            assert_eq!(found.get(row), bounds.iter().all(|&(op, bound)| holds(op, value, bound)));
        }
    }
}

#[test]
fn date_parts_agree_with_chrono_on_every_day() {
    let range = types::limit(&DataType::Date32).unwrap();
    let days = integers(&(range.min..=range.max).map(Some).collect::<Vec<_>>(), Class::I32);
    let dates = NaiveDate::from_ymd_opt(1, 1, 1).unwrap().iter_days();
    let check = |part, expected: fn(&NaiveDate) -> u32| {
        let found = calendar::extract(part, &days);
        let mut pairs = found.lanes::<i32>().iter().zip(dates);
        assert_eq!(pairs.find(|(found, date)| **found as u32 != expected(date)), None, "{part:?}");
    };
    check(DatePart::Year, |date| date.year() as u32);
    check(DatePart::Quarter, NaiveDate::quarter);
    check(DatePart::Month, NaiveDate::month);
    check(DatePart::Day, NaiveDate::day);
    check(DatePart::DayOfWeek, |date| date.weekday().num_days_from_sunday());
    check(DatePart::DayOfYear, NaiveDate::ordinal);
}

#[test]
fn integers_become_the_nearest_float() {
    let random = &mut Random::new(5);
    for _ in 0..300 {
        let (range, scale) = (any_range(random), random.below(39) as i8);
        let rows: Vec<_> = (0..100).map(|_| vec![Some(random.awkward(range))]).collect();
        let convert = |to| {
            run(&Expr::new(ExprOp::ToFloat { scale }, vec![integer_column(0, range)], to), &rows)
                .unwrap()
        };
        let found = convert(DataType::Float32).into_iter().zip(convert(DataType::Float64));
        for (row, (single, double)) in rows.iter().zip(found) {
            let text = format!("{}e-{scale}", row[0].unwrap());
            assert_eq!(f32::from_bits(single.unwrap() as u32), text.parse::<f32>().unwrap());
            assert_eq!(f64::from_bits(double.unwrap() as u64), text.parse::<f64>().unwrap());
        }
    }
}

#[test]
fn float_keys_order_as_sql_does() {
    let floats =
        [f64::NEG_INFINITY, -1.5, -5e-324, -0.0, 0.0, 5e-324, f64::INFINITY, f64::NAN, -f64::NAN];
    let keys = float::key(&Vector::of(Buffer::copy_of(&floats).cast::<i64>(), None));
    let steps: Vec<_> =
        keys.lanes::<i64>().windows(2).map(|pair| pair[1].cmp(&pair[0]) as i8).collect();
    assert_eq!(steps, [1, 1, 1, 0, 1, 1, 1, 0]);
    let back = float::from_key(Arc::new(keys), Class::F64);
    assert_eq!(bytemuck::cast_slice::<i64, f64>(back.lanes())[..7], floats[..7]);
}

fn is_like(text: &[char], pattern: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|skipped| is_like(&text[skipped..], rest)),
        (_, []) => false,
        (['_', rest @ ..], [_, text @ ..]) => is_like(text, rest),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [char, text @ ..]) => {
            char == wanted && is_like(text, rest)
        }
    }
}

#[test]
fn like_agrees_with_backtracking_on_stored_and_decoded_text() {
    let random = &mut Random::new(6);
    let mut word = |letters: &[char], longest: usize| -> Vec<char> {
        (0..random.below(longest)).map(|_| random.pick(letters)).collect()
    };
    let texts: Vec<_> = (0..3000).map(|_| word(&['a', 'b', 'é', '€', '%', '\\'], 14)).collect();
    let strings: storage::ByteStrings = texts.iter().map(String::from_iter).collect();
    let field = field(0, types::TEXT, None);
    let encoded = stored_batch(&field, storage::Values::Bytes(strings), 1024);
    assert!(encoded.encoded(field.var).unwrap().0.plain_strings().is_some());
    let mut decoded = encoded.clone();
    decoded.column(field.var).unwrap();
    for _ in 0..1000 {
        let pattern = word(&['a', 'b', 'é', '%', '%', '%', '_', '\\'], 8);
        let like = Expr::new(
            ExprOp::Like(String::from_iter(&pattern)),
            vec![field.expr()],
            DataType::Boolean,
        );
        let expected = Mask::from_fn(decoded.rows(), |row| is_like(&texts[1024 + row], &pattern));
        for mut batch in [encoded.clone(), decoded.clone()] {
            let found = Program::new(&like).unwrap().holds(&mut batch).unwrap();
            assert_eq!(found.words(), expected.words(), "{pattern:?}");
        }
    }
}
