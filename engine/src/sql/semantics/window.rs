//! The functions that exist only over a window, lowered to the few that executors implement.

use datafusion::arrow::datatypes::DataType;

use super::aggregate::Written;
use super::arithmetic::arithmetic;
use super::cast::{cast, unify};
use super::fold;
use crate::plan::Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
use crate::plan::{
    Callee, Comparison, Expr, ExprOp, Field, Frame, FrameBound, WindowFunction, types,
};
use crate::{Error, Result};

/// Adds to one window.
pub trait Primitives {
    /// A column that the window's input computes.
    fn column(&mut self, value: Expr) -> Field;
    fn rank(&mut self, function: WindowFunction) -> Expr;
    fn pick(&mut self, function: WindowFunction, value: Expr, frame: Frame) -> Expr;
}

pub fn call(
    name: &str,
    written: Written,
    frame: Frame,
    window: &mut impl Primitives,
) -> Result<Expr> {
    let shown = name.to_uppercase();
    if written.distinct || written.filter.is_some() {
        return Err(Error::invalid(format!("{shown} takes neither DISTINCT nor FILTER")));
    }
    let skip_nulls = written.ignore_nulls;
    let pick = |nth, from_end| WindowFunction::Pick { nth, from_end, skip_nulls };
    let whole = |number: &Expr| match number.data_type.is_numeric() || number.as_literal().is_some()
    {
        true => cast(number.clone(), &DataType::Int64).map(fold),
        false => Err(Error::invalid(format!(
            "{shown} takes a whole number, not {}",
            types::name(&number.data_type)
        ))),
    };
    Ok(match (name, written.args.as_slice()) {
        ("row_number", []) => window.rank(WindowFunction::RowNumber),
        ("rank", []) => window.rank(WindowFunction::Rank),
        ("dense_rank", []) => window.rank(WindowFunction::DenseRank),
        ("percent_rank", []) => {
            let less_one = |rank| arithmetic(Subtract, rank, Expr::integer(1));
            let rank = less_one(window.rank(WindowFunction::Rank))?;
            let others = less_one(window.rank(WindowFunction::PartitionRows))?;
            let is_alone = others.clone().compare(Comparison::Equal, Expr::integer(0));
            ratio(rank, Expr::case([(is_alone, whole(&Expr::integer(1))?)], others))?
        }
        ("cume_dist", []) => ratio(
            window.rank(WindowFunction::LastRank),
            window.rank(WindowFunction::PartitionRows),
        )?,
        ("ntile", [buckets]) => ntile(whole(buckets)?, window)?,
        ("first_value", [value]) => window.pick(pick(0, false), value.clone(), frame),
        ("last_value", [value]) => window.pick(pick(0, true), value.clone(), frame),
        ("nth_value", [value, nth]) => match whole(nth)? {
            nth if nth.is_null_literal() => Expr::null(value.data_type.clone()),
            nth => match nth.as_integer() {
                None => {
                    return Err(Error::unsupported("NTH_VALUE of a position that is not constant"));
                }
                Some(0) => return Err(Error::invalid("the position in NTH_VALUE counts from 1")),
                Some(nth) => {
                    window.pick(pick(nth.unsigned_abs() as u64 - 1, nth < 0), value.clone(), frame)
                }
            },
        },
        ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
            let rows = rest.first().map_or(Ok(Expr::integer(1)), whole)?;
            let rows = if name == "lag" {
                fold(arithmetic(Subtract, Expr::integer(0), rows)?)
            } else {
                rows
            };
            let values = unify([value].into_iter().chain(rest.get(1)).cloned().collect())?;
            shifted(values.into_iter().map(fold).collect(), rows, skip_nulls, window)?
        }
        (_, args) => {
            return Err(Error::invalid(format!("{shown} does not take {} arguments", args.len())));
        }
    })
}

fn ratio(part: Expr, all: Expr) -> Result<Expr> {
    arithmetic(Divide, cast(part, &DataType::Float64)?, cast(all, &DataType::Float64)?)
}

/// The first buckets have one row more than the others.
fn ntile(buckets: Expr, window: &mut impl Primitives) -> Result<Expr> {
    const NOT_POSITIVE: &str = "the argument of NTILE must be greater than zero";
    if buckets.as_integer().is_some_and(|buckets| buckets <= 0) {
        return Err(Error::invalid(NOT_POSITIVE));
    }
    let failure =
        Expr::new(ExprOp::Call(Callee::Fail(NOT_POSITIVE.to_owned())), Vec::new(), DataType::Int64);
    let is_bad = fold(buckets.clone().compare(Comparison::LessOrEqual, Expr::integer(0)));
    let buckets = match Expr::case([(is_bad, failure)], buckets) {
        constant if constant.as_literal().is_some() => constant,
        varying => window.column(varying).expr(),
    };
    let one = || Expr::integer(1);
    let before = arithmetic(Subtract, window.rank(WindowFunction::RowNumber), one())?;
    let rows = window.rank(WindowFunction::PartitionRows);
    let small = arithmetic(Divide, rows.clone(), buckets.clone())?;
    let large = arithmetic(Add, small.clone(), one())?;
    let large_buckets = arithmetic(Remainder, rows, buckets)?;
    let is_in_large = before
        .clone()
        .compare(Comparison::Less, arithmetic(Multiply, large_buckets.clone(), large.clone())?);
    let in_small = arithmetic(Divide, arithmetic(Subtract, before.clone(), large_buckets)?, small)?;
    arithmetic(
        Add,
        Expr::case([(is_in_large, arithmetic(Divide, before, large)?)], in_small),
        one(),
    )
}

/// The first of `values` from `rows` rows away, or the second where there is no such row.
fn shifted(
    values: Vec<Expr>,
    rows: Expr,
    skip_nulls: bool,
    window: &mut impl Primitives,
) -> Result<Expr> {
    use FrameBound::{Partition, Rows, RowsIn};
    let (value, default) =
        (values[0].clone(), values.get(1).filter(|it| !it.is_null_literal()).cloned());
    let null = Expr::null(value.data_type.clone());
    let only = WindowFunction::Pick { nth: 0, from_end: false, skip_nulls: false };
    let away = match rows.as_integer().map(|rows| rows as i64) {
        _ if rows.is_null_literal() => return Ok(null),
        Some(rows) if skip_nulls && rows != 0 => {
            let (nth, from_end) = (rows.unsigned_abs() - 1, rows < 0);
            let frame = if from_end {
                Frame::new(Partition, Rows(-1))
            } else {
                Frame::new(Rows(1), Partition)
            };
            let picked =
                window.pick(WindowFunction::Pick { nth, from_end, skip_nulls }, value, frame);
            return Ok(default.into_iter().fold(picked, Expr::or_else));
        }
        Some(rows) => Rows(rows),
        None if skip_nulls => {
            return Err(Error::unsupported("IGNORE NULLS with an offset that is not constant"));
        }
        None => RowsIn(
            window.column(rows.clone().or_else(cast(Expr::integer(0), &rows.data_type)?)).var,
        ),
    };
    let (frame, is_nullable) = (Frame::new(away, away), value.facts.nullable);
    let picked = window.pick(only.clone(), value, frame);
    let mut branches = vec![(rows.is_null(), null)];
    if let Some(default) = default {
        let witness =
            if is_nullable { window.pick(only, Expr::integer(1), frame) } else { picked.clone() };
        branches.push((witness.is_null(), default));
    }
    Ok(Expr::case(branches, picked))
}
